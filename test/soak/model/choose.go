package model

import (
	"fmt"
	"slices"
)

// choose draws the moves of a round, and makes them in the model. Each owner
// gets one turn, so that what follows from it does not depend on the timing.
func (w *World) choose() []Move {
	switch w.round.Activity {
	case Pause:
		return nil
	case CloseDown:
		return w.closeDown()
	case FinishUp:
		return w.finishUp()
	case Anything:
		if moves := w.chooseForNamespace(); moves != nil {
			return moves
		}
	case Build, Teardown:
	}
	var moves []Move
	for _, name := range ownerNames {
		switch o := w.latest[name]; {
		case w.round.Activity == Build:
			moves = append(moves, w.build(name)...)
		case w.round.Activity == Teardown:
			moves = append(moves, w.chooseForTeardown(o)...)
		case o.Life == Living:
			moves = append(moves, w.chooseForLiving(o)...)
		case o.Life == Terminating:
			moves = append(moves, w.chooseForTerminating(o)...)
		default:
			moves = append(moves, w.chooseForDeleted(o)...)
		}
	}
	return moves
}

func (w *World) oneIn(n int) bool { return w.random.IntN(n) == 0 }

func (w *World) anyPolicy() Policy {
	return oneOf(w.random, Background, Background, Foreground, Orphan)
}

// chooseForNamespace draws from the moves that need the round to themselves.
func (w *World) chooseForNamespace() []Move {
	switch o := w.latest[oneOf(w.random, ownerNames...)]; {
	case w.mode != Enforce && w.oneIn(2):
		w.mode = Enforce
		return []Move{SetMode{w.mode}}
	case w.oneIn(14):
		w.mode = oneOf(w.random, Audit, Off)
		return []Move{SetMode{w.mode}}
	case o.Life == Living && w.admits(o) && !o.waitsForOthers() && !o.Paused && w.oneIn(3):
		moves := []Move{w.remove(o, w.anyPolicy()), AwaitDeletion{o}}
		w.converge()
		return append(moves, w.successor(o)...)
	}
	return nil
}

func (w *World) chooseForTeardown(o *Owner) []Move {
	switch outlives := w.outlivesTeardown(o.Name); {
	case outlives && o.Life == Deleted:
		return w.build(o.Name)
	case !outlives && o.Life == Living:
		return []Move{w.remove(o, w.anyPolicy())}
	}
	return nil
}

func (w *World) chooseForLiving(o *Owner) []Move {
	switch w.random.IntN(11) {
	case 0, 1:
		return []Move{w.createDependent(o)}
	case 2, 3:
		return w.toggleKeep(o)
	case 4:
		return w.copyDependent(o)
	case 5:
		return w.togglePause(o)
	case 6:
		return w.toggleKeeping(o)
	case 7, 8:
		return append([]Move{w.remove(o, w.anyPolicy())}, w.deleteCredentials(o)...)
	default:
		return []Move{w.remove(o, w.anyPolicy())}
	}
}

func (w *World) chooseForTerminating(o *Owner) []Move {
	switch draw := w.random.IntN(8); {
	case draw == 0:
		return w.toggleKeep(o)
	case draw == 1 || draw == 2 && o.Paused:
		return w.togglePause(o)
	case draw == 2:
		return []Move{w.remove(o, Orphan)}
	case draw == 3:
		return append(w.toggleKeeping(o), w.deleteCredentials(o)...)
	case w.canFinalize(o):
		return []Move{w.finalize(o)}
	case o.Guarded:
		o.Guarded = false
		return []Move{Unguard{o}}
	}
	return nil
}

func (w *World) chooseForDeleted(o *Owner) []Move {
	switch {
	case w.restores && o.restorable && w.admits(o):
		return []Move{w.handBack(o)}
	case w.oneIn(4):
		return nil
	}
	return w.successor(o)
}

func (w *World) handBack(o *Owner) Move {
	restored := w.newOwner(o.Name, Marks{Finalized: true, Keeping: o.Keeping})
	restored.Life, restored.policy, restored.Database, restored.RestoredFrom = Terminating, o.policy, o.Database, o
	w.note(Restored, restored)
	return HandBack{restored}
}

// successor uses a name again: for a restored backup, or for a new owner.
func (w *World) successor(o *Owner) []Move {
	lost := slices.DeleteFunc(slices.Clone(o.backup.linked), func(d *Dependent) bool { return d.Fate != Goes })
	// On a kind that is opted out, only a slow periodic search finds a restored finalizer.
	if len(lost) == 0 || w.round.OptedOut == o.Kind.Name || w.oneIn(2) {
		return w.build(o.Name)
	}
	restored := w.newOwner(o.Name, o.backup.Marks)
	restored.Database = o.Database
	var moves []Move
	for _, original := range lost {
		d := &Dependent{
			Name: original.Name, Resource: original.Resource, InAnnex: original.InAnnex, Evidence: original.Evidence,
			Fate: Survives, origin: restored, restored: true, fromBackup: true,
		}
		w.Dependents = append(w.Dependents, d)
		moves = append(moves, RestoreDependent{original, d, !w.admits(o) || w.oneIn(3)})
	}
	return slices.Insert(moves, w.random.IntN(len(moves)+1), Move(RestoreOwner{o, restored}))
}

