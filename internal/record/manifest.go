package record

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// ManifestSecret is the Secret that holds an owner's manifest for its record, and goes when the record does.
func ManifestSecret(
	record *v1alpha1.Cleanup, namespace string, owner *unstructured.Unstructured,
) (*corev1.Secret, error) {
	text, err := json.Marshal(owner.Object)
	if err != nil {
		return nil, fmt.Errorf("encoding the manifest: %w", err)
	}
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write(text) // A buffer takes everything.
	_ = writer.Close()

	secret := &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: record.Name},
		Type:       v1alpha1.ManifestSecretType,
		Data:       map[string][]byte{v1alpha1.ManifestSecretKey: packed.Bytes()},
	}
	if record.UID != "" { // A record in a file has none.
		secret.OwnerReferences = []metav1.OwnerReference{
			{APIVersion: v1alpha1.GroupVersion.String(), Kind: "Cleanup", Name: record.Name, UID: record.UID},
		}
	}
	return secret, nil
}

// ManifestIn reads the manifest of a record's owner from its Secret.
func ManifestIn(secret *corev1.Secret, record *v1alpha1.Cleanup) (*unstructured.Unstructured, error) {
	// No API server stores an object of nearly this size.
	const largest = 32 << 20
	reader, err := gzip.NewReader(bytes.NewReader(secret.Data[v1alpha1.ManifestSecretKey]))
	if err != nil {
		return nil, fmt.Errorf("its key %s is missing or damaged: %w", v1alpha1.ManifestSecretKey, err)
	}
	text, err := io.ReadAll(io.LimitReader(reader, largest))
	if err != nil {
		return nil, fmt.Errorf("its key %s is damaged: %w", v1alpha1.ManifestSecretKey, err)
	}
	owner := &unstructured.Unstructured{}
	if json.Unmarshal(text, &owner.Object) != nil || owner.GetUID() != record.Spec.Owner.UID {
		return nil, fmt.Errorf("it does not hold the manifest of the owner with UID %s", record.Spec.Owner.UID)
	}
	return owner, nil
}

// Outline stands for the manifest of a Secret or a ConfigMap, whose data is never copied.
// It has no annotations either, because tools keep a copy of the data there.
func Outline(m *object.Meta) *unstructured.Unstructured {
	outline := &unstructured.Unstructured{}
	outline.SetAPIVersion(m.Resource.APIVersion())
	outline.SetKind(m.Resource.Kind)
	outline.SetNamespace(m.Namespace)
	outline.SetName(m.Name)
	outline.SetUID(m.UID)
	outline.SetLabels(maps.Collect(m.Labels.All()))
	outline.SetFinalizers(m.Finalizers)
	outline.SetOwnerReferences(m.References)
	return outline
}

// ManifestRefused is the blocker of a release whose manifest cannot be stored in the cluster.
func ManifestRefused(owner *object.Meta, secret, why string) *v1alpha1.Blocker {
	return &v1alpha1.Blocker{
		Reason:  v1alpha1.BlockedManifestNotStored,
		Name:    secret,
		Message: "nothing is released without its manifest, which cannot be stored: " + why,
		Fix:     ReleaseToFile(owner),
	}
}

// ReleaseToFile is the command that releases without storing anything in the cluster.
func ReleaseToFile(subject *object.Meta, flags ...string) string {
	return subject.Command("sexton release", append(flags, "--record", subject.RecordStem()+"record.yaml")...)
}
