package deletion

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/operator"
)

// runClocks starts, stops and restarts a finalizer's Waiting, Down and Gone clocks.
// lastRelease is when another finalizer was released, or zero if that restarts nothing.
func (p *planner) runClocks(entry *v1alpha1.FinalizerStatus, health operator.Health, lastRelease time.Time) {
	if p.Previous.Mode != p.Status.Mode {
		// Time in audit mode does not count, so that enforcing gives a backlog its full deadline.
		stopClocks(entry)
	}
	if entry.WaitingSince == nil {
		entry.WaitingSince = microTime(p.waitBegan())
	}

	gone := health.State == v1alpha1.OperatorGone
	// Neither a crash loop's ready moment nor a reinstall that fails again resets the Down clock.
	stillDown := entry.DownSince != nil && (gone || health.RecentlyRestarted)
	down := health.State == v1alpha1.OperatorDown || stillDown
	progress := p.Operators[entry.Name]
	if gone {
		progress = operator.Facts{} // Whoever finishes deletions now is not the operator.
	}
	entry.GoneSince = p.runClock(entry.GoneSince, gone)
	entry.DownSince = p.runClock(entry.DownSince, down, progress.FinishedEarlier, progress.FinishedNearby)
	entry.WaitingSince = p.runClock(entry.WaitingSince, true, progress.FinishedEarlier, lastRelease)
	if !p.Policy.ReleaseAfterSet {
		// The default deadline begins with the namespace's deletion, however long the owner had waited by then.
		entry.WaitingSince = p.runClock(entry.WaitingSince, true, p.Namespace.Deleted)
	}
}

// waitBegan is the start of a wait that no status tells of. A young deletion has no record
// to keep its clock, but Sexton's finalizer shows that Sexton has enforced from the start.
func (p *planner) waitBegan() time.Time {
	deleted := p.Owner.Deleted.Add(time.Second) // The API server rounds the time down.
	young := deleted.Before(p.now) && p.now.Sub(deleted) < recordAfter
	if young && p.Previous.Mode == "" && p.Owner.HasFinalizer(v1alpha1.Finalizer) {
		return deleted
	}
	return p.now
}

// releaseAfterApplies reports whether a running operator can be overruled. From outside, a clean-up that fails
// for ever looks like one that refuses on purpose, so that takes a setting, or the deletion of the whole namespace.
func (s *Snapshot) releaseAfterApplies() bool {
	return s.Policy.ReleaseAfterSet || s.Owner.Namespace != "" && !s.Namespace.Deleted.IsZero()
}

// operatorPatience is how long a deletion with no deadline waits before it asks for a person.
const operatorPatience = time.Hour

// Overdue reports whether a deletion has waited for an operator for so long that a person should look at it.
func Overdue(status v1alpha1.CleanupStatus, now time.Time) bool {
	return slices.ContainsFunc(status.Finalizers, func(f v1alpha1.FinalizerStatus) bool {
		waitedLong := f.WaitingSince != nil && now.Sub(f.WaitingSince.Time) >= operatorPatience
		return f.State == v1alpha1.FinalizerHeld && waitedLong
	})
}

func stopClocks(entry *v1alpha1.FinalizerStatus) {
	entry.WaitingSince = nil
	entry.DownSince = nil
	entry.GoneSince = nil
	entry.ReleaseAt = nil
}

// runClock returns the start of a clock that runs while a condition holds, and starts again at each restart.
func (p *planner) runClock(since *metav1.MicroTime, condition bool, restarts ...time.Time) *metav1.MicroTime {
	if !condition {
		return nil
	}
	if since == nil {
		return microTime(p.now)
	}
	for _, restart := range restarts {
		if restart.After(since.Time) {
			since = microTime(restart)
		}
	}
	return since
}

// A deadlineClock is one of the three release-after settings, with the time from which that setting counts.
type deadlineClock struct {
	key   string
	since *metav1.MicroTime
	limit config.Deadline
	// applies is false for a clock that runs but cannot release in the present state.
	applies bool
}

func clocksOf(entry *v1alpha1.FinalizerStatus, p *config.Policy) []deadlineClock {
	down := entry.OperatorState == v1alpha1.OperatorDown
	return []deadlineClock{
		{v1alpha1.ReleaseAfterKey, entry.WaitingSince, p.ReleaseAfter, true},
		{v1alpha1.ReleaseAfterDownKey, entry.DownSince, p.ReleaseAfterDown, down},
		{v1alpha1.ReleaseAfterGoneKey, entry.GoneSince, p.ReleaseAfterGone, true},
	}
}

// slack is how far a record's clock may lag behind a restarted one. A new
// process waits as long, to see for itself whether the operator makes progress.
func (c deadlineClock) slack() time.Duration { return time.Duration(c.limit) / 10 }

// movedFrom reports whether a clock has started, stopped, or moved by more than its slack.
func (c deadlineClock) movedFrom(before deadlineClock) bool {
	if c.since == nil || before.since == nil {
		return c.since != before.since
	}
	return c.since.Sub(before.since.Time).Abs() > c.slack()
}

// askedByAPerson is the reason of a release that no deadline brought.
const askedByAPerson = "a person asked for it"

// setDeadline takes the earliest of the clocks, each of which will start again at notBefore.
func (p *planner) setDeadline(entry *v1alpha1.FinalizerStatus, notBefore time.Time) {
	entry.ReleaseAt = nil
	for _, c := range clocksOf(entry, p.Policy) {
		if c.since == nil || c.limit == config.Never || !c.applies {
			continue
		}
		if c.key == v1alpha1.ReleaseAfterKey && !p.releaseAfterApplies() {
			continue
		}
		start := latest(c.since.Time, notBefore)
		at := latest(start.Add(time.Duration(c.limit)), p.WatchingSince.Add(c.slack()))
		if entry.ReleaseAt == nil || at.Before(entry.ReleaseAt.Time) {
			entry.ReleaseAt = microTime(at)
			entry.Reason = p.Policy.DescribeSetting(c.key, c.limit.String())
		}
	}
	if p.Forced {
		entry.ReleaseAt = microTime(p.now)
		entry.Reason = askedByAPerson
	}
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// microTime rounds to what a record can hold, so that a stored status equals the one that was written.
func microTime(t time.Time) *metav1.MicroTime {
	return &metav1.MicroTime{Time: t.Truncate(time.Microsecond).UTC()}
}
