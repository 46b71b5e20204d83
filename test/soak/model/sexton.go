package model

// runSexton is the contract.
func (w *World) runSexton() {
	for _, d := range w.where(func(d *Dependent) bool { return d.Link != nil }) {
		w.review(d, d.Link)
	}
	for _, o := range w.Owners {
		if o.Life == Deleted {
			w.sweep(o)
		}
	}
	for _, d := range w.where(func(d *Dependent) bool { return d.Link == nil }) {
		if d.Broken != nil {
			w.repair(d, d.Broken)
		} else {
			w.adopt(d, w.latest[d.origin.Name])
		}
	}
	for _, o := range w.Owners {
		switch o.Life {
		case Living:
			w.observe(o)
			w.keepFinalizer(o)
		case Terminating:
			w.observe(o)
			w.finish(o)
		case Deleted:
		}
	}
}

// sweep collects for an owner that did not wait for Sexton. It happens once, under the settings of that moment.
func (w *World) sweep(o *Owner) {
	if !o.collected && w.Enforces(o) {
		w.collect(o)
	}
	o.collected = true
}

// review takes a link back when an orphan request, an opt-out, a keep mark or
// narrower settings come, or when it is only a copy of one. Otherwise it keeps the link's form right.
func (w *World) review(d *Dependent, o *Owner) {
	// Sexton lets go of the owner and of the dependent in no set order.
	racing := d.references(o) && o.Life == Terminating && (!o.waitsForOthers() || w.releaseIsDue(o))
	switch {
	case o.policy == Orphan:
		d.detached = w.Enforces(o) && w.covers(o, d) && !d.Kept && !o.Keeping && !o.mayHaveMissed(d)
		d.unsure = !d.detached
	case !w.Enforces(o):
		// A copy is not Sexton's to clean.
		if racing || d.Evidence == Copy {
			w.leaveOpen(d, o)
		}
	case !w.covers(o, d):
		// A Secret is still part of the deletion, which may mark it as detached.
		d.unsure = d.Resource == Secret && o.Life != Living
		if racing {
			w.leaveOpen(d, o)
		}
		w.noteKept(d, LinkOutdated)
	case !d.Kept && d.Evidence != Copy:
		w.updateLinkForm(d, o)
		return
	}
	d.Link = nil
	d.dropReference(o)
}

// updateLinkForm gives a link a reference wherever it may have one. Kubernetes would follow that in spite of a pause.
func (w *World) updateLinkForm(d *Dependent, o *Owner) {
	switch {
	case o.Paused && d.references(o):
		d.dropReference(o)
		w.note(ReferenceLiftedByPause, d)
	case o.Life == Living && !o.Paused && o.Kind.writesReferences() && d.Beside():
		d.References = []*Owner{o}
	}
}

func (w *World) repair(d *Dependent, o *Owner) {
	if o.Life != Deleted && w.Enforces(o) && !d.Kept && !o.Paused && o.Kind.writesReferences() {
		d.Broken = nil
		d.References = []*Owner{o}
		if o.Life == Terminating && (!o.Held || o.MayBeUnheld) && (!o.waitsForOthers() || w.releaseIsDue(o)) {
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
		// An orphan request also concerns what an earlier owner of the name has only just let go of.
		orphaning := o.Life == Terminating && o.policy == Orphan
		d.unsure = d.restored && d.Evidence == Rule || orphaning
		return
	}
	d.unsure = d.Evidence == Rule && (d.origin != o || d.fromBackup && !d.restored)
	if d.unsure {
		return
	}
	d.Link = o
	d.origin = o
	d.restored = false
	d.KeptAs = ""
	w.updateLinkForm(d, o)
}

// stayFinished is about an object that today's settings would have deleted with its owner.
func (w *World) stayFinished(d *Dependent, o *Owner) {
	if d.KeptAs == PVCNotNamed {
		w.noteKept(d, LeftBeforeWidening)
	} else if o.audited {
		w.noteKept(d, LeftBeforeEnforcing)
	}
}

// finish sees a deletion through: the operator first, then the dependents, then Sexton's own finalizer.
func (w *World) finish(o *Owner) {
	o.seen = true
	if !w.Enforces(o) {
		o.Held, o.MayBeUnheld = false, false
		return
	}
	w.dropIdleFinalizer(o)
	switch {
	case w.releaseIsDue(o):
		w.release(o)
	case !w.pastDeadline(o):
	case o.RestoredFrom != nil:
		w.note(RestoredPastDeadline, o)
	default:
		w.note(ProtectedPastDeadline, o)
	}
	if o.Held && !o.waitsForOthers() {
		if !o.MayBeUnheld {
			w.collect(o)
		}
		o.Held, o.MayBeUnheld = false, false
	}
}

// pastDeadline is never true of a healthy operator, whose kinds do not set release-after.
func (w *World) pastDeadline(o *Owner) bool {
	return o.Finalized && !o.Paused && w.round.Operators[o.Kind.Operator] != Healthy && !w.mistyped()
}

func (w *World) releaseIsDue(o *Owner) bool {
	return w.Enforces(o) && w.pastDeadline(o) && o.RestoredFrom == nil && !o.Protected
}

// release never costs a volume without consent. It covers the parts that share the finalizer.
func (w *World) release(o *Owner) {
	for _, d := range w.sharingFinalizer(o) {
		d.Finalized = false
		d.Released = true
		w.note(PartReleased, d)
	}
	w.keepData(o)
	w.noteRemembered(o)
	o.CredentialsOutlast = w.keepsCredentials(o)
	o.Finalized = false
	o.Released = true
	o.restorable = !o.Guarded
}
