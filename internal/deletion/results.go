package deletion

import (
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/record"
)

// Progress is how a deletion stands once a plan has been carried out.
type Progress struct {
	// Status, Stored and Setback go into the next snapshot.
	Status  v1alpha1.CleanupStatus
	Stored  *v1alpha1.Cleanup
	Backoff Backoff
	// Countdown does too.
	Countdown Countdown

	Wake   time.Time
	Events []kube.Event
	// Collecting is true while Sexton is in the middle of deleting dependents.
	Collecting bool
	// Err is the first thing that went wrong, and will not pass by itself.
	Err error
}

// WithResults takes in how a plan's writes went.
func (p *Plan) WithResults(s *Snapshot, results []Result, now time.Time) Progress {
	next := Progress{Status: p.Status, Stored: s.Stored, Backoff: s.nextBackoff(p, results, now), Wake: p.Wake}
	if failure := s.unreadable(); failure != nil {
		next.Err = failure.Err
	}
	held := s.hasOwnFinalizer()
	for _, result := range results {
		if next.Err == nil && result.Failed() && !s.transient(result, now) {
			next.Err = result.Err
		}
		switch result.Write.(type) {
		case StoreRecord:
			if result.Err == nil {
				next.Stored = result.Stored
			}
		case RemoveFinalizer:
			held = result.Failed()
		}
	}

	if p.Acts() {
		ledger := newStatusUpdate(s, p.Status, now)
		ledger.enter(p.changes(), results)
		next.Status = ledger.status
		next.Wake = sooner(next.Wake, summarize(s, &next.Status, now), now)
		news := next.Stored != nil && Outdated(p.Status, next.Status, s.Policy)
		if (news || next.Backoff.Failures > 0) && !next.Backoff.unrecorded {
			next.Wake = now // The next plan brings the record up to date.
		}
	}
	if next.Backoff.Failures > 0 {
		next.Wake = sooner(next.Wake, next.Backoff.RetryAt, now)
	}

	status := next.Status
	next.Countdown, next.Events = s.countdown(status, now)
	next.Events = slices.Concat(next.Events, releaseEvents(s, status, results), phaseEvents(s, status, p.onRecord))
	next.Collecting = status.Mode == v1alpha1.ModeEnforce && !status.Paused && (held && status.Phase == v1alpha1.PhaseCollecting || p.more)
	return next
}

// A statusUpdate enters the results of writes into a status.
type statusUpdate struct {
	*Snapshot
	status  v1alpha1.CleanupStatus
	entries map[types.UID]*v1alpha1.DependentStatus
	now     time.Time
}

func newStatusUpdate(s *Snapshot, status v1alpha1.CleanupStatus, now time.Time) *statusUpdate {
	status.Finalizers, status.Dependents = slices.Clone(status.Finalizers), slices.Clone(status.Dependents)
	l := &statusUpdate{Snapshot: s, status: status, now: now, entries: make(map[types.UID]*v1alpha1.DependentStatus, len(status.Dependents))}
	for i := range status.Dependents {
		l.entries[status.Dependents[i].UID] = &status.Dependents[i]
	}
	return l
}

func (l *statusUpdate) enter(writes []Write, results []Result) {
	// What the status announced, and the plan never came to, did not happen.
	announced := map[types.UID]Result{}
	for _, result := range results {
		switch write := result.Write.(type) {
		case Release:
			if announced[write.Object.UID] = result; write.Object.UID == l.Owner.UID {
				l.block(result)
			}
		case Detach:
			announced[write.Object.UID] = result
		case Delete:
			l.deleted(result)
		case RemoveFinalizer, DryRun, DeleteOwner:
			l.block(result)
		case StoreManifest:
			if result.Failed() {
				l.block(result)
			}
		case Exempt:
			if result.Failed() && !result.Stale {
				l.status.Blocker = datedBlocker(l.Previous.Blocker, write.Blocker, l.now)
			}
		}
	}
	resultOf := func(write Write) Result {
		if result, tried := announced[write.Target().UID]; tried {
			return result
		}
		return Result{Write: write, Outcome: bypass.Outcome{Err: errNotTried, Refused: true, Stale: true}}
	}
	for _, release := range All[Release](writes) {
		l.released(release, resultOf(release))
	}
	if !MayHaveReleased(results) {
		l.status.CountsUntil = l.Previous.CountsUntil
	}
	l.detached(writes, resultOf, MayHaveReleased(results))
}

// block notes what refuses a write that the deletion cannot do without, or that nothing does.
func (l *statusUpdate) block(result Result) {
	switch {
	case !result.Failed():
		l.status.Blocker = nil
	case result.Blocker != nil && (!l.transient(result, l.now) || l.Backoff.Failures >= bypassTries):
		l.status.Blocker = datedBlocker(l.Previous.Blocker, result.Blocker, l.now)
	}
}

