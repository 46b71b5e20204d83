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

// Legal reports whether Kubernetes allows a reference from dependent to owner.
func Legal(dependent, owner *object.Meta) bool {
	return owner.Namespace == "" || owner.Namespace == dependent.Namespace
}

// Wellformed reports whether the garbage collector can follow a reference to its owner.
func Wellformed(ref metav1.OwnerReference, owner *object.Meta, p *config.Policy) bool {
	if ref.Kind != owner.Resource.Kind || ref.Name != owner.Name {
		return false
	}
	return slices.ContainsFunc(p.Served, func(version string) bool {
		return ref.APIVersion == owner.Resource.Group+"/"+version
	})
}

// followable reports whether a dependent's reference is both Legal and Wellformed.
func followable(dependent *object.Meta, ref metav1.OwnerReference, owner *object.Meta, p *config.Policy) bool {
	return Legal(dependent, owner) && Wellformed(ref, owner, p)
}

// GoesAnyway reports whether Kubernetes deletes an object with its owner, by a reference that is not Sexton's work.
// It may not while the owner's CRD goes, since it cannot look up an owner whose kind has gone.
func GoesAnyway(m, owner *object.Meta, p *config.Policy) bool {
	ref, referenced := m.ReferenceTo(owner.UID)
	return referenced && !Marked(m) && followable(m, ref, owner, p) && p.Deleted.IsZero()
}

// repairReferences repairs malformed references, and replaces illegal ones with label links.
func (d *draft) repairReferences(kept bool) {
	for _, ref := range slices.Clone(d.references) {
		owner, found := d.Owners.withUID(ref.UID)
		if !found {
			continue
		}
		p := d.Policies.Kind(owner.Resource.GroupKind())
		covered := p != nil && p.FollowsReferences(d.Object.Resource.GroupKind())
		if covered && !followable(d.Object, ref, owner.Meta, p) {
			d.repairOrReplace(ref, owner, p, kept)
		}
	}
}

// repairOrReplace deals with one reference that the garbage collector cannot follow.
func (d *draft) repairOrReplace(ref metav1.OwnerReference, owner Owner, p *config.Policy, kept bool) {
	legal := Legal(d.Object, owner.Meta)
	// Kubernetes at once deletes an object with a reference across namespaces, so even a kept object loses that.
	fatal := !legal && d.Object.Resource.Namespaced
	if kept && !fatal {
		return
	}
	if !d.mayChangeReference(ref, owner, p, legal) {
		return
	}
	// Where Sexton may not write references, all but a fatal one stay. Collection still finds them by the UID.
	switch {
	case kept:
		d.dropIllegal(ref)
	case legal && p.WritesReferences() && !d.paused(owner, p): // Kubernetes would follow it in spite of the pause.
		d.repair(ref, owner)
	case fatal || !legal && p.WritesReferences():
		d.replace(ref, owner, p)
	}
}

// mayChangeReference reports whether the writer's rights, the mode and the owner's state allow a reference to
// be changed.
func (d *draft) mayChangeReference(ref metav1.OwnerReference, owner Owner, p *config.Policy, legal bool) bool {
	switch mode := d.mode(p, owner.Namespace); {
	case d.isUpdate() && d.Write.Restricted && containsReference(d.Write.Old.References, ref):
		return false // The controller will change the reference, under its own rights.
	case mode == config.Misconfigured && !legal && d.isUpdate() && hasLinkTo(d.links, ref.UID):
		return true // The operator's next PUT brings back a reference that a link has replaced.
	case mode != config.Enforce:
		d.reportMode(owner, p, v1alpha1.EvidenceReference)
		return false
	}
	return !owner.Gone && !owner.Orphaning
}

func (d *draft) repair(ref metav1.OwnerReference, owner Owner) {
	i := indexOfReference(d.references, ref)
	ref.APIVersion = owner.Resource.APIVersion()
	ref.Kind = owner.Resource.Kind
	ref.Name = owner.Name
	if containsReference(d.references, ref) {
		d.references = slices.Delete(d.references, i, i+1)
	} else {
		d.references[i] = ref
	}
	d.addRepaired(ref.UID)
	d.verdict.Linked = true
}

func (d *draft) dropIllegal(ref metav1.OwnerReference) {
	d.references = slices.DeleteFunc(d.references, func(other metav1.OwnerReference) bool {
		return other.UID == ref.UID
	})
}

// replace swaps an illegal reference for a label link, unless the object is a copy.
func (d *draft) replace(ref metav1.OwnerReference, owner Owner, p *config.Policy) {
	d.dropIllegal(ref)
	if i := indexOfLink(d.links, ref.UID); i >= 0 && d.links[i].Form != Pending {
		return
	}
	if d.copied(owner, p) {
		d.warn("the reference to %s was dropped: this is a copy of its dependent, "+
			"and Kubernetes would delete it at once", owner)
		if d.mark == "" {
			d.mark = markCopy
		}
		return
	}
	// A restored link to the same owner gives way.
	key := owner.Key().Digest()
	d.links = slices.DeleteFunc(d.links, func(l Link) bool { return l.Key == key && l.Form == Pending })
	d.link(owner, p, v1alpha1.EvidenceReference)
}

