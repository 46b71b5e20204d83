package controllers

import (
	"context"
	"errors"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/internal/registration"
)

// A scope that somebody keeps rewriting is put back a few times at once, and then only now and then.
const (
	restoreBurst = 5
	restoreEvery = time.Minute
)

// WebhookConfigurationReconciler makes the rules of Sexton's two webhook configurations follow the opted-in kinds.
type WebhookConfigurationReconciler struct {
	*shared
	// scopes are the last ones that were wanted, and writes limits how often those are put back.
	scopes map[string]registration.Scope
	writes *rate.Limiter

	// registered is true once both configurations have been filled in.
	registered atomic.Bool
	// verified is true while the configurations are known to have the scopes.
	verified atomic.Bool
	// protected is what the validating webhooks hear of. It is nil while it is being made.
	protected atomic.Pointer[protect.Scope]
	// since is when the leader first knew the settings, and synced is true once it has read what owners name.
	since  time.Time
	synced bool
}

// syncPatience is how long a new leader leaves the validating webhooks' scopes as its predecessor wrote them.
const syncPatience = time.Minute

// Reconcile fills in both configurations.
func (r *WebhookConfigurationReconciler) Reconcile(ctx context.Context, _ singleton) (reconcile.Result, error) {
	if r.store.Settings.Ready() != nil {
		return reconcile.Result{}, nil // The first settings queue it again.
	}
	var result reconcile.Result
	complete := r.hasSynced()
	r.protected.Store(nil)
	cluster := r.protection.Cluster()
	protected := cluster.Scope()
	r.protected.Store(&protected)
	scopes := registration.Of(cluster.Policies, protected, r.Username)
	if !complete {
		// Scopes that were made from half-filled caches would let through what the stored ones hold.
		delete(scopes, registration.Teardown.Name())
		delete(scopes, registration.Guard.Name())
		result.RequeueAfter = 50 * time.Millisecond
	}

	wasVerified := r.verified.Swap(true)
	if !reflect.DeepEqual(scopes, r.scopes) {
		r.scopes = scopes
		r.writes = rate.NewLimiter(rate.Every(restoreEvery), restoreBurst)
	} else if wasVerified {
		return result, nil
	}
	if missing := 1 - r.writes.TokensAt(r.clock.Now()); missing > 0 {
		r.verified.Store(false)
		return requeueAfter(time.Duration(missing*float64(restoreEvery))+time.Second, nil)
	}

	changedValidating, validatingErr := r.register(ctx, kube.ValidatingWebhooks)
	changedMutating, mutatingErr := r.register(ctx, kube.MutatingWebhooks)
	if err := errors.Join(mutatingErr, validatingErr); err != nil {
		r.verified.Store(false)
		return reconcile.Result{}, err
	}
	r.registered.Store(complete)

	now := r.clock.Now()
	if (changedMutating || changedValidating) && r.writes.AllowN(now, 1) && r.writes.TokensAt(now) < 1 {
		logr.FromContextOrDiscard(ctx).Info(
			"Something keeps rewriting the webhook's scope, so Sexton will wait before it puts it back again",
			"configuration", r.WebhookConfiguration, "wait", restoreEvery.String())
	}
	return result, nil
}

// hasSynced reports whether this leader has read the operators, the owners and what those name, or has waited enough.
func (r *WebhookConfigurationReconciler) hasSynced() bool {
	if r.since.IsZero() {
		r.since = r.clock.Now()
	}
	if !r.synced {
		var resources []*object.Resource
		for _, p := range r.store.Policies().Active() {
			if !p.Gone {
				resources = append(append(resources, p.Resource), p.NeededResources()...)
			}
		}
		read := r.memory.HasSynced() && r.store.Cache.NamedKindsSynced() && len(r.store.Cache.NotSynced(resources)) == 0
		r.synced = read || r.clock.Since(r.since) > syncPatience
	}
	return r.synced
}

func (r *WebhookConfigurationReconciler) register(ctx context.Context, resource *object.Resource) (bool, error) {
	configuration := registration.Configuration{Resource: resource, Name: r.WebhookConfiguration, URL: r.WebhookURL}
	return configuration.Register(ctx, r.clients, r.scopes)
}

// watch has the rules put back if an upgrade or a person takes them out.
func (r *WebhookConfigurationReconciler) watch(ctx context.Context, resource *object.Resource) {
	r.store.WatchNamed(ctx, resource, r.WebhookConfiguration, func() {
		r.verified.Store(false)
		r.configurations.Add(singleton{})
	})
}

// widenFor queues a Reconcile if an object calls for more than the validating webhooks hear of.
// Their scopes narrow only when they are next made, since an entry too many costs no more than a call.
func (r *WebhookConfigurationReconciler) widenFor(m *object.Meta) {
	if protected := r.protected.Load(); protected == nil || r.protection.Cluster().Widens(m, *protected) {
		r.configurations.Add(singleton{})
	}
}
