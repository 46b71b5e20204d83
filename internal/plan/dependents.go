package plan

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/policy"
)

// Fate is what should become of a dependent. One with no Outcome is to be deleted.
type Fate struct {
	Outcome v1alpha1.Outcome
	Reason  v1alpha1.Reason
	Message string
}

// FateOf decides about one dependent, once no operator's finalizer holds the owner.
func (s *Snapshot) FateOf(d Dependent) Fate {
	var before v1alpha1.DependentStatus
	if i := slices.IndexFunc(s.Previous.Dependents, func(entry v1alpha1.DependentStatus) bool { return entry.UID == d.UID }); i >= 0 {
		before = s.Previous.Dependents[i]
	}
	return s.fate(d, before, s.propagationFor(d, before, s.Propagation()), s.Paused())
}

// propagationFor narrows what is known of the deletion to one dependent: a
// witness speaks only for those that carry Sexton's own link.
func (s *Snapshot) propagationFor(d Dependent, before v1alpha1.DependentStatus, propagation v1alpha1.Propagation) v1alpha1.Propagation {
	if propagation == v1alpha1.PropagationCascade && s.Seen != propagation && !d.Linked && !s.condemned(before) {
		return ""
	}
	return propagation
}

// condemned reports whether a dependent was already to go when its owner went.
func (s *Snapshot) condemned(before v1alpha1.DependentStatus) bool {
	return s.Owner.Gone && before.Outcome == v1alpha1.OutcomePending && slices.Contains([]v1alpha1.Reason{
		"", v1alpha1.ReasonDeleteFailed, v1alpha1.ReasonFinalizer, v1alpha1.ReasonRecreated, v1alpha1.ReasonMaybeShared,
	}, before.Reason)
}

// spared reports whether a deletion that has ended let a dependent stay, which nothing changes afterwards.
// The exception is one that stayed for another owner, who may be going at the same moment.
func (s *Snapshot) spared(before v1alpha1.DependentStatus) bool {
	return s.Owner.Gone && s.Previous.Mode == v1alpha1.ModeEnforce && before.Reason != v1alpha1.ReasonOtherOwner &&
		(before.Outcome == v1alpha1.OutcomeKept || before.Outcome == v1alpha1.OutcomeLeft)
}

func (s *Snapshot) fate(d Dependent, before v1alpha1.DependentStatus, propagation v1alpha1.Propagation, paused bool) Fate {
	kept := func(reason v1alpha1.Reason, message string) Fate { return Fate{v1alpha1.OutcomeKept, reason, message} }
	left := func(reason v1alpha1.Reason, message string) Fate { return Fate{v1alpha1.OutcomeLeft, reason, message} }
	pending := func(reason v1alpha1.Reason, message string) Fate {
		return Fate{v1alpha1.OutcomePending, reason, message}
	}
	explain := func(reason v1alpha1.Reason) string { return link.Explain(reason, d.Meta, s.Owner.Meta) }

	switch {
	case s.spared(before) || before.Reason == v1alpha1.ReasonVolume:
		return Fate{before.Outcome, before.Reason, before.Message}
	case d.Against == v1alpha1.ReasonKeepMark || d.Against == v1alpha1.ReasonCopy:
		return kept(d.Against, explain(d.Against))
	case propagation == v1alpha1.PropagationOrphan:
		return kept(v1alpha1.ReasonOrphaned, "the deletion asked that dependents stay.")
	case d.Against == v1alpha1.ReasonDetached:
		return kept(d.Against, explain(d.Against))
	case d.Against != "":
		return left(d.Against, explain(d.Against))
	case d.Stance < s.Stance:
		return left(v1alpha1.ReasonNotOptedIn, explain(v1alpha1.ReasonNotOptedIn))
	case d.Later && !s.Forced && before.Outcome != v1alpha1.OutcomePending:
		return left(v1alpha1.ReasonLaterSettings, "nothing shows that the settings covered it when its owner went. To delete it: "+d.Command("delete"))
	case paused:
		return left(v1alpha1.ReasonPaused, "the owner is paused.")
	case d.LookupFailed:
		return pending(v1alpha1.ReasonLookupFailed, "it may also belong to "+d.OtherOwner+".")
	case d.OtherOwner != "":
		return kept(v1alpha1.ReasonOtherOwner, "it also belongs to "+d.OtherOwner+".")
	case s.Namesake && !d.Followed:
		return kept(v1alpha1.ReasonNamesake, "a new owner of the same name may be using it.")
	case propagation == "" && !d.Referenced && !d.Late:
		return left(v1alpha1.ReasonIntentUnknown, "nothing shows whether the deletion asked to orphan it. To delete it: "+d.Command("delete"))
	case d.MaybeShared && s.Siblings:
		return pending(v1alpha1.ReasonMaybeShared, "its name does not tie it to this owner, and the kind has others that may share it.")
	case d.Terminating():
		return pending(v1alpha1.ReasonFinalizer, terminatingMessage(d))
	}
	return Fate{}
}

