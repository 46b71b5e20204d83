package controllers

import (
	"context"
	"errors"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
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
	// guarded are the accounts in the guard's scope. It is nil while they are being listed.
	guarded atomic.Pointer[sets.Set[config.Account]]
}

// Reconcile fills in both configurations.
func (r *WebhookConfigurationReconciler) Reconcile(ctx context.Context, _ singleton) (reconcile.Result, error) {
	if r.store.Settings.Ready() != nil {
		return reconcile.Result{}, nil // The first settings queue it again.
	}
	policies := r.store.Policies()
	scopes := registration.Of(policies, r.Username)
	scopes[registration.Guard.Name()] = registration.OfGuard(policies, r.guardedOperators(policies), r.Username)
	if !reflect.DeepEqual(scopes, r.scopes) {
		r.scopes = scopes
		r.writes = rate.NewLimiter(rate.Every(restoreEvery), restoreBurst)
	}
	if missing := 1 - r.writes.TokensAt(r.clock.Now()); missing > 0 {
		return requeueAfter(time.Duration(missing*float64(restoreEvery))+time.Second, nil)
	}

	changedValidating, validatingErr := r.register(ctx, kube.ValidatingWebhooks)
	changedMutating, mutatingErr := r.register(ctx, kube.MutatingWebhooks)
	if err := errors.Join(mutatingErr, validatingErr); err != nil {
		return reconcile.Result{}, err
	}
	r.registered.Store(true)

	now := r.clock.Now()
	if (changedMutating || changedValidating) && r.writes.AllowN(now, 1) && r.writes.TokensAt(now) < 1 {
		logr.FromContextOrDiscard(ctx).Info(
			"Something keeps rewriting the webhook's scope, so Sexton will wait before it puts it back again",
			"configuration", r.WebhookConfiguration, "wait", restoreEvery.String())
	}
	return reconcile.Result{}, nil
}

func (r *WebhookConfigurationReconciler) register(ctx context.Context, resource *object.Resource) (bool, error) {
	configuration := registration.Configuration{Resource: resource, Name: r.WebhookConfiguration, URL: r.WebhookURL}
	return configuration.Register(ctx, r.clients, r.scopes)
}

// watch has the rules put back if an upgrade or a person takes them out.
func (r *WebhookConfigurationReconciler) watch(ctx context.Context, resource *object.Resource) {
	r.store.WatchNamed(ctx, resource, r.WebhookConfiguration, func() { r.configurations.Add(singleton{}) })
}

// guardedOperators lists the accounts that are declared, or noted on a cached owner.
// Until it has, every noted account counts as new, so that none is missed.
func (r *WebhookConfigurationReconciler) guardedOperators(policies *config.Set) []config.Account {
	r.guarded.Store(nil)
	found := sets.New[config.Account]()
	for _, p := range policies.Guarded() {
		found.Insert(p.Operators...)
		r.store.Cache.OfKind(p.Resource.GroupKind(), func(owner *object.Meta) bool {
			found.Insert(protect.OperatorsOf(owner, p)...)
			return true
		})
	}
	r.guarded.Store(&found)
	return found.UnsortedList()
}

// guardNewOperators widens the guard's scope when an owner names an account that is not in it.
// The scope narrows only when it is next made, since an account too many costs no more than a call.
func (r *WebhookConfigurationReconciler) guardNewOperators(owner *object.Meta) {
	if owner.Annotations[v1alpha1.AddedByKey] == "" {
		return
	}
	p := r.store.Policies().Kind(owner.Resource.GroupKind())
	if p == nil || p.Mode == config.Off || p.GuardOperator == config.GuardOff {
		return
	}
	accounts := protect.OperatorsOf(owner, p)
	if known := r.guarded.Load(); len(accounts) > 0 && (known == nil || !known.HasAll(accounts...)) {
		r.configurations.Add(singleton{})
	}
}
