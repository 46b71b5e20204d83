package deletion

import (
	"slices"
	"strings"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// Fate is what should become of a dependent. One with no Outcome is to be deleted.
type Fate struct {
	Outcome v1alpha1.Outcome
	object.Explanation
}

// propagationFor narrows what is known of the deletion to one dependent: a
// witness speaks only for those that carry Sexton's own link.
func (p *planner) propagationFor(d Dependent, before v1alpha1.DependentStatus) v1alpha1.Propagation {
	propagation := p.Status.Propagation
	onlyWitnessed := propagation == v1alpha1.PropagationCascade && p.Seen != propagation
	if onlyWitnessed && !d.Linked && !p.wasToBeDeleted(before) {
		return ""
	}
	return propagation
}

// wasToBeDeleted reports whether a dependent was already to go when its owner went.
func (s *Snapshot) wasToBeDeleted(before v1alpha1.DependentStatus) bool {
	onlyDelayed := []v1alpha1.Reason{
		"",
		v1alpha1.ReasonDeleteFailed,
		v1alpha1.ReasonFinalizer,
		v1alpha1.ReasonRecreated,
		v1alpha1.ReasonMaybeShared,
	}
	return s.Owner.Gone && before.Outcome == v1alpha1.OutcomePending && slices.Contains(onlyDelayed, before.Reason)
}

// wasKept reports whether a deletion that has ended let a dependent stay, which nothing changes afterwards.
// The exception is one that stayed for another owner, who may be going at the same moment.
func (s *Snapshot) wasKept(before v1alpha1.DependentStatus) bool {
	ended := s.Owner.Gone && s.Previous.Mode == v1alpha1.ModeEnforce
	return (ended || before.Reason == v1alpha1.ReasonVolume) && before.Reason != v1alpha1.ReasonOtherOwner &&
		(before.Outcome == v1alpha1.OutcomeKept || before.Outcome == v1alpha1.OutcomeLeft)
}

// fate decides about one dependent, once no operator's finalizer holds the owner. The first reason to stay wins.
//
//nolint:gocyclo // A table, whose order is the point.
func (s *Snapshot) fate(d Dependent, before v1alpha1.DependentStatus, propagation v1alpha1.Propagation) Fate {
	because := func(outcome v1alpha1.Outcome) func(v1alpha1.Reason, string) Fate {
		return func(reason v1alpha1.Reason, message string) Fate {
			return Fate{outcome, object.Explanation{Reason: reason, Message: message}}
		}
	}
	kept := because(v1alpha1.OutcomeKept)
	left := because(v1alpha1.OutcomeLeft)
	pending := because(v1alpha1.OutcomePending)
	unproven := func(reason v1alpha1.Reason, what string) Fate {
		fate := left(reason, "nothing shows "+what+". To delete it:")
		fate.Fix = d.Command("delete")
		return fate
	}

	switch {
	case s.wasKept(before):
		return because(before.Outcome)(before.Reason, before.Message)
	case d.Against == v1alpha1.ReasonKeepMark || d.Against == v1alpha1.ReasonCopy:
		return Fate{v1alpha1.OutcomeKept, link.Explain(d.Against, d.Meta, s.Owner.Meta)}
	case propagation == v1alpha1.PropagationOrphan:
		return kept(v1alpha1.ReasonOrphaned, "the deletion asked that dependents stay.")
	case d.Against == v1alpha1.ReasonDetached:
		return Fate{v1alpha1.OutcomeKept, link.Explain(d.Against, d.Meta, s.Owner.Meta)}
	case d.Against != "":
		return Fate{v1alpha1.OutcomeLeft, link.Explain(d.Against, d.Meta, s.Owner.Meta)}
	case d.Mode < s.Mode:
		return Fate{v1alpha1.OutcomeLeft, link.Explain(v1alpha1.ReasonNotOptedIn, d.Meta, s.Owner.Meta)}
	case isA(d.Meta, kube.Secrets) && !d.Terminating() && s.keptVolume():
		return kept(v1alpha1.ReasonVolume, secretKept)
	case d.SettingsChangedSince && !s.Forced && before.Outcome != v1alpha1.OutcomePending:
		return unproven(v1alpha1.ReasonLaterSettings, "that the settings covered it when its owner went")
	case s.Paused():
		return left(v1alpha1.ReasonPaused, "the owner is paused.")
	case d.LookupFailed:
		return pending(v1alpha1.ReasonLookupFailed, "it may also belong to "+d.OtherOwner+".")
	case isA(d.Meta, kube.Secrets) && !d.Terminating() && s.RecordUnread:
		return pending(v1alpha1.ReasonLookupFailed, "the record, which may show a kept volume, could not be read.")
	case d.OtherOwner != "":
		return kept(v1alpha1.ReasonOtherOwner, "it also belongs to "+d.OtherOwner+".")
	case s.Namesake && !d.Followed:
		return kept(v1alpha1.ReasonNamesake, "a new owner of the same name may be using it.")
	case propagation == "" && !d.Referenced && !d.LinkedAfterDeletion:
		return unproven(v1alpha1.ReasonIntentUnknown, "whether the deletion asked to orphan it")
	case d.MaybeShared && s.Siblings:
		return pending(v1alpha1.ReasonMaybeShared,
			"its name does not tie it to this owner, and the kind has others that may share it.")
	case d.Terminating():
		return pending(v1alpha1.ReasonFinalizer, terminatingMessage(d.Meta))
	}
	return Fate{}
}

func terminatingMessage(m *object.Meta) string {
	if len(m.Finalizers) == 0 {
		return "it is shutting down."
	}
	return object.Clip("it waits for finalizer " + strings.Join(m.Finalizers, ", ") + ".")
}
