// Package deletion sees one owner's deletion through: deadlines, release, volumes and collection.
//
// Decide is pure and is given the time, so the controller, audit mode and the plugin cannot
// disagree. A Runner reads a Snapshot, has Decide make a Plan of it, and runs that plan.
// Only read.go, read_data.go, apply.go, runner.go, memory.go and limits.go touch the cluster or the clock.
package deletion

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// stages is the order of a deletion. Each stage brings its part of the status up to date, and plans its writes.
var stages = []func(*planner){
	(*planner).awaitOperator,      // runs the deadlines, and releases a finalizer whose deadline has passed
	(*planner).collectDependents,  // deletes nothing while an operator's finalizer is left
	(*planner).keepData,           // detaches the volumes and Secrets that the releases would cost
	(*planner).removeOwnFinalizer, // once the dependents have gone, or collect-timeout has passed
	(*planner).sweepAfterOwner,    // keeps the witness for as long as dependents may still turn up
}

// Run makes a plan's writes, in the order that Sexton promises. apply reports whether a whole batch went through.
func (p *Plan) Run(apply func(Batch) bool) {
	mustEnd := p.mustEnd()

	// No record, no force: without one, nothing is released, and no webhook is bypassed but to end the deletion.
	recorded := applyInOrder(apply, p.records)
	mayGoUnrecorded := mustEnd || p.unconditional && len(p.bypasses) == 0
	if !recorded && !mayGoUnrecorded {
		return
	}
	bypassed := apply(Batch{Writes: p.bypasses})
	if !bypassed && !p.unconditional {
		return
	}
	collected := apply(Batch{Writes: slices.Concat(p.toDependents, p.seals), Timeout: p.collectTimeout})
	// After a crash, a volume that is still attached shows that the owner's Secrets must stay. So Secrets go first.
	released := recorded && bypassed &&
		apply(Batch{Writes: p.detachSecrets, Timeout: p.releaseTimeout}) &&
		apply(Batch{Writes: p.detachVolumes, Timeout: p.releaseTimeout}) &&
		apply(Batch{Writes: p.releases, Timeout: p.releaseTimeout})
	if collected && released || mustEnd {
		applyInOrder(apply, p.ending)
	}
}

// mustEnd is true after collect-timeout. Sexton is never what is stuck, so no failure keeps its finalizer on then.
func (p *Plan) mustEnd() bool { return p.unconditional && len(p.ending) > 0 }

func applyInOrder(apply func(Batch) bool, writes []Write) bool {
	for _, write := range writes {
		if !apply(Batch{Writes: []Write{write}}) {
			return false
		}
	}
	return true
}

// Plan is what to do next about one deletion.
type Plan struct {
	// Status is how things stand before the writes. It announces every release.
	Status v1alpha1.CleanupStatus
	// Wake is when to plan again if nothing changes. It is zero if never.
	Wake time.Time

	// These are the writes, in the order of Run.
	records       []Write
	bypasses      []Write
	toDependents  []Write
	seals         []Write
	detachSecrets []Write
	detachVolumes []Write
	releases      []Write
	// ending gives up Sexton's finalizer and the witness, or helps Kubernetes with its own last write.
	ending []Write

	// collectTimeout and releaseTimeout keep a webhook that hangs on each dependent from holding the owner.
	collectTimeout, releaseTimeout time.Duration
	// unconditional is true before the collection begins, and once collect-timeout has passed.
	// Then a failed write does not keep Sexton's finalizer on.
	unconditional bool
	// onRecord is true if the deletion is one that has a record.
	onRecord bool
	// opensRecord is true if the plan makes the deletion's record, and the deletion has not finished.
	opensRecord bool
	// unrecorded is true if the deletion should have a record, and its namespace has no room for one.
	unrecorded bool
	// throttled is true if a release that is due waits for the rate limit.
	throttled bool
	// more is true if further deletes wait for the next plan.
	more bool
}

// planner is a Plan while the stages fill it in.
type planner struct {
	*Snapshot
	Plan
	now time.Time

	// holding is the snapshot's Holding, which each finalizer's entry asks for.
	holding []string
	// readOnly is true if the plan may change nothing of a user's.
	readOnly bool
	// waiting is true if something keeps Sexton's finalizer on, until collect-timeout.
	waiting bool
	// fates is filled only for a forecast.
	fates map[types.UID]Fate
}

// Decide plans the next step of a deletion.
func Decide(s *Snapshot, now time.Time) Plan {
	p := &planner{Snapshot: s, now: now}
	return p.plan()
}

func (p *planner) plan() Plan {
	p.holding = p.Holding()
	p.readOnly = p.Unconfirmed != nil || p.namespaceGone() || p.backingOff(p.now)
	p.Status = v1alpha1.CleanupStatus{
		Mode:        p.Mode.Shown(),
		Propagation: p.Propagation(),
		Paused:      p.Paused(),
		Bypassed:    p.Previous.Bypassed,
		Totals:      p.Previous.Totals,
		CountsUntil: p.Previous.CountsUntil,
		FinishedAt:  p.Previous.FinishedAt,
		Restoration: p.Previous.Restoration,
		Resolution:  p.Previous.Resolution,
	}

	switch {
	case p.Mode == config.Off:
		p.giveUp(v1alpha1.ModeOff, "The opt-in ended before the deletion did.")
	case p.crdForceDeleted():
		p.awaitReinstall()
	case p.endedInAnotherMode():
		p.Status = p.Previous
		p.deleteWitness()
	case !p.Owner.Terminating():
		p.awaitKubernetes()
		p.finishStatus()
	default:
		for _, stage := range stages {
			stage(p)
		}
		p.finishStatus()
	}

	if p.backingOff(p.now) {
		p.wake(p.Backoff.RetryAt)
	}
	if p.readOnly {
		p.toDependents = nil
		p.seals = nil
		p.ending = nil
	}
	p.setTimeouts()
	p.planBypasses()
	p.planRecord()
	return p.Plan
}

// setTimeouts bounds the writes by what is left of collect-timeout.
func (p *planner) setTimeouts() {
	deadline := RemoveFinalizerBy(p.Status, p.Policy)
	p.unconditional = !p.now.Before(deadline)
	p.collectTimeout = max(leastTimeout, deadline.Sub(p.now))
	if !p.waitsForOperator() {
		p.releaseTimeout = p.collectTimeout
	}
}

// planBypasses exempts the plan's writes from the dead webhooks in their way, and puts each on the record.
func (p *planner) planBypasses() {
	if p.noRoomForRecord() && !p.mustEnd() {
		return
	}
	seen := sets.New[*object.Resource]()
	for _, write := range p.changes() {
		resource := write.Target().Resource
		if _, dryRun := write.(DryRun); dryRun || seen.Has(resource) {
			continue
		}
		seen.Insert(resource)
		for _, dead := range p.DeadWebhooks.Bypassable(resource, p.Policy, p.now) {
			p.bypasses = append(p.bypasses, Exempt{On{p.Owner.Meta}, dead})
			p.onRecord = true
			if !slices.Contains(p.Status.Bypassed, dead.String()) {
				p.Status.Bypassed = append(slices.Clone(p.Status.Bypassed), dead.String())
			}
		}
	}
}

// wake asks for another plan at a time. A time that has passed asks for nothing, but the present does.
func (p *planner) wake(at time.Time) { p.Wake = sooner(p.Wake, at, p.now) }

// sooner returns the earlier of wake and at. It ignores a zero wake, and an at that has passed.
func sooner(wake, at, now time.Time) time.Time {
	if !at.Before(now) && (wake.IsZero() || at.Before(wake)) {
		return at
	}
	return wake
}
