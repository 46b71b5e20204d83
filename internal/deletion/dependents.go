package deletion

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
)

// maxWrites bounds one plan, so that a huge owner neither hogs a worker nor overruns its timeout.
const maxWrites = 500

// retryEvery is how often dependents that outlive their owner are looked at.
const retryEvery = time.Minute

// collectDependents is the stage that decides about each dependent.
func (p *planner) collectDependents() {
	if !p.waitsForOperator() {
		p.Status.CollectingSince = cmp.Or(p.Previous.CollectingSince, microTime(p.now))
		p.waiting = len(p.notSynced()) > 0
	}
	undecided := make(map[types.UID]v1alpha1.DependentStatus, len(p.Previous.Dependents))
	for _, entry := range p.Previous.Dependents {
		undecided[entry.UID] = entry
	}
	for _, d := range p.Dependents {
		before := undecided[d.UID]
		if p.isSettled(d, before) {
			continue
		}
		entry := v1alpha1.DependentStatus{
			ObjectReference:    d.Identity(),
			Evidence:           d.Evidence,
			ReleasedFinalizers: before.ReleasedFinalizers,
		}
		if p.decideDependent(d, &entry, before) {
			delete(undecided, d.UID)
			p.Status.Dependents = append(p.Status.Dependents, entry)
		} else if p.Previous.Mode != v1alpha1.ModeEnforce && before.Reason != v1alpha1.ReasonVolume {
			delete(undecided, d.UID) // What an audit foresaw must not pass for a decision once the owner has gone.
		}
	}
	for _, entry := range p.Previous.Dependents {
		if _, left := undecided[entry.UID]; left {
			p.carryOverDependent(entry)
		}
	}
}

// isSettled reports whether there is nothing to decide about a dependent that the cache shows.
func (p *planner) isSettled(d Dependent, before v1alpha1.DependentStatus) bool {
	stayed := before.Outcome == v1alpha1.OutcomeKept || before.Outcome == v1alpha1.OutcomeLeft
	switch {
	case d.SettingsChangedSince && before.UID == "" && !p.Forced && p.finished():
		return true // It was no part of the deletion.
	case before.Outcome == v1alpha1.OutcomeDeleted:
		return true // The cache has yet to see it go.
	case stayed && d.Against == v1alpha1.ReasonDetached && !d.Linked:
		return true // Sexton detached it, and the entry says why.
	}
	return false
}

// carryOverDependent keeps the last entry of a dependent that this plan has not decided about.
func (p *planner) carryOverDependent(entry v1alpha1.DependentStatus) {
	if entry.Outcome == v1alpha1.OutcomePending && len(p.notSynced()) == 0 {
		if entry.Reason != v1alpha1.ReasonFinalizer {
			return // Somebody else deleted it, or took its evidence away.
		}
		setOutcome(&entry, v1alpha1.OutcomeDeleted)
	}
	if entry.Outcome != v1alpha1.OutcomeWouldDelete || p.Owner.Gone {
		p.Status.Dependents = append(p.Status.Dependents, entry)
	}
}

// setOutcome gives an entry an outcome that needs no reason.
func setOutcome(entry *v1alpha1.DependentStatus, outcome v1alpha1.Outcome) {
	entry.Outcome = outcome
	setReason(entry, "", "")
}

func setReason(entry *v1alpha1.DependentStatus, reason v1alpha1.Reason, message string) {
	entry.Reason = reason
	entry.Message = message
}

// decideDependent fills in a dependent's entry and plans its writes.
// It returns false if there is nothing to say of the dependent yet.
func (p *planner) decideDependent(d Dependent, entry *v1alpha1.DependentStatus, before v1alpha1.DependentStatus) bool {
	propagation := p.propagationFor(d, before)
	fate := p.fate(d, before, propagation)
	entry.Outcome = fate.Outcome
	setReason(entry, fate.Reason, fate.String())
	if p.fates != nil {
		p.fates[d.UID] = fate
	}
	if p.Mode != config.Enforce {
		audit(entry)
		return true
	}
	if p.waitsForOperator() {
		// Unlinking cannot wait: a release, or the operator, may let the owner go at any moment.
		return fate.Reason == v1alpha1.ReasonOrphaned && p.unlink(d, link.Detach)
	}
	p.planWrites(d, entry, before, propagation)
	return true
}

// planWrites plans the writes that the reason in a dependent's entry calls for.
func (p *planner) planWrites(
	d Dependent, entry *v1alpha1.DependentStatus, before v1alpha1.DependentStatus, propagation v1alpha1.Propagation,
) {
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
		p.unlink(d, link.Withdraw)
	case v1alpha1.ReasonOrphaned, v1alpha1.ReasonDetached:
		p.unlink(d, link.Detach)
	case v1alpha1.ReasonVolume:
		p.unlinkKeptData(d, propagation)
	case v1alpha1.ReasonNamesake:
		p.unlink(d, link.Suspend)
	case v1alpha1.ReasonOtherOwner:
		// Two owners that go together must not each leave it to the other. And the
		// garbage collector sees no label link, so it would follow Sexton's reference.
		if p.Owner.Gone && !d.Referenced || d.Referenced && link.HasLabelLink(d.Meta) {
			p.unlink(d, link.Withdraw)
		}
	case v1alpha1.ReasonPaused, v1alpha1.ReasonIntentUnknown:
		p.waitThenDetach(d, entry)
	case v1alpha1.ReasonSeveralOwners:
		if propagation == "" {
			p.waitThenDetach(d, entry)
		}
	default:
	}
}

