package plan

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

// Plan is the next step of a deletion. Its writes are listed in the order in which they must happen.
type Plan struct {
	// Status is how things stand before the writes. It names every release.
	Status v1alpha1.CleanupStatus

	// Releases may happen only once Status is stored.
	Releases []Release
	Unlinks  []Unlink
	Deletes  []*object.Meta
	// More is true if further deletes wait for the next plan.
	More bool
	// Record is true if the status must be stored before Sexton lets go.
	Record bool
	// LetGo takes Sexton's finalizer off the owner.
	LetGo bool
	// Probe asks whether something refuses the garbage collector's last write to the owner.
	Probe bool
	// SealWitness puts a witness in place, and DropWitness removes it.
	SealWitness, DropWitness bool

	// Wake is when to plan again if nothing changes. It is zero if never.
	Wake time.Time
}

// Release is the removal of somebody else's finalizer.
type Release struct {
	Object    *object.Meta
	Finalizer string
}

// Unlink takes back the link of a dependent that stays.
type Unlink struct {
	Object *object.Meta
	Edit   object.Edit
}

// Acts reports whether the plan changes anything of a user's, and so needs a live snapshot.
func (p *Plan) Acts() bool {
	return len(p.Releases)+len(p.Unlinks)+len(p.Deletes) > 0 || p.LetGo || p.DropWitness || p.Probe
}

const (
	// recordAfter is how long a deletion may take and still be ordinary.
	recordAfter = 30 * time.Second
	// witnessLinger lets the watches deliver the last dependents while the witness can still vouch for them.
	witnessLinger = 2 * time.Second
	// retryEvery is how often dependents that outlive their owner are looked at.
	retryEvery = time.Minute
)

type planner struct {
	*Snapshot
	Plan
	now time.Time
	// operatorFirst is true while an operator's finalizer holds the owner.
	operatorFirst bool
	// holds is true if something keeps Sexton's finalizer on, until it is overdue.
	holds, overdue bool
}

// For plans the next step.
func For(s *Snapshot, now time.Time) Plan {
	if s.Owner.Gone && s.Previous.Phase == v1alpha1.PhaseFinished {
		// Only wider settings bring more to read, and they do not open a finished deletion again.
		finished := *s
		s, finished.Unread = &finished, nil
	}
	p := &planner{Snapshot: s, now: now, operatorFirst: len(s.Holding()) > 0}
	p.Status = v1alpha1.CleanupStatus{
		Mode:        s.Stance.Mode(),
		Propagation: s.Propagation(),
		Paused:      s.Paused(),
		Bypassed:    s.Previous.Bypassed,
		Totals:      s.Previous.Totals,
		FinishedAt:  s.Previous.FinishedAt,
	}
	if s.Stance == policy.Off {
		p.giveUp(v1alpha1.ModeOff, "The opt-in ended before the deletion did.")
		return p.Plan
	}
	if s.hidden() {
		p.awaitReinstall()
		return p.Plan
	}
	// A deletion that ended outside the opt-in is over. Enforcing later must not collect what it left.
	// But the controller also closes the record of a person's release, if the kind is not opted in.
	if ended := s.Owner.Gone && s.Previous.Phase == v1alpha1.PhaseFinished && !s.Forced; ended && s.Stance == policy.Enforce && s.Previous.Mode != v1alpha1.ModeEnforce {
		return Plan{Status: s.Previous, DropWitness: s.Witness.Meta != nil}
	}
	p.finalizers()
	p.startCollecting()
	p.dependents()
	p.conclude()
	if !s.Owner.Gone && (len(p.Releases) > 0 || p.LetGo || p.Probe) {
		p.Status.Blocker = s.Previous.Blocker // Until a write shows otherwise.
	}
	if s.stranded() {
		p.strand()
	}
	p.sumUp(s, now)
	return p.Plan
}

// giveUp leaves the deletion to Kubernetes, and closes its record as it stands.
func (p *planner) giveUp(mode v1alpha1.Mode, why string) {
	p.LetGo = !p.Owner.Gone && p.Owner.HasFinalizer(v1alpha1.Finalizer)
	p.DropWitness = p.Witness.Meta != nil
	p.Record = p.Recorded
	p.Status = p.Previous
	if p.Status.Phase != v1alpha1.PhaseFinished {
		p.Status.Mode, p.Status.Phase, p.Status.Blocker = mode, v1alpha1.PhaseFinished, nil
		p.Status.Message = why
		p.Status.FinishedAt = &metav1.Time{Time: p.now.Truncate(time.Second)}
	}
}

