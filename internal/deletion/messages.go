package deletion

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/record"
)

// describe names the object, the cause and the next step. Its times are
// absolute, so that a record does not change while nothing does.
func describe(s *Snapshot, status *v1alpha1.CleanupStatus) string {
	owner := s.Owner.Key().Path()
	var text string
	switch status.Phase {
	case v1alpha1.PhaseBlocked:
		b := status.Blocker
		text = fmt.Sprintf("%s is blocked by %s (%s): %s. To fix it: %s", owner, b.Name, b.Reason, b.Message, b.Fix)
	case v1alpha1.PhaseHeld:
		f := status.Finalizers[slices.IndexFunc(status.Finalizers, neverReleased)]
		text = describeHold(s, f)
	case v1alpha1.PhaseWaiting:
		if !s.Owner.Terminating() {
			return owner + " waits for the deletion of its namespace to reach it."
		}
		f := status.Finalizers[slices.IndexFunc(status.Finalizers, stillOn)]
		if f.ReleaseAt == nil {
			text = describeHold(s, f)
			break
		}
		verb := "releases"
		if s.Mode != config.Enforce {
			verb = "would release"
		}
		text = fmt.Sprintf("%s Sexton %s it at %s (%s).", describeWait(owner, f),
			verb, f.ReleaseAt.UTC().Format(time.RFC3339), f.Reason)
		if s.Mode == config.Enforce {
			text += ` To prevent it: "` + PauseCommand(s.Owner.Meta) + `".`
		}
		text += " To release it now: " + s.Owner.Command("sexton release")
	case v1alpha1.PhaseCollecting:
		text = owner + " is being collected." + describeDependents(s, status)
	case v1alpha1.PhaseRetrying, v1alpha1.PhaseFinished:
		text = owner + " has gone." + describeDependents(s, status)
	}
	if s.Mode == config.Misconfigured {
		return "Bad settings allow only an audit. " + text
	}
	return text
}

// describeHold is for a finalizer that no deadline releases.
func describeHold(s *Snapshot, f v1alpha1.FinalizerStatus) string {
	text := fmt.Sprintf("%s Sexton will not release it: %s", describeWait(s.Owner.Key().Path(), f), f.Reason)
	if f.WaitingSince == nil {
		return text // Its reason has the next step.
	}
	return fmt.Sprintf(`%s. To see why it waits: "%s". To release it: %s`,
		text, s.Owner.Command("sexton why"), s.Owner.Command("sexton release"))
}

func describeWait(owner string, f v1alpha1.FinalizerStatus) string {
	return fmt.Sprintf("%s waits for finalizer %s. Its operator is %s: %s.",
		owner, f.Name, f.OperatorState, f.Evidence)
}

func describeDependents(s *Snapshot, status *v1alpha1.CleanupStatus) string {
	t := status.Totals
	text := fmt.Sprintf(" Released %d, deleted %d, kept %d, left %d.", t.Released, t.Deleted, t.Kept, t.Left)
	if s.Mode != config.Enforce {
		text = fmt.Sprintf(" Sexton changed nothing. "+
			"Of its dependents, %d would have been deleted or reported, and %d kept.", t.Left, t.Kept)
	}
	for _, d := range status.Dependents {
		if d.Message != "" && d.Outcome != v1alpha1.OutcomeKept {
			path := strings.TrimPrefix(d.Namespace+"/"+d.Name, "/")
			text += fmt.Sprintf(" %s %s stays: %s", d.Kind, path, d.Message)
			break
		}
	}
	if len(s.notSynced()) > 0 {
		text += " Not yet read: " + object.Clip(strings.Join(s.notSynced(), ", ")) + "."
	}
	return text
}

// phaseEvents tells where a deletion stands, if that is worth telling.
func phaseEvents(s *Snapshot, status v1alpha1.CleanupStatus, onRecord bool, now time.Time) []kube.Event {
	var reason v1alpha1.Reason
	ended := status.Phase == v1alpha1.PhaseFinished || status.Phase == v1alpha1.PhaseRetrying
	news := s.Previous.Phase != status.Phase || s.Previous.Totals != status.Totals
	switch {
	case status.Mode != v1alpha1.ModeEnforce:
		return nil
	case status.Phase == v1alpha1.PhaseBlocked:
		reason = kube.Blocked
	case status.Phase == v1alpha1.PhaseHeld && onRecord:
		reason = kube.Held
	case ended && status.Totals.Left > 0 && onRecord:
		reason = kube.LeftOver
	case status.Phase == v1alpha1.PhaseFinished && status.Totals.Deleted > 0 && news:
		reason = kube.Collected
	default:
		return nil
	}
	event := kube.NewEvent(s.Owner.Meta, reason, status.Message)
	if !ended {
		event.Round = int(now.Sub(s.Owner.Deleted) / remindEvery)
	}
	return []kube.Event{event}
}

