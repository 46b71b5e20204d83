package model

import "slices"

// knowledge is what Sexton can know of a deletion. It matters most for an owner
// without Sexton's finalizer, which does not wait for Sexton to look at it.
type knowledge struct {
	// seen is true if Sexton ran while the owner was terminating, and watched if it has run without a
	// break since before.
	seen, watched bool
	// witnessed is true if the owner is sure to have a sealed witness, and mayBeWitnessed unless it is
	// sure to have none.
	witnessed, mayBeWitnessed bool
	// seenPaused is the pause mark as Sexton last saw it.
	seenPaused bool
	// wentWhile is how Sexton was when the owner went, and audited is true if it saw that in audit mode.
	wentWhile Presence
	audited   bool
	// collected is true once Sexton has dealt with the dependents.
	collected bool
	// hurried is true if a namesake came at once, and so perhaps before the sweep.
	hurried bool
}

// NeedsWitness reports whether a living owner has a dependent that is linked by label alone.
func (w *World) NeedsWitness(o *Owner) bool { return o.Life == Living && w.hasLabelLink(o) }

func (w *World) hasLabelLink(o *Owner) bool {
	return w.has(func(d *Dependent) bool { return d.Fate == Survives && d.linkedByLabel(o) })
}

// MayNeedWitness also counts the objects whose links the model does not know.
func (w *World) MayNeedWitness(o *Owner) bool {
	return slices.ContainsFunc(w.Dependents, func(d *Dependent) bool {
		return d.Fate != Goes && (d.linkedByLabel(o) || !d.LinksKnown() && d.names(o))
	})
}

// interrupt notes that a round breaks Sexton's watch of an owner.
func (w *World) interrupt(o *Owner) {
	if w.round.Sexton != Running || w.round.OptedOut == o.Kind.Name {
		o.watched = false
	}
}

// observe is Sexton looking at an owner that exists, and keeping its witness.
func (w *World) observe(o *Owner) {
	o.seenPaused = o.Paused
	switch {
	case !w.Enforces(o):
		o.witnessed, o.mayBeWitnessed = false, false
	case o.Life == Living:
		o.witnessed = w.hasLabelLink(o)
		o.mayBeWitnessed = w.MayNeedWitness(o)
	default:
		// A late witness stores what an unbroken watch has shown. A deleted namespace takes no new object.
		o.witnessed = o.witnessed || o.watched && w.Namespace == Living && w.hasLabelLink(o)
		o.mayBeWitnessed = o.mayBeWitnessed || w.MayNeedWitness(o)
	}
}

// mayHaveMissed reports whether Sexton may know too little to delete a dependent that Kubernetes leaves to it.
func (o *Owner) mayHaveMissed(d *Dependent) bool {
	// Nothing but a watch, a witness or a reference shows that the deletion did not orphan.
	if d.linkedByLabel(o) && !o.watched && !o.witnessed {
		return true
	}
	if o.Life != Deleted || o.wentWhile == Running {
		return false
	}
	// keep-if needs the owner, a witness speaks only for links, and a record is there only after a release.
	return o.Kind.KeepIf || d.Link != o && !o.Released
}
