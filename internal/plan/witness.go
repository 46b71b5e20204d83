package plan

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

// Witness is the Lease that references an owner so as to show how it was deleted.
type Witness struct {
	// Meta is nil if there is none.
	*object.Meta
	// At is where it belongs.
	At types.NamespacedName
}

// Sealed reports whether the witness was in place before its owner's deletion
// began. One from a backup has another UID than the one that it was sealed with.
func (w Witness) Sealed() bool {
	return w.Meta != nil && w.Annotations[v1alpha1.WitnessSealKey] == string(w.UID)
}

func (w Witness) seal(owner *object.Meta, p *policy.Policy) SealWitness {
	_, mistaken := p.MistakeOn(owner)
	return SealWitness{On: On{owner}, At: w.At, Witness: w.Meta, Mistaken: mistaken}
}

// KeepWitness plans that a living owner has a sound witness exactly while it has label links.
func KeepWitness(l Living) Sequence {
	w, drop := l.Witness, DropWitness{On{l.Witness.Meta}}
	switch {
	case l.Mode < policy.Misconfigured && w.Meta != nil:
		return Sequence{drop}
	// In a terminating namespace the old witness must serve, because no new one can be made.
	case l.Mode != policy.Enforce || l.Namespace.Gone || !l.Namespace.Deleted.IsZero():
		return nil
	case !l.LabelLinked && (w.Meta == nil || l.Unread):
		return nil
	case !l.LabelLinked:
		return Sequence{drop}
	case w.Meta == nil:
		return Sequence{w.seal(l.Owner, l.Policy)}
	}

	_, attached := w.ReferenceTo(l.Owner.UID)
	_, ownerPaused := l.Policy.PauseMark(l.Owner)
	_, witnessPaused := policy.PauseMark(w.Meta)
	switch {
	case !attached || w.Terminating():
		return Sequence{drop, Witness{At: w.At}.seal(l.Owner, l.Policy)}
	case !w.Sealed() || ownerPaused != witnessPaused:
		return Sequence{w.seal(l.Owner, l.Policy)}
	}
	return nil
}

// sealWitness stores what an unbroken watch has shown, which is lost with this process.
func (p *planner) sealWitness() {
	if p.Mode == policy.Enforce && !p.Forced && p.witnessMisstatesPause() {
		p.ending = append(p.ending, p.Witness.seal(p.Owner.Meta, p.Policy))
	}
	if p.Mode == policy.Enforce && p.Seen == v1alpha1.PropagationCascade && !p.Witness.Sealed() && p.Namespace.Deleted.IsZero() &&
		slices.ContainsFunc(p.Dependents, func(d Dependent) bool { return d.Linked && !d.Referenced }) {
		p.ending = append(p.ending, p.Witness.seal(p.Owner.Meta, p.Policy))
	}
}

// witnessMisstatesPause reports whether the witness would speak for the deletion, and be wrong about the owner's pause.
func (s *Snapshot) witnessMisstatesPause() bool {
	if !s.Witness.Sealed() {
		return false
	}
	_, attached := s.Witness.ReferenceTo(s.Owner.UID)
	_, ownerPaused := s.Policy.PauseMark(s.Owner.Meta)
	_, witnessPaused := policy.PauseMark(s.Witness.Meta)
	return attached && ownerPaused != witnessPaused
}

// retireWitness keeps a gone owner's witness until the sweep is done, or a record vouches for the deletion in its place.
func (p *planner) retireWitness() {
	if p.Witness.Meta == nil {
		return
	}
	lingered, letGoBy := p.Status.CollectingSince.Add(witnessLinger), LetGoBy(p.Status, p.Policy)
	if !p.waiting && !p.now.Before(lingered) || !p.Witness.Sealed() || !p.now.Before(letGoBy) {
		p.dropWitness()
	}
	p.wake(lingered)
	p.wake(letGoBy)
}

func (p *planner) dropWitness() {
	if p.Witness.Meta != nil {
		p.ending = append(p.ending, DropWitness{On{p.Witness.Meta}})
	}
}

// Seal is the edit that makes a witness count. It copies the owner's pause, which would otherwise go with the owner.
func (w SealWitness) Seal(witness, owner *object.Meta) (edit object.Edit) {
	edit.Annotate(witness, v1alpha1.WitnessSealKey, string(witness.UID))
	pause := ""
	if _, paused := policy.PauseMark(owner); paused || w.Mistaken {
		pause = "true"
	}
	edit.Annotate(witness, v1alpha1.PausedKey, pause)
	return edit
}

// Dismiss plans the end of a Lease that is no owner's witness. It only loses Sexton's
// finalizer, unless its seal shows that it is a backup's copy of one that Sexton made.
func Dismiss(stray *object.Meta) Sequence {
	if stray.Annotations[v1alpha1.WitnessSealKey] != "" && !(Witness{Meta: stray}).Sealed() {
		return Sequence{DropWitness{On{stray}}}
	}
	return Sequence{LetGo{On{stray}}}
}
