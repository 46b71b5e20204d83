package link

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
)

// mend repairs malformed references, and replaces illegal ones with label links.
func (d *draft) mend(kept bool) {
	for _, ref := range slices.Clone(d.references) {
		owner, found := d.Owners.withUID(ref.UID)
		if !found {
			continue
		}
		p := d.Policies.Kind(owner.Resource.GroupKind())
		legal := Legal(d.Object, owner.Meta)
		if p == nil || !p.FollowsReferences(d.Object.Resource.GroupKind()) || legal && Wellformed(ref, owner.Meta, p) {
			continue
		}
		// A reference across namespaces has Kubernetes delete the object at once, so even a kept one loses it.
		fatal := !legal && d.Object.Resource.Namespaced
		if kept && !fatal || !d.mayMend(ref, owner, p, legal) {
			continue
		}
		// An operator that fights changed references keeps them, unless
		// Kubernetes would delete the object for it. Collection goes by the UID.
		switch {
		case kept:
			d.dropIllegal(ref)
		case legal && p.WritesReferences():
			d.repair(ref, owner)
		case fatal || !legal && p.WritesReferences():
			d.replace(ref, owner, p)
		}
	}
}

// mayMend reports whether the writer's rights, the mode and the owner's state allow a reference to be changed.
func (d *draft) mayMend(ref metav1.OwnerReference, owner Owner, p *config.Policy, legal bool) bool {
	update := d.Write != nil && d.Write.Old != nil
	switch mode := d.mode(p, owner.Namespace); {
	case update && d.Write.Restricted && contains(d.Write.Old.References, ref):
		return false // The controller will, under its own rights.
	case mode == config.Misconfigured && !legal && update && indexOf(d.links, ref.UID) >= 0:
		return true // The operator's next PUT brings back a reference that a link has replaced.
	case mode != config.Enforce:
		d.reportMode(owner, p, v1alpha1.EvidenceReference)
		return false
	}
	return !owner.Gone && !owner.Orphaning
}

func (d *draft) repair(ref metav1.OwnerReference, owner Owner) {
	i := slices.IndexFunc(d.references, func(other metav1.OwnerReference) bool { return sameReference(ref, other) })
	ref.APIVersion, ref.Kind, ref.Name = owner.Resource.APIVersion(), owner.Resource.Kind, owner.Name
	if contains(d.references, ref) {
		d.references = slices.Delete(d.references, i, i+1)
	} else {
		d.references[i] = ref
	}
	d.noteRepair(ref.UID)
	d.verdict.Linked = true
}

func (d *draft) dropIllegal(ref metav1.OwnerReference) {
	d.references = slices.DeleteFunc(d.references, func(other metav1.OwnerReference) bool { return other.UID == ref.UID })
}

func (d *draft) replace(ref metav1.OwnerReference, owner Owner, p *config.Policy) {
	d.dropIllegal(ref)
	if i := indexOf(d.links, ref.UID); i >= 0 && d.links[i].Form != Pending {
		return
	}
	if d.copied(owner, p) {
		d.warn("the reference to %s was dropped: this is a copy of its dependent, and Kubernetes would delete it at once", owner)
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
	if _, foreign := read(d.Object); d.mark != "" || indexOf(foreign, owner.UID) >= 0 {
		return true
	}
	return d.Write != nil && slices.Contains(d.Write.CopiedFrom, owner.UID) && !d.writtenByOperator(owner, p)
}

// writtenByOperator reports whether the request is by a declared operator, or by one that put a finalizer on the owner.
func (d *draft) writtenByOperator(owner Owner, p *config.Policy) bool {
	return isOperator(d.Write.Username, owner.Meta, p)
}
