package model

// runSexton is the contract.
func (w *World) runSexton() {
	for _, d := range w.where(func(*Dependent) bool { return true }) {
		switch {
		case d.Link != nil:
			w.review(d, d.Link)
		case d.Broken != nil:
			w.repair(d, d.Broken)
		default:
			w.adopt(d, w.latest[d.origin.Name])
		}
	}
	for _, o := range w.Owners {
		switch o.Life {
		case Living:
			o.Held = w.Enforces(o)
		case Terminating:
			w.finish(o)
		case Deleted:
		}
	}
}

// review takes a link back when an orphan request, an opt-out, a keep mark or
// narrower settings come, or when it is only a copy of one.
func (w *World) review(d *Dependent, o *Owner) {
	// Sexton lets go of the owner and of the dependent in no set order.
	racing := d.references(o) && o.Life == Terminating && !o.waitsForOthers()
	switch {
	case o.policy == Orphan:
		d.detached = w.Enforces(o) && w.covers(o, d) && !d.Kept && !o.Keeping
		d.unsure = !d.detached
	case !w.Enforces(o):
		// A copy is not Sexton's to clean.
		if racing || d.Evidence == Copy {
			w.leaveOpen(d, o)
		}
	case !w.covers(o, d):
		// A Secret is still part of the deletion, which may mark it as detached.
		if d.unsure = d.Resource == Secret && o.Life != Living; racing {
			w.leaveOpen(d, o)
		}
		w.spare(d, LinkOutdated)
	case !d.Kept && d.Evidence != Copy:
		return
	}
	d.Link = nil
	d.dropReference(o)
}

func (w *World) repair(d *Dependent, o *Owner) {
	if o.Life != Deleted && w.Enforces(o) && !d.Kept && o.Kind.writesReferences() {
		d.Broken, d.References = nil, []*Owner{o}
		if o.Life == Terminating && !o.Held {
			w.leaveOpen(d, o) // Nothing makes the owner wait for the repair.
		}
	}
}

func (w *World) adopt(d *Dependent, o *Owner) {
	if !d.names(o) || d.unsure {
		return
	}
	if o.Life == Deleted && w.Enforces(o) && w.covers(o, d) && !d.Kept {
		w.stayFinished(d, o)
	}
	// The rule needs to know the creator. A restored link vouches for it, but only while it lasts.
	if d.Kept || o.Life != Living || !w.Enforces(o) || !w.covers(o, d) {
		d.unsure = d.restored && d.Evidence == Rule
		return
	}
	if d.unsure = d.Evidence == Rule && (d.origin != o || d.fromBackup && !d.restored); d.unsure {
		return
	}
	d.Link, d.origin, d.restored, d.SparedAs = o, o, false, ""
	if o.Kind.writesReferences() && d.Beside() {
		d.References = []*Owner{o}
	}
}

// stayFinished is about an object that today's settings would have deleted with its owner.
func (w *World) stayFinished(d *Dependent, o *Owner) {
	if d.SparedAs == ClaimNotNamed {
		w.spare(d, LeftBeforeWidening)
	} else if o.audited {
		w.spare(d, LeftBeforeEnforcing)
	}
}

// finish sees a deletion through: the operator first, then the dependents, then Sexton's own finalizer.
func (w *World) finish(o *Owner) {
	o.seen = true
	if !w.Enforces(o) {
		o.Held = false
		return
	}
	if o.Finalized && !o.Paused && w.round.Operators[o.Kind.Operator] != Healthy {
		w.release(o)
	}
	if o.Held && !o.waitsForOthers() {
		w.collect(o)
		o.Held = false
	}
}

// release never costs a volume without consent, and is never done to a restored owner.
func (w *World) release(o *Owner) {
	if o.RestoredFrom != nil {
		w.note(RestoredPastDeadline, o)
		return
	}
	for _, d := range w.where(func(d *Dependent) bool { return d.Resource == Claim && d.references(o) }) {
		if !w.covers(o, d) || d.Kept || o.Keeping {
			d.dropReference(o)
			w.spare(d, ClaimDetached)
		}
	}
	o.Finalized, o.Released, o.restorable = false, true, !o.Guarded
}

func (w *World) collect(o *Owner) {
	if w.retiring(o) {
		// Kubernetes cannot follow a reference once the kind has gone, so Sexton does, for every resource.
		for _, d := range w.where(func(d *Dependent) bool { return d.references(o) && len(d.References) == 1 }) {
			if w.license(d, o) {
				d.Fate = Goes
			}
		}
	}
	for _, d := range w.where(func(d *Dependent) bool { return d.Link == o || d.Evidence == Malformed && d.origin == o }) {
		switch {
		case d.Kept || o.policy == Orphan:
		case o.Keeping:
			d.Link = nil
			w.spare(d, KeptByKeepIf)
		case !o.Paused:
			w.license(d, o)
			w.noteCollected(d)
			d.Fate = Goes
		case d.references(o):
			w.leaveOpen(d, o) // A pause binds Sexton, but not Kubernetes.
		default:
			d.unsure, d.Link = d.Link != nil, nil
		}
	}
}

// sweep is about the objects that had evidence but no link when their owner
// went. Sexton may collect them if it saw the deletion and can tell what it
// asked for, but need not. If it saw nothing, or was opted out, they survive.
// So do those that are older than a restored owner, which are all.
func (w *World) sweep(o *Owner) {
	if !o.seen || o.policy == Orphan || o.Keeping || o.RestoredFrom != nil || !w.Enforces(o) && w.round.Sexton != Stopped {
		return
	}
	for _, d := range w.where(func(d *Dependent) bool { return !d.Kept && (d.names(o) || d.Broken == o) }) {
		switch {
		case !w.covers(o, d):
			if d.Resource == Claim {
				w.spare(d, ClaimNotNamed)
			}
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
	if granted = reached && w.Enforces(o) && !o.Paused && !o.Keeping && o.policy != Orphan && !d.Kept; granted {
		d.CollectedFor = o
	}
	return granted
}
