package controllers

import (
	"context"
	"errors"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/store"
)

// reconcileTimeout frees a worker from a call that never returns.
const reconcileTimeout = 10 * time.Minute

// A runningController is a controller-runtime controller with its queue. It has no
// source of its own, because its requests come from Sexton's store and from other Reconcilers.
type runningController[R comparable] struct {
	workqueue.TypedRateLimitingInterface[R]
	name       string
	workers    int
	reconciler reconcile.TypedReconciler[R]
}

func newController[R comparable](
	name string, workers int, clock clock.WithTicker, reconciler reconcile.TypedReconciler[R],
) *runningController[R] {
	queue := workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.NewTypedItemExponentialFailureRateLimiter[R](50*time.Millisecond, time.Minute),
		workqueue.TypedRateLimitingQueueConfig[R]{Name: name, Clock: clock},
	)
	return &runningController[R]{queue, name, workers, reconciler}
}

// run reconciles until ctx ends, and returns once the workers have.
func (c *runningController[R]) run(ctx context.Context) {
	log := logr.FromContextOrDiscard(ctx).WithValues("controller", c.name)
	unmanaged, err := controller.NewTypedUnmanaged(c.name, controller.TypedOptions[R]{
		Reconciler:              c,
		MaxConcurrentReconciles: c.workers,
		ReconciliationTimeout:   reconcileTimeout,
		LogConstructor:          func(*R) logr.Logger { return log },
		// A kind's controller is made again when the kind is opted in again.
		SkipNameValidation: new(true),
		NewQueue: func(string, workqueue.TypedRateLimiter[R]) workqueue.TypedRateLimitingInterface[R] {
			return c.TypedRateLimitingInterface
		},
	})
	if err == nil {
		err = unmanaged.Start(ctx)
	}
	if err != nil {
		log.Error(err, "Cannot run a controller")
	}
}

// Reconcile calls the Reconciler, and keeps the failures that are no news out of the log.
func (c *runningController[R]) Reconcile(ctx context.Context, request R) (reconcile.Result, error) {
	if ctx.Err() != nil {
		return reconcile.Result{}, nil // A queue that is shut down still hands out what it holds.
	}
	result, err := c.reconciler.Reconcile(ctx, request)
	switch {
	case err == nil:
		return result, nil
	case errors.Is(err, context.Canceled), // Requests share look-ups, so the cancellation may be another's.
		errors.Is(err, bypass.ErrTransient),
		errors.Is(err, store.ErrBehind),
		apierrors.IsConflict(err):
		return reconcile.Result{RequeueAfter: bypass.TransientBackoff}, nil
	}
	return reconcile.Result{}, err
}

// requeueAfter is the result of a step that says when the next is due. Zero means not before something changes.
func requeueAfter(wait time.Duration, err error) (reconcile.Result, error) {
	return reconcile.Result{RequeueAfter: wait}, err
}

// A writeLimiter slows down a write that somebody keeps undoing, so that there is never a write war.
type writeLimiter struct {
	backoff *flowcontrol.Backoff
}

func newWriteLimiter(clock clock.Clock) *writeLimiter {
	backoff := flowcontrol.NewBackOff(100*time.Millisecond, time.Minute)
	backoff.Clock = clock
	return &writeLimiter{backoff}
}

// rateLimited makes a write, or says how long that has to wait. Each one that goes through makes the next wait longer.
func (l *writeLimiter) rateLimited(key string, write func() error) (time.Duration, error) {
	if l.backoff.IsInBackOffSinceUpdate(key, l.backoff.Clock.Now()) {
		return l.backoff.Get(key), nil
	}
	if err := ignoreUnchangedLabels(write()); err != nil {
		return 0, err
	}
	l.backoff.Next(key, l.backoff.Clock.Now())
	return 0, nil
}

// isFirst reports whether no write has gone through under a key lately.
func (l *writeLimiter) isFirst(key string) bool { return l.backoff.Get(key) == 0 }

// ignoreUnchangedLabels drops an error that an Event has reported, and that no retry would mend.
func ignoreUnchangedLabels(err error) error {
	if errors.Is(err, kube.ErrLabelsUnchanged) {
		return nil
	}
	return err
}
