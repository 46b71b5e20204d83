package deletion

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/record"
)

// recordAfter is how long a deletion may take and still be ordinary.
const recordAfter = 30 * time.Second

// finishStatus adds the blocker and the summary to the status, and decides whether the deletion needs a record.
func (p *planner) finishStatus() {
	p.countReleases()
	status := &p.Status
	slices.SortFunc(status.Dependents, func(a, b v1alpha1.DependentStatus) int { return cmp.Compare(a.UID, b.UID) })
	status.Blocker = p.blocker()
	if len(p.releases) > 0 {
		status.Resolution = nil // Whoever resolved the record did not know of these.
	}
	p.wake(summarize(p.Snapshot, status, p.now))
	p.onRecord = p.needsRecord()
}

// needsRecord is false for an ordinary deletion.
// A deletion that is about to end cleanly is ordinary, however late Sexton comes to it.
func (p *planner) needsRecord() bool {
	ending := !p.readOnly && slices.ContainsFunc(p.ending, removesLastMarker)
	slow := !p.now.Before(p.Owner.Deleted.Add(recordAfter))
	switch {
	case p.Mode != config.Enforce, len(p.releases) > 0, p.Status.Blocker != nil, p.tooManyFinalizers():
		return true
	case stuck(p.Snapshot, &p.Status) && (ending || slow):
		return true
	case slices.ContainsFunc(p.Status.Dependents, inDoubt) && (ending || p.Owner.Gone):
		return true
	}
	return ending && p.more
}

// removesLastMarker reports whether a write removes Sexton's finalizer or the
// witness. After that, only a record lets a restarted Sexton resume.
func removesLastMarker(write Write) bool {
	switch write.(type) {
	case RemoveFinalizer, DeleteWitness:
		return true
	}
	return false
}

// blocker is what stands in the way before the plan's own writes. The last one holds until a write shows otherwise.
func (p *planner) blocker() *v1alpha1.Blocker {
	failure := p.unreadable()
	detaches := len(p.detachSecrets)+len(p.detachVolumes) > 0
	triesAgain := detaches || !p.Owner.Gone && len(p.releases)+len(p.ending) > 0
	switch {
	case p.namespaceGone():
		return datedBlocker(p.Previous.Blocker, bypass.NamespaceGone(p.Owner.Namespace), p.now)
	case failure != nil:
		return datedBlocker(p.Previous.Blocker, failure.Blocker, p.now)
	case p.readOnly || triesAgain:
		return p.Previous.Blocker
	}
	return nil
}

// summarize derives the totals, the phase and the message from the rest of a status. It returns when to look again.
func summarize(s *Snapshot, status *v1alpha1.CleanupStatus, now time.Time) (wake time.Time) {
	pending := countTotals(status, s.Previous.Totals)
	status.Phase = phaseOf(s, status, pending)
	if status.Phase != v1alpha1.PhaseFinished {
		status.FinishedAt = nil
	} else if status.FinishedAt == nil {
		status.FinishedAt = &metav1.Time{Time: now.Truncate(time.Second)}
	}
	status.Message = describe(s, status)

	if pending > 0 {
		wake = now.Add(retryEvery)
	}
	if stuck(s, status) {
		wake = sooner(wake, s.Owner.Deleted.Add(recordAfter), now)
	}
	return wake
}

// stuck reports whether the deletion waits for anything but Sexton's own next write.
func stuck(s *Snapshot, status *v1alpha1.CleanupStatus) bool {
	delayed := func(d v1alpha1.DependentStatus) bool {
		return d.Outcome == v1alpha1.OutcomePending && d.Reason != "" && d.Reason != v1alpha1.ReasonRecreated
	}
	return slices.ContainsFunc(status.Finalizers, stillOn) ||
		slices.ContainsFunc(status.Dependents, delayed) ||
		len(s.notSynced()) > 0 && status.Phase == v1alpha1.PhaseRetrying
}

func inDoubt(d v1alpha1.DependentStatus) bool {
	return d.Outcome == v1alpha1.OutcomeLeft || d.Outcome == v1alpha1.OutcomeWouldDelete
}

func phaseOf(s *Snapshot, status *v1alpha1.CleanupStatus, pending int32) v1alpha1.Phase {
	switch {
	case status.Blocker != nil:
		return v1alpha1.PhaseBlocked
	case slices.ContainsFunc(status.Finalizers, neverReleased):
		return v1alpha1.PhaseHeld
	case slices.ContainsFunc(status.Finalizers, stillOn) || !s.Owner.Terminating():
		return v1alpha1.PhaseWaiting
	case !s.Owner.Gone:
		return v1alpha1.PhaseCollecting
	case pending > 0 || len(s.notSynced()) > 0:
		return v1alpha1.PhaseRetrying
	}
	return v1alpha1.PhaseFinished
}

func stillOn(f v1alpha1.FinalizerStatus) bool {
	return f.State != v1alpha1.FinalizerReleased && f.State != v1alpha1.FinalizerRemoved
}

func neverReleased(f v1alpha1.FinalizerStatus) bool {
	return f.State == v1alpha1.FinalizerProtected || f.State == v1alpha1.FinalizerHeld
}

// countTotals fills in the totals, and returns how many dependents are pending.
// A record's list is cut short, so the totals that only grow never fall below those of before.
func countTotals(status *v1alpha1.CleanupStatus, before v1alpha1.Totals) (pending int32) {
	totals := v1alpha1.Totals{Deleted: status.Totals.Deleted}
	for _, entry := range status.Finalizers {
		if entry.State == v1alpha1.FinalizerReleased {
			totals.Released++
		}
	}
	for _, entry := range status.Dependents {
		totals.Released += int32(len(entry.ReleasedFinalizers)) // An object has few finalizers.
		switch entry.Outcome {
		case v1alpha1.OutcomeKept:
			totals.Kept++
		case v1alpha1.OutcomePending:
			pending++
			totals.Left++
		case v1alpha1.OutcomeLeft, v1alpha1.OutcomeWouldDelete:
			totals.Left++
		case v1alpha1.OutcomeDeleted:
		}
	}
	if len(status.Dependents) >= record.MaxListed {
		totals.Released = max(totals.Released, before.Released)
		totals.Kept = max(totals.Kept, before.Kept)
	}
	status.Totals = totals
	return pending
}

// datedBlocker dates a blocker from when it was first met.
func datedBlocker(previous, current *v1alpha1.Blocker, now time.Time) *v1alpha1.Blocker {
	if current == nil {
		return nil
	}
	blocker := *current
	blocker.Message = object.Clip(blocker.Message)
	blocker.Since = metav1.Time{Time: now.Truncate(time.Second)}
	if previous != nil && previous.Reason == blocker.Reason && previous.Name == blocker.Name {
		blocker.Since = previous.Since
	}
	return &blocker
}
