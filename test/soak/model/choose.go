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
		moves := append(w.remove(o, w.anyPolicy()), AwaitDeletion{o})
		o.hurried = !o.Held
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
		return w.remove(o, w.anyPolicy())
	case w.endsWithNamespace && o.waitsForOthers() && !o.Paused && w.oneIn(4):
		return w.togglePause(o)
	}
	return nil
}

func (w *World) chooseForLiving(o *Owner) []Move {
	switch w.random.IntN(14) {
	case 0, 1:
		return []Move{w.createDependent(o, w.anyResource())}
	case 2, 3:
		return w.toggleKeep(o)
	case 4:
		return w.copyDependent(o)
	case 5, 6:
		return w.togglePause(o)
	case 7:
		return w.toggleKeeping(o)
	case 8, 9:
		return w.removeWithCredentials(o)
	case 10, 11:
		return w.removeUnderQuickOperator(o)
	default:
		return w.remove(o, w.anyPolicy())
	}
}

// removeUnderQuickOperator lets the operator finish before Sexton's controller may have seen the deletion.
func (w *World) removeUnderQuickOperator(o *Owner) []Move {
	moves := w.remove(o, Background)
	if !w.canFinalize(o) {
		return moves
	}
	if w.admits(o) {
		w.dropIdleFinalizer(o)
	}
	moves = append(moves, w.finalize(o)...)
	if w.goesWithLastFinalizer(o) {
		w.note(WentWithQuickOperator, o)
	}
	return moves
}

func (w *World) chooseForTerminating(o *Owner) []Move {
	switch draw := w.random.IntN(8); {
	case draw == 0:
		return w.toggleKeep(o)
	case draw == 1 || draw == 2 && o.Paused:
		return w.togglePause(o)
	case draw == 2:
		return w.remove(o, Orphan)
	case draw == 3:
		return append(w.toggleKeeping(o), w.deleteCredentials(o)...)
	case draw == 4 && o.Finalized:
		o.Protected = !o.Protected
		return []Move{SetProtected{o, o.Protected}}
	case !w.outcomeOfLastFinalizerIsKnown(o):
	case w.canFinalize(o):
		return w.finalize(o)
	case o.Guarded:
		return []Move{w.unguard(o)}
	}
	return nil
}

func (w *World) chooseForDeleted(o *Owner) []Move {
	// A restore stops the operator for a moment. Were that healthy, other histories' owners might be released.
	mayStop := w.round.Operators[o.Kind.Operator] != Healthy
	switch {
	case w.restores && o.restorable && w.admits(o) && mayStop:
		return []Move{w.restoreFromRecord(o)}
	case w.oneIn(4):
		return nil
	}
	return w.successor(o)
}

func (w *World) restoreFromRecord(o *Owner) Move {
	restored := w.newOwner(o.Name, Marks{Finalized: true, Keeping: o.Keeping})
	restored.Life = Terminating
	restored.policy = o.policy
	restored.Database = o.Database
	restored.name(o.Credentials)
	restored.RestoredFrom = o
	w.note(Restored, restored)
	return RestoreFromRecord{restored}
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
	restored.name(o.Credentials)
	restored.Maker = UserWritten
	var moves []Move
	for _, original := range lost {
		d := &Dependent{
			Name:       original.Name,
			Resource:   original.Resource,
			InAnnex:    original.InAnnex,
			Evidence:   original.Evidence,
			Fate:       Survives,
			origin:     restored,
			restored:   true,
			fromBackup: true,
		}
		// If Sexton has yet to learn from a witness that the original owner went, it may take this for a detached one.
		d.unsure = !o.collected && o.mayBeWitnessed
		w.Dependents = append(w.Dependents, d)
		moves = append(moves, RestoreDependent{original, d, !w.admits(o) || w.oneIn(3)})
	}
	return slices.Insert(moves, w.random.IntN(len(moves)+1), Move(RestoreOwner{o, restored}))
}

func (w *World) build(name string) []Move {
	kind := w.kinds[name]
	marks := Marks{Keeping: kind.KeepIf && w.oneIn(3)}
	if w.round.Finalizes(kind) {
		marks.Finalized = w.operates(kind) && !w.oneIn(3)
		marks.Protected = marks.Finalized && w.oneIn(6)
		// With a finalizer from the start, an owner would show its operator adding one behind Sexton's.
		marks.Guarded = kind.Habit != AddsAloneOnceUpgraded && w.oneIn(10)
	}
	maker := Ordinary
	if marks.Finalized && kind.Habit == AlwaysAdds {
		maker = oneOf(w.random, Ordinary, Ordinary, SelfMade, UserWritten)
	}
	asCreated := &Owner{Kind: kind, Marks: Marks{Guarded: marks.Guarded, Finalized: maker != Ordinary}}
	heldAtOnce := w.admits(asCreated) && w.wantsFinalizer(asCreated)
	o := w.newOwner(name, marks)
	o.Maker = maker
	if o.Finalized {
		o.Database = &Database{ID: fmt.Sprintf("%s-%d", name, len(w.Owners))}
	}
	if o.Finalized && w.oneIn(2) || w.oneIn(8) {
		w.newCredentials(o)
	}
	if o.Held && !heldAtOnce {
		w.note(HeldOnlyWithOperators, o)
	}
	return append([]Move{CreateOwner{o, o.Marks, heldAtOnce}}, w.createDependents(o)...)
}