// awaitReinstall closes the record of a hidden owner. If it comes back, its operator gets its full deadline.
func (p *planner) awaitReinstall() {
	p.giveUp(p.Stance.Mode(), "The CRD went while an operator's finalizer held the owner, which may come back with it. Nothing was collected.")
	p.Record, p.Status.Finalizers = true, slices.Clone(p.Status.Finalizers)
	for i := range p.Status.Finalizers {
		if entry := &p.Status.Finalizers[i]; entry.State == v1alpha1.FinalizerWaiting {
			entry.State, entry.Reason = v1alpha1.FinalizerHeld, "its CRD has gone"
			stopClocks(entry)
		}
	}
}

func (p *planner) startCollecting() {
	if p.operatorFirst {
		return
	}
	if p.Status.CollectingSince = p.Previous.CollectingSince; p.Status.CollectingSince == nil {
		p.Status.CollectingSince = stamp(p.now)
	}
	p.holds = len(p.Unread) > 0
	// The timeout may have run out while Sexton was down, and its first lists may bring links to take back.
	starting := p.holds && p.now.Before(p.WatchingSince.Add(p.Policy.CollectTimeout))
	p.overdue = p.Owner.Gone || !starting && !p.now.Before(LetGoBy(p.Status, p.Policy))
}

// LetGoBy is when Sexton stops waiting for dependents, early enough to be done within collect-timeout.
func LetGoBy(status v1alpha1.CleanupStatus, p *policy.Policy) time.Time {
	if status.CollectingSince == nil {
		return time.Time{}
	}
	return status.CollectingSince.Add(p.CollectTimeout - min(p.CollectTimeout/10, time.Second))
}

// conclude decides about Sexton's own finalizer and the witness.
func (p *planner) conclude() {
	held := !p.Owner.Gone && p.Owner.HasFinalizer(v1alpha1.Finalizer)
	switch {
	case p.Stance == policy.Audit:
		p.LetGo, p.DropWitness = held, p.Witness.Meta != nil
	case p.operatorFirst:
		// An unbroken watch is lost with this process; a witness is not.
		p.SealWitness = p.Stance == policy.Enforce && p.Seen == v1alpha1.PropagationCascade && !p.Witness.Sealed() &&
			p.Namespace.Deleted.IsZero() && slices.ContainsFunc(p.Dependents, func(d Dependent) bool { return d.Linked && !d.Referenced })
	case !p.Owner.Gone:
		p.concludeOwner(held)
	case p.Witness.Meta != nil:
		p.concludeWitness()
	}
	if len(p.Unread) > 0 {
		p.wake(p.now.Add(time.Second))
	}
}

func (p *planner) concludeOwner(held bool) {
	if !held {
		if len(p.Owner.Finalizers) > 0 && !p.holds && len(p.Deletes) == 0 && p.Stance == policy.Enforce {
			p.awaitCollector()
		}
		return
	}
	if p.LetGo = p.overdue || !p.holds || p.Stance == policy.Frozen; !p.LetGo {
		p.wake(LetGoBy(p.Status, p.Policy))
	}
}

// concludeWitness keeps a gone owner's witness until the sweep is done, or a record vouches for the deletion in its place.
func (p *planner) concludeWitness() {
	done := !p.holds && p.now.Sub(p.Status.CollectingSince.Time) >= witnessLinger
	p.DropWitness = done || !p.Witness.Sealed() || !p.now.Before(LetGoBy(p.Status, p.Policy))
	p.wake(p.Status.CollectingSince.Add(witnessLinger))
	p.wake(LetGoBy(p.Status, p.Policy))
}

// awaitCollector watches over an owner that only the garbage collector still
// holds. What refused Sexton's writes refuses the collector's too.
func (p *planner) awaitCollector() {
	const patience = 10 * time.Second
	at := p.Status.CollectingSince.Add(patience)
	if p.Probe = !p.now.Before(at) || len(p.Status.Bypassed) > 0; p.Probe {
		at = p.now.Add(retryEvery)
	}
	p.wake(at)
}

// strand plans no write at all, since each would only be refused.
func (p *planner) strand() {
	p.Plan = Plan{Status: p.Status, Wake: p.Wake}
	p.Status.Blocker = Persist(p.Previous.Blocker, NamespaceGone(p.Owner.Namespace), p.now)
}

// wake asks for another plan at a time. One that has passed asks for nothing, but now does.
func (p *planner) wake(at time.Time) { p.Plan.wake(at, p.now) }

func (p *Plan) wake(at, now time.Time) {
	if !at.Before(now) && (p.Wake.IsZero() || at.Before(p.Wake)) {
		p.Wake = at
	}
}
