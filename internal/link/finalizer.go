package link

import (
	"slices"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// This file decides which owners have Sexton's finalizer. Some operators add their own only to an
// empty list, or start work only then. Others take an owner that outlives their own for a live one.

// FinalizerUse is what a kind's owners have shown of its operator's finalizers. Of two, the greater counts.
type FinalizerUse int

const (
	// NoFinalizers means that no owner has had one.
	NoFinalizers FinalizerUse = iota
	// SomeFinalizers have come with the owners' specs, which shows nothing of the operator.
	SomeFinalizers
	// AddedFirst means that the operator adds one, but has not been seen to do so behind Sexton's.
	AddedFirst
	// AddedBehindSextons shows that Sexton's does not keep the operator from adding its own.
	AddedBehindSextons
)

// FinalizerUseOf is what one owner shows.
func FinalizerUseOf(owner *object.Meta) FinalizerUse {
	use := NoFinalizers
	own := slices.Index(owner.Finalizers, v1alpha1.Finalizer)
	names := config.OperatorFinalizers(owner)
	for _, name := range names[:min(len(names), maxNotes)] {
		switch {
		case AddedByPipeline(owner, name):
			use = max(use, SomeFinalizers)
		case own >= 0 && own < slices.Index(owner.Finalizers, name):
			return AddedBehindSextons
		default:
			use = AddedFirst
		}
	}
	return use
}

// WantsFinalizer reports whether a living owner should have Sexton's finalizer. had is true if it has had it until now.
func WantsFinalizer(owner *object.Meta, had bool, p *config.Policy, use FinalizerUse) bool {
	switch {
	case p.InjectFinalizer != config.InjectAuto:
		return p.InjectFinalizer == config.InjectAlways
	case owner.FinalizersInGit:
		return false // Argo CD would show the owner as OutOfSync for ever.
	case len(config.OperatorFinalizers(owner)) > 0:
		return true
	case had:
		return use != AddedFirst // The operator may have passed this owner over because of Sexton's.
	}
	return use == NoFinalizers
}

// OwnerWrite is a request that brings an owner to admission.
type OwnerWrite struct {
	// Old is nil for a create.
	Owner, Old   *object.Meta
	Writer       Writer
	Policy       *config.Policy
	Mode         config.Mode
	FinalizerUse FinalizerUse
	// HasWitness shows that the owner has dependents that Kubernetes would not collect. It matters only if EndsCleanup.
	HasWitness bool
}

// Decide is what admission does to the owner: it adds or removes Sexton's finalizer, and notes who adds others.
func (w OwnerWrite) Decide() object.Edit {
	var edit object.Edit
	if w.Mode < config.Misconfigured {
		return edit
	}
	switch has, wanted := w.Owner.HasFinalizer(v1alpha1.Finalizer), w.wantsFinalizer(); {
	case has && !wanted:
		edit = RemoveFinalizer(w.Owner)
	case wanted && !has:
		at := len(w.Owner.Finalizers)
		if w.hadFinalizer() {
			// In its old place, a write that only wipes it changes nothing at all.
			at = min(at, slices.Index(w.Old.Finalizers, v1alpha1.Finalizer))
		}
		edit.Finalizers = new(slices.Insert(slices.Clone(w.Owner.Finalizers), at, v1alpha1.Finalizer))
	}
	writer := w.Writer
	if w.Mode == config.Misconfigured && !w.Owner.HasFinalizer(v1alpha1.Finalizer) {
		writer = Writer{} // Sexton never held this owner, so it only keeps what notes there are.
	}
	edit.Annotate(w.Owner, v1alpha1.AddedByKey, nextNotes(w.Owner, w.Old, writer, w.Policy))
	return edit
}

// EndsCleanup reports whether the write would leave Sexton's finalizer as the last on a terminating owner, under auto.
func (w OwnerWrite) EndsCleanup() bool {
	return w.Policy.InjectFinalizer == config.InjectAuto && w.hadFinalizer() && w.Old.Terminating() &&
		len(config.OperatorFinalizers(w.Old)) > 0 && len(config.OperatorFinalizers(w.Owner)) == 0
}

func (w OwnerWrite) hadFinalizer() bool {
	return w.Old != nil && w.Old.HasFinalizer(v1alpha1.Finalizer)
}

func (w OwnerWrite) wantsFinalizer() bool {
	has, had := w.Owner.HasFinalizer(v1alpha1.Finalizer), w.hadFinalizer()
	if w.Old == nil || !w.Old.Terminating() {
		// Taking it off a living owner is left to the controller.
		return has || (w.Mode == config.Enforce || had) && WantsFinalizer(w.Owner, had, w.Policy, w.FinalizerUse)
	}
	switch {
	case !had:
		// A writer with a stale copy may send it back. Kubernetes refuses a new finalizer on a terminating object.
		return false
	case w.EndsCleanup() && !w.hasJob() && !removesByHand(w.Writer, w.Old, w.Policy):
		return false
	case has || w.Policy.InjectFinalizer == config.InjectNever:
		return has
	}
	// Removing only Sexton's is a person's way out. Removing others too is an operator's wipe.
	others := w.Old.FinalizersWithout(v1alpha1.Finalizer)
	return slices.ContainsFunc(others, func(name string) bool { return !w.Owner.HasFinalizer(name) })
}

// hasJob reports whether Sexton's finalizer is needed after the operator's. A paused
// owner that still has it may have dependents whose references have yet to be taken back.
func (w OwnerWrite) hasJob() bool {
	_, paused := w.Policy.PauseMark(w.Owner)
	return w.Policy.CollectDependents && (w.HasWitness || paused || !w.Policy.Deleted.IsZero())
}
