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
			if w.license(d, o) {
				d.Fate = Goes
			}
		}
	}
	// Of an owner that went unseen, Sexton has only the links.
	unseen := o.wentWhile == Stopped
	for _, d := range w.where(func(d *Dependent) bool { return d.Link == o || d.Evidence == Malformed && d.origin == o && !unseen }) {
		if !d.Kept && o.policy != Orphan {
			w.decide(d, o)
		}
	}
}

// decide gives one dependent its fate. The first reason to stay wins.
func (w *World) decide(d *Dependent, o *Owner) {
	unseen, namesake := o.wentWhile == Stopped, w.latest[o.Name]
	switch {
	case o.Keeping || o.Kind.KeepIf && unseen || d.keptFrom == o:
		d.Link = nil
		w.spare(d, KeptByKeepIf)
	case d.Resource == Secret && o.leavesVolume != no:
		w.keepSecret(d, o) // A mark held it at the time of the release.
	case unseen && o.Paused != o.seenPaused:
		// The mark came or went with nobody to see it, and has gone with the owner.
		d.Fate, d.CollectedFor = Open, o
	case o.Paused:
		// A pause binds Sexton, but Kubernetes still follows a repaired reference.
		if !d.references(o) {
			w.spare(d, SparedByPause)
			d.unsure, d.Link = d.Link != nil, nil
		}
	case o.mayHaveMissed(d) && !d.references(o), o.hurried && d.linkedByLabel(o):
		w.leaveOpen(d, o)
	case namesake != o && namesake.Life != Deleted:
		// The new owner may be using it, so the link waits for that one.
		w.spare(d, LeftToNamesake)
		d.Link, d.restored, d.fromBackup, d.unsure = nil, true, true, namesake.Life != Living
		if d.unsure {
			w.leaveOpen(d, namesake)
		}
	default:
		w.license(d, o)
		w.noteCollected(d, o)
		d.Fate = Goes
	}
}

// sweepUnlinked is about the objects that had evidence but no link when their
// owner went. Sexton may collect them if it saw the deletion and can tell what it
// asked for, but need not. If it saw nothing, or was opted out, they survive.
// So do those that are older than a restored owner, which are all.
func (w *World) sweepUnlinked(o *Owner) {
	if !o.seen || o.policy == Orphan || o.Keeping || o.RestoredFrom != nil || !w.Enforces(o) && w.round.Sexton != Stopped {
		return
	}
	for _, d := range w.where(func(d *Dependent) bool { return !d.Kept && d.Link != o && (d.names(o) || d.Broken == o) }) {
		switch {
		case !w.covers(o, d):
			if d.Resource == Claim {
				w.spare(d, ClaimNotNamed)
			} else if d.Resource == Part {
				w.spare(d, PartWithoutReference)
			}
		case d.Resource == Secret && o.leavesVolume != no:
			w.keepSecret(d, o)
		case !o.Paused || w.round.Sexton == Stopped:
			d.Fate, d.CollectedFor = Open, o
		case d.Broken == nil:
			d.unsure = true
		}
	}
}

// leaveOpen is for an outcome that the contract leaves to the order of events.
func (w *World) leaveOpen(d *Dependent, o *Owner) {
	d.Fate = Open
	w.license(d, o)
}

// license lets Sexton delete a dependent for an owner, unless one of its promises forbids that.
func (w *World) license(d *Dependent, o *Owner) (granted bool) {
	reached := w.covers(o, d) || w.retiring(o) && d.references(o)
	if granted = reached && w.Enforces(o) && o.collects() && !d.Kept; granted {
		d.CollectedFor = o
	}
	return granted
}
