// Package engine takes one step at a time: observe, plan, act. The controllers
// and the command-line tool differ only in when they call it.
package engine

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/internal/act"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/observe"
	"sexton.dev/sexton/internal/plan"
)

// Options tune an Engine.
type Options struct {
	Clock clock.Clock
	// ReleasesPerMinute bounds all releases together.
	ReleasesPerMinute int
	// Forced acts on a person's word: without opt-in and without waiting, but with every other guard.
	Forced bool
	// AskedBy is that person, as the records name them.
	AskedBy string
	// IgnorePause sets pause marks aside too.
	IgnorePause bool
	// RecordsElsewhere is true if the actor does not store the records in the cluster.
	RecordsElsewhere bool
	// Approve, if set, sees each plan of a deletion before its writes. An error ends the step with none made.
	Approve func(plan.Sequence) error
}

// Engine is safe for concurrent use, but takes one step at a time for any one object.
type Engine struct {
	Options
	world  world
	actor  *act.Actor
	events *act.Events

	releases *rate.Limiter
	limits   limits
	// pace slows repeated writes to one object, so that there is never a write war.
	pace *flowcontrol.Backoff

	mu        sync.Mutex
	deletions map[types.UID]*deletion
	needed    map[object.Key]plan.NeededHold
	dead      plan.DeadWebhooks
}

// New makes an Engine.
func New(observer *observe.Observer, actor *act.Actor, events *act.Events, options Options) *Engine {
	perSecond := float64(options.ReleasesPerMinute) / 60
	e := &Engine{
		Options: options, world: worldOf(observer), actor: actor, events: events,
		releases:  rate.NewLimiter(rate.Limit(perSecond), max(1, int(perSecond))),
		limits:    limits{counted: map[string]plan.Counted{}, own: map[types.UID]time.Time{}},
		pace:      flowcontrol.NewBackOff(100*time.Millisecond, time.Minute),
		deletions: map[types.UID]*deletion{},
		needed:    map[object.Key]plan.NeededHold{},
		dead:      plan.DeadWebhooks{Forced: options.Forced},
	}
	e.pace.Clock = options.Clock
	return e
}

// awaitEvent is the wait for a change that a watch is about to bring anyway.
const awaitEvent = time.Second

// Owner takes the next step for an owner, and says when the one after is due;
// zero means not before something changes. since is when its kind's workers started.
func (e *Engine) Owner(ctx context.Context, uid types.UID, since time.Time) (time.Duration, error) {
	owner, found := e.world.Owner(uid)
	if !found {
		owner, found = e.lastReleased(uid)
	}
	if !found {
		e.forget(uid)
		return 0, nil
	}
	e.sayMistake(ctx, owner.Meta)
	policies := e.world.Policies()
	due := plan.Due(owner.Meta, policies)
	if owner.Terminating() || !due.IsZero() && !e.Clock.Now().Before(due) {
		return e.finish(ctx, owner, since)
	}

	unforgotten := e.forgetUndone(ctx, owner.Meta)
	wait, err := e.keep(ctx, owner.Meta, since)
	notices, overdue := plan.NoticeOfRestored(owner.Meta, e.Clock.Now())
	e.Say(ctx, notices...)
	if wait == 0 && err == nil {
		wait = e.until(cmp.Or(due, overdue))
	}
	return wait, errors.Join(err, unforgotten)
}

// apply carries out steps, and takes note of the dead webhooks that they meet.
func (e *Engine) apply(ctx context.Context, steps plan.Sequence) []plan.Result {
	results := e.actor.Apply(ctx, steps)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.dead = e.dead.After(results, e.Clock.Now())
	return results
}

func (e *Engine) deadWebhooks() plan.DeadWebhooks {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.dead
}

// An outcome is how steps went that are no part of a deletion, and so have no record.
type outcome struct {
	// done is true if every write went through, and partial if some labels had to stay.
	done, partial bool
	// wait is set, in place of err, for a failure that passes by itself.
	wait time.Duration
	err  error
}

// carryOut applies such steps, and tells people what they should know of it.
// replan makes the same plan again, which shows whether a bypass would now help.
func (e *Engine) carryOut(ctx context.Context, replan func() plan.Sequence) outcome {
	results := e.apply(ctx, replan())
	o := outcome{done: true}
	for _, result := range results {
		o.partial = o.partial || result.Partial
		if !result.Failed() {
			continue
		}
		if o.done = false; result.Stale || len(result.Webhooks) > 0 && len(plan.All[plan.Exempt](replan())) > 0 {
			o.wait = plan.PassingBackoff
			return o
		}
		if !errors.Is(result.Err, context.Canceled) {
			o.err = result.Err
		}
	}
	e.Say(ctx, plan.NoticesOf(results)...)
	return o
}

// Say logs notices and sends them as Events, each once. It reports whether any was news.
func (e *Engine) Say(ctx context.Context, notices ...plan.Notice) (news bool) {
	for _, notice := range notices {
		namespace := e.world.Policies().Namespace(notice.About.Namespace)
		news = e.events.Say(ctx, notice, namespace.Gone || !namespace.Deleted.IsZero()) || news
	}
	return news
}

// until is the wait for a time, or zero for none.
func (e *Engine) until(at time.Time) time.Duration {
	if at.IsZero() {
		return 0
	}
	return max(at.Sub(e.Clock.Now()), time.Nanosecond)
}

// Tidy drops what the Engine no longer needs to remember.
func (e *Engine) Tidy() { e.pace.GC() }
