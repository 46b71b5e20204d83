package plan

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/policy"
)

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
		if d.Later && !seen && !p.Forced && p.finished() {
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
		} else if p.Previous.Mode != v1alpha1.ModeEnforce && before.Reason != v1alpha1.ReasonVolume {
			delete(previous, d.UID) // What an audit foresaw must not pass for a decision once the owner has gone.
		}
	}
	for _, entry := range p.Previous.Dependents {
		if _, unseen := previous[entry.UID]; !unseen {
			continue
		}
		if entry.Outcome == v1alpha1.OutcomePending && len(p.unread()) == 0 {
			if entry.Reason != v1alpha1.ReasonFinalizer {
				continue // Somebody else deleted it, or took its evidence away.
			}
			entry.Outcome, entry.Reason, entry.Message = v1alpha1.OutcomeDeleted, "", ""
		}
		if entry.Outcome != v1alpha1.OutcomeWouldDelete || p.Owner.Gone {
			p.Status.Dependents = append(p.Status.Dependents, entry)
		}
	}
}

// decide fills in a dependent's entry and plans its writes. It returns false if there is nothing to say of it yet.
func (p *planner) decide(d Dependent, entry *v1alpha1.DependentStatus, before v1alpha1.DependentStatus) bool {
	propagation := p.propagationFor(d, before, p.Status.Propagation)
	fate := p.fate(d, before, propagation)
	entry.Outcome, entry.Reason, entry.Message = fate.Outcome, fate.Reason, fate.String()
	if p.fates != nil {
		p.fates[d.UID] = fate
	}
	if p.Mode != policy.Enforce {
		audit(entry)
		return true
	}
	if p.operatorFirst() {
		// Unlinking cannot wait: a release, or the operator, may let the owner go at any moment.
		return fate.Reason == v1alpha1.ReasonOrphaned && p.part(d, link.Detach)
	}
	p.pursue(d, entry, before, propagation)
	return true
}

// pursue plans the writes that the reason in a dependent's entry calls for.
func (p *planner) pursue(d Dependent, entry *v1alpha1.DependentStatus, before v1alpha1.DependentStatus, propagation v1alpha1.Propagation) {
	switch entry.Reason {
	case "":
		p.collect(d, entry, before)
	case v1alpha1.ReasonFinalizer:
		p.waiting = true
		if name, released := p.releaseFrom(d); released && !slices.Contains(entry.ReleasedFinalizers, name) {
			entry.ReleasedFinalizers = append(slices.Clone(entry.ReleasedFinalizers), name)
		}
	case v1alpha1.ReasonLookupFailed:
		p.waiting = true
	case v1alpha1.ReasonKeepMark, v1alpha1.ReasonCopy:
		p.part(d, link.Withdraw)
	case v1alpha1.ReasonOrphaned, v1alpha1.ReasonDetached:
		p.part(d, link.Detach)
	case v1alpha1.ReasonVolume:
		p.partKept(d, propagation)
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
}

// partKept ends what still ties an object that a release has kept to its owner.
func (p *planner) partKept(d Dependent, propagation v1alpha1.Propagation) {
	switch {
	case isA(d.Meta, secretResource):
		// A Secret may have come, or been tied to the owner again, since the release.
		if tied := d.Linked || d.Referenced || d.Against == ""; tied && !p.finished() {
			edit := link.Sever(d.Meta, []types.UID{p.Owner.UID}, link.Detach)
			p.toDependents = append(p.toDependents, Unlink{On{d.Meta}, edit})
		}
	case propagation == v1alpha1.PropagationOrphan:
		p.part(d, link.Detach)
	default:
		p.part(d, link.Withdraw) // A claim that keep-if holds was in no danger, and so still has its link.
	}
}

// spare detaches a dependent, but first waits for a pause to end or the owner's watch
// to catch up. It keeps a quarter of the timeout in hand, so that a failed write is tried again.
func (p *planner) spare(d Dependent, entry *v1alpha1.DependentStatus) {
	until := LetGoBy(p.Status, p.Policy).Add(-p.Policy.CollectTimeout / 4)
	if (p.Status.Paused || p.Behind) && !p.Owner.Gone && p.now.Before(until) {
		p.waiting, entry.Outcome = true, v1alpha1.OutcomePending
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
	if before.Reason == v1alpha1.ReasonDeleteFailed {
		entry.Reason, entry.Message = before.Reason, before.Message // Until a write shows otherwise.
	}
	if len(p.toDependents) >= maxWrites {
		p.waiting, p.more = true, true
		if !p.resting {
			p.wake(p.now)
		}
		return
	}
	p.toDependents = append(p.toDependents, Delete{On{d.Meta}})
	p.waiting = p.waiting || len(d.Finalizers) > 0
}

// part plans to take back the link of a dependent that stays, and reports whether there is one.
func (p *planner) part(d Dependent, how link.Parting) bool {
	// What may be an orphan needs the mark even if it was never linked, or its name might give it to another owner.
	claimed := (p.Status.Propagation != v1alpha1.PropagationCascade || p.Seen == "") && !d.Later && how == link.Detach && !d.Referenced && !d.Late &&
		(d.Against == "" || d.Against == v1alpha1.ReasonSeveralOwners)
	if !d.Linked && !claimed || d.Mode != policy.Enforce {
		return false
	}
	p.toDependents = append(p.toDependents, Unlink{On{d.Meta}, link.Part(d.Meta, p.Owner.UID, how)})
	return true
}
