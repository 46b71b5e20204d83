package plan

import (
	"encoding/json"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// SetOutline is SetManifest for an object whose content is never read.
func SetOutline(record *v1alpha1.Cleanup, m *object.Meta) error {
	raw, err := json.Marshal(metav1.PartialObjectMetadata{
		TypeMeta: metav1.TypeMeta{APIVersion: m.Resource.APIVersion(), Kind: m.Resource.Kind},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: m.Namespace, Name: m.Name, UID: m.UID,
			Labels: maps.Collect(m.Labels.All()), Finalizers: m.Finalizers, OwnerReferences: m.References,
		},
	})
	record.Spec.Manifest, record.Spec.ManifestShortened = &runtime.RawExtension{Raw: raw}, true
	return err
}