func (l *statusUpdate) released(release Release, result Result) {
	if release.Object.UID == l.Owner.UID {
		entry := record.EntryOf(l.status, release.Finalizer)
		if result.Err == nil {
			entry.State, entry.ReleasedAt = v1alpha1.FinalizerReleased, microTime(l.now)
		} else if result.Refused {
			entry.State = v1alpha1.FinalizerWaiting
		}
		return
	}

	// A cache may still show a finalizer that has come off, so a conflict says nothing against an earlier release.
	entry := l.entries[release.Object.UID]
	repeated := (result.Stale || result.Absent) && slices.Contains(l.before(entry.UID).ReleasedFinalizers, release.Finalizer)
	if result.Refused && !repeated {
		entry.ReleasedFinalizers = slices.DeleteFunc(slices.Clone(entry.ReleasedFinalizers), func(name string) bool { return name == release.Finalizer })
	}
	if result.Blocker != nil {
		entry.Message = explain(result)
	}
}

// detached takes back what the status announced as kept, where neither a detach nor a release has made that true.
func (l *statusUpdate) detached(writes []Write, resultOf func(Write) Result, released bool) {
	if len(All[Release](writes)) == 0 {
		return
	}
	results := map[types.UID]Result{}
	for _, detach := range All[Detach](writes) {
		result := resultOf(detach)
		if result.Blocker != nil {
			blocker := *result.Blocker
			blocker.Message = detach.Object.String() + " has to be detached first: " + blocker.Message
			result.Blocker = &blocker
			l.block(result)
		}
		results[detach.Object.UID] = result
	}
	keptBefore := sets.New[types.UID]()
	for _, d := range l.Previous.Dependents {
		if d.Reason == v1alpha1.ReasonVolume {
			keptBefore.Insert(d.UID)
		}
	}
	l.status.Dependents = slices.DeleteFunc(l.status.Dependents, func(d v1alpha1.DependentStatus) bool {
		if d.Reason != v1alpha1.ReasonVolume || keptBefore.Has(d.UID) {
			return false
		}
		if result, planned := results[d.UID]; planned {
			return result.Refused
		}
		return !released
	})
}

func (l *statusUpdate) deleted(result Result) {
	m := result.Write.Target()
	switch entry := l.entries[m.UID]; {
	case result.Stale:
	case result.Failed():
		entry.Reason, entry.Message = v1alpha1.ReasonDeleteFailed, explain(result)
	case result.Err == nil && len(m.Finalizers) > 0:
		entry.Reason, entry.Message = v1alpha1.ReasonFinalizer, terminatingMessage(m)
	default:
		entry.Outcome, entry.Reason, entry.Message = v1alpha1.OutcomeDeleted, "", ""
	}
	if result.Err == nil {
		l.status.Totals.Deleted++
	}
}

var errNotTried = errors.New("an earlier step failed")

func explain(result Result) string {
	if b := result.Blocker; b != nil {
		return object.Clip(string(b.Reason)+": "+b.Message) + " To fix it: " + b.Fix
	}
	return object.Clip(result.Err.Error())
}

// Withdraw takes out of a record what a person's command announced and did not do. announced is the status that the
// command stored last, settled is how its writes then went, and holding are the finalizers that the owner still has.
// What anybody else has announced stays, since that may be on its way.
func Withdraw(cleanup, announced, settled v1alpha1.CleanupStatus, holding []string, by string) v1alpha1.CleanupStatus {
	cleanup = *cleanup.DeepCopy()
	for i := range cleanup.Finalizers {
		entry := &cleanup.Finalizers[i]
		if entry.State != v1alpha1.FinalizerReleasing || entry.ReleasedBy != by {
			continue
		}
		if ours := record.EntryOf(settled, entry.Name); slices.Contains(holding, entry.Name) {
			entry.State, entry.ReleasedBy = v1alpha1.FinalizerWaiting, ""
		} else if ours != nil {
			*entry = *ours
		}
	}
	for i := range cleanup.Dependents {
		d := &cleanup.Dependents[i]
		d.ReleasedFinalizers = slices.DeleteFunc(d.ReleasedFinalizers, func(name string) bool {
			return releasedFrom(announced, d.UID, name) && !releasedFrom(settled, d.UID, name)
		})
	}
	count(&cleanup, cleanup.Totals)
	return cleanup
}

func releasedFrom(status v1alpha1.CleanupStatus, dependent types.UID, finalizer string) bool {
	return slices.ContainsFunc(status.Dependents, func(d v1alpha1.DependentStatus) bool {
		return d.UID == dependent && slices.Contains(d.ReleasedFinalizers, finalizer)
	})
}