// notRecordedEvent tells of a deletion for whose record there is no room.
func notRecordedEvent(s *Snapshot) kube.Event {
	message := "The deletion of " + s.Owner.String() + " has no record yet, because its namespace has " +
		"its share of the open ones (--max-records). Nothing is released without one. See:"
	return kube.NewEvent(s.Owner.Meta, kube.NotRecorded, message).WithFix(s.Owner.Command("sexton why"))
}

// releaseEvents tells of each release that went through.
func releaseEvents(s *Snapshot, status v1alpha1.CleanupStatus, results []Result) []kube.Event {
	var events []kube.Event
	for _, result := range results {
		release, isRelease := result.Write.(Release)
		if !isRelease || result.Err != nil {
			continue
		}
		entry := record.EntryOf(status, release.Finalizer)
		message := fmt.Sprintf("Released finalizer %s from %s, because %s. Its operator is %s: %s. "+
			"Whatever the finalizer should have cleaned up may remain. See:",
			release.Finalizer, release.Object, entry.Reason, entry.OperatorState, entry.Evidence)
		show := object.Kubectl("get", "cleanup", record.Name(s.Owner.Meta), "-o", "yaml")
		events = append(events, kube.NewEvent(s.Owner.Meta, kube.Released, message).WithFix(show))
	}
	return events
}

// Countdown is when an Event last announced a coming release, and for what time.
type Countdown struct{ announced, releaseAt time.Time }

// remindEvery is well within the hour for which Kubernetes keeps an Event.
const remindEvery = 30 * time.Minute

// correctAfter is the least time between two Events for a deadline that keeps moving.
const correctAfter = time.Minute

// countdown announces the next release, if that is news.
func (s *Snapshot) countdown(status v1alpha1.CleanupStatus, now time.Time) (Countdown, []kube.Event) {
	next := nextRelease(status)
	if next == nil || !next.ReleaseAt.After(now) {
		return s.Countdown, nil
	}
	at := next.ReleaseAt.Time
	// An operator that may be at work gets the time of an ordinary deletion, but at most half of what there is.
	ordinary := mayBeAlive(next.OperatorState) && now.Sub(s.Owner.Deleted) < min(recordAfter, at.Sub(now))
	if ordinary || !s.Countdown.outdatedBy(at, now) {
		return s.Countdown, nil
	}
	message := fmt.Sprintf("Sexton releases finalizer %s at %s, in %s, unless its operator (%s) finishes first. "+
		"That clean-up will then never run. To prevent it:",
		next.Name, at.UTC().Format(time.RFC3339), duration.HumanDuration(at.Sub(now)), next.OperatorState)
	event := kube.NewEvent(s.Owner.Meta, kube.ReleaseScheduled, message).WithFix(PauseCommand(s.Owner.Meta))
	return Countdown{announced: now, releaseAt: at}, []kube.Event{event}
}

// PauseCommand stops the release of an owner. It does not ask first, since it is harmless, and time is short.
func PauseCommand(owner *object.Meta) string { return owner.Command("sexton pause", "--yes") }

// nextRelease returns the entry of the finalizer that Sexton will release first, or nil.
func nextRelease(status v1alpha1.CleanupStatus) *v1alpha1.FinalizerStatus {
	if status.Phase == v1alpha1.PhaseFinished || status.Mode != v1alpha1.ModeEnforce {
		return nil
	}
	var next *v1alpha1.FinalizerStatus
	for i, f := range status.Finalizers {
		scheduled := f.State == v1alpha1.FinalizerWaiting && f.ReleaseAt != nil
		if scheduled && (next == nil || f.ReleaseAt.Before(next.ReleaseAt)) {
			next = &status.Finalizers[i]
		}
	}
	return next
}

// outdatedBy reports whether a deadline is worth another Event. An earlier one is,
// at once. A later one hardly is: a backlog moves thousands with every deletion that finishes.
func (c Countdown) outdatedBy(at, now time.Time) bool {
	age := now.Sub(c.announced)
	earlier := c.releaseAt.Sub(at) > max(time.Second, at.Sub(now)/10)
	passed := now.After(c.releaseAt) && age >= correctAfter
	return c.announced.IsZero() || earlier || passed || age >= remindEvery
}
