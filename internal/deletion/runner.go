package deletion

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/record"
	"sexton.dev/sexton/internal/store"
)

// AwaitEvent is the wait for a change that a watch is about to bring anyway.
const AwaitEvent = time.Second

// Options are what a Runner works with.
type Options struct {
	Reader *Reader
	Writer *bypass.Writer
	Events *kube.EventRecorder
	Clock  clock.Clock
	// Home is Sexton's namespace, where manifests are stored.
	Home string
	// Storage takes the records and manifests. If it is nil, the cluster does.
	Storage record.Storage
	// ReleasesPerMinute bounds all releases together.
	ReleasesPerMinute int
	// MaxRecords bounds the open records of a namespace, as record.RoomAmong says. Zero means no limit.
	MaxRecords int

	// Forced acts on a person's word: without opt-in and without waiting, but with every other guard.
	Forced bool
	// AskedBy is that person, as the records name them.
	AskedBy string
	// IgnorePause sets pause marks and protect-if aside too.
	IgnorePause bool
	// Approve, if set, sees the writes of each plan first. An error ends the step with none made.
	Approve func([]Write) error
}

// Runner takes deletions forward, one step at a time. The controllers and kubectl sexton release differ
// only in when they call it. It is safe for concurrent use, except with two steps for the same owner.
type Runner struct {
	Options
	records *record.Client
	// inCluster is true if Storage is the cluster, where others write records too.
	inCluster bool

	rate   *releaseRate
	limits releaseLimits
	open   openRecords

	mu        sync.Mutex
	deletions map[types.UID]*memory
}

// NewRunner makes a Runner.
func NewRunner(options Options) *Runner {
	r := &Runner{
		Options:   options,
		records:   record.NewClient(options.Reader.Live.Clients),
		inCluster: options.Storage == nil,
		rate:      newReleaseRate(options.ReleasesPerMinute, options.Clock),
		limits:    releaseLimits{counted: map[string]Counted{}, own: map[types.UID]time.Time{}},
		deletions: map[types.UID]*memory{},
		open: openRecords{
			most:     options.MaxRecords,
			cache:    options.Reader.Cache,
			reserved: map[types.UID]reservation{},
		},
	}
	if r.inCluster {
		r.Storage = r.records
	}
	return r
}

// Step takes one step in the deletion of an owner, and says when the next is due. Zero means
// not before something changes. since is when this process began to follow the owner's kind.
func (r *Runner) Step(ctx context.Context, owner link.Owner, since time.Time) (time.Duration, error) {
	d := r.memoryOf(owner)
	if !owner.Gone && d.edited == owner.ResourceVersion {
		return AwaitEvent, nil
	}
	// Without its record nothing is released, but Sexton's own finalizer must still come off.
	if err := r.syncRecord(ctx, d, owner); err != nil && !needsNoRecord(owner) {
		return 0, err
	}

	s, now, err := r.read(ctx, d, owner, since)
	if errors.Is(err, store.ErrBehind) {
		return AwaitEvent, nil
	}
	if err != nil {
		return 0, err
	}
	plan := r.decide(s, now)
	if plan.throttled {
		r.rate.joinLine(s.Owner.Namespace)
	}
	if r.Approve != nil {
		if err := r.Approve(plan.Writes()); err != nil {
			return 0, err
		}
	}

	for _, release := range All[Release](plan.releases) {
		r.Reader.Operators.ExpectRelease(release.Object, release.Finalizer)
	}
	results := r.apply(ctx, &plan)
	progress := plan.WithResults(s, results, r.Clock.Now())
	r.giveBack(s, &plan, results, progress.Status)
	r.remember(d, s, progress, results, owner.ResourceVersion)
	r.report(ctx, d, s, progress, results)

	if !r.Forced && !plan.Acts() && s.FinalizerIsIdle() && r.removeIdleFinalizer(ctx, d, s.Owner.Meta) {
		return AwaitEvent, nil
	}
	wait := kube.Until(r.Clock, progress.Wake)
	if owner.Gone && (wait == 0 || wait >= store.RememberedFor) {
		return store.RememberedFor + time.Second, nil // To forget the owner once the store has.
	}
	return wait, nil
}

// StepBuiltIn is Step for a terminating object of a built-in kind, which may not be watched.
// Of last, only what identifies the object has to be current.
func (r *Runner) StepBuiltIn(ctx context.Context, last *object.Meta, since time.Time) (time.Duration, error) {
	// recheck stands in for the event that would tell of such an object's end.
	const recheck = 10 * time.Second

	m, cached := r.Reader.Cache.Object(last.UID)
	// A person's command does not watch built-in objects, so its cache may be out of date.
	if !cached || r.Forced {
		live, err := r.Reader.Live.Get(ctx, last.Resource, last.Namespace, last.Name)
		if err != nil {
			return 0, err
		}
		m = live
	}
	owner := link.Owner{Meta: m}
	if m == nil || m.UID != last.UID {
		owner = link.Owner{Meta: last}.AsGone(r.Clock.Now())
	} else if !m.Terminating() {
		return 0, r.ForgetUndone(ctx, m)
	}

	wait, err := r.Step(ctx, owner, since)
	if err != nil || r.Forced {
		return wait, err
	}
	finished := wait == 0 && r.Summary(last.UID).Status.Phase == v1alpha1.PhaseFinished
	if finished || owner.Gone && wait > store.RememberedFor {
		r.Forget(last.UID)
		return 0, nil
	}
	return cmp.Or(wait, recheck), nil
}

