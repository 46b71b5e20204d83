package model

import "slices"

// outlivesTeardown reports whether an owner is left for the deletion of its namespace or its CRD.
func (w *World) outlivesTeardown(name string) bool {
	return w.endsWithNamespace || w.kinds[name].Name == w.round.Doomed
}

// retiring reports whether the deletion of the owner's CRD has begun.
func (w *World) retiring(o *Owner) bool { return w.round.Closing && o.Kind.Name == w.round.Doomed }

// closeDown deletes the namespace, if the history ends so. The CRD is deleted for all histories at once.
func (w *World) closeDown() (moves []Move) {
	if w.endsWithNamespace {
		moves = w.deleteNamespace()
	}
	for _, o := range w.Owners {
		if o.Life == Living && w.retiring(o) {
			w.note(DeletedWithCRD, o)
		}
		if o.Life == Living && (w.retiring(o) || o.GoesFirst) {
			w.beginDeletion(o, Background)
		}
	}
	return moves
}

// deleteNamespace may delete credentials next, long before Kubernetes comes to their owner.
func (w *World) deleteNamespace() []Move {
	w.Namespace = Terminating
	w.note(NamespaceDeleted, w)
	moves := []Move{DeleteNamespace{}}
	for _, o := range w.Owners {
		o.GoesFirst = w.protects(o)
		c := o.Credentials
		held := c != nil && c.Life == Living && c.Needed
		if o.Life == Living && held && !w.releaseIsDue(o) && w.oneIn(2) {
			c.beginDeletion()
			moves = append(moves, DeleteCredentials{o, User})
			w.note(CredentialsHeldForNamespace, c)
		}
	}
	for _, d := range w.Dependents {
		d.GoesFirst = d.Finalized && w.Holding()
	}
	return moves
}

// finishUp lets the operators clean up. A person then removes whatever else keeps the namespace or the CRD.
func (w *World) finishUp() []Move {
	var cleanUps, byHand []Move
	for _, o := range w.Owners {
		ending := w.outlivesTeardown(o.Name)
		if o.Life != Terminating || !ending && o.RestoredFrom == nil {
			continue
		}
		if w.canFinalize(o) {
			cleanUps = append(cleanUps, w.finalize(o)...)
		} else if o.Finalized && ending {
			o.Finalized = false
			o.abandoned = true
			w.loseOthersFinalizer(o)
			byHand = append(append(byHand, w.freeParts(o)...), Abandon{o})
		}
		if o.Guarded {
			byHand = append(byHand, w.unguard(o))
		}
	}
	return append(cleanUps, byHand...)
}

// emptyNamespace is Kubernetes' namespace controller. While a clean-up is pending, only what has one of its own goes.
// That is why nothing leaks if the operator is healthy and Sexton stays up.
func (w *World) emptyNamespace() {
	if w.Namespace != Terminating {
		return
	}
	if w.Holding() {
		w.noteHold()
		for _, d := range w.where(func(d *Dependent) bool { return d.GoesFirst }) {
			d.Fate = Goes
		}
		return
	}
	for _, o := range w.Owners {
		if o.Life == Living {
			w.beginDeletion(o, Background)
		}
	}
	w.runControllers()
	w.Emptied = true
	for _, d := range w.where((*Dependent).Beside) {
		d.Fate = Goes
	}
	for _, c := range w.Credentials {
		if c.Life == Living {
			c.Life = Terminating
		}
	}
	if !slices.ContainsFunc(w.Owners, func(o *Owner) bool { return o.Life != Deleted }) {
		w.Namespace = Deleted
	}
}
