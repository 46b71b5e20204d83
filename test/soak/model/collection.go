package model

// This file says what becomes of the dependents once no other finalizer holds their owner.

// collects reports whether nothing on the owner asks that its dependents stay.
func (o *Owner) collects() bool { return !o.Paused && !o.Keeping && o.policy != Orphan }

// collect happens under Sexton's finalizer, or else after the owner has gone.
func (w *World) collect(o *Owner) {
	o.collected = true
	if w.retiring(o) {
		// Kubernetes cannot follow a reference once the kind has gone, so Sexton does, for every resource.
		for _, d := range w.where(func(d *Dependent) bool { return d.references(o) && len(d.References) == 1 }) {
			if w.allowDeletion(d, o) {
				d.Fate = Goes
			}
		}
	}
	// Of an owner that went unseen, Sexton has only the links.
	unseen := o.wentWhile == Stopped
	known := func(d *Dependent) bool { return d.Link == o || d.Evidence == Malformed && d.origin == o && !unseen }
	for _, d := range w.where(known) {
		if !d.Kept && o.policy != Orphan {
			w.decide(d, o)
		}
	}
}

// decide gives one dependent its fate. The first reason to stay wins.
func (w *World) decide(d *Dependent, o *Owner) {
	unseen := o.wentWhile == Stopped
	namesake := w.latest[o.Name]
	switch {
	case o.Keeping || o.Kind.KeepIf && unseen || d.keptFrom == o:
		d.Link = nil
		w.noteKept(d, KeptByKeepIf)
	case d.Resource == Secret && o.leavesVolume != no:
		w.keepSecret(d, o) // A mark held it at the time of the release.
	case unseen && o.Paused != o.seenPaused:
		// The mark came or went with nobody to see it, and has gone with the owner.
		d.Fate = Open
		d.CollectedFor = o
	case o.Paused:
		// A pause binds Sexton, but Kubernetes still follows a repaired reference.
		if !d.references(o) {
			w.noteKept(d, SparedByPause)
			d.unsure = d.Link != nil
			d.Link = nil
		}
	case (o.mayHaveMissed(d) || o.hurried) && !d.references(o):
		w.leaveOpen(d, o)
	case namesake != o && namesake.Life != Deleted:
		// The new owner may be using it, so the link waits for that one.
		w.noteKept(d, LeftToNamesake)
		d.Link = nil
		d.restored = true
		d.fromBackup = true
		d.unsure = namesake.Life != Living
		if d.unsure {
			w.leaveOpen(d, namesake)
		}
	default:
		w.allowDeletion(d, o)
		w.noteCollected(d, o)
		d.Fate = Goes
	}
}

// sweepUnlinked is about the objects that had evidence but no link when their
// owner went. Sexton may collect them if it saw the deletion and can tell what it
// asked for, but need not. If it saw nothing, or was opted out, they survive.
// So do those that are older than a restored owner, which are all.
func (w *World) sweepUnlinked(o *Owner) {
	if !w.sweeps(o) {
		return
	}
	unlinked := func(d *Dependent) bool { return !d.Kept && d.Link != o && (d.names(o) || d.Broken == o) }
	for _, d := range w.where(unlinked) {
		switch {
		case !w.covers(o, d) && d.Resource == PVC:
			w.noteKept(d, PVCNotNamed)
		case !w.covers(o, d) && d.Resource == Part:
			w.noteKept(d, PartWithoutReference)
		case !w.covers(o, d):
		case d.Resource == Secret && o.leavesVolume != no:
			w.keepSecret(d, o)
		case !o.Paused || w.round.Sexton == Stopped:
			d.Fate = Open
			d.CollectedFor = o
		case d.Broken == nil:
			d.unsure = true
		}
	}
}

// sweeps reports whether Sexton looks for the unlinked objects of an owner that has gone.
func (w *World) sweeps(o *Owner) bool {
	optedOut := !w.Enforces(o) && w.round.Sexton != Stopped
	return o.seen && o.policy != Orphan && !o.Keeping && o.RestoredFrom == nil && !optedOut
}

// leaveOpen is for an outcome that the contract leaves to the order of events.
func (w *World) leaveOpen(d *Dependent, o *Owner) {
	d.Fate = Open
	w.allowDeletion(d, o)
}

// allowDeletion lets Sexton delete a dependent for an owner, unless one of its promises forbids that.
func (w *World) allowDeletion(d *Dependent, o *Owner) (granted bool) {
	reached := w.covers(o, d) || w.retiring(o) && d.references(o)
	granted = reached && w.Enforces(o) && o.collects() && !d.Kept
	if granted {
		d.CollectedFor = o
	}
	return granted
}
