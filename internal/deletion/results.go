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
	// These four go into the next snapshot.
	Status    v1alpha1.CleanupStatus
	Stored    *v1alpha1.Cleanup
	Backoff   Backoff
	Countdown Countdown

	// Wake is when to plan again if nothing changes. It is zero if never.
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
		next.Status = p.statusAfter(s, results, now)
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
	next.Events = append(next.Events, releaseEvents(s, status, results)...)
	next.Events = append(next.Events, phaseEvents(s, status, p.onRecord, now)...)
	if p.unrecorded {
		next.Events = append(next.Events, notRecordedEvent(s))
	}
	halfDone := held && status.Phase == v1alpha1.PhaseCollecting || p.more
	next.Collecting = halfDone && status.Mode == v1alpha1.ModeEnforce && !status.Paused
	return next
}

// A statusUpdate enters the results of writes into a status.
type statusUpdate struct {
	*Snapshot
	status v1alpha1.CleanupStatus
	now    time.Time
	// entries point into the dependents of status.
	entries map[types.UID]*v1alpha1.DependentStatus
	// tried has the results of the releases and the detaches, by object.
	tried map[types.UID]Result
}

// statusAfter is the plan's status, corrected by how its writes went.
// What the status announced, and the plan never came to, did not happen.
func (p *Plan) statusAfter(s *Snapshot, results []Result, now time.Time) v1alpha1.CleanupStatus {
	u := &statusUpdate{
		Snapshot: s,
		status:   p.Status,
		now:      now,
		entries:  make(map[types.UID]*v1alpha1.DependentStatus, len(p.Status.Dependents)),
		tried:    map[types.UID]Result{},
	}
	u.status.Finalizers = slices.Clone(u.status.Finalizers)
	u.status.Dependents = slices.Clone(u.status.Dependents)
	for i := range u.status.Dependents {
		u.entries[u.status.Dependents[i].UID] = &u.status.Dependents[i]
	}

	for _, result := range results {
		u.noteResult(result)
	}
	for _, release := range All[Release](p.releases) {
		u.noteRelease(release)
	}
	released := mayHaveReleased(results)
	if !released {
		u.status.CountsUntil = s.Previous.CountsUntil
	}
	if len(p.releases) > 0 {
		u.noteDetaches(slices.Concat(p.detachSecrets, p.detachVolumes), released)
	}
	return u.status
}

func (u *statusUpdate) noteResult(result Result) {
	switch write := result.Write.(type) {
	case Release:
		u.tried[write.Object.UID] = result
		if write.Object.UID == u.Owner.UID {
			u.noteBlocker(result)
		}
	case Detach:
		u.tried[write.Object.UID] = result
	case Delete:
		u.noteDelete(result)
	case RemoveFinalizer, DryRun, DeleteOwner:
		u.noteBlocker(result)
	case StoreManifest:
		if result.Failed() {
			u.noteBlocker(result)
		}
	case Exempt:
		if result.Failed() && !result.Stale {
			u.status.Blocker = datedBlocker(u.Previous.Blocker, write.Blocker, u.now)
		}
	}
}

// resultOf is how a release or a detach went. One that the plan never came to counts as refused.
func (u *statusUpdate) resultOf(write Write) Result {
	if result, tried := u.tried[write.Target().UID]; tried {
		return result
	}
	return Result{Write: write, Outcome: bypass.Outcome{Err: errNotTried, Refused: true, Stale: true}}
}

// noteBlocker notes what refuses a write that the deletion cannot do without, or that nothing does.
func (u *statusUpdate) noteBlocker(result Result) {
	switch {
	case !result.Failed():
		u.status.Blocker = nil
	case result.Blocker != nil && (!u.transient(result, u.now) || u.Backoff.Failures >= bypassTries):
		u.status.Blocker = datedBlocker(u.Previous.Blocker, result.Blocker, u.now)
	}
}

func (u *statusUpdate) noteRelease(release Release) {
	result := u.resultOf(release)
	if release.Object.UID == u.Owner.UID {
		entry := record.EntryOf(u.status, release.Finalizer)
		if result.Err == nil {
			entry.State = v1alpha1.FinalizerReleased
			entry.ReleasedAt = microTime(u.now)
		} else if result.Refused {
			entry.State = v1alpha1.FinalizerWaiting
		}
		return
	}

	// A cache may still show a finalizer that has come off, so a conflict says nothing against an earlier release.
	entry := u.entries[release.Object.UID]
	repeated := (result.Stale || result.Absent) && releasedFrom(u.Previous, entry.UID, release.Finalizer)
	if result.Refused && !repeated {
		entry.ReleasedFinalizers = without(entry.ReleasedFinalizers, []string{release.Finalizer})
	}
	if result.Blocker != nil {
		entry.Message = explain(result)
	}
}

// noteDetaches takes back what the status announced as kept, where neither a detach nor a release has made that true.
func (u *statusUpdate) noteDetaches(detaches []Write, released bool) {
	refused := map[types.UID]bool{}
	for _, detach := range detaches {
		result := u.resultOf(detach)
		if result.Blocker != nil {
			blocker := *result.Blocker
			blocker.Message = detach.Target().String() + " has to be detached first: " + blocker.Message
			result.Blocker = &blocker
			u.noteBlocker(result)
		}
		refused[detach.Target().UID] = result.Refused
	}
	keptBefore := sets.New[types.UID]()
	for _, d := range u.Previous.Dependents {
		if d.Reason == v1alpha1.ReasonVolume {
			keptBefore.Insert(d.UID)
		}
	}
	u.status.Dependents = slices.DeleteFunc(u.status.Dependents, func(d v1alpha1.DependentStatus) bool {
		if d.Reason != v1alpha1.ReasonVolume || keptBefore.Has(d.UID) {
			return false
		}
		if wasRefused, planned := refused[d.UID]; planned {
			return wasRefused
		}
		return !released
	})
}

func (u *statusUpdate) noteDelete(result Result) {
	m := result.Write.Target()
	entry := u.entries[m.UID]
	switch {
	case result.Stale:
	case result.Failed():
		setReason(entry, v1alpha1.ReasonDeleteFailed, explain(result))
	case result.Err == nil && len(m.Finalizers) > 0:
		setReason(entry, v1alpha1.ReasonFinalizer, terminatingMessage(m))
	default:
		setOutcome(entry, v1alpha1.OutcomeDeleted)
	}
	if result.Err == nil {
		u.status.Totals.Deleted++
	}
}

var errNotTried = errors.New("an earlier write failed")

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
			entry.State = v1alpha1.FinalizerWaiting
			entry.ReleasedBy = ""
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
	countTotals(&cleanup, cleanup.Totals)
	return cleanup
}

func releasedFrom(status v1alpha1.CleanupStatus, dependent types.UID, finalizer string) bool {
	return slices.ContainsFunc(status.Dependents, func(d v1alpha1.DependentStatus) bool {
		return d.UID == dependent && slices.Contains(d.ReleasedFinalizers, finalizer)
	})
}
