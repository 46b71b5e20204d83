package plan

import (
	"slices"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

// Living is all that is known of an owner that is not being deleted.
type Living struct {
	Owner     *object.Meta
	Policy    *policy.Policy
	Namespace policy.Namespace
	Stance    policy.Stance
	Witness   Witness
	// LabelLinked is true if a dependent is linked to it by label only. It is not known while Unread.
	LabelLinked, Unread bool
}

// Upkeep is what a living owner needs.
type Upkeep struct {
	Edit object.Edit
	// Holds is true if the edit adds Sexton's finalizer.
	Holds bool
	// DropWitness comes before SealWitness.
	DropWitness, SealWitness bool
}

// Acts reports whether there is anything to do.
func (u Upkeep) Acts() bool { return !u.Edit.Empty() || u.DropWitness || u.SealWitness }

// Keep plans the finalizer and the witness of a living owner.
func Keep(l Living) Upkeep {
	switch {
	case l.Stance < policy.Frozen:
		return Upkeep{Edit: link.LetGo(l.Owner), DropWitness: l.Witness.Meta != nil}
	case l.Stance == policy.Frozen || l.Namespace.Gone:
		return Upkeep{}
	}
	var u Upkeep
	if !l.Policy.InjectFinalizer {
		u.Edit = link.LetGo(l.Owner)
	} else if u.Holds = !l.Owner.HasFinalizer(v1alpha1.Finalizer); u.Holds {
		u.Edit.Finalizers = new(append(slices.Clone(l.Owner.Finalizers), v1alpha1.Finalizer))
	}
	// In a terminating namespace the old witness must serve, because no new one can be made.
	if !l.Namespace.Deleted.IsZero() || l.Unread && !l.LabelLinked {
		return u
	}
	if w := l.Witness; w.Meta != nil {
		_, attached := w.ReferenceTo(l.Owner.UID)
		_, ownerPaused := policy.PauseMark(l.Owner)
		_, witnessPaused := policy.PauseMark(w.Meta)
		u.DropWitness = !l.LabelLinked || !attached || w.Terminating()
		u.SealWitness = l.LabelLinked && (u.DropWitness || !w.Sealed() || ownerPaused != witnessPaused)
	} else {
		u.SealWitness = l.LabelLinked
	}
	return u
}
