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
		w.Namespace = Terminating
		moves = []Move{DeleteNamespace{}}
		w.note(NamespaceDeleted, w)
	}
	for _, o := range w.Owners {
		if o.Life == Living && w.outlivesTeardown(o.Name) {
			w.beginDeletion(o, Background)
			if w.retiring(o) {
				w.note(DeletedWithCRD, o)
			}
		}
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

// holdsNamespace is the ordered teardown: all else waits for an owner whose operator runs.
// That is why nothing leaks if the operator is healthy and Sexton stays up.
func (w *World) holdsNamespace(o *Owner) bool {
	return o.Life != Deleted && o.waitsForOthers() && !o.Paused && w.admits(o) && w.operates(o.Kind)
}

// emptyNamespace is Kubernetes' namespace controller.
func (w *World) emptyNamespace() {
	if w.Namespace != Terminating {
		return
	}
	if !w.Emptied && slices.ContainsFunc(w.Owners, w.holdsNamespace) {
		w.note(NamespaceHeld, w)
		// An operator may be waiting for the other kinds of its API group to go, so those are not held.
		for _, d := range w.where(func(d *Dependent) bool { return d.Resource == Part }) {
			d.Fate = Goes
		}
		return
	}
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
