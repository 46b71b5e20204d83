package controllers

import (
	"context"
	"maps"
	"slices"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/protect"
)

// NeededReconciler puts the finalizer sexton.dev/needed on what a clean-up needs, and takes it off again.
type NeededReconciler struct {
	*shared

	mu sync.Mutex
	// holds has the deleted objects that stay for an owner, for the metrics.
	holds map[object.Key]protect.NeededHold
}

// Reconcile decides about one object.
func (r *NeededReconciler) Reconcile(ctx context.Context, key object.Key) (reconcile.Result, error) {
	m := r.store.Cache.At(key)
	if m == nil {
		r.noteHold(key, nil)
		return reconcile.Result{}, nil
	}
	cluster := r.protection.Cluster()
	policies := cluster.Policies
	decision := cluster.Needed(m).Decide()
	if decision.Change != link.FinalizerStays {
		current, err := r.store.Live.PoliciesFor(ctx, m.Namespace)
		if err != nil {
			return reconcile.Result{}, err
		}
		cluster.Policies = current
		decision = cluster.Needed(m).Decide()
	}
	r.noteHold(key, decision.Hold)
	if decision.Hold != nil {
		r.events.Record(ctx, decision.Hold.Event())
	}

	switch decision.Change {
	case link.FinalizerIsMissing:
		edit := link.WithFinalizer(m, v1alpha1.NeededFinalizer)
		return requeueAfter(r.limiter.rateLimited("needed "+string(m.UID), func() error {
			return r.writer.Write(ctx, m, nil, func() error { return r.writer.Edit(ctx, m, edit) })
		}))
	case link.FinalizerIsUnwanted:
		return reconcile.Result{}, r.writer.Write(ctx, m, policies.Kind(m.Resource.GroupKind()), func() error {
			return r.writer.RemoveOwnFinalizer(ctx, m, v1alpha1.NeededFinalizer)
		})
	default:
		return requeueAfter(kube.Until(r.clock, decision.Wake), nil)
	}
}

// audit tells of the hold that would have kept an object that has just gone. It reads only the caches.
func (r *NeededReconciler) audit(ctx context.Context, gone *object.Meta) {
	r.events.Record(ctx, r.protection.Cluster().Needed(gone).Audit()...)
}

func (r *NeededReconciler) noteHold(key object.Key, hold *protect.NeededHold) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if hold == nil {
		delete(r.holds, key)
	} else {
		r.holds[key] = *hold
	}
}

// currentHolds lists the holds that are in force.
func (r *NeededReconciler) currentHolds() []protect.NeededHold {
	r.mu.Lock()
	defer r.mu.Unlock()
	// No event announces that an object's resource is no longer watched.
	maps.DeleteFunc(r.holds, func(key object.Key, _ protect.NeededHold) bool { return r.store.Cache.At(key) == nil })
	return slices.Collect(maps.Values(r.holds))
}
