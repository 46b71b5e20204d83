package link

import (
	"maps"
	"slices"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// loadLinks settles which links the object already has, given those that its labels show. A writer has no say in
// that: the links come from the stored object, or, on a create, from a backup.
func (d *draft) loadLinks(own, foreign []Link) {
	switch {
	case d.Write == nil:
		d.links = own
	case d.isCreate():
		foreign = append(foreign, d.loadFromBackup(own)...)
	default:
		d.loadFromStored(own)
		d.keepUnlinkedMark()
	}
	if len(foreign) > 0 {
		d.dropForeignLinks(foreign)
	}
}

// loadFromBackup makes the links of a new object Pending. It drops the references that came along, because their UIDs
// may be stale and the garbage collector would delete the object at once.
func (d *draft) loadFromBackup(own []Link) (foreign []Link) {
	if d.Object.Name != "" && d.Object.GenerateName != "" {
		// Labels that were written for a generateName prefix could be any sibling's.
		generated := *d.Object
		generated.GenerateName = ""
		own, foreign = readLinks(&generated)
	}
	for _, l := range own {
		d.dropReference(l)
		if l.Form != ByReferenceOnly {
			l.Form = Pending
			d.links = append(d.links, l)
		}
	}
	return foreign
}

// loadFromStored takes the links of an updated object from its stored version.
func (d *draft) loadFromStored(own []Link) {
	old := d.Write.Old
	d.links = Of(old)
	for _, l := range own {
		if !hasLinkTo(d.links, l.Owner) {
			d.dropReference(l) // The link is from an old export, so its reference may be stale.
		}
	}
	d.keepRepairs()
	labelsKept := maps.Equal(linkLabels(d.Object), linkLabels(old))
	for _, l := range d.links {
		// A writer who drops only the reference detaches the object. One who drops the labels too has replaced the
		// whole object without reading it, and so gets the reference back.
		ref, had := old.ReferenceTo(l.Owner)
		dropped := l.referenced() && had && !d.hasReference(l.Owner)
		if dropped && (!labelsKept || d.Write.Restricted) {
			d.references = append(d.references, ref)
		}
	}
}

// keepUnlinkedMark puts the unlinked mark back if an update leaves the annotation out. An empty value lifts the mark.
func (d *draft) keepUnlinkedMark() {
	stored := d.Write.Old.Annotations[v1alpha1.UnlinkedKey]
	if _, set := d.Object.Annotations[v1alpha1.UnlinkedKey]; !set && stored != "" && len(d.hints) > 0 {
		d.mark = stored
		d.warn("%s was put back. To let the object be linked: %s", v1alpha1.UnlinkedKey, unmarkCommand(d.Object))
	}
}

// dropForeignLinks drops link labels that Sexton wrote for another object, or did not write at all.
func (d *draft) dropForeignLinks(foreign []Link) {
	if d.Write != nil {
		d.warn("the %s and %s labels were dropped: Sexton did not write them for this object",
			v1alpha1.OwnerUIDKey, v1alpha1.LinkKey)
	}
	for _, l := range foreign {
		if !hasLinkTo(d.links, l.Owner) {
			d.dropReference(l)
		}
	}
	// The dropped labels showed that the object is a copy. Without a mark, its copied annotations would link it again.
	hasCopiedEvidence := slices.ContainsFunc(d.hints, func(hint OwnerHint) bool {
		return blockedByMark(markCopy, hint.Evidence) != ""
	})
	if len(d.links) == 0 && d.mark == "" && hasCopiedEvidence {
		d.mark = markCopy
	}
}

// reviewLinks withdraws, detaches or renews each link, as things stand now.
func (d *draft) reviewLinks(kept bool) {
	for _, l := range slices.Clone(d.links) {
		// A link to an unknown kind stays, because a restore may bring the CRD last.
		if p := d.Policies.KindByDigest(l.Kind); p != nil {
			d.reviewLink(l, p, kept)
		}
	}
}

func (d *draft) reviewLink(l Link, p *config.Policy, kept bool) {
	owner, found := d.Owners.withUID(l.Owner)
	known := found && !restored(d.Object, l, owner)
	mode := d.mode(p, d.namespaceOfUnknownOwner(l))
	if known {
		mode = d.mode(p, owner.Namespace)
	}
	referenceRemoved := l.referenced() && !d.hasReference(l.Owner)
	switch {
	case kept || mode < config.Misconfigured:
		d.withdraw(l)
	case mode == config.Misconfigured:
		// Under bad settings, a link stays as it is.
	case !d.stillSupported(l, p):
		d.withdraw(l)
	case !known && d.Write != nil && l.Form != Pending:
		// Only the controller, with witnesses and field managers, can tell an orphan from a restored object.
	case !known && (!referenceRemoved || cameWithLinkLabels(d.Object)):
		d.relink(l, p)
	case referenceRemoved:
		d.withdraw(l)
		d.mark = markDetached
	case !owner.Terminating():
		d.updateLinkForm(l, owner, p)
	case l.referenced() && d.paused(owner, p) && !owner.Gone && !owner.Orphaning:
		d.keepLabelsOnly(l, owner)
	}
}

// namespaceOfUnknownOwner is where the evidence puts a link's owner. It is empty
// if that namespace does not exist, since a restore may bring the dependent first.
func (d *draft) namespaceOfUnknownOwner(l Link) string {
	for _, hint := range d.hints {
		if hint.Owner.Digest() == l.Key && !d.Policies.Namespace(hint.Owner.Namespace).Gone {
			return hint.Owner.Namespace
		}
	}
	return ""
}

// stillSupported reports whether the settings, the evidence and the unlinked mark all still allow a link.
func (d *draft) stillSupported(l Link, p *config.Policy) bool {
	return p.FollowsReferences(d.Object.Resource.GroupKind()) && supports(d.hints, l) && d.mark != markDetached
}

// relink replaces a link whose owner's UID is unknown with one to the owner that has the same name now.
func (d *draft) relink(l Link, p *config.Policy) {
	namesake, found := d.Owners.present(l.Key)
	available := found && !namesake.Terminating() && namesake.RestoredFrom() == ""
	if !available || d.mode(p, namesake.Namespace) != config.Enforce {
		d.report(nil, v1alpha1.ReasonOwnerUnknown)
		return
	}
	d.withdraw(l)
	d.link(namesake, p, l.Evidence)
}

// keepLabelsOnly takes away the reference of a link to a terminating owner.
func (d *draft) keepLabelsOnly(l Link, owner Owner) {
	d.withdraw(l)
	if l.Form == ByReferenceOnly {
		return
	}
	l.Form = ByLabel
	if restored(d.Object, l, owner) {
		l.Form = ByLabelAfterDeletion // The object is younger than the deletion.
	}
	d.links = append(d.links, l)
}

// updateLinkForm adds or removes a link's reference, or withdraws the link, after a change in what suits the object.
func (d *draft) updateLinkForm(l Link, owner Owner, p *config.Policy) {
	ref, hasReference := d.Object.ReferenceTo(l.Owner)
	switch {
	case hasReference && !isPlain(ref) && Legal(d.Object, owner.Meta):
		d.withdraw(l) // The operator's own reference has taken over.
	case l.Evidence == v1alpha1.EvidenceRule && fitsForeignStatefulSet(d.Object, owner, d.Owners, d.Policies):
		d.withdraw(l)
	case l.referenced() != d.takesReference(owner, p) && l.Evidence != v1alpha1.EvidenceReference:
		d.withdraw(l)
		if l.Form != ByReferenceOnly {
			d.link(owner, p, l.Evidence)
		}
	}
}

// restored reports whether a link came from a backup. A link that Sexton makes during a deletion
// is ByLabelAfterDeletion, so an object that is younger than the deletion brought any other link along.
// If the link's reference came too, Kubernetes follows that, and the link is still the old owner's.
func restored(m *object.Meta, l Link, owner Owner) bool {
	const inFlight = time.Second
	_, referenced := m.ReferenceTo(l.Owner)
	onlyLabels := l.Form == ByLabel || l.Form == ByReference && !referenced
	createdDuringDeletion := onlyLabels && owner.Terminating() && m.Created.After(owner.Deleted.Add(inFlight))
	return l.Form == Pending || createdDuringDeletion
}

// cameWithLinkLabels reports whether an object came with its link labels, as from a
// backup. Otherwise Sexton wrote them, and a missing reference was taken away.
func cameWithLinkLabels(m *object.Meta) bool {
	_, byVelero := m.Labels.Get(config.VeleroRestoreLabel)
	return byVelero || slices.ContainsFunc(m.Managers, func(manager object.Manager) bool {
		return manager.LinkLabel && manager.Name != v1alpha1.FieldManager
	})
}
