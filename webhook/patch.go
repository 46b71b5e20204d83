package webhook

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

// patchFor is the JSON patch that makes an edit to the incoming metadata.
func patchFor(incoming *metav1.ObjectMeta, edit object.Edit) kube.Patch {
	var patch kube.Patch
	if edit.Finalizers != nil {
		patch = patch.Set(append([]string{}, *edit.Finalizers...), "metadata", "finalizers")
	}
	if edit.References != nil {
		patch = patch.Set(append([]metav1.OwnerReference{}, *edit.References...), "metadata", "ownerReferences")
	}
	patch = patchMap(patch, "labels", incoming.Labels, edit.Labels)
	return patchMap(patch, "annotations", incoming.Annotations, edit.Annotations)
}

// annotationsFit reports whether an object's annotations stay within Kubernetes' limit after an edit.
func annotationsFit(incoming *metav1.ObjectMeta, edit object.Edit) bool {
	if len(edit.Annotations) == 0 {
		return true
	}
	after := map[string]string{}
	maps.Copy(after, incoming.Annotations)
	for key, value := range edit.Annotations {
		delete(after, key)
		if value != nil {
			after[key] = *value
		}
	}
	return validation.ValidateAnnotationsSize(after) == nil
}

func patchMap(patch kube.Patch, field string, current map[string]string, changes map[string]*string) kube.Patch {
	if len(changes) > 0 && current == nil {
		patch = patch.Set(map[string]string{}, "metadata", field)
	}
	for _, key := range slices.Sorted(maps.Keys(changes)) {
		if value := changes[key]; value != nil {
			patch = patch.Set(*value, "metadata", field, key)
		} else if _, set := current[key]; set {
			patch = patch.Remove("metadata", field, key)
		}
	}
	return patch
}
