package link

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/internal/object"
)

// Sever is the edit that ends all of an object's ties to some owners. Unlike
// Part, it also removes the references that others wrote.
func Sever(m *object.Meta, owners []types.UID, how UnlinkMode) object.Edit {
	d := newDraft(Input{Object: m})
	d.references = slices.DeleteFunc(d.references, func(ref metav1.OwnerReference) bool {
		return slices.Contains(owners, ref.UID)
	})
	d.links = slices.DeleteFunc(Of(m), func(l Link) bool { return slices.Contains(owners, l.Owner) })
	if how == Detach && len(d.links) == 0 {
		d.mark = markDetached
	}
	return d.finish().Edit
}

// SetsThatFit lists the StatefulSets that may have made a PersistentVolumeClaim, going by its name.
func SetsThatFit(claim *object.Meta) []object.Key { return fittingSets(claim) }
