package uninstall

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

var certificates = &object.Resource{Group: "cert-manager.io", Version: "v1", Plural: "certificates", Kind: "Certificate", Namespaced: true}

// tieSecretToCertificate makes the Secret of Sexton's own Certificate, if there is one, go when
// that does. cert-manager would leave it behind, and would issue it again if it went any sooner.
func (u *uninstaller) tieSecretToCertificate(ctx context.Context) error {
	namespace, name := u.Namespace, u.Deployment
	certificate, err := u.clients.Dynamic.Resource(certificates.GVR()).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	secretName, _, _ := unstructured.NestedString(certificate.Object, "spec", "secretName")
	if certificate.GetLabels()["app.kubernetes.io/name"] != "sexton" || secretName == "" {
		return nil
	}
	found, err := u.clients.Objects(kube.Secrets, namespace).Get(ctx, secretName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	secret := config.Trim(kube.Secrets, found)
	if _, tied := secret.ReferenceTo(certificate.GetUID()); tied {
		return nil
	}
	references := append(slices.Clone(secret.References), config.Trim(certificates, certificate).AsOwner())
	return u.writer.Edit(ctx, secret, object.Edit{References: &references})
}
