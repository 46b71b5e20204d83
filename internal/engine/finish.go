package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/go-logr/logr"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cache"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/observe"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

// awaitEvent is the wait for a change that a watch is about to bring anyway.
const awaitEvent = time.Second

// finish takes one step in the deletion of an owner.
func (e *Engine) finish(ctx context.Context, owner link.Owner, since time.Time) (time.Duration, error) {
	d := e.cases.open(owner.UID)
	if !owner.Gone && d.edited == owner.ResourceVersion {
		return awaitEvent, nil
	}
	st := &step{Engine: e, deletion: d, cached: owner, since: since}
	// Without its record nothing is released, but Sexton's own finalizer must still come off.
	if err := e.recall(ctx, d, owner); err != nil {
		if owner.Gone || len(policy.OperatorFinalizers(owner.Meta)) > 0 {
			return 0, err
		}
		st.errs = append(st.errs, err)
	}

	// The caches are enough to see that there is nothing to do, which is all that most steps see.
	if err := st.decide(ctx, cache.Cached); err != nil {
		return 0, err
	}
	if st.next.Acts() {
		if now := time.Now(); d.backingOff(st.snapshot, now) {
			return d.retryAt.Sub(now), nil
		}
		if err := st.decide(ctx, cache.Live); errors.Is(err, observe.ErrBehind) {
			return awaitEvent, nil
		} else if err != nil {
			st.unreadable(ctx, err)
		}
	}
	if approve := e.options.Approve; approve != nil {
		if err := approve(&st.next); err != nil {
			return 0, err
		}
	}
	before := d.status
	st.apply(ctx)
	st.announce(ctx, before)
	return st.conclude(ctx), nil
}

// A step is one pass over a deletion.
type step struct {
	*Engine
	*deletion
	cached link.Owner
	since  time.Time

	snapshot *plan.Snapshot
	next     plan.Plan
	// errs has what went wrong. stale is true if a write only met a newer version.
	errs  []error
	stale bool
	// letGo is true once Sexton's finalizer has come off.
	letGo bool
}

func (st *step) decide(ctx context.Context, fresh cache.Freshness) error {
	s, err := st.observer.Snapshot(ctx, observe.Question{
		Owner: st.cached, Previous: st.status, Recorded: st.stored != nil, AssumeOptIn: st.options.Forced, IgnorePause: st.options.IgnorePause,
	}, fresh)
	if err != nil {
		return err
	}
	s.WatchingSince, s.Forced, s.Allowance = st.since, st.options.Forced, int(st.releases.Tokens())
	if st.doubted {
		s.Allowance = 0
	}
	st.snapshot, st.next = s, plan.For(s, time.Now())
	return nil
}

// unreadable turns the plan into a report, because nothing is written on the word of a cache.
func (st *step) unreadable(ctx context.Context, err error) {
	st.errs = append(st.errs, err)
	st.snapshot.Allowance = 0
	st.next = plan.Plan{Status: plan.For(st.snapshot, time.Now()).Status}.
		Blocked(st.snapshot, st.observer.Diagnose(ctx, err, "get", st.cached.Meta).Blocker, time.Now())
}

// conclude remembers the step, and says when to take the next.
func (st *step) conclude(ctx context.Context) time.Duration {
	s, now := st.snapshot, time.Now()
	st.status = st.next.Status
	held := !s.Owner.Gone && !st.letGo && s.Owner.HasFinalizer(v1alpha1.Finalizer)
	st.cases.publish(st.deletion, Summary{
		CRD: s.Policy.Name(), Status: st.status, Err: cmp.Or(st.errs...),
		Collecting: s.Stance == policy.Enforce && !st.status.Paused &&
			(held && st.status.Phase == v1alpha1.PhaseCollecting || st.next.More),
	})

	wake := st.next.Wake
	sooner := func(wait time.Duration) {
		if at := now.Add(wait); wake.IsZero() || at.Before(wake) {
			wake = at
		}
	}
	if len(st.errs) > 0 {
		wait := st.backOff(s, now)
		logr.FromContextOrDiscard(ctx).Error(st.errs[0], "A step of a deletion failed",
			"namespace", s.Owner.Namespace, "name", s.Owner.Name, "failures", len(st.errs), "retryIn", wait.String())
		sooner(wait)
	} else {
		st.failures = 0
	}
	if st.stale {
		sooner(awaitEvent)
	}
	if s.Owner.Gone {
		sooner(cache.RememberedFor + time.Second) // To forget it.
	}
	if wake.IsZero() {
		return 0
	}
	return max(wake.Sub(now), time.Nanosecond)
}