func terminatingMessage(d Dependent) string {
	if len(d.Finalizers) == 0 {
		return "it is shutting down."
	}
	return clip("it waits for finalizer " + strings.Join(d.Finalizers, ", ") + ".")
}

// maxWrites bounds one pass, so that a huge owner neither hogs a worker nor overruns its timeout.
const maxWrites = 500

// dependents decides about each dependent, and carries over the entries of those that are no longer seen.
func (p *planner) dependents() {
	previous := make(map[types.UID]v1alpha1.DependentStatus, len(p.Previous.Dependents))
	for _, entry := range p.Previous.Dependents {
		previous[entry.UID] = entry
	}
	for _, d := range p.Dependents {
		before, seen := previous[d.UID]
		if d.Later && !seen && !p.Forced && p.Previous.Phase == v1alpha1.PhaseFinished {
			continue // It was no part of the deletion.
		}
		if before.Outcome == v1alpha1.OutcomeDeleted {
			continue // The cache has yet to see it go.
		}
		if stays := before.Outcome == v1alpha1.OutcomeKept || before.Outcome == v1alpha1.OutcomeLeft; stays && d.Against == v1alpha1.ReasonDetached && !d.Linked {
			continue // Sexton detached it, and the entry says why.
		}
		entry := v1alpha1.DependentStatus{ObjectReference: d.Identity(), Evidence: d.Evidence, ReleasedFinalizers: before.ReleasedFinalizers}
		if p.decide(d, &entry, before) {
			delete(previous, d.UID)
			p.Status.Dependents = append(p.Status.Dependents, entry)
		}
	}
	for _, entry := range p.Previous.Dependents {
		if _, unseen := previous[entry.UID]; !unseen {
			continue
		}
		if entry.Outcome == v1alpha1.OutcomePending && len(p.Unread) == 0 {
			if entry.Reason != v1alpha1.ReasonFinalizer {
				continue // Somebody else deleted it, or took its evidence away.
			}
			entry.Outcome, entry.Reason, entry.Message = v1alpha1.OutcomeDeleted, "", ""
		}
		if entry.Outcome != v1alpha1.OutcomeWouldDelete || p.Owner.Gone {
			p.Status.Dependents = append(p.Status.Dependents, entry)
		}
	}
	slices.SortFunc(p.Status.Dependents, func(a, b v1alpha1.DependentStatus) int { return strings.Compare(string(a.UID), string(b.UID)) })
}

