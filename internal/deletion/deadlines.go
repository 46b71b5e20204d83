package deletion

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/record"
)

// runClocks starts, stops and restarts the three clocks.
func (p *planner) runClocks(entry *v1alpha1.FinalizerStatus, verdict operator.Health, restart time.Time) {
	if p.Previous.Mode != p.Status.Mode {
		// Time in audit mode does not count, so that enforcing gives a backlog its full deadline.
		entry.WaitingSince, entry.DownSince, entry.GoneSince = nil, nil, nil
	}
	if entry.WaitingSince == nil {
		entry.WaitingSince = microTime(p.now)
		// A young deletion has no record to keep its clock. Sexton's finalizer shows
		// that it enforced from the start, which the API server rounds down to a second.
		if began := p.Owner.Deleted.Add(time.Second); p.Previous.Mode == "" && p.Owner.HasFinalizer(v1alpha1.Finalizer) &&
			began.Before(p.now) && p.now.Sub(began) < recordAfter {
			entry.WaitingSince = microTime(began)
		}
	}
	// Neither a crash loop's ready moment nor a reinstall that fails again resets the Down clock.
	gone := verdict.State == v1alpha1.OperatorGone
	down := verdict.State == v1alpha1.OperatorDown || (gone || verdict.RecentlyRestarted) && entry.DownSince != nil
	op := p.Operators[entry.Name]
	if gone {
		op = operator.Facts{} // Whoever finishes deletions now is not the operator.
	}
	entry.GoneSince = p.run(entry.GoneSince, gone)
	entry.DownSince = p.run(entry.DownSince, down, op.FinishedEarlier, op.FinishedNearby)
	entry.WaitingSince = p.run(entry.WaitingSince, true, op.FinishedEarlier, restart)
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
		return microTime(p.now)
	}
	for _, restart := range restarts {
		if restart.After(since.Time) {
			since = microTime(restart)
		}
	}
	return since
}

// A timer is a deadline with its start.
type timer struct {
	key   string
	since *metav1.MicroTime
	limit config.Deadline
	// applies is false for a clock that runs but cannot release in the present state.
	applies bool
}

func clocksOf(entry *v1alpha1.FinalizerStatus, p *config.Policy) []timer {
	return []timer{
		{v1alpha1.ReleaseAfterKey, entry.WaitingSince, p.ReleaseAfter, true},
		{v1alpha1.ReleaseAfterDownKey, entry.DownSince, p.ReleaseAfterDown, entry.OperatorState == v1alpha1.OperatorDown},
		{v1alpha1.ReleaseAfterGoneKey, entry.GoneSince, p.ReleaseAfterGone, true},
	}
}

// slack is how far a record's clock may lag behind a restarted one. A new
// process waits as long, to see for itself whether the operator makes progress.
func (c timer) slack() time.Duration { return time.Duration(c.limit) / 10 }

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
		at := slices.MaxFunc([]time.Time{
			c.since.Add(time.Duration(c.limit)), notBefore.Add(time.Duration(c.limit)), p.WatchingSince.Add(c.slack()),
		}, time.Time.Compare)
		if entry.ReleaseAt == nil || at.Before(entry.ReleaseAt.Time) {
			entry.ReleaseAt, entry.Reason = microTime(at), p.Policy.Says(c.key, c.limit.String())
		}
	}
	if p.Forced {
		entry.ReleaseAt, entry.Reason = microTime(p.now), askedByAPerson
	}
}

// microTime rounds to what a record can hold, so that a stored status equals the one that was written.
func microTime(t time.Time) *metav1.MicroTime {
	return &metav1.MicroTime{Time: t.Truncate(time.Microsecond).UTC()}
}

// Counted says until when each released owner of a kind counts toward its release-limit.
type Counted map[types.UID]time.Time

// CountedIn reads from records what counts toward the limit of one CRD's kind.
func CountedIn(records []*v1alpha1.Cleanup, crd string, now time.Time) Counted {
	counted := Counted{}
	for _, cleanup := range records {
		if cleanup.Spec.CRD == crd && record.CountsTowardLimit(cleanup, now) {
			counted[cleanup.Spec.Owner.UID] = cleanup.Status.CountsUntil.Time
		}
	}
	return counted
}

