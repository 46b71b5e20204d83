package uninstall

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

// removeWebhooks also ends every hold on a namespace, since a hold is only the webhook's answer.
func (u *uninstaller) removeWebhooks(ctx context.Context) error {
	// An older installation has neither the validating one nor, perhaps, the right to delete it.
	_, err := u.clients.WebhookConfiguration(ctx, kube.ValidatingWebhooks, u.WebhookConfiguration)
	if !apierrors.IsNotFound(err) {
		if err := u.remove(ctx, kube.ValidatingWebhooks, u.WebhookConfiguration); err != nil {
			return err
		}
	}
	return u.remove(ctx, kube.MutatingWebhooks, u.WebhookConfiguration)
}

// removeOwn deletes what Sexton made for itself.
func (u *uninstaller) removeOwn(ctx context.Context) error {
	// A Secret that stays is no reason to keep Sexton.
	if err := u.tieSecretToCertificate(ctx); err != nil {
		u.report(fmt.Sprintf("If cert-manager issued Sexton's certificate, its Secret will stay: %v", err))
	}
	return errors.Join(u.remove(ctx, kube.Leases, LeaderLease), u.remove(ctx, kube.Secrets, u.CASecret))
}

func (u *uninstaller) remove(ctx context.Context, resource *object.Resource, name string) error {
	err := u.clients.Objects(resource, u.Namespace).Delete(ctx, name, metav1.DeleteOptions{})
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting %s %s: %w", resource.Kind, name, err)
	}
	return nil
}

// stop scales Sexton's own Deployment to zero, if it exists, and waits until
// its containers have ended, or should have: a lost node never says so.
func (u *uninstaller) stop(ctx context.Context) error {
	namespace := u.Namespace
	name := u.Deployment
	var deployment *appsv1.Deployment
	// The Deployment's controller answers the first write with a few of its own.
	patience := wait.Backoff{Steps: 10, Duration: 20 * time.Millisecond, Factor: 1.5}
	err := retry.RetryOnConflict(patience, func() (err error) {
		deployment, err = u.scaleToZero(ctx)
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("scaling Deployment %s/%s to zero: %w", namespace, name, err)
	}
	grace := int64(corev1.DefaultTerminationGracePeriodSeconds)
	if set := deployment.Spec.Template.Spec.TerminationGracePeriodSeconds; set != nil {
		grace = *set
	}
	own := metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(deployment.Spec.Selector)}
	timeout := time.Duration(grace+10) * time.Second
	_ = wait.PollUntilContextTimeout(ctx, 500*time.Millisecond, timeout, true, func(ctx context.Context) (bool, error) {
		pods, err := u.clients.Kube.CoreV1().Pods(namespace).List(ctx, own)
		return err == nil && !slices.ContainsFunc(pods.Items, mayStillRun), nil // A failed list is tried again.
	})
	return ctx.Err()
}

// scaleToZero leaves spec.replicas without an owner. While Sexton's field manager
// owns it, a server-side apply such as Helm 4's cannot start Sexton again.
func (u *uninstaller) scaleToZero(ctx context.Context) (*appsv1.Deployment, error) {
	deployments := u.clients.Kube.AppsV1().Deployments(u.Namespace)
	options := metav1.PatchOptions{FieldManager: v1alpha1.FieldManager}
	const noReplicas = `{"spec":{"replicas":0}}`
	scaled, err := deployments.Patch(ctx, u.Deployment, types.MergePatchType, []byte(noReplicas), options)
	if err != nil {
		return nil, err
	}
	isOwn := func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == v1alpha1.FieldManager }
	if !slices.ContainsFunc(scaled.ManagedFields, isOwn) {
		return scaled, nil
	}
	others := slices.DeleteFunc(scaled.ManagedFields, isOwn)
	disown, err := kube.PatchAt(scaled.ResourceVersion).Set(others, "metadata", "managedFields").JSON()
	if err != nil {
		return nil, err
	}
	return deployments.Patch(ctx, u.Deployment, types.JSONPatchType, disown, options)
}

func mayStillRun(pod corev1.Pod) bool {
	if owner := metav1.GetControllerOf(&pod); owner == nil || owner.Kind != "ReplicaSet" {
		return false
	}
	ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	running := func(c corev1.ContainerStatus) bool { return c.State.Running != nil }
	return !ended && (pod.DeletionTimestamp == nil || slices.ContainsFunc(pod.Status.ContainerStatuses, running))
}

var certificates = &object.Resource{
	Group:      "cert-manager.io",
	Version:    "v1",
	Plural:     "certificates",
	Kind:       "Certificate",
	Namespaced: true,
}

// tieSecretToCertificate makes the Secret of Sexton's own Certificate, if there is one, go when
// that does. cert-manager would leave it behind, and would issue it again if it went any sooner.
func (u *uninstaller) tieSecretToCertificate(ctx context.Context) error {
	own := u.clients.Dynamic.Resource(certificates.GVR()).Namespace(u.Namespace)
	certificate, err := own.Get(ctx, u.Deployment, metav1.GetOptions{})
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	secretName, _, _ := unstructured.NestedString(certificate.Object, "spec", "secretName")
	if certificate.GetLabels()["app.kubernetes.io/name"] != "sexton" || secretName == "" {
		return nil
	}
	found, err := u.clients.Objects(kube.Secrets, u.Namespace).Get(ctx, secretName, metav1.GetOptions{})
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	secret := config.Trim(kube.Secrets, found)
	if _, tied := secret.ReferenceTo(certificate.GetUID()); tied {
		return nil
	}
	references := append(slices.Clone(secret.References), config.Trim(certificates, certificate).AsOwner())
	return u.writer.Edit(ctx, secret, object.Edit{References: &references})
}