// copied reports whether an illegal reference came with somebody's copy of a
// dependent. An operator's correct reference has no labels that would show it.
func (d *draft) copied(owner Owner, p *config.Policy) bool {
	if _, foreign := readLinks(d.Object); d.mark != "" || hasLinkTo(foreign, owner.UID) {
		return true
	}
	return d.Write != nil && slices.Contains(d.Write.CopiedFrom, owner.UID) && !d.writtenByOperator(owner, p)
}

// writtenByOperator reports whether the request is by a declared operator, or by one that put a finalizer on the owner.
func (d *draft) writtenByOperator(owner Owner, p *config.Policy) bool {
	return isOperator(d.Write.Username, owner.Meta, p)
}

// keepRepairs stops an operator's next update from undoing a repair, whatever has become of the owner since.
func (d *draft) keepRepairs() {
	// Of two references to one owner, the first counts.
	old := make(map[types.UID]metav1.OwnerReference, len(d.Write.Old.References))
	for _, ref := range slices.Backward(d.Write.Old.References) {
		old[ref.UID] = ref
	}
	for i, ref := range d.references {
		stored, had := old[ref.UID]
		p := d.Policies.Kind(KindOf(stored))
		if !had || p == nil || p.Mode < config.Misconfigured {
			continue
		}
		owner := &object.Meta{Resource: p.Resource, Name: stored.Name}
		if Wellformed(stored, owner, p) && !Wellformed(ref, owner, p) {
			ref.APIVersion = stored.APIVersion
			ref.Kind = stored.Kind
			ref.Name = stored.Name
			d.references[i] = ref
			d.addRepaired(ref.UID)
		}
	}
}

// OnlySextonsReferences reports whether, without Sexton, the garbage collector could follow none of an object's
// references.
func OnlySextonsReferences(m *object.Meta) bool {
	for _, ref := range m.References {
		if !addedBySexton(m, ref) && !repairedBySexton(m, ref) {
			return false
		}
	}
	return true
}

// OnlyAddedReferences reports whether each of an object's references came with a link, which a keep mark withdraws.
func OnlyAddedReferences(m *object.Meta) bool {
	return !slices.ContainsFunc(m.References, func(ref metav1.OwnerReference) bool { return !addedBySexton(m, ref) })
}

func addedBySexton(m *object.Meta, ref metav1.OwnerReference) bool {
	cameWithLink := slices.ContainsFunc(Of(m), func(l Link) bool { return l.Owner == ref.UID && l.referenced() })
	return cameWithLink && isPlain(ref)
}

// repairedBySexton reports whether Sexton repaired a reference. A repair by the controller shows in
// managedFields. One by admission does not, so admission lists it in sexton.dev/repaired.
func repairedBySexton(m *object.Meta, ref metav1.OwnerReference) bool {
	wroteReference := func(manager object.Manager) bool { return slices.Contains(manager.References, ref.UID) }
	return slices.Contains(annotatedRepairs(m), ref.UID) || slices.ContainsFunc(m.Managers, wroteReference)
}

func annotatedRepairs(m *object.Meta) (owners []types.UID) {
	for uid := range strings.SplitSeq(m.Annotations[v1alpha1.RepairedKey], ",") {
		owners = append(owners, types.UID(uid))
	}
	return owners
}

func (d *draft) addRepaired(owner types.UID) {
	d.verdict.Repaired = append(d.verdict.Repaired, owner)
}

// markRepairs lists admission's repairs in sexton.dev/repaired. An update that leaves the annotation out gets it back.
func (d *draft) markRepairs() {
	if d.Write == nil {
		return
	}
	stored := d.Write.Old
	if stored == nil {
		owners := slices.Concat(annotatedRepairs(d.Object), d.verdict.Repaired)
		annotateRepairs(&d.verdict.Edit, d.Object, d.references, owners)
		return
	}
	owners := annotatedRepairs(stored)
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
		annotateRepairs(&edit, stored, *edit.References, slices.Concat(annotatedRepairs(stored), verdict.Repaired))
	}
	return edit
}

// annotateRepairs sets sexton.dev/repaired to those of the owners that are among the references.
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

// NeedsAdmission reports whether the controller must leave an edit to the
// webhook. Whoever writes a reference owns it, and a server-side apply that
// disagrees is then refused. What admission writes changes no field's owner.
func NeedsAdmission(m *object.Meta, edit object.Edit) bool {
	if edit.References == nil || isSubset(*edit.References, m.References) {
		return false
	}
	// On an RBAC object admission may only repair: Kubernetes may refuse new labels, and a ByReferenceOnly link
	// is known by its field manager, which admission cannot set.
	if m.Resource.Group == config.RBACGroup && (len(edit.Labels) > 0 || addsReference(m, edit)) {
		return false
	}
	return slices.ContainsFunc(m.Managers, func(manager object.Manager) bool { return manager.Applies })
}

// ManagerFor is the field manager under which to make an edit. A ByReferenceOnly link has a manager of its own.
func ManagerFor(m *object.Meta, edit object.Edit) string {
	if m.Resource.Group == config.RBACGroup && edit.References != nil && addsReference(m, edit) {
		return object.ReferenceOnlyManager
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
