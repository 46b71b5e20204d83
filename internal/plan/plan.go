package plan

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/policy"
)

// Plan is what to do next about one deletion.
type Plan struct {
	// Status is how things stand before the steps. It announces every release.
	Status v1alpha1.CleanupStatus
	Steps  Sequence
	// Wake is when to plan again if nothing changes. It is zero if never.
	Wake time.Time

	// unpolled is Wake without the next look at the operators.
	unpolled time.Time
	// onRecord is true if the deletion is one that has a record, and more if further deletes wait for the next plan.
	onRecord, more bool
}

// Acts reports whether the plan changes anything of a user's, and so needs a live snapshot.
func (p *Plan) Acts() bool {
	for write := range p.Steps.Writes() {
		switch write.(type) {
		case Record, SealWitness:
		default:
			return true
		}
	}
	return false
}

const (
	// recordAfter is how long a deletion may take and still be ordinary.
	recordAfter = 30 * time.Second
	// witnessLinger lets the watches deliver the last dependents while the witness can still vouch for them.
	witnessLinger = 2 * time.Second
	// retryEvery is how often dependents that outlive their owner are looked at.
	retryEvery = time.Minute
)

// planner gathers the writes of one plan, which order then puts into steps.
type planner struct {
	*Snapshot
	Plan
	now time.Time

	// detaches come before releases. The writes to dependents depend on nothing, and ending on all the others.
	detaches, releases, toDependents, ending []Step

	// resting is true if the plan may change nothing of a user's.
	resting bool
	// waiting is true if something keeps Sexton's finalizer on, until it is overdue.
	waiting bool
	// polls is true if the plan depends on an operator, which nothing watches.
	polls bool
	// fates is filled only for a forecast.
	fates map[types.UID]Fate
}

// For plans the next step of a deletion.
func For(s *Snapshot, now time.Time) Plan { return (&planner{Snapshot: s, now: now}).plan() }

func (p *planner) plan() Plan {
	s := p.Snapshot
	p.resting = s.Unconfirmed != nil || s.stranded() || s.backingOff(p.now)
	p.Status = v1alpha1.CleanupStatus{
		Mode:        s.Mode.Shown(),
		Propagation: s.Propagation(),
		Paused:      s.Paused(),
		Bypassed:    s.Previous.Bypassed,
		Totals:      s.Previous.Totals,
		CountsUntil: s.Previous.CountsUntil,
		FinishedAt:  s.Previous.FinishedAt,
		Restoration: s.Previous.Restoration,
		Resolution:  s.Previous.Resolution,
	}

	switch {
	case s.Mode == policy.Off:
		p.giveUp(v1alpha1.ModeOff, "The opt-in ended before the deletion did.")
	case s.hidden():
		p.awaitReinstall()
	case s.endedOutsideTheOptIn():
		p.Status = s.Previous
		p.dropWitness()
	case !s.Owner.Terminating():
		p.awaitKubernetes()
		p.sumUp()
	default:
		p.finalizers()
		p.startCollecting()
		p.dependents()
		p.protectVolumes()
		p.listUncovered()
		p.countReleases()
		p.conclude()
		p.sumUp()
	}
	p.order()
	if p.unpolled = p.Wake; p.polls {
		p.wake(p.now.Add(PollInterval(p.Policy)))
	}
	return p.Plan
}

// order puts the writes into steps: the record, exemptions from dead webhooks,
// the writes to dependents and the releases, and last Sexton's own finalizer.
func (p *planner) order() {
	if p.backingOff(p.now) {
		p.wake(p.Setback.RetryAt)
	}
	if p.resting {
		p.toDependents, p.ending = nil, nil
	}

	// Sexton is never what is stuck, so after the timeout no failure keeps its finalizer on.
	letGoBy := LetGoBy(p.Status, p.Policy)
	late := !p.now.Before(letGoBy)
	release := Sequence{Batch{Steps: p.detaches}, Batch{Steps: p.releases}}
	// A webhook that hangs on each dependent must not hold the owner either.
	const leastTime = 5 * time.Second
	collect := Batch{Steps: p.toDependents, Timeout: max(leastTime, letGoBy.Sub(p.now)), Optional: late}

	var work Sequence
	if p.operatorFirst() {
		collect.Steps = append(collect.Steps, p.ending...)
		work = Sequence{collect, release}
	} else {
		collect.Steps = append(collect.Steps, release)
		work = append(Sequence{collect}, p.ending...)
	}

	exemptions := p.exemptions(work)
	p.Steps = slices.Concat(Sequence{
		Batch{Steps: p.record(late), Optional: late && (len(p.ending) > 0 || len(p.releases)+len(exemptions) == 0)},
		Batch{Steps: exemptions, Optional: late && len(p.releases) == 0},
	}, work)
}