func (w *World) createDependents(o *Owner) (moves []Move) {
	for range 1 + w.random.IntN(3) {
		moves = append(moves, w.createDependent(o, w.anyResource()))
	}
	// Chance alone would seldom give a released owner both a volume and its password.
	if o.Finalized && w.oneIn(3) {
		moves = append(moves, w.createDependent(o, PVC), w.createDependent(o, Secret))
	}
	return moves
}

func (w *World) newOwner(name string, marks Marks) *Owner {
	o := &Owner{Name: name, Kind: w.kinds[name], Life: Living, Marks: marks}
	o.Held = o.Held || w.admits(o) && w.wantsFinalizer(o)
	o.unseen = !w.admits(o)
	w.Owners = append(w.Owners, o)
	w.latest[name] = o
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
	users := []Evidence{Annotation, Annotation, Lookalike}
	operators := []Evidence{Reference, Reference, Malformed, SDK, SDK, Rule, Rule}
	switch resource {
	case PVC:
		operators = []Evidence{Reference, Reference, Reference, Reference, SDK, Rule}
	case PriorityClass:
		users = []Evidence{Annotation}
		operators = []Evidence{SDK}
	case Part:
		users = []Evidence{Annotation}
		operators = []Evidence{Reference, Reference, Malformed, Malformed, Rule}
	default:
	}
	if o.Kind.Undeclared {
		operators = slices.DeleteFunc(operators, func(e Evidence) bool { return e == Rule })
	}
	if !w.operates(o.Kind) {
		operators = nil
	}
	return oneOf(w.random, append(users, operators...)...)
}

func (w *World) anyResource() Resource {
	return oneOf(w.random,
		ConfigMap, ConfigMap, ConfigMap, Secret, Secret, PVC, PVC, PVC, PriorityClass, Part, Part)
}

func (w *World) createDependent(o *Owner, resource Resource) Move {
	d := w.newDependent(o, resource, w.anyEvidence(o, resource))
	owners := []*Owner{o}
	d.InAnnex = d.Evidence == SDK && resource != PriorityClass
	d.Kept = w.oneIn(10)
	switch d.Evidence {
	case Reference:
		// The fate of a shared claim would depend on whether a release or the other owner's deletion came first.
		other := w.latest[oneOf(w.random, ownerNames...)]
		shareable := resource != PVC && resource != Part
		if shareable && other != nil && other != o && other.Life == Living {
			owners = append(owners, other)
		}
		d.References = slices.Clone(owners)
		d.madeFor = owners
	case Malformed:
		d.Broken = o
	default:
	}
	// A part that is to stay, or that waits for a protected finalizer, keeps its own, and would hang the namespace.
	mayShare := o.Finalized && o.Maker != UserWritten && !o.Guarded && !o.Kind.KeepIf && !d.Kept
	d.Finalized = resource == Part && w.covers(o, d) && mayShare
	return CreateDependent{d, owners, d.Kept, d.Finalized}
}

func (w *World) copyDependent(o *Owner) []Move {
	originals := w.where(func(d *Dependent) bool { return d.exportable(o) })
	if len(originals) == 0 {
		return nil
	}
	original := oneOf(w.random, originals...)
	d := w.newDependent(o, original.Resource, Copy)
	d.Link = o
	d.Kept = original.Kept
	d.References = slices.Clone(original.References)
	// Only the webhook can save an object whose reference crosses namespaces.
	d.InAnnex = original.InAnnex || w.admits(o) && w.oneIn(2)
	return []Move{CopyDependent{original, d}}
}

func (w *World) toggleKeep(o *Owner) []Move {
	candidates := w.where(func(d *Dependent) bool {
		// Another owner has its own turn in this round, and may take the object along.
		shared := slices.ContainsFunc(d.References, func(other *Owner) bool { return other != o })
		return d.origin == o && d.Fate == Survives && !shared && !d.Finalized
	})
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

func (w *World) remove(o *Owner, policy Policy) (moves []Move) {
	if policy == Orphan {
		moves = w.freeParts(o)
	}
	w.beginDeletion(o, policy)
	return append(moves, Delete{o, policy})
}
