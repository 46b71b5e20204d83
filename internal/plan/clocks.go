package plan

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/policy"
)

// runClocks starts, stops and restarts the three clocks.
func (p *planner) runClocks(entry *v1alpha1.FinalizerStatus, verdict Health, restart time.Time) {
	if p.Previous.Mode != p.Status.Mode {
		// Time in audit mode does not count, so that enforcing gives a backlog its full deadline.
		entry.WaitingSince, entry.DownSince, entry.GoneSince = nil, nil, nil
	}
	if entry.WaitingSince == nil {
		entry.WaitingSince = stamp(p.now)
		// A young deletion has no record to keep its clock. Sexton's finalizer shows
		// that it enforced from the start, which the API server rounds down to a second.
		if began := p.Owner.Deleted.Add(time.Second); p.Previous.Mode == "" && p.Owner.HasFinalizer(v1alpha1.Finalizer) &&
			began.Before(p.now) && p.now.Sub(began) < recordAfter {
			entry.WaitingSince = stamp(began)
		}
	}
	// Neither a crash loop's ready moment nor a reinstall that fails again resets the Down clock.
	gone := verdict.State == v1alpha1.OperatorGone
	down := verdict.State == v1alpha1.OperatorDown || (gone || verdict.Shaky) && entry.DownSince != nil
	operator := p.Operators[entry.Name]
	if gone {
		operator = Operator{} // Whoever finishes deletions now is not the operator.
	}
	entry.GoneSince = p.run(entry.GoneSince, gone)
	entry.DownSince = p.run(entry.DownSince, down, operator.FinishedEarlier, operator.FinishedNearby)
	entry.WaitingSince = p.run(entry.WaitingSince, true, operator.FinishedEarlier, restart)
	if !p.Policy.ReleaseAfterSet {
		// The default deadline begins with the namespace's deletion, however long the owner had waited by then.
		entry.WaitingSince = p.run(entry.WaitingSince, true, p.Namespace.Deleted)
	}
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
		return f.State == v1alpha1.FinalizerHeld && f.WaitingSince != nil && now.Sub(f.WaitingSince.Time) >= operatorPatience
	})
}

func stopClocks(entry *v1alpha1.FinalizerStatus) {
	entry.WaitingSince, entry.DownSince, entry.GoneSince, entry.ReleaseAt = nil, nil, nil, nil
}

func (p *planner) run(since *metav1.MicroTime, condition bool, restarts ...time.Time) *metav1.MicroTime {
	if !condition {
		return nil
	}
	if since == nil {
		return stamp(p.now)
	}
	for _, restart := range restarts {
		if restart.After(since.Time) {
			since = stamp(restart)
		}
	}
	return since
}

// A clock is a deadline with its start.
type clock struct {
	key   string
	since *metav1.MicroTime
	limit policy.Deadline
	// applies is false for a clock that runs but cannot release in the present state.
	applies bool
}

func clocksOf(entry *v1alpha1.FinalizerStatus, p *policy.Policy) []clock {
	return []clock{
		{v1alpha1.ReleaseAfterKey, entry.WaitingSince, p.ReleaseAfter, true},
		{v1alpha1.ReleaseAfterDownKey, entry.DownSince, p.ReleaseAfterDown, entry.OperatorState == v1alpha1.OperatorDown},
		{v1alpha1.ReleaseAfterGoneKey, entry.GoneSince, p.ReleaseAfterGone, true},
	}
}

// slack is how far a record's clock may lag behind a restarted one. A new
// process waits as long, to see for itself whether the operator makes progress.
func (c clock) slack() time.Duration { return time.Duration(c.limit) / 10 }

// askedByAPerson is the reason of a release that no deadline brought.
const askedByAPerson = "a person asked for it"

// setDeadline takes the earliest of the clocks, each of which will start again at notBefore.
func (p *planner) setDeadline(entry *v1alpha1.FinalizerStatus, notBefore time.Time) {
	entry.ReleaseAt = nil
	for _, c := range clocksOf(entry, p.Policy) {
		if c.since == nil || c.limit == policy.Never || !c.applies {
			continue
		}
		if c.key == v1alpha1.ReleaseAfterKey && !p.releaseAfterApplies() {
			continue
		}
		at := slices.MaxFunc([]time.Time{
			c.since.Add(time.Duration(c.limit)), notBefore.Add(time.Duration(c.limit)), p.WatchingSince.Add(c.slack()),
		}, time.Time.Compare)
		if entry.ReleaseAt == nil || at.Before(entry.ReleaseAt.Time) {
			entry.ReleaseAt, entry.Reason = stamp(at), p.Policy.Says(c.key, c.limit.String())
		}
	}
	if p.Forced {
		entry.ReleaseAt, entry.Reason = stamp(p.now), askedByAPerson
	}
}

// PollInterval is how often the operator is looked up while a deletion waits.
func PollInterval(p *policy.Policy) time.Duration {
	shortest := time.Duration(min(p.ReleaseAfter, p.ReleaseAfterDown, p.ReleaseAfterGone))
	return min(max(shortest/4, time.Second), RestPoll)
}

// stamp rounds to what a record can hold, so that a stored status equals the one that was written.
func stamp(t time.Time) *metav1.MicroTime {
	return &metav1.MicroTime{Time: t.Truncate(time.Microsecond).UTC()}
}
