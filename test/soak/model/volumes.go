package model

import "slices"

// This file says what a release keeps: the volumes that nobody gave up, and with any of them the owner's Secrets.

// A certainty is how sure the model is of something. Of two, the greater counts.
type certainty int

const (
	no certainty = iota
	maybe
	surely
)

// keepData is what comes before a release.
func (w *World) keepData(o *Owner) {
	if o.policy == Orphan {
		return // Everything stays.
	}
	for _, d := range w.Dependents {
		if d.Resource == PVC {
			o.leavesVolume = max(o.leavesVolume, w.outlivesRelease(d, o))
			if d.Link == o && o.Keeping && w.Namespace == Living {
				d.keptFrom = o
			}
		}
	}
	if w.Namespace != Living {
		// Nothing is kept in a deleted namespace, but the deletion of a CRD begins earlier, and so may the release.
		if !w.retiring(o) {
			o.leavesVolume = no
			return
		}
		o.leavesVolume = min(o.leavesVolume, maybe)
	}
	atRisk := func(d *Dependent) bool { return !d.Kept && !o.Keeping || d.references(o) || d.Broken == o }
	for _, d := range w.where(atRisk) {
		switch {
		case d.Resource == Secret && d.tiedTo(o):
			w.keepSecret(d, o)
		case d.Resource != PVC || !d.references(o) || w.givenUp(d, o):
		case w.Namespace != Living:
			w.leaveOpen(d, o)
		default:
			d.dropReference(o)
			w.noteKept(d, PVCDetached)
		}
	}
}

// givenUp reports whether the settings ask that a claim go with its owner, and no mark that it stay.
func (w *World) givenUp(d *Dependent, o *Owner) bool { return w.covers(o, d) && !d.Kept && !o.Keeping }

// outlivesRelease says whether a claim is a volume of the owner's that survives.
func (w *World) outlivesRelease(d *Dependent, o *Owner) certainty {
	switch {
	case d.Fate == Goes || d.origin.Name != o.Name:
		return no
	case d.Evidence == Lookalike:
		// Sexton does not ask who created a claim that is to stay in any case.
		if w.covers(o, d) && !w.givenUp(d, o) {
			return maybe
		}
		return no
	case d.Evidence == Reference && !d.references(o):
		return no // It was a namesake's.
	case w.givenUp(d, o):
		// Only a mark from an earlier deletion can save it.
		if d.origin != o && d.Link != o {
			return maybe
		}
		return no
	case !d.LinksKnown() || d.detached || d.Evidence == Rule && d.origin != o:
		return maybe
	case d.InAnnex && !w.covers(o, d) && !w.reachesAnnex(o):
		return maybe // Sexton looks for claims only where the owner has dependents.
	}
	return surely
}

// reachesAnnex reports whether the owner is sure to have a dependent outside its namespace.
func (w *World) reachesAnnex(o *Owner) bool {
	return w.has(func(d *Dependent) bool { return d.Link == o && d.LinksKnown() && !d.Beside() })
}

// tiedTo reports whether anything on the object may make it go with the owner.
func (d *Dependent) tiedTo(o *Owner) bool {
	return d.references(o) || d.Broken == o || d.Link == o || d.names(o)
}

// keepSecret detaches a Secret from an owner whose volume survives.
func (w *World) keepSecret(d *Dependent, o *Owner) {
	// Of two owners that are both going, Kubernetes may still follow the reference to the other.
	otherGoes := slices.ContainsFunc(d.madeFor, func(other *Owner) bool { return other != o && other.Life != Living })
	switch {
	case o.leavesVolume == no || d.needsNaming() && !w.covers(o, d):
	case o.leavesVolume == maybe || otherGoes:
		w.leaveOpen(d, o)
		for _, other := range d.References {
			w.allowDeletion(d, other)
		}
	default:
		// Without a link, nothing shows who made a rule's match, and so it may get no mark.
		d.unsure = d.unsure || d.Link != o && d.Evidence == Rule || d.restored
		d.detached = d.names(o)
		d.dropReference(o)
		d.Link = nil
		d.Broken = nil
		w.noteKept(d, SecretKeptWithVolume)
	}
}