// decide fills in a dependent's entry and plans its writes. It returns false if there is nothing to say of it yet.
func (p *planner) decide(d Dependent, entry *v1alpha1.DependentStatus, before v1alpha1.DependentStatus) bool {
	propagation := p.propagationFor(d, before, p.Status.Propagation)
	fate := p.fate(d, before, propagation, p.Status.Paused)
	entry.Outcome, entry.Reason, entry.Message = fate.Outcome, fate.Reason, fate.Message
	if p.Stance != policy.Enforce {
		audit(entry)
		return true
	}
	if p.operatorFirst {
		// Unlinking cannot wait: a release, or the operator, may let the owner go at any moment.
		return fate.Reason == v1alpha1.ReasonOrphaned && p.part(d, link.Detach)
	}
	switch fate.Reason {
	case "":
		p.collect(d, entry, before)
	case v1alpha1.ReasonFinalizer:
		p.holds = true
		if name, released := p.releaseFrom(d); released && !slices.Contains(entry.ReleasedFinalizers, name) {
			entry.ReleasedFinalizers = append(slices.Clone(entry.ReleasedFinalizers), name)
		}
	case v1alpha1.ReasonLookupFailed:
		p.holds = true
	case v1alpha1.ReasonKeepMark, v1alpha1.ReasonCopy:
		p.part(d, link.Withdraw)
	case v1alpha1.ReasonOrphaned, v1alpha1.ReasonDetached:
		p.part(d, link.Detach)
	case v1alpha1.ReasonNamesake:
		p.part(d, link.Suspend)
	case v1alpha1.ReasonOtherOwner:
		// Two owners that go together must not each leave it to the other. And the
		// garbage collector sees no label link, so it would follow Sexton's reference.
		if p.Owner.Gone && !d.Referenced || d.Referenced && link.HasLabelLink(d.Meta) {
			p.part(d, link.Withdraw)
		}
	case v1alpha1.ReasonPaused, v1alpha1.ReasonIntentUnknown:
		p.spare(d, entry)
	case v1alpha1.ReasonSeveralOwners:
		if propagation == "" {
			p.spare(d, entry)
		}
	default:
	}
	return true
}

// spare detaches a dependent, but first waits for a pause to end or the owner's watch
// to catch up. It keeps a quarter of the timeout in hand, so that a failed write is tried again.
func (p *planner) spare(d Dependent, entry *v1alpha1.DependentStatus) {
	until := LetGoBy(p.Status, p.Policy).Add(-p.Policy.CollectTimeout / 4)
	if (p.Status.Paused || p.Behind) && !p.Owner.Gone && p.now.Before(until) {
		p.holds, entry.Outcome = true, v1alpha1.OutcomePending
		p.wake(until)
		return
	}
	p.part(d, link.Detach)
}

// audit rewrites an entry for a mode in which nothing happens.
func audit(entry *v1alpha1.DependentStatus) {
	if entry.Outcome == "" || entry.Reason == v1alpha1.ReasonFinalizer {
		entry.Outcome, entry.Reason, entry.Message = v1alpha1.OutcomeWouldDelete, "", ""
	} else if entry.Outcome == v1alpha1.OutcomePending {
		entry.Outcome = v1alpha1.OutcomeLeft
	}
}

func (p *planner) collect(d Dependent, entry *v1alpha1.DependentStatus, before v1alpha1.DependentStatus) {
	entry.Outcome = v1alpha1.OutcomePending
	since := p.Status.CollectingSince.Truncate(time.Second)
	recreated := before.UID == "" && p.Previous.Totals.Deleted > 0 && !d.Created.Before(since)
	if !p.Owner.Gone && (recreated || before.Reason == v1alpha1.ReasonRecreated) {
		entry.Reason, entry.Message = v1alpha1.ReasonRecreated, "the operator created it again, so it goes after the owner."
		return
	}
	if len(p.Deletes) >= maxWrites {
		p.holds, p.More = true, true
		p.wake(p.now)
		return
	}
	p.Deletes = append(p.Deletes, d.Meta)
	p.holds = p.holds || len(d.Finalizers) > 0
}

// part plans to take back the link of a dependent that stays, and reports whether there is one.
func (p *planner) part(d Dependent, how link.Parting) bool {
	// What may be an orphan needs the mark even if it was never linked, or its name might give it to another owner.
	claimed := (p.Status.Propagation != v1alpha1.PropagationCascade || p.Seen == "") && !d.Later && how == link.Detach && !d.Referenced && !d.Late &&
		(d.Against == "" || d.Against == v1alpha1.ReasonSeveralOwners)
	if !d.Linked && !claimed || d.Stance != policy.Enforce {
		return false
	}
	p.Unlinks = append(p.Unlinks, Unlink{Object: d.Meta, Edit: link.Part(d.Meta, p.Owner.UID, how)})
	return true
}
