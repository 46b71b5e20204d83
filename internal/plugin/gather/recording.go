package gather

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
)

// TryRecording returns why the user could not store a record and its manifest in the cluster. It changes nothing.
func (s *Session) TryRecording(ctx context.Context) error {
	trial, options := metav1.ObjectMeta{GenerateName: "trial-"}, metav1.CreateOptions{DryRun: dryRun, FieldManager: v1alpha1.FieldManager}
	record := &v1alpha1.Cleanup{ObjectMeta: trial, Spec: v1alpha1.CleanupSpec{DeletedAt: metav1.NewTime(s.Clock.Now())}}
	if _, err := s.Clients.Records.Create(ctx, record, options); apierrors.IsForbidden(err) {
		return err
	}
	_, err := s.Clients.Kube.CoreV1().Secrets(s.Home()).Create(ctx, &corev1.Secret{ObjectMeta: trial, Type: v1alpha1.ManifestSecretType}, options)
	switch {
	case apierrors.IsNotFound(err):
		return fmt.Errorf("%w (--sexton-namespace names the one that Sexton is in)", err)
	case apierrors.IsForbidden(err):
		return err
	}
	return nil // Any other failure may pass, and stops the release if it does not.
}