// operatorFirst reports whether an operator's finalizer holds the owner.
func (s *Snapshot) operatorFirst() bool { return len(s.Holding()) > 0 }

// giveUp leaves the deletion to Kubernetes, and closes its record as it stands.
func (p *planner) giveUp(mode v1alpha1.Mode, why string) {
	p.letGo()
	p.dropWitness()
	p.Status = p.Previous
	if p.Status.Phase != v1alpha1.PhaseFinished {
		p.Status.Mode, p.Status.Phase, p.Status.Blocker = mode, v1alpha1.PhaseFinished, nil
		p.Status.Message = why
		p.retractReleases()
		p.Status.FinishedAt = &metav1.Time{Time: p.now.Truncate(time.Second)}
	}
}

// retractReleases takes back the announcement of a release that did not happen, since the finalizer is still on.
// One that may have happened stays, and keeps the record from expiring.
func (p *planner) retractReleases() {
	p.Status.Finalizers = slices.Clone(p.Status.Finalizers)
	for i := range p.Status.Finalizers {
		entry := &p.Status.Finalizers[i]
		onItsWay := p.now.Before(announcedUntil(*entry))
		if entry.State == v1alpha1.FinalizerReleasing && slices.Contains(p.Holding(), entry.Name) && !onItsWay {
			entry.State, entry.Reason, entry.ReleasedBy = v1alpha1.FinalizerHeld, "the opt-in has ended", ""
			stopClocks(entry)
		}
	}
}

// awaitReinstall closes the record of a hidden owner. If it comes back, its operator gets its full deadline.
func (p *planner) awaitReinstall() {
	p.giveUp(p.Mode.Shown(), "The CRD went while an operator's finalizer held the owner, which may come back with it. Nothing was collected.")
	p.onRecord, p.Status.Finalizers = true, slices.Clone(p.Status.Finalizers)
	for i := range p.Status.Finalizers {
		if entry := &p.Status.Finalizers[i]; entry.State == v1alpha1.FinalizerWaiting {
			entry.State, entry.Reason = v1alpha1.FinalizerHeld, "its CRD has gone"
			stopClocks(entry)
		}
	}
}

func (p *planner) startCollecting() {
	if p.operatorFirst() {
		return
	}
	if p.Status.CollectingSince = p.Previous.CollectingSince; p.Status.CollectingSince == nil {
		p.Status.CollectingSince = stamp(p.now)
	}
	p.waiting = len(p.unread()) > 0
}

// LetGoBy is when Sexton stops waiting for dependents, early enough to be done within collect-timeout.
func LetGoBy(status v1alpha1.CleanupStatus, p *policy.Policy) time.Time {
	if status.CollectingSince == nil {
		return time.Time{}
	}
	return status.CollectingSince.Add(p.CollectTimeout - min(p.CollectTimeout/10, time.Second))
}

// overdue reports whether Sexton has waited long enough for the dependents. The timeout may
// have run out while it was down, so its first lists, which may bring links to take back, get time too.
func (p *planner) overdue() bool {
	starting := len(p.unread()) > 0 && p.now.Before(p.WatchingSince.Add(p.Policy.CollectTimeout))
	return !starting && !p.now.Before(LetGoBy(p.Status, p.Policy))
}

// conclude decides about Sexton's own finalizer and the witness.
func (p *planner) conclude() {
	switch {
	case p.Mode == policy.Audit:
		p.letGo()
		p.dropWitness()
	case p.operatorFirst():
		p.sealWitness()
	case p.Owner.Gone:
		p.retireWitness()
	case !p.held():
		if len(p.Owner.FinalizersWithout(v1alpha1.NeededFinalizer)) > 0 && !p.waiting && len(p.toDependents) == 0 {
			p.awaitKubernetes()
		}
	case p.overdue() || !p.waiting || p.Mode == policy.Misconfigured:
		p.letGo()
	default:
		p.wake(LetGoBy(p.Status, p.Policy))
	}
	if len(p.unread()) > 0 {
		p.wake(p.now.Add(time.Second))
	}
}

func (s *Snapshot) held() bool { return !s.Owner.Gone && s.Owner.HasFinalizer(v1alpha1.Finalizer) }

func (p *planner) letGo() {
	if p.held() {
		p.ending = append(p.ending, LetGo{On{p.Owner.Meta}})
	}
}

// wake asks for another plan at a time. One that has passed asks for nothing, but now does.
func (p *planner) wake(at time.Time) { p.Wake = sooner(p.Wake, at, p.now) }

func sooner(wake, at, now time.Time) time.Time {
	if !at.Before(now) && (wake.IsZero() || at.Before(wake)) {
		return at
	}
	return wake
}
