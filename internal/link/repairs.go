package link

import (
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// This file tells the references that Sexton added or repaired from the operator's own. A repair by the
// controller shows in managedFields. One by admission does not, so it is noted in sexton.dev/repaired.

// OnlySextonsReferences reports whether, without Sexton, the garbage collector could follow none of an object's references.
func OnlySextonsReferences(m *object.Meta) bool {
	return !slices.ContainsFunc(m.References, func(ref metav1.OwnerReference) bool { return !added(m, ref) && !repaired(m, ref) })
}

// OnlyAddedReferences reports whether each of an object's references came with a link, which a keep mark withdraws.
func OnlyAddedReferences(m *object.Meta) bool {
	return !slices.ContainsFunc(m.References, func(ref metav1.OwnerReference) bool { return !added(m, ref) })
}

func added(m *object.Meta, ref metav1.OwnerReference) bool {
	return plain(ref) && slices.ContainsFunc(Of(m), func(l Link) bool { return l.Owner == ref.UID && l.referenced() })
}

func repaired(m *object.Meta, ref metav1.OwnerReference) bool {
	return slices.Contains(notedRepairs(m), ref.UID) ||
		slices.ContainsFunc(m.Managers, func(manager object.Manager) bool { return slices.Contains(manager.References, ref.UID) })
}

func notedRepairs(m *object.Meta) (owners []types.UID) {
	for uid := range strings.SplitSeq(m.Annotations[v1alpha1.RepairedKey], ",") {
		owners = append(owners, types.UID(uid))
	}
	return owners
}

func (d *draft) noteRepair(owner types.UID) {
	d.verdict.Repaired = append(d.verdict.Repaired, owner)
}

// markRepairs has admission note its repairs, and keep the stored note through a blind PUT.
func (d *draft) markRepairs() {
	if d.Write == nil {
		return
	}
	stored := d.Write.Old
	if stored == nil {
		annotateRepairs(&d.verdict.Edit, d.Object, d.references, slices.Concat(notedRepairs(d.Object), d.verdict.Repaired))
		return
	}
	owners := notedRepairs(stored)
	// Kubernetes may take a new annotation on an RBAC object for privilege escalation.
	if stored.Resource.Group != config.RBACGroup {
		owners = append(owners, d.verdict.Repaired...)
	}
	annotateRepairs(&d.verdict.Edit, d.Object, d.references, owners)
}

// WithRepairsMarked is the edit of a verdict on a stored object, for admission to make in the controller's place.
func WithRepairsMarked(stored *object.Meta, verdict Verdict) object.Edit {
	edit := verdict.Edit
	if edit.References != nil && stored.Resource.Group != config.RBACGroup {
		edit.Annotations = maps.Clone(edit.Annotations)
		annotateRepairs(&edit, stored, *edit.References, slices.Concat(notedRepairs(stored), verdict.Repaired))
	}
	return edit
}

// annotateRepairs lists those of the owners that the object references.
func annotateRepairs(edit *object.Edit, m *object.Meta, references []metav1.OwnerReference, owners []types.UID) {
	var uids []string
	for _, ref := range references {
		if ref.UID != "" && slices.Contains(owners, ref.UID) {
			uids = append(uids, string(ref.UID))
		}
	}
	// An operator may copy the annotation to an object with other references, where it means nothing.
	if len(uids) > 0 {
		slices.Sort(uids)
		edit.Annotate(m, v1alpha1.RepairedKey, strings.Join(slices.Compact(uids), ","))
	}
}
