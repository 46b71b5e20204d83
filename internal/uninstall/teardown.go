package uninstall

import (
	"context"
	"fmt"

	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/protect"
)

// unmarkNamespaces takes the marks off those that were held, so that Kubernetes tries again at once.
// A failure is only told: the hold went with the webhook, and the mark goes with its namespace.
func (u *uninstaller) unmarkNamespaces(ctx context.Context) error {
	for _, name := range u.store.Policies().Teardowns() {
		err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
			namespace, err := u.store.Live.Get(ctx, kube.Namespaces, "", name)
			if namespace == nil {
				return err
			}
			edit := protect.AnnotateNamespace(namespace, "")
			if edit.Empty() {
				return nil
			}
			return client.IgnoreNotFound(u.writer.Edit(ctx, namespace, edit))
		})
		if err != nil {
			u.say(fmt.Sprintf("Namespace %s is no longer held, but may take a minute to go: %v", name, err))
		}
	}
	return nil
}
