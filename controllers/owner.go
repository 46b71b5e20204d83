package controllers

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/record"
	"sexton.dev/sexton/internal/store"
)

// OwnerReconciler looks after the owners of one kind: it keeps a living
// owner's finalizer and witness right, and takes a deleted owner's next step.
type OwnerReconciler struct {
	*shared
	kind schema.GroupKind
	// since is when this process began to follow the kind.
	since time.Time
}

// Reconcile goes by UID, since an owner that has gone may still have dependents, and a successor of the same name.
func (r *OwnerReconciler) Reconcile(ctx context.Context, uid types.UID) (reconcile.Result, error) {
	defer r.drain.step()()
	if r.drain.begun.Load() && !r.deletions.Summary(uid).Collecting {
		return reconcile.Result{}, nil
	}
	synced := r.store.Cache.HasSynced(r.kind)
	owner, found := r.store.Cache.Owner(uid)
	switch {
	case !found && !synced:
		return requeueAfter(deletion.AwaitEvent, nil) // Whether the owner has gone cannot be told yet.
	case !found:
		r.deletions.Forget(uid)
		return reconcile.Result{}, nil
	}

	r.reportUnknownKey(ctx, owner.Meta)
	due := deletion.DueAt(owner.Meta, r.store.Policies())
	if owner.Terminating() || !due.IsZero() && !r.clock.Now().Before(due) {
		return requeueAfter(r.deletions.Step(ctx, owner, r.since))
	}

	forgetErr := r.deletions.ForgetUndone(ctx, owner.Meta)
	wait, err := r.reconcileLiving(ctx, owner.Meta)
	events, checkAt := record.EventsOfRestored(owner.Meta, r.clock.Now())
	r.events.Record(ctx, events...)
	return requeueAfter(cmp.Or(wait, kube.Until(r.clock, cmp.Or(due, checkAt))), cmp.Or(err, forgetErr))
}

// reconcileLiving gives a living owner the finalizer and the witness that it should have.
func (r *OwnerReconciler) reconcileLiving(ctx context.Context, owner *object.Meta) (time.Duration, error) {
	living, err := r.store.LivingOwner(ctx, owner, kube.Cached)
	if err != nil {
		return 0, err
	}
	if living.FinalizerChange() == link.FinalizerStays && living.WitnessChange() == (link.WitnessChange{}) {
		if living.NotSynced && living.Witness.Meta != nil {
			return deletion.AwaitEvent, nil // The witness may turn out not to be needed.
		}
		return 0, nil
	}

	living, err = r.store.LivingOwner(ctx, owner, kube.Live)
	if err != nil {
		return 0, err
	}
	witnessErr := r.changeWitness(ctx, owner, living.WitnessChange())
	wait, err := r.changeFinalizer(ctx, living)
	return wait, cmp.Or(err, witnessErr)
}

func (r *OwnerReconciler) changeWitness(ctx context.Context, owner *object.Meta, change link.WitnessChange) error {
	if witness := change.Delete; witness != nil {
		err := r.writer.Write(ctx, witness, nil, func() error { return r.writer.DeleteWitness(ctx, witness) })
		if err != nil {
			return err
		}
	}
	if change.Seal == nil {
		return nil
	}
	return r.writer.SealWitness(ctx, owner, *change.Seal)
}

func (r *OwnerReconciler) changeFinalizer(ctx context.Context, living link.LivingOwner) (time.Duration, error) {
	owner := living.Owner
	switch living.FinalizerChange() {
	case link.FinalizerIsMissing:
		key := "add finalizer " + string(owner.UID)
		missedByWebhook := r.limiter.isFirst(key) && r.justCreated(owner)
		edit := link.AddFinalizer(owner)
		return r.limiter.rateLimited(key, func() error {
			err := r.writer.Write(ctx, owner, nil, func() error { return r.writer.Edit(ctx, owner, edit) })
			if err == nil && missedByWebhook {
				metrics.WebhookMissed.WithLabelValues(living.Policy.Name()).Inc()
			}
			return err
		})
	case link.FinalizerIsUnwanted:
		return r.limiter.rateLimited("remove finalizer "+string(owner.UID), func() error {
			return r.writer.Write(ctx, owner, living.Policy, func() error {
				return r.writer.RemoveOwnFinalizer(ctx, owner, v1alpha1.Finalizer)
			})
		})
	default:
		return 0, nil
	}
}

// justCreated reports whether an owner is new, and came when the webhook should already have had its rules.
func (r *OwnerReconciler) justCreated(owner *object.Meta) bool {
	const registration, recent = 3 * time.Second, 10 * time.Second
	return owner.Created.After(r.since.Add(registration)) && r.clock.Since(owner.Created) < recent
}

// An ownerController is the controller of one kind. Each kind has its own, so that one's backlog never delays another.
type ownerController struct {
	*runningController[types.UID]
	kind  schema.GroupKind
	since time.Time
	// stop cancels the work in flight, and waits for the workers.
	stop func()
	// madeWay is true once makeWayForOperator has queued the owners.
	madeWay atomic.Bool

	// policy and resynced belong to the KindReconciler.
	policy   *config.Policy
	resynced time.Time
}

// startOwners starts a kind's controller, in the place of any earlier one.
func (s *shared) startOwners(ctx context.Context, p *config.Policy, since time.Time) *ownerController {
	kind := p.Resource.GroupKind()
	reconciler := &OwnerReconciler{shared: s, kind: kind, since: since}
	c := &ownerController{
		runningController: newController(p.Name(), p.Workers, s.clock, reconciler),
		kind:              kind,
		since:             since,
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { c.run(ctx) })
	c.stop = func() {
		cancel()
		running.Wait()
	}
	s.owners.put(c)
	return c
}

// makeWayForOperator queues all owners once their operator has shown that it may skip those with Sexton's finalizer.
func (c *ownerController) makeWayForOperator(cache *store.Cache) {
	addedFirst := cache.FinalizerUse(c.kind) == link.AddedFirst
	if known := c.madeWay.Swap(addedFirst); addedFirst && !known {
		cache.OfKind(c.kind, func(owner *object.Meta) bool {
			c.Add(owner.UID)
			return true
		})
	}
}

// ownerControllers are those that run, by kind.
type ownerControllers struct {
	mu     sync.RWMutex
	byKind map[schema.GroupKind]*ownerController
}

func (o *ownerControllers) get(kind schema.GroupKind) *ownerController {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return o.byKind[kind]
}

// add queues an owner, if its kind has a controller.
func (o *ownerControllers) add(owner *object.Meta) {
	if c := o.get(owner.Resource.GroupKind()); c != nil {
		c.Add(owner.UID)
	}
}

func (o *ownerControllers) put(c *ownerController) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.byKind == nil {
		o.byKind = map[schema.GroupKind]*ownerController{}
	}
	o.byKind[c.kind] = c
}

func (o *ownerControllers) removeAllBut(wanted sets.Set[schema.GroupKind]) []*ownerController {
	o.mu.Lock()
	defer o.mu.Unlock()
	var removed []*ownerController
	for kind, c := range o.byKind {
		if !wanted.Has(kind) {
			removed = append(removed, c)
			delete(o.byKind, kind)
		}
	}
	return removed
}