func (w *World) build(name string) []Move {
	kind := w.kinds[name]
	o := w.newOwner(name, Marks{Finalized: w.operates(kind) && w.oneIn(2), Guarded: w.oneIn(10), Keeping: kind.KeepIf && w.oneIn(3)})
	if o.Finalized {
		o.Database = w.newDatabase(name)
	}
	moves := []Move{CreateOwner{o, o.Marks}}
	for range 1 + w.random.IntN(3) {
		moves = append(moves, w.createDependent(o))
	}
	return moves
}

func (w *World) newOwner(name string, marks Marks) *Owner {
	o := &Owner{Name: name, Kind: w.kinds[name], Life: Living, Marks: marks}
	o.Held = o.Held || w.admits(o)
	w.Owners, w.latest[name] = append(w.Owners, o), o
	return o
}

// operates reports whether a kind's operator can write.
func (w *World) operates(kind Kind) bool {
	health := w.round.Operators[kind.Operator]
	return health == Healthy || health == Failing
}

func (w *World) newDependent(o *Owner, resource Resource, evidence Evidence) *Dependent {
	d := &Dependent{Resource: resource, Evidence: evidence, Fate: Survives, origin: o}
	// The seed keeps names apart outside the history's namespace. The owner's name shows that the object is not shared.
	d.Name = fmt.Sprintf("%s-%s-%d-%d", o.Name, evidence, len(w.Dependents), w.Seed)
	w.Dependents = append(w.Dependents, d)
	return d
}

func (w *World) anyEvidence(o *Owner, resource Resource) Evidence {
	users, operators := []Evidence{Annotation, Annotation, Lookalike}, []Evidence{Reference, Reference, Malformed, SDK, SDK, Rule, Rule}
	switch resource {
	case Claim:
		operators = []Evidence{Reference, Reference, Reference, Reference, SDK, Rule}
	case PriorityClass:
		users, operators = []Evidence{Annotation}, []Evidence{SDK}
	case ConfigMap, Secret:
	}
	if !w.operates(o.Kind) {
		operators = nil
	}
	return oneOf(w.random, append(users, operators...)...)
}

func (w *World) createDependent(o *Owner) Move {
	resource := oneOf(w.random, ConfigMap, ConfigMap, ConfigMap, Secret, Secret, Claim, Claim, Claim, PriorityClass)
	d, owners := w.newDependent(o, resource, w.anyEvidence(o, resource)), []*Owner{o}
	d.InAnnex, d.Kept = d.Evidence == SDK && resource != PriorityClass, w.oneIn(10)
	switch d.Evidence {
	case Reference:
		// The fate of a shared claim would depend on whether a release or the other owner's deletion came first.
		if other := w.latest[oneOf(w.random, ownerNames...)]; other != nil && other != o && other.Life == Living && resource != Claim {
			owners = append(owners, other)
		}
		d.References = slices.Clone(owners)
	case Malformed:
		d.Broken = o
	default:
	}
	return CreateDependent{d, owners, d.Kept}
}

func (w *World) copyDependent(o *Owner) []Move {
	originals := w.where(func(d *Dependent) bool { return d.exportable(o) })
	if len(originals) == 0 {
		return nil
	}
	original := oneOf(w.random, originals...)
	d := w.newDependent(o, original.Resource, Copy)
	d.Link, d.Kept, d.References = o, original.Kept, slices.Clone(original.References)
	// Only the webhook can save an object whose reference crosses namespaces.
	d.InAnnex = original.InAnnex || w.admits(o) && w.oneIn(2)
	return []Move{CopyDependent{original, d}}
}

func (w *World) toggleKeep(o *Owner) []Move {
	candidates := w.where(func(d *Dependent) bool { return d.origin == o && d.Fate == Survives && len(d.References) < 2 })
	if len(candidates) == 0 {
		return nil
	}
	d := oneOf(w.random, candidates...)
	d.Kept = !d.Kept
	return []Move{SetKeep{d, d.Kept}}
}

func (w *World) togglePause(o *Owner) []Move {
	o.Paused = !o.Paused
	return []Move{SetPause{o, o.Paused}}
}

func (w *World) toggleKeeping(o *Owner) []Move {
	if !o.Kind.KeepIf {
		return nil
	}
	o.Keeping = !o.Keeping
	return []Move{SetKeeping{o, o.Keeping}}
}

func (w *World) remove(o *Owner, policy Policy) Move {
	w.beginDeletion(o, policy)
	return Delete{o, policy}
}