// read reads the caches, which are enough to see that there is nothing to do, as most steps do.
// If there is something, it reads live whatever that would rest on. The snapshot must be
// planned for the time that comes with it: a moment later, a cached one might call for a write.
func (r *Runner) read(ctx context.Context, d *memory, owner link.Owner, since time.Time) (*Snapshot, time.Time, error) {
	query := Query{Owner: owner, Previous: d.Status, AssumeOptIn: r.Forced, IgnorePause: r.IgnorePause}
	snapshot := func(fresh kube.Freshness) (*Snapshot, error) {
		s, err := r.Reader.Snapshot(ctx, query, fresh)
		if err != nil {
			return nil, err
		}
		s.Stored = d.Stored
		s.RecordUnread = d.outdated
		s.Backoff = d.Backoff
		s.Countdown = d.Countdown
		s.DeadWebhooks = r.Writer.DeadWebhooks()
		s.WatchingSince = since
		s.Backlog = r.backlog()
		s.Forced = r.Forced
		s.AskedBy = r.AskedBy
		s.RoomAt = r.limits.roomAt(s, r.Clock.Now())
		if d.Stored == nil {
			s.RecordRoom = r.open.room(owner.Meta, r.Clock.Now())
		}
		if !d.outdated && (fresh == kube.Cached || query.Stakes) {
			s.Allowance = r.rate.allowance(owner.Namespace)
		}
		return s, nil
	}

	cached, err := snapshot(kube.Cached)
	now := r.Clock.Now()
	if err != nil {
		return nil, now, err
	}
	plan := Decide(cached, now)
	if !plan.Acts() {
		return cached, now, nil
	}
	// Only a release pays for the search for data, or is held up by it. One that falls due meanwhile waits a step.
	query.Stakes = len(plan.releases) > 0
	live, err := snapshot(kube.Live)
	if err != nil && !errors.Is(err, store.ErrBehind) {
		blocker := r.Reader.Diagnoser.Diagnose(ctx, err, "get", owner.Meta).Blocker
		cached.Unconfirmed = &Failure{Err: err, Blocker: blocker}
		return cached, r.Clock.Now(), nil
	}
	return live, r.Clock.Now(), err
}

// decide takes the plan's new record from its namespace's share, and its releases from the
// rate limit and from the kind's release-limit. If another worker was first, it plans without them.
func (r *Runner) decide(s *Snapshot, now time.Time) Plan {
	plan := Decide(s, now)
	if plan.opensRecord {
		if room := r.open.reserve(s, r.Clock.Now()); room > s.RecordRoom {
			s.RecordRoom = room
			return r.decide(s, now)
		}
	}
	if len(plan.releases) == 0 {
		return plan
	}
	if r.rate.take(s.Owner.Namespace, len(plan.releases)) {
		roomAt := r.limits.reserve(s, plan.Status, r.Reader.Cache, now)
		if roomAt.IsZero() {
			return plan
		}
		r.rate.giveBack(len(plan.releases))
		s.RoomAt = roomAt
	}
	s.Allowance = 0
	return Decide(s, now)
}

// giveBack returns to both limits the releases that cannot have happened.
// A blocked owner must not use up the others' share.
func (r *Runner) giveBack(s *Snapshot, plan *Plan, results []Result, status v1alpha1.CleanupStatus) {
	if len(plan.releases) > 0 && !mayHaveReleased(results) {
		r.rate.giveBack(len(plan.releases))
	}
	if !plan.Status.CountsUntil.Equal(status.CountsUntil) {
		r.limits.correct(s, status)
	}
}

// removeIdleFinalizer takes Sexton's finalizer off early, and reports whether the owner has changed. The
// deletion does not depend on that, so a refusal is neither recorded nor bypassed, and delays no release.
func (r *Runner) removeIdleFinalizer(ctx context.Context, d *memory, owner *object.Meta) bool {
	if d.refused == owner.ResourceVersion {
		return false
	}
	err := r.Writer.RemoveOwnFinalizer(ctx, owner, v1alpha1.Finalizer)
	if err == nil {
		d.edited = owner.ResourceVersion
		return true
	}
	if r.Reader.Diagnoser.Diagnose(ctx, err, "patch", owner).Blocker != nil || errors.As(err, new(kube.UndoneError)) {
		d.refused = owner.ResourceVersion
	}
	return apierrors.IsConflict(err)
}

// report counts, logs and announces a step.
func (r *Runner) report(ctx context.Context, d *memory, s *Snapshot, progress Progress, results []Result) {
	kind := s.Policy.Name()
	for _, result := range results {
		if result.Err != nil {
			continue
		}
		switch write := result.Write.(type) {
		case Release:
			state := record.EntryOf(progress.Status, write.Finalizer).OperatorState
			metrics.Released.WithLabelValues(kind, string(state)).Inc()
		case Delete:
			metrics.Deleted.WithLabelValues(kind).Inc()
		}
	}
	if progress.Err != nil {
		retryIn := kube.Until(r.Clock, progress.Backoff.RetryAt)
		logr.FromContextOrDiscard(ctx).Error(progress.Err, "A step of a deletion failed",
			"namespace", s.Owner.Namespace, "name", s.Owner.Name, "retryIn", retryIn.String())
	}

	earlier := d.lastEvents
	d.lastEvents = nil
	for _, event := range progress.Events {
		digest := event.Digest()
		d.lastEvents = append(d.lastEvents, digest)
		if !slices.Contains(earlier, digest) {
			r.Events.Record(ctx, event)
		}
	}
}
