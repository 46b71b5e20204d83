package model

import "slices"

// beginDeletion is what a DELETE does at once.
func (w *World) beginDeletion(o *Owner, policy Policy) {
	if o.Life == Living {
		o.watched = true
		linked := w.where(func(d *Dependent) bool { return d.exportable(o) && d.names(o) && !d.Kept })
		o.backup = backup{o.Marks, linked}
	}
	o.Life = Terminating
	o.policy = policy
	for _, d := range w.where(func(d *Dependent) bool { return d.origin.Name == o.Name || d.references(o) }) {
		switch {
		case policy == Orphan:
			// Only a link can remember the request, so a namesake may or may not adopt the others.
			d.unsure = d.unsure || d.Link == nil && d.names(o)
		case d.unsure:
			w.leaveOpen(d, o)
		case policy != Foreground || !d.references(o):
		case d.referencedThanksToSexton(o) && o.waitsForOthers() && w.admits(o) && w.round.Sexton == Running:
			w.noteKept(d, SparedInForeground)
		case len(d.References) == 1:
			d.Fate = Exposed
		case o.waitsForOthers() || w.round.Sexton == Stopped:
			w.leaveOpen(d, o) // It may lose this reference now, or only when the owner goes.
		}
	}
}

// runKubernetes is the API server and the garbage collector.
func (w *World) runKubernetes() {
	for _, o := range w.Owners {
		if o.Life == Terminating && o.policy == Orphan {
			w.orphan(o)
		}
	}
	for _, o := range w.Owners {
		if o.Life == Terminating && !o.Held && !o.waitsForOthers() {
			w.removeOwner(o)
		}
	}
}

// removeOwner is the moment at which an owner goes.
func (w *World) removeOwner(o *Owner) {
	o.Life = Deleted
	o.wentWhile = w.round.Sexton
	if w.round.Sexton != Stopped {
		o.seen = true
		o.audited = w.mode == Audit
		for _, d := range w.where(func(d *Dependent) bool { return d.Link == o }) {
			w.review(d, o)
		}
		w.sweep(o)
	}
	w.sweepUnlinked(o)
	w.cascade(o)
}

func (w *World) orphan(o *Owner) {
	for _, d := range w.where(func(d *Dependent) bool { return d.references(o) || d.Broken == o }) {
		d.dropReference(o)
		d.Broken = nil
		cascades := func(other *Owner) bool { return other.Life != Living && other.policy != Orphan }
		if i := slices.IndexFunc(d.References, cascades); i >= 0 {
			w.leaveOpen(d, d.References[i]) // It depends on which reference the collector comes to first.
		}
	}
}

// cascade follows every valid reference, whatever marks the object has, for as long as the owner's kind exists.
func (w *World) cascade(o *Owner) {
	for _, d := range w.Dependents {
		if d.Fate == Goes || !d.references(o) {
			continue
		}
		w.allowDeletion(d, o)
		if d.Link == o && o.wentWhile == Stopped && (d.Kept || o.Paused) {
			w.note(MarkCameTooLate, d)
		}
		d.dropReference(o)
		if w.retiring(o) {
			d.Fate = Open
		} else if len(d.References) == 0 && d.Fate != Open {
			d.Fate = Goes
		}
	}
}
