package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-logr/logr"

	"sexton.dev/sexton/internal/cache"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/observe"
	"sexton.dev/sexton/internal/plan"
)

// finish takes one step in the deletion of an owner.
func (e *Engine) finish(ctx context.Context, owner link.Owner, since time.Time) (time.Duration, error) {
	d := e.deletion(owner)
	if !owner.Gone && d.edited == owner.ResourceVersion {
		return awaitEvent, nil
	}
	// Without its record nothing is released, but Sexton's own finalizer must still come off.
	unrecalled := e.recall(ctx, d, owner)
	if unrecalled != nil && !plan.NeedsNoRecord(owner) {
		return 0, unrecalled
	}

	s, now, err := e.observe(ctx, d, owner, since)
	if errors.Is(err, observe.ErrBehind) {
		return awaitEvent, nil
	} else if err != nil {
		return 0, err
	}
	next, refund := e.plan(s, now)
	if e.Approve != nil {
		if err := e.Approve(next.Steps); err != nil {
			return 0, err
		}
	}

	for _, release := range plan.All[plan.Release](next.Steps) {
		e.world.ExpectRelease(release.Object, release.Finalizer)
	}
	results := e.apply(ctx, next.Steps)
	refund(results)

	progress := next.Settle(s, results, e.Clock.Now())
	e.unreserve(s, next, progress.Status)
	e.remember(d, s, progress, results, owner.ResourceVersion)
	e.report(ctx, d, s, progress, results)
	if !e.Forced && !next.Acts() && s.FinalizerIsIdle() && e.removeIdleFinalizer(ctx, d, s.Owner.Meta) {
		return awaitEvent, nil
	}
	if until, rests := next.Rest(s, progress, now); rests {
		e.rest(d, s, now)
		return e.until(until), nil
	}
	if wait := e.until(progress.Wake); !owner.Gone || wait != 0 && wait < cache.RememberedFor {
		return wait, nil
	}
	return cache.RememberedFor + time.Second, nil // To forget it.
}

// removeIdleFinalizer takes Sexton's finalizer off early, and reports whether the owner has changed. The
// deletion does not depend on that, so a refusal is neither recorded nor bypassed, and delays no release.
func (e *Engine) removeIdleFinalizer(ctx context.Context, d *deletion, owner *object.Meta) bool {
	if d.refused == owner.ResourceVersion {
		return false
	}
	result := e.actor.Apply(ctx, plan.Sequence{plan.LetGo{On: plan.On{Object: owner}}})[0]
	if result.Blocker != nil {
		d.refused = owner.ResourceVersion
	}
	if result.Err == nil {
		d.edited = owner.ResourceVersion
	}
	return result.Err == nil || result.Stale
}

// observe reads the caches, which are enough to see that there is nothing to do, as
// most steps do. If there is something, it reads live whatever that would rest on.
// The snapshot must be planned for the time that comes with it: a moment later, a cached one might call for a write.
func (e *Engine) observe(ctx context.Context, d *deletion, owner link.Owner, since time.Time) (*plan.Snapshot, time.Time, error) {
	question := observe.Question{Owner: owner, Previous: d.Status, AssumeOptIn: e.Forced, IgnorePause: e.IgnorePause}
	snapshot := func(fresh cache.Freshness) (*plan.Snapshot, error) {
		s, err := e.world.Snapshot(ctx, question, fresh)
		if err != nil {
			return nil, err
		}
		s.Stored, s.Setback, s.Dead, s.WatchingSince, s.Forced = d.Stored, d.Setback, e.deadWebhooks(), since, e.Forced
		s.Countdown, s.AskedBy, s.RoomAt = d.Countdown, e.AskedBy, e.roomAt(s)
		if !d.outdated && (fresh == cache.Cached || question.Stakes) {
			s.Allowance = int(e.releases.TokensAt(e.Clock.Now()))
		}
		return s, nil
	}

	cached, err := snapshot(cache.Cached)
	now := e.Clock.Now()
	if err != nil {
		return nil, now, err
	}
	next := plan.For(cached, now)
	if !next.Acts() {
		return cached, now, nil
	}
	// Only a release pays for the search for data, or is held up by it. One that falls due meanwhile waits a step.
	question.Stakes = len(plan.All[plan.Release](next.Steps)) > 0
	live, err := snapshot(cache.Live)
	if err != nil && !errors.Is(err, observe.ErrBehind) {
		cached.Unconfirmed = &plan.Failure{Err: err, Blocker: e.world.Diagnose(ctx, err, "get", owner.Meta).Blocker}
		return cached, e.Clock.Now(), nil
	}
	return live, e.Clock.Now(), err
}

// plan takes the plan's releases from the rate limit and the kind's release-limit, which other workers draw on too.
// refund gives them back if none can have happened: blocked owners must not use up the others' share.
func (e *Engine) plan(s *plan.Snapshot, now time.Time) (next plan.Plan, refund func([]plan.Result)) {
	next = plan.For(s, now)
	count := len(plan.All[plan.Release](next.Steps))
	// The limiter is never told the plan's time: an earlier one would set it back, and what has passed since would count twice.
	draw := func(count int) bool { return count == 0 || e.releases.AllowN(e.Clock.Now(), count) }
	if !draw(count) {
		s.Allowance = 0
		return e.plan(s, now)
	}
	if roomAt := e.reserve(s, next, now); !roomAt.IsZero() {
		draw(-count)
		s.RoomAt, s.Allowance = roomAt, 0
		return e.plan(s, now)
	}
	return next, func(results []plan.Result) {
		if !plan.MayHaveReleased(results) {
			draw(-count)
		}
	}
}

// report counts, logs and announces a step.
func (e *Engine) report(ctx context.Context, d *deletion, s *plan.Snapshot, progress plan.Progress, results []plan.Result) {
	kind := s.Policy.Name()
	for _, result := range results {
		if result.Err != nil {
			continue
		}
		switch write := result.Write.(type) {
		case plan.Release:
			metrics.Released.WithLabelValues(kind, string(plan.EntryOf(progress.Status, write.Finalizer).OperatorState)).Inc()
		case plan.Delete:
			metrics.Deleted.WithLabelValues(kind).Inc()
		}
	}
	if progress.Err != nil {
		logr.FromContextOrDiscard(ctx).Error(progress.Err, "A step of a deletion failed",
			"namespace", s.Owner.Namespace, "name", s.Owner.Name, "retryIn", e.until(progress.Setback.RetryAt).String())
	}
	said := d.said
	d.said = nil
	for _, notice := range progress.Notices {
		digest := object.DigestOf(string(notice.About.UID), notice.String())
		if d.said = append(d.said, digest); !slices.Contains(said, digest) {
			e.Say(ctx, notice)
		}
	}
}
