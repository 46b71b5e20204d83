package controllers

import (
	"context"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"sexton.dev/sexton/internal/builtin"
	"sexton.dev/sexton/internal/deletion"
)

// BuiltInReconciler releases the finalizers that operator-finalizers names from
// terminating built-in objects. Once queued, each object comes back by itself until it has gone.
type BuiltInReconciler struct {
	*shared
	// since is when this process began to lead.
	since time.Time
}

// Reconcile takes the next step of one object's deletion.
func (r *BuiltInReconciler) Reconcile(ctx context.Context, key builtin.Key) (reconcile.Result, error) {
	defer r.drain.step()()
	if r.drain.begun.Load() {
		return reconcile.Result{}, nil
	}
	// Planning without the records would start their clocks again.
	if !r.store.Cache.RecordsAndWitnessesSynced() {
		return requeueAfter(deletion.AwaitEvent, nil)
	}
	// In a namespace that has just been opted in, the cache may lack an owner whose pause protects the object.
	if r.store.Cache.Relisting(key.Namespace) {
		return requeueAfter(deletion.AwaitEvent, nil)
	}
	return requeueAfter(r.deletions.StepBuiltIn(ctx, key.Object(), r.since))
}
