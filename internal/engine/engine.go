// Package engine runs one step at a time: observe, plan, act. The controllers
// and the command-line tool differ only in when they call it.
package engine

import (
	"context"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/utils/lru"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/act"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/observe"
	"sexton.dev/sexton/internal/plan"
)

// Recorder stores records. act.Actor puts them in the cluster.
type Recorder interface {
	Store(ctx context.Context, record, previous *v1alpha1.Cleanup) (*v1alpha1.Cleanup, error)
}

// Options tune an Engine.
type Options struct {
	// ReleasesPerMinute bounds all releases together.
	ReleasesPerMinute int
	// Forced acts on a person's word: without opt-in and without waiting, but with every other guard.
	Forced bool
	// IgnorePause sets pause marks aside too.
	IgnorePause bool
	// Recorder, if set, takes the records in the cluster's place.
	Recorder Recorder
	// Approve, if set, sees each plan before its writes. An error ends the step with none made.
	Approve func(*plan.Plan) error
}

// Engine is safe for concurrent use, but takes one step at a time for any one object.
type Engine struct {
	observer world
	actor    *act.Actor
	events   *act.Events
	options  Options

	releases *rate.Limiter
	cases    cases
	// upkeep slows repeated writes to one object, so that there is never a write war.
	upkeep *flowcontrol.Backoff
	// unwritable has the versions of RBAC objects whose labels Sexton may not change.
	unwritable *lru.Cache
}

// New makes an Engine.
func New(observer *observe.Observer, actor *act.Actor, events *act.Events, options Options) *Engine {
	perSecond := float64(options.ReleasesPerMinute) / 60
	return &Engine{
		observer: worldOf(observer), actor: actor, events: events, options: options,
		releases:   rate.NewLimiter(rate.Limit(perSecond), max(1, int(perSecond))),
		cases:      cases{byOwner: map[types.UID]*deletion{}},
		upkeep:     flowcontrol.NewBackOff(100*time.Millisecond, time.Minute),
		unwritable: lru.New(4096),
	}
}

// Owner takes the next step for an owner, and says when the one after is due;
// zero means not before something changes. since is when its kind's workers started.
func (e *Engine) Owner(ctx context.Context, uid types.UID, since time.Time) (time.Duration, error) {
	owner, found := e.observer.Owner(uid)
	switch {
	case !found:
		e.cases.forget(uid)
		return 0, nil
	case owner.Terminating():
		return e.finish(ctx, owner, since)
	}
	e.cases.forget(uid) // Restoring etcd undoes a deletion, and the next one must start afresh.
	return e.keep(ctx, owner.Meta, since)
}

// slowDown counts a write that somebody may keep undoing, or says how long it must wait.
func (e *Engine) slowDown(key string) time.Duration {
	if now := time.Now(); !e.upkeep.IsInBackOffSinceUpdate(key, now) {
		e.upkeep.Next(key, now)
		return 0
	}
	return e.upkeep.Get(key)
}

// Tidy drops what the Engine no longer needs to remember.
func (e *Engine) Tidy() { e.upkeep.GC() }

// Say logs something about an object and sends it as an Event, once.
func (e *Engine) Say(ctx context.Context, about *object.Meta, reason act.EventReason, message string) bool {
	namespace := e.observer.Policies().Namespace(about.Namespace)
	return e.events.Say(ctx, about, namespace.Gone || !namespace.Deleted.IsZero(), reason, message)
}
