package controllers

import (
	"context"
	"reflect"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/internal/rights"
)

const (
	// followUpDelay lets the API server store the delete that the webhook was asked about.
	followUpDelay = 250 * time.Millisecond
	// deleteTimeout is the longest that the API server works on a request.
	deleteTimeout = time.Minute
	// maxFollowUps bounds what callers of the webhook can make a replica remember.
	maxFollowUps = 10_000
)

// FollowUpReconciler finishes the deletes that the guard has seen. It runs on every replica, because only
// the one that was asked knows of them. If that replica dies, the garbage collector
// tries again after its back-off of up to 1,000 s, and sexton.dev/needed comes off at its deadline.
type FollowUpReconciler struct {
	protection protect.Reader
	writer     *kube.Writer
	clock      clock.PassiveClock
	queue      *runningController[types.UID]

	mu   sync.Mutex
	open map[types.UID]protect.FollowUp
}

// NewFollowUpReconciler makes a FollowUpReconciler, which is a controller-runtime Runnable.
func NewFollowUpReconciler(protection protect.Reader, clock clock.WithTicker) *FollowUpReconciler {
	r := &FollowUpReconciler{
		protection: protection,
		writer:     kube.NewWriter(protection.Live.Clients),
		clock:      clock,
		open:       map[types.UID]protect.FollowUp{},
	}
	r.queue = newController("followups", 2, clock, r)
	return r
}

// Start runs until ctx ends.
func (r *FollowUpReconciler) Start(ctx context.Context) error {
	r.queue.run(ctx)
	return nil
}

// Add takes in a delete.
func (r *FollowUpReconciler) Add(followUp protect.FollowUp) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.open) < maxFollowUps {
		r.open[followUp.Target.UID] = followUp
		r.queue.AddAfter(followUp.Target.UID, followUpDelay)
	}
}

// Reconcile comes back by itself until the delete is finished, or is no longer called for.
func (r *FollowUpReconciler) Reconcile(ctx context.Context, uid types.UID) (reconcile.Result, error) {
	r.mu.Lock()
	followUp, found := r.open[uid]
	r.mu.Unlock()
	if !found {
		return reconcile.Result{}, nil
	}

	step := r.unmark
	switch {
	case followUp.Stray:
		step = r.borrow
	case followUp.By.Collector:
		step = r.collect
	}
	wait, err := step(ctx, followUp)
	// Where a namespace has not opted in, Sexton may not delete, and the garbage collector has to.
	if err := client.IgnoreNotFound(err); wait > 0 || err != nil && !apierrors.IsForbidden(err) {
		return requeueAfter(wait, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.open[uid] == followUp {
		delete(r.open, uid)
	}
	return reconcile.Result{}, nil
}

// reread returns nil if the object has gone.
func (r *FollowUpReconciler) reread(ctx context.Context, m *object.Meta) (*object.Meta, error) {
	live, err := r.protection.Live.Get(ctx, m.Resource, m.Namespace, m.Name)
	if live == nil || live.UID != m.UID {
		return nil, err
	}
	return live, nil
}

// borrow has the leader take a stray finalizer off, which the leader does before it gives a right back.
func (r *FollowUpReconciler) borrow(ctx context.Context, followUp protect.FollowUp) (time.Duration, error) {
	live, err := r.reread(ctx, followUp.Target.Meta) // Anybody can call the webhook.
	if live == nil || link.Abandoned(live, r.protection.Live.Policies()).Finalizers == nil {
		return 0, err
	}
	return 0, r.protection.Live.Role().Borrow(ctx, rights.Write, live.Resource)
}

// unmark lets an object go that its operator has deleted, and may be waiting for.
func (r *FollowUpReconciler) unmark(ctx context.Context, followUp protect.FollowUp) (time.Duration, error) {
	live, err := r.reread(ctx, followUp.Target.Meta)
	switch {
	case live == nil || !live.HasFinalizer(v1alpha1.NeededFinalizer):
		return 0, err
	case live.Terminating():
		return 0, r.writer.RemoveOwnFinalizer(ctx, live, v1alpha1.NeededFinalizer)
	case r.clock.Since(followUp.Since) < deleteTimeout:
		return time.Second, nil
	}
	return 0, nil // Somebody else has refused the delete.
}

// collect makes a delete that Sexton refused the garbage collector, once nothing speaks against it.
func (r *FollowUpReconciler) collect(ctx context.Context, followUp protect.FollowUp) (time.Duration, error) {
	target := *followUp.Target
	live, err := r.reread(ctx, target.Meta)
	if live == nil || live.Terminating() || !reflect.DeepEqual(live.References, target.References) {
		return 0, err
	}
	// Sexton deletes nothing with a keep mark, and what it has linked goes by its owner's deletion.
	if _, kept := config.KeepMark(live); kept || link.Marked(live) {
		return 0, nil
	}
	target.Meta = live
	verdict, err := r.protection.Judge(ctx, target, followUp.By)
	if err != nil {
		return 0, err
	}
	if verdict.Refuses() {
		// No watch shows all that can end a refusal. The longer it has lasted, the less often it is looked at.
		return min(time.Second+r.clock.Since(followUp.Since)/10, time.Minute), nil
	}
	if garbage, err := r.isGarbage(ctx, live); !garbage {
		return 0, err
	}
	return 0, r.protection.Live.Role().With(ctx, rights.Write, live.Resource, func() error {
		return r.writer.DeleteDependent(ctx, live)
	})
}

// isGarbage asks what the garbage collector asks: whether every owner has gone, or waits for its dependents to go.
func (r *FollowUpReconciler) isGarbage(ctx context.Context, m *object.Meta) (bool, error) {
	for _, ref := range m.References {
		resource, known := r.protection.Live.Policies().Catalog().OfKind(link.KindOf(ref))
		if !known {
			return false, nil
		}
		owner, err := r.protection.Live.Get(ctx, resource, m.Namespace, ref.Name)
		if err != nil {
			return false, err
		}
		exists := owner != nil && owner.UID == ref.UID
		if exists && (!owner.Terminating() || !owner.HasFinalizer(metav1.FinalizerDeleteDependents)) {
			return false, nil
		}
	}
	return len(m.References) > 0, nil
}
