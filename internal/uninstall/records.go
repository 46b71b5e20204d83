package uninstall

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/record"
)

// Unresolved is the warning for somebody who may go on to delete Sexton's namespace. It is empty if no release is unresolved.
func Unresolved(ctx context.Context, clients *kube.Clients, namespace string) string {
	unresolved := map[string]bool{} // A list that starts again shows a record twice.
	_, err := kube.SourceOf(clients.Records, metav1.ListOptions{}).Each(ctx, func(obj runtime.Object) error {
		whole, _ := obj.(*unstructured.Unstructured)
		if cleanup, _ := kube.DecodeRecord(whole); record.Unresolved(cleanup) {
			unresolved[cleanup.Name] = true
		}
		return nil
	})
	var state string
	switch {
	case err != nil && !apierrors.IsNotFound(err):
		state = fmt.Sprintf("The records could not be read (%v), so releases may be unresolved", err)
	case len(unresolved) == 0:
		return ""
	case len(unresolved) == 1:
		state = "1 release is unresolved"
	default:
		state = fmt.Sprintf("%d releases are unresolved", len(unresolved))
	}
	return fmt.Sprintf("%s. Keep namespace %s: its Secrets hold the manifests that a restore needs. "+
		"To list the releases: kubectl sexton leaks -A", state, namespace)
}
