package link

import (
	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// LivingOwner is all that is known of an owner that is not being deleted.
type LivingOwner struct {
	Owner     *object.Meta
	Policy    *config.Policy
	Namespace config.Namespace
	Mode      config.Mode
	Witness   Witness
	// FinalizerUse is that of its kind.
	FinalizerUse FinalizerUse
	// LabelLinked is true if a dependent is linked to it by label only. It is not known while Unread.
	LabelLinked, NotSynced bool
}

// FinalizerChange is what a living owner needs, so that it has Sexton's
// finalizer exactly while Sexton enforces and the settings want it there.
type FinalizerChange int

// The changes to Sexton's finalizer.
const (
	FinalizerStays FinalizerChange = iota
	FinalizerIsMissing
	FinalizerIsUnwanted
)

// FinalizerChange decides about Sexton's finalizer.
func (l LivingOwner) FinalizerChange() FinalizerChange {
	has := l.Owner.HasFinalizer(v1alpha1.Finalizer)
	wanted := l.Mode == config.Enforce && WantsFinalizer(l.Owner, has, l.Policy, l.FinalizerUse)
	switch {
	case has == wanted, l.Mode == config.Misconfigured, l.Mode == config.Enforce && l.Namespace.Gone:
		return FinalizerStays
	case wanted:
		return FinalizerIsMissing
	}
	return FinalizerIsUnwanted
}

// WitnessChange is what a living owner needs, so that it has a sound witness exactly while it has label links.
type WitnessChange struct {
	// Delete is the witness to delete first, if any.
	Delete *object.Meta
	// Seal is the witness to put in place, if any.
	Seal *Seal
}

// WitnessChange decides about the witness.
func (l LivingOwner) WitnessChange() WitnessChange {
	witness := l.Witness
	switch {
	case l.Mode < config.Misconfigured:
		return WitnessChange{Delete: witness.Meta}
	case l.Mode != config.Enforce || l.Namespace.Gone || !l.Namespace.Deleted.IsZero():
		// In a terminating namespace the old witness must serve, because no new one can be made.
		return WitnessChange{}
	case !l.LabelLinked && l.NotSynced:
		return WitnessChange{}
	case !l.LabelLinked:
		return WitnessChange{Delete: witness.Meta}
	case witness.Meta == nil:
		return WitnessChange{Seal: NewSeal(witness, l.Owner, l.Policy)}
	}

	_, attached := witness.ReferenceTo(l.Owner.UID)
	switch {
	case !attached || witness.Terminating():
		return WitnessChange{Delete: witness.Meta, Seal: NewSeal(Witness{At: witness.At}, l.Owner, l.Policy)}
	case !witness.Sealed() || witness.MisstatesPause(l.Owner, l.Policy):
		return WitnessChange{Seal: NewSeal(witness, l.Owner, l.Policy)}
	}
	return WitnessChange{}
}