// unlinkKeptData ends what still ties an object that a release has kept to its owner.
func (p *planner) unlinkKeptData(d Dependent, propagation v1alpha1.Propagation) {
	switch {
	case isA(d.Meta, kube.Secrets):
		// A Secret may have come, or been tied to the owner again, since the release.
		if tied := d.Linked || d.Referenced || d.Against == ""; tied && !p.finished() {
			edit := link.UnlinkAll(d.Meta, []types.UID{p.Owner.UID}, link.Detach)
			p.toDependents = append(p.toDependents, Unlink{On{d.Meta}, edit})
		}
	case propagation == v1alpha1.PropagationOrphan:
		p.unlink(d, link.Detach)
	default:
		p.unlink(d, link.Withdraw) // A claim that keep-if holds was in no danger, and so still has its link.
	}
}

// waitThenDetach detaches a dependent, but first waits for a pause to end or the owner's
// watch to catch up. It keeps a quarter of the timeout in hand, so that a failed write is tried again.
func (p *planner) waitThenDetach(d Dependent, entry *v1alpha1.DependentStatus) {
	until := RemoveFinalizerBy(p.Status, p.Policy).Add(-p.Policy.CollectTimeout / 4)
	if (p.Status.Paused || p.Behind) && !p.Owner.Gone && p.now.Before(until) {
		p.waiting = true
		entry.Outcome = v1alpha1.OutcomePending
		p.wake(until)
		return
	}
	p.unlink(d, link.Detach)
}

// audit rewrites an entry for a mode in which nothing happens.
func audit(entry *v1alpha1.DependentStatus) {
	if entry.Outcome == "" || entry.Reason == v1alpha1.ReasonFinalizer {
		setOutcome(entry, v1alpha1.OutcomeWouldDelete)
	} else if entry.Outcome == v1alpha1.OutcomePending {
		entry.Outcome = v1alpha1.OutcomeLeft
	}
}

// collect plans to delete a dependent that has no reason to stay.
func (p *planner) collect(d Dependent, entry *v1alpha1.DependentStatus, before v1alpha1.DependentStatus) {
	entry.Outcome = v1alpha1.OutcomePending
	since := p.Status.CollectingSince.Truncate(time.Second)
	recreated := before.UID == "" && p.Previous.Totals.Deleted > 0 && !d.Created.Before(since)
	if !p.Owner.Gone && (recreated || before.Reason == v1alpha1.ReasonRecreated) {
		setReason(entry, v1alpha1.ReasonRecreated, "the operator created it again, so it goes after the owner.")
		return
	}
	if before.Reason == v1alpha1.ReasonDeleteFailed {
		setReason(entry, before.Reason, before.Message) // Until a write shows otherwise.
	}
	if len(p.toDependents) >= maxWrites {
		p.waiting = true
		p.more = true
		if !p.readOnly {
			p.wake(p.now)
		}
		return
	}
	elsewhere := d.Namespace != "" && d.Namespace != p.Owner.Namespace
	confirm := elsewhere && !link.GoesAnyway(d.Meta, p.Owner.Meta, p.Policy)
	p.toDependents = append(p.toDependents, Delete{On: On{d.Meta}, ConfirmOptIn: confirm})
	p.waiting = p.waiting || len(d.Finalizers) > 0
}

// unlink plans to take back the link of a dependent that stays, and reports whether there is one.
func (p *planner) unlink(d Dependent, how link.UnlinkMode) bool {
	needed := d.Linked || how == link.Detach && p.mayBeUnlinkedOrphan(d)
	if !needed || d.Mode != config.Enforce {
		return false
	}
	p.toDependents = append(p.toDependents, Unlink{On{d.Meta}, link.Unlink(d.Meta, p.Owner.UID, how)})
	return true
}

// mayBeUnlinkedOrphan reports whether an orphan request may have covered a dependent that Sexton
// never linked. Such a dependent needs the mark too, or its name might give it to another owner.
func (p *planner) mayBeUnlinkedOrphan(d Dependent) bool {
	mayOrphan := p.Status.Propagation != v1alpha1.PropagationCascade || p.Seen == ""
	covered := !d.SettingsChangedSince && !d.Referenced && !d.LinkedAfterDeletion
	return mayOrphan && covered && (d.Against == "" || d.Against == v1alpha1.ReasonSeveralOwners)
}
