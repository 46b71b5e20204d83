package deletion

import (
	"fmt"
	"slices"
	"strings"
	"time"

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
		text = fmt.Sprintf("%s Sexton %s it at %s (%s). To do so now: %s", describeWait(owner, f),
			verb, f.ReleaseAt.UTC().Format(time.RFC3339), f.Reason, s.Owner.Command("sexton release"))
	case v1alpha1.PhaseCollecting:
		text = owner + " is being collected." + describeRest(s, status)
	case v1alpha1.PhaseRetrying, v1alpha1.PhaseFinished:
		text = owner + " has gone." + describeRest(s, status)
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
	return fmt.Sprintf("%s. To see why it waits: %s. To release it: %s",
		text, s.Owner.Command("sexton why"), s.Owner.Command("sexton release"))
}

func describeWait(owner string, f v1alpha1.FinalizerStatus) string {
	return fmt.Sprintf("%s waits for finalizer %s. Its operator is %s: %s.", owner, f.Name, f.OperatorState, f.Evidence)
}

func describeRest(s *Snapshot, status *v1alpha1.CleanupStatus) string {
	totals := status.Totals
	text := fmt.Sprintf(" Released %d, deleted %d, kept %d, left %d.", totals.Released, totals.Deleted, totals.Kept, totals.Left)
	if s.Mode != config.Enforce {
		text = fmt.Sprintf(" Sexton changed nothing. Of its dependents, %d would have been deleted or reported, and %d kept.", totals.Left, totals.Kept)
	}
	if i := slices.IndexFunc(status.Dependents, func(d v1alpha1.DependentStatus) bool {
		return d.Message != "" && d.Outcome != v1alpha1.OutcomeKept
	}); i >= 0 {
		d := status.Dependents[i]
		text += fmt.Sprintf(" %s %s stays: %s", d.Kind, strings.TrimPrefix(d.Namespace+"/"+d.Name, "/"), d.Message)
	}
	if len(s.notSynced()) > 0 {
		text += " Not yet read: " + object.Clip(strings.Join(s.notSynced(), ", ")) + "."
	}
	return text
}

// phaseEvents tells where a deletion stands, if that is worth telling.
func phaseEvents(s *Snapshot, status v1alpha1.CleanupStatus, onRecord bool) []kube.Event {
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
	return []kube.Event{kube.NewEvent(s.Owner.Meta, reason, status.Message)}
}

func releaseEvents(s *Snapshot, status v1alpha1.CleanupStatus, results []Result) (notices []kube.Event) {
	for _, result := range results {
		if release, ok := result.Write.(Release); ok && result.Err == nil {
			entry := record.EntryOf(status, release.Finalizer)
			notices = append(notices, kube.Event{s.Owner.Meta, object.Explanation{
				Reason: kube.Released,
				Message: fmt.Sprintf("Released finalizer %s from %s, because %s. Its operator is %s: %s. Whatever the finalizer should have cleaned up may remain. See:",
					release.Finalizer, release.Object, entry.Reason, entry.OperatorState, entry.Evidence),
				Fix: object.Kubectl("get", "cleanup", record.Name(s.Owner.Meta), "-o", "yaml"),
			}})
		}
	}
	return notices
}