// RoomAt is when a limit next has room for an owner. It is zero if it has now. Only the
// others are counted, so an owner whose release has begun goes on with all its finalizers.
func (c Counted) RoomAt(owner types.UID, limit config.Limit, now time.Time) time.Time {
	var ends []time.Time
	for uid, until := range c {
		if uid != owner && now.Before(until) {
			ends = append(ends, until)
		}
	}
	if limit.Count == 0 || len(ends) < limit.Count {
		return time.Time{}
	}
	slices.SortFunc(ends, time.Time.Compare)
	return ends[len(ends)-limit.Count]
}

// Limited reports whether release-limit applies to the deletion. A person's release is neither limited nor counted.
func (s *Snapshot) Limited() bool {
	return s.Policy.ReleaseLimit.Count > 0 && s.Mode == config.Enforce && !s.Forced
}

// limit puts a finalizer's release off until the kind's limit has room.
func (p *planner) limit(entry *v1alpha1.FinalizerStatus) {
	if !p.Limited() || entry.ReleaseAt == nil || !p.RoomAt.After(entry.ReleaseAt.Time) || !p.RoomAt.After(p.now) {
		return
	}
	p.Status.OverLimit = p.Status.OverLimit || p.due(entry)
	entry.ReleaseAt = microTime(p.RoomAt)
	entry.Reason = "at the earliest: " + v1alpha1.ReleaseLimitKey + " is " + p.Policy.ReleaseLimit.String() + ", and is used up"
}

// countReleases has the record that announces a release count toward the limit, so that no crash comes between the two.
func (p *planner) countReleases() {
	if p.Limited() && len(p.releases) > 0 {
		p.Status.CountsUntil = microTime(p.now.Add(p.Policy.ReleaseLimit.Period))
	}
}

// MayHaveReleased reports whether any release among some writes went through, or may have.
func MayHaveReleased(results []Result) bool {
	return slices.ContainsFunc(results, func(result Result) bool {
		_, releases := result.Write.(Release)
		return releases && !result.Refused
	})
}

// Countdown is what an owner's tenant was last told of a coming release, and when.
type Countdown struct{ told, releaseAt time.Time }

// remindEvery is well within the hour for which Kubernetes keeps an Event.
const remindEvery = 30 * time.Minute

// correctAfter is the least time between two Events for a deadline that keeps moving.
const correctAfter = time.Minute

// countdown announces the next release, if that is news.
func (s *Snapshot) countdown(status v1alpha1.CleanupStatus, now time.Time) (Countdown, []kube.Event) {
	var next *v1alpha1.FinalizerStatus
	for i, f := range status.Finalizers {
		if f.State == v1alpha1.FinalizerWaiting && f.ReleaseAt != nil && (next == nil || f.ReleaseAt.Before(next.ReleaseAt)) {
			next = &status.Finalizers[i]
		}
	}
	if next == nil || status.Phase == v1alpha1.PhaseFinished || status.Mode != v1alpha1.ModeEnforce || !next.ReleaseAt.After(now) {
		return s.Countdown, nil
	}
	at := next.ReleaseAt.Time
	// An operator that may be at work gets the time of an ordinary deletion, but at most half of what there is.
	ordinary := mayBeAlive(next.OperatorState) && now.Sub(s.Owner.Deleted) < min(recordAfter, at.Sub(now))
	if ordinary || !s.Countdown.outdatedBy(at, now) {
		return s.Countdown, nil
	}
	return Countdown{told: now, releaseAt: at}, []kube.Event{{s.Owner.Meta, object.Explanation{
		Reason: kube.ReleaseScheduled,
		Message: fmt.Sprintf("Sexton releases finalizer %s at %s, in %s, unless its operator (%s) finishes first. That clean-up will then never run. To prevent it:",
			next.Name, at.UTC().Format(time.RFC3339), duration.HumanDuration(at.Sub(now)), next.OperatorState),
		Fix: s.Owner.Command("annotate", "--overwrite", v1alpha1.PausedKey+"=true"),
	}}}
}

// outdatedBy reports whether a deadline is worth another Event. An earlier one is,
// at once. A later one hardly is: a backlog moves thousands with every deletion that finishes.
func (c Countdown) outdatedBy(at, now time.Time) bool {
	since := now.Sub(c.told)
	earlier := c.releaseAt.Sub(at) > max(time.Second, at.Sub(now)/10)
	return c.told.IsZero() || earlier || since >= remindEvery || now.After(c.releaseAt) && since >= correctAfter
}
