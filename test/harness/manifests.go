package harness

import (
	"bytes"
	"compress/gzip"
	"io"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
)

// Manifest returns the JSON in the Secret that a record names and owns. It is empty if the record names none.
func (e *Env) Manifest(record *v1alpha1.Cleanup) string {
	e.t.Helper()
	at := record.Spec.ManifestSecret
	if at == nil {
		return ""
	}
	var secret corev1.Secret
	must(e.t, e.API.Get(e.t.Context(), client.ObjectKey{Namespace: at.Namespace, Name: at.Name}, &secret), "reading a manifest")
	if !ownedBy(secret.OwnerReferences, record) {
		e.t.Errorf("record %s does not own its Secret: %+v", record.Name, secret.OwnerReferences)
	}
	reader, err := gzip.NewReader(bytes.NewReader(secret.Data[v1alpha1.ManifestSecretKey]))
	must(e.t, err, "unpacking a manifest")
	text, err := io.ReadAll(reader)
	must(e.t, err, "unpacking a manifest")
	return string(text)
}

func ownedBy(references []metav1.OwnerReference, record *v1alpha1.Cleanup) bool {
	return len(references) == 1 && references[0].UID == record.UID && references[0].Kind == "Cleanup"
}
