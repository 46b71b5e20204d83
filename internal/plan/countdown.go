package plan

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// Countdown is what an owner's tenant was last told of a coming release, and when.
type Countdown struct{ told, releaseAt time.Time }

// remindEvery is well within the hour for which Kubernetes keeps an Event.
const remindEvery = 30 * time.Minute

// correctAfter is the least time between two Events for a deadline that keeps moving.
const correctAfter = time.Minute

// countdown announces the next release, if that is news.
func (s *Snapshot) countdown(status v1alpha1.CleanupStatus, now time.Time) (Countdown, []Notice) {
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
	return Countdown{told: now, releaseAt: at}, []Notice{{s.Owner.Meta, object.Explanation{
		Reason: ReleaseScheduled,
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

// reviewAt is when time alone next outdates the countdown.
func (c Countdown) reviewAt(now time.Time) time.Time {
	passed := slices.MaxFunc([]time.Time{c.releaseAt, c.told.Add(correctAfter)}, time.Time.Compare)
	return sooner(c.told.Add(remindEvery), passed, now)
}
