package link

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// This file has the edits that would disturb others if they were simply written.

// NeedsAdmission reports whether the controller must leave an edit to the
// webhook. Whoever writes a reference owns it, and a server-side apply that
// disagrees is then refused. What admission writes changes no field's owner.
func NeedsAdmission(m *object.Meta, edit object.Edit) bool {
	if edit.References == nil || subset(*edit.References, m.References) {
		return false
	}
	// On an RBAC object only a repair will do: labels may be refused, and a bare link is known by its field manager.
	if m.Resource.Group == config.RBACGroup && (len(edit.Labels) > 0 || addsReference(m, edit)) {
		return false
	}
	return slices.ContainsFunc(m.Managers, func(manager object.Manager) bool { return manager.Applies })
}

// ManagerFor is the field manager under which to make an edit. A bare link is known by its own.
func ManagerFor(m *object.Meta, edit object.Edit) string {
	if m.Resource.Group == config.RBACGroup && edit.References != nil && addsReference(m, edit) {
		return object.BareManager
	}
	return v1alpha1.FieldManager
}

func addsReference(m *object.Meta, edit object.Edit) bool {
	for _, ref := range *edit.References {
		if _, had := m.ReferenceTo(ref.UID); !had {
			return true
		}
	}
	return false
}

// Defer turns the labels that an edit sets into an annotation. They count from
// there as well, and the next decision about the object makes them labels.
func Defer(m *object.Meta, edit object.Edit) object.Edit {
	deferred := labels.Set{}
	for key, value := range edit.Labels {
		if value != nil {
			deferred[key] = *value
		}
	}
	edit.Labels, edit.Annotations = nil, maps.Clone(edit.Annotations)
	delete(edit.Annotations, v1alpha1.DeferredLinksKey)
	edit.Annotate(m, v1alpha1.DeferredLinksKey, deferred.String())
	return edit
}

func deferredLabels(m *object.Meta) map[string]string {
	text := m.Annotations[v1alpha1.DeferredLinksKey]
	if text == "" {
		return nil
	}
	deferred, err := labels.ConvertSelectorToLabelsMap(text)
	if err != nil {
		return nil
	}
	return linksAmong(maps.All(deferred))
}
