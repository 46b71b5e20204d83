package link

import (
	"maps"
	"slices"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// inherit settles which links the object already has. A writer has no say in
// that: they come from the stored object, or, on a create, from a backup.
func (d *draft) inherit() {
	own, foreign := read(d.Object)
	switch {
	case d.Write == nil:
		d.links = own
	case d.Write.Old == nil:
		foreign = append(foreign, d.inheritFromBackup(own)...)
	default:
		d.inheritFromStored(own)
		d.inheritMark()
	}
	if len(foreign) > 0 {
		d.disown(foreign)
	}
}

// inheritFromBackup drops the references that came along, because their UIDs
// may be stale and the garbage collector would delete the object at once.
func (d *draft) inheritFromBackup(own []Link) (foreign []Link) {
	if generated := *d.Object; generated.Name != "" && generated.GenerateName != "" {
		// Labels that are sealed to a prefix could be any sibling's.
		generated.GenerateName = ""
		own, foreign = read(&generated)
	}
	for _, l := range own {
		d.dropReference(l)
		if l.Form != Bare {
			l.Form = Pending
			d.links = append(d.links, l)
		}
	}
	return foreign
}

func (d *draft) inheritFromStored(own []Link) {
	old := d.Write.Old
	d.links = Of(old)
	for _, l := range own {
		if indexOf(d.links, l.Owner) < 0 {
			d.dropReference(l) // From an old export, so perhaps stale.
		}
	}
	for i, ref := range d.references {
		// An operator's next PUT must not undo a repair, whatever holds by then.
		stored, had := old.ReferenceTo(ref.UID)
		if p := d.Policies.Kind(KindOf(stored)); had && p != nil && p.Mode >= config.Misconfigured {
			if owner := (&object.Meta{Resource: p.Resource, Name: stored.Name}); Wellformed(stored, owner, p) && !Wellformed(ref, owner, p) {
				d.references[i].APIVersion, d.references[i].Kind, d.references[i].Name = stored.APIVersion, stored.Kind, stored.Name
				d.noteRepair(ref.UID)
			}
		}
	}
	labelsKept := maps.Equal(linkLabels(d.Object), linkLabels(old))
	for _, l := range d.links {
		// Dropping just the reference detaches it; dropping the labels too is a blind PUT.
		ref, had := old.ReferenceTo(l.Owner)
		if l.referenced() && had && !d.hasReference(l.Owner) && (!labelsKept || d.Write.Restricted) {
			d.references = append(d.references, ref)
		}
	}
}

// inheritMark keeps a blind PUT from lifting the unlinked mark. An empty value lifts it.
func (d *draft) inheritMark() {
	stored := d.Write.Old.Annotations[v1alpha1.UnlinkedKey]
	if _, set := d.Object.Annotations[v1alpha1.UnlinkedKey]; !set && stored != "" && len(d.claims) > 0 {
		d.mark = stored
		d.warn("%s was put back. To let the object be linked: %s", v1alpha1.UnlinkedKey, unmark(d.Object))
	}
}

// disown deals with link labels that were sealed to another object, or to none.
func (d *draft) disown(foreign []Link) {
	if d.Write != nil {
		d.warn("the %s and %s labels were dropped: Sexton did not write them for this object", v1alpha1.OwnerUIDKey, v1alpha1.LinkKey)
	}
	for _, l := range foreign {
		if indexOf(d.links, l.Owner) < 0 {
			d.dropReference(l)
		}
	}
	// The mark remembers what the dropped labels showed.
	if len(d.links) == 0 && d.mark == "" && slices.ContainsFunc(d.claims, func(c OwnerHint) bool { return barred(markCopy, c.Evidence) != "" }) {
		d.mark = markCopy
	}
}

// review withdraws, detaches or renews each link, as things stand now.
func (d *draft) review(kept bool) {
	for _, l := range slices.Clone(d.links) {
		p := d.Policies.Digested(l.Kind)
		if p == nil {
			continue // A restore may bring the CRD last.
		}
		owner, known := d.Owners.withUID(l.Owner)
		known = known && !restored(d.Object, l, owner)
		mode := d.mode(p, "")
		if known {
			mode = d.mode(p, owner.Namespace)
		}
		stripped := l.referenced() && !d.hasReference(l.Owner)
		switch {
		case kept || mode < config.Misconfigured:
			d.withdraw(l)
		case mode == config.Misconfigured:
		case !p.FollowsReferences(d.Object.Resource.GroupKind()) || !supports(d.claims, l) || d.mark == markDetached:
			d.withdraw(l)
		case !known && d.Write != nil && l.Form != Pending:
			// Only the controller, with witnesses and field managers, can tell an orphan from a restored object.
		case !known && (!stripped || carriedIn(d.Object)):
			d.relink(l, p)
		case stripped:
			d.withdraw(l)
			d.mark = markDetached
		case !owner.Terminating():
			d.reform(l, owner, p)
		case l.referenced() && paused(owner, p) && !owner.Gone && !owner.Orphaning:
			d.keepLabelsOnly(l, owner)
		}
	}
}

// relink gives an object whose owner's UID is unknown to the owner that has that name now.
func (d *draft) relink(l Link, p *config.Policy) {
	namesake, found := d.Owners.present(l.Key)
	if !found || namesake.Terminating() || namesake.RestoredFrom() != "" || d.mode(p, namesake.Namespace) != config.Enforce {
		d.report(nil, v1alpha1.ReasonOwnerUnknown)
		return
	}
	d.withdraw(l)
	d.link(namesake, p, l.Evidence)
}

// keepLabelsOnly takes away the reference of a link to a terminating owner.
func (d *draft) keepLabelsOnly(l Link, owner Owner) {
	d.withdraw(l)
	if l.Form == Bare {
		return
	}
	l.Form = ByLabel
	if restored(d.Object, l, owner) {
		l.Form = Late // The object is younger than the deletion.
	}
	d.links = append(d.links, l)
}

// reform follows a change in whether and how the link should be written.
func (d *draft) reform(l Link, owner Owner, p *config.Policy) {
	if ref, has := d.Object.ReferenceTo(l.Owner); has && !plain(ref) && Legal(d.Object, owner.Meta) {
		d.withdraw(l) // The operator's own reference has taken over.
	} else if l.Evidence == v1alpha1.EvidenceRule && fitsForeignSet(d.Object, owner, d.Owners, d.Policies) {
		d.withdraw(l)
	} else if l.referenced() != d.takesReference(owner, p) && l.Evidence != v1alpha1.EvidenceReference {
		d.withdraw(l)
		if l.Form != Bare {
			d.link(owner, p, l.Evidence)
		}
	}
}
