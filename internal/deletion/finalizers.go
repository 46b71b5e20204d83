package deletion

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/record"
)

// knownFinalizers lists the operators' finalizers that are or were on the owner, those that still are first.
// Thousands may come and go, so past a limit the list takes only those that Sexton has released, or may have.
func (s *Snapshot) knownFinalizers() []string {
	names := s.Holding()
	add := func(name string, released bool) {
		if (released || len(names) < 2*config.MaxFinalizers) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	for _, previous := range s.Previous.Finalizers {
		state := previous.State
		add(previous.Name, state == v1alpha1.FinalizerReleased || state == v1alpha1.FinalizerReleasing)
	}
	for _, name := range config.OperatorFinalizers(s.Owner.Meta) {
		add(name, false)
	}
	for _, source := range link.FinalizerSources(s.Owner.Meta) {
		add(source.Finalizer, false)
	}
	return names
}

// Finalizers lists the finalizers whose operator matters: they hold the owner, or were on it and hold a dependent.
func (s *Snapshot) Finalizers() []string {
	if holding := s.Holding(); len(holding) > 0 {
		return holding
	}
	return slices.DeleteFunc(s.knownFinalizers(), func(name string) bool {
		holds := func(d Dependent) bool { return d.Terminating() && d.HasFinalizer(name) }
		return !slices.ContainsFunc(s.Dependents, holds)
	})
}

// awaitOperator is the stage that brings the entry of each finalizer up to date, and plans the release that is due.
func (p *planner) awaitOperator() {
	pending := p.Finalizers()
	for _, name := range p.knownFinalizers() {
		p.Status.Finalizers = append(p.Status.Finalizers, p.carryOverFinalizer(name, slices.Contains(pending, name)))
	}

	last := lastRelease(p.Status.Finalizers)
	releases := otherReleases{last: last, next: last}
	for _, f := range p.inReleaseOrder(pending) {
		p.awaitFinalizer(f, &releases)
	}
}

// A pendingFinalizer is one whose operator matters.
type pendingFinalizer struct {
	entry  *v1alpha1.FinalizerStatus
	health operator.Health
}

// otherReleases are the releases from the owner that come before a finalizer's. A stale finalizer may be all that keeps
// a living operator from its clean-up, so each release starts the clocks of an operator that may be alive again.
type otherReleases struct {
	// last is the latest release that has happened, and next the latest of those and of the ones still to come.
	last, next time.Time
}

func lastRelease(entries []v1alpha1.FinalizerStatus) time.Time {
	var last time.Time
	for _, entry := range entries {
		if entry.ReleasedAt != nil {
			last = latest(last, entry.ReleasedAt.Time)
		}
	}
	return last
}

// inReleaseOrder puts first the finalizers whose operator cannot work. Otherwise the last in the list goes first.
func (p *planner) inReleaseOrder(names []string) []pendingFinalizer {
	var dead, alive []pendingFinalizer
	for _, name := range slices.Backward(names) {
		f := pendingFinalizer{entry: record.EntryOf(p.Status, name), health: p.operatorHealth(name)}
		if mayBeAlive(f.health.State) {
			alive = append(alive, f)
		} else {
			dead = append(dead, f)
		}
	}
	return append(dead, alive...)
}

// awaitFinalizer runs one finalizer's clocks, and adds its release to those that the later finalizers wait for.
func (p *planner) awaitFinalizer(f pendingFinalizer, releases *otherReleases) {
	entry := f.entry
	previous := *entry
	onOwner := slices.Contains(p.holding, entry.Name)

	var restarts otherReleases
	if onOwner && mayBeAlive(f.health.State) {
		restarts = *releases
	}
	state := p.timeFinalizer(f, restarts)
	if !onOwner || entry.State == v1alpha1.FinalizerReleased {
		return // Its clocks run only for the dependents.
	}
	if until := announcedUntil(previous); p.now.Before(until) && !p.Forced {
		*entry = previous // A person's command is in the middle of releasing it.
		p.wake(until)
		return
	}

	entry.State = state
	entry.ReleasedBy = ""
	if state == v1alpha1.FinalizerWaiting && entry.ReleaseAt != nil {
		releases.next = latest(releases.next, entry.ReleaseAt.Time)
		p.releaseIfDue(entry, previous)
	}
}

// releaseIfDue plans the release of a finalizer from the owner.
// A plan has only one, because each changes the resource version that guards the next.
func (p *planner) releaseIfDue(entry *v1alpha1.FinalizerStatus, previous v1alpha1.FinalizerStatus) {
	switch {
	case p.due(entry) && len(p.releases) == 0 && p.mayRelease():
		entry.State = v1alpha1.FinalizerReleasing
		entry.ReleasedBy = p.AskedBy
		p.releases = append(p.releases, Release{
			On:        On{p.Owner.Meta},
			Finalizer: entry.Name,
			// A write by an operator that was not Running is news, which the next plan must see.
			RetryOnConflict: entry.OperatorState == v1alpha1.OperatorRunning,
		})
	case previous.State == v1alpha1.FinalizerReleasing && previous.Reason != askedByAPerson:
		// The reply was lost, and the cache may have yet to show that the write went through.
		entry.State = previous.State
		entry.Reason = previous.Reason
	}
}

// announcedUntil is how long a release that a person's command has announced may still be on its way.
// It is zero for any other entry.
func announcedUntil(entry v1alpha1.FinalizerStatus) time.Time {
	if entry.State != v1alpha1.FinalizerReleasing || entry.Reason != askedByAPerson || entry.ReleaseAt == nil {
		return time.Time{}
	}
	return entry.ReleaseAt.Add(time.Minute)
}

// carryOverFinalizer is a finalizer's last entry, with the news of whether it is still on the owner.
func (p *planner) carryOverFinalizer(name string, pending bool) v1alpha1.FinalizerStatus {
	entry := v1alpha1.FinalizerStatus{Name: name}
	if previous := record.EntryOf(p.Previous, name); previous != nil {
		entry = *previous
	}
	entry.Manager = p.adder(name)
	// The owner may go before its dependents, whose finalizers still depend on who the operator is.
	for _, source := range link.FinalizerSources(p.Owner.Meta) {
		if source.Finalizer == name && !link.AddedByPipeline(p.Owner.Meta, name) {
			entry.Account = source.Account
			entry.InPod = source.InPod
		}
	}
	switch {
	case slices.Contains(p.holding, name):
	case p.tooManyFinalizers() && p.Owner.HasFinalizer(name):
		entry.State = cmp.Or(entry.State, v1alpha1.FinalizerHeld)
		entry.Reason = p.whyHeld(name).String()
	case entry.State == v1alpha1.FinalizerReleased:
	case entry.State == v1alpha1.FinalizerReleasing:
		// The write went through, and its reply or this process was lost.
		entry.State = v1alpha1.FinalizerReleased
		entry.ReleasedAt = microTime(p.now)
	default:
		entry.State = v1alpha1.FinalizerRemoved
		if !pending && len(p.notSynced()) == 0 {
			stopClocks(&entry) // Its operator was in time, and gets a new deadline for the dependents.
		}
	}
	return entry
}

func mayBeAlive(state v1alpha1.OperatorState) bool {
	return state == v1alpha1.OperatorRunning || state == v1alpha1.OperatorUnknown
}

// operatorHealth judges a finalizer's operator. A fresh write to the owner shows life, whatever else was found.
func (p *planner) operatorHealth(finalizer string) operator.Health {
	health := p.Operators[finalizer].Judge(p.now)
	manager, wrote := operator.LastWrite(p.Owner.Meta, finalizer)
	fresh := p.now.Sub(wrote) < min(operator.FreshWrite, time.Duration(p.Policy.ReleaseAfterGone))
	if !fresh || health.State == v1alpha1.OperatorRunning {
		return health
	}
	return operator.Health{
		State:             v1alpha1.OperatorRunning,
		Evidence:          fmt.Sprintf("%q has just written to the owner", manager),
		RecentlyRestarted: true,
	}
}

// timeFinalizer runs a finalizer's clocks. It returns the state that goes with them.
func (p *planner) timeFinalizer(f pendingFinalizer, restarts otherReleases) v1alpha1.FinalizerState {
	entry := f.entry
	entry.OperatorState = f.health.State
	entry.Evidence = object.Clip(f.health.Evidence)
	p.wake(p.now.Add(operator.PollInterval(p.Policy, p.Backlog))) // No watch shows how an operator is doing.

	if state, why := p.Hold(entry.Name); state != "" {
		entry.Reason = why.String()
		stopClocks(entry)
		return state
	}
	p.runClocks(entry, f.health, restarts.last)
	p.setDeadline(entry, restarts.next)
	p.applyLimit(entry)
	switch {
	case entry.ReleaseAt == nil && mayBeAlive(f.health.State) && !p.releaseAfterApplies() && !p.Policy.BuiltIn:
		return p.leaveToOperator(entry)
	case entry.ReleaseAt == nil:
		entry.Reason = "no deadline applies while the operator is " + string(f.health.State)
		return v1alpha1.FinalizerHeld
	case p.Mode != config.Enforce && !p.now.Before(entry.ReleaseAt.Time):
		return v1alpha1.FinalizerWouldRelease
	case p.due(entry) && p.noRoomForRecord():
		entry.Reason = "a release needs a record, and its namespace has as many open ones as --max-records allows"
		return v1alpha1.FinalizerHeld
	}
	p.wake(entry.ReleaseAt.Time)
	return v1alpha1.FinalizerWaiting
}

// leaveToOperator waits, with no deadline, for an operator that may be at work. After a while it asks for a person.
func (p *planner) leaveToOperator(entry *v1alpha1.FinalizerStatus) v1alpha1.FinalizerState {
	entry.Reason = "its operator may still finish, or be refusing on purpose, and " +
		v1alpha1.ReleaseAfterKey + " is not set"
	if until := entry.WaitingSince.Add(operatorPatience); p.now.Before(until) {
		p.wake(until)
		return v1alpha1.FinalizerWaiting
	}
	return v1alpha1.FinalizerHeld
}
