package model

import "slices"

// This file says which owners have Sexton's finalizer.

// wantsFinalizer reports whether a living owner should have it, where Sexton enforces.
func (w *World) wantsFinalizer(o *Owner) bool {
	switch {
	case o.Kind.Inject != Auto:
		return o.Kind.Inject == Always
	case o.waitsForOthers() || !w.round.Finalizes(o.Kind):
		return true
	}
	// An operator that has only ever added its finalizer first may be waiting for an empty list.
	return o.Held && o.Kind.Habit == AddsBehindOnceUpgraded
}

// keepFinalizer gives it to a living owner, or takes it away.
func (w *World) keepFinalizer(o *Owner) {
	wanted := w.Enforces(o) && w.wantsFinalizer(o)
	if o.Held && w.Enforces(o) && o.Kind.Inject == Auto && !o.waitsForOthers() && w.round.Finalizes(o.Kind) {
		if wanted {
			w.note(BareOwnerStillHeld, o)
		} else {
			w.note(MadeWay, o)
		}
	}
	o.Held = wanted
}

// dropIdleFinalizer takes it off a terminating owner that another's still holds, unless it has a job.
// It never comes back.
func (w *World) dropIdleFinalizer(o *Owner) {
	if !o.Held || o.Kind.Inject != Auto || !o.waitsForOthers() {
		return
	}
	switch {
	case o.RestoredFrom != nil:
		// Sexton must see who ends this deletion.
	case w.hasJob(o):
		if !o.MayBeUnheld {
			w.note(FinalizerStayed, o)
		}
	case w.mayHaveJob(o):
		o.MayBeUnheld = true
	default:
		o.Held, o.MayBeUnheld = false, false
		w.note(FinalizerCameOffEarly, o)
	}
}

// hasJob reports whether something is sure to be left to Sexton, once the other finalizers are off.
func (w *World) hasJob(o *Owner) bool {
	return w.retiring(o) || o.collects() && w.has(func(d *Dependent) bool {
		return d.LinksKnown() && !d.Kept && (d.linkedByLabel(o) || d.Broken == o)
	})
}

// mayHaveJob is about the objects whose existence, link or evidence the model does not know for sure.
func (w *World) mayHaveJob(o *Owner) bool {
	// A request to orphan that Sexton did not watch may have left no trace.
	mayCollect := !o.Paused && !o.Keeping && (o.policy != Orphan || !o.watched)
	return mayCollect && slices.ContainsFunc(w.Dependents, func(d *Dependent) bool {
		exists := d.Fate != Goes || d.Finalized
		followed := d.tracked() && d.references(o)
		return exists && !followed && !d.Kept && w.covers(o, d) && (d.names(o) || d.Link == o || d.Broken == o)
	})
}

// loseOthersFinalizer is a write by an operator or a person, after the model has taken their finalizer off.
func (w *World) loseOthersFinalizer(o *Owner) {
	if o.Kind.Inject != Auto || o.waitsForOthers() || !w.admits(o) {
		return
	}
	// Only a witness shows admission that there is a job. Either way the owner goes in this round.
	o.Held = o.Held && !o.MayBeUnheld && w.hasJob(o) && (o.witnessed || w.retiring(o))
	o.MayBeUnheld = false
}

// goesWithLastFinalizer reports whether the write that removes the last finalizer of another's must
// remove Sexton's too.
func (w *World) goesWithLastFinalizer(o *Owner) bool {
	idle := !w.MayNeedWitness(o) && !o.mayBeWitnessed && !o.Paused && !w.retiring(o)
	return o.Kind.Inject == Auto && w.admits(o) && !o.waitsForOthers() && idle
}

// outcomeOfLastFinalizerIsKnown is false while the model cannot say whether the owner would go.
func (w *World) outcomeOfLastFinalizerIsKnown(o *Owner) bool {
	return !o.MayBeUnheld || w.round.Sexton != Stopped
}
