package controllers

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/builtin"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/internal/rights"
)

const (
	// A namespace is searched for built-in objects every quickSearch, and after searchEagerly every slowSearch.
	quickSearch   = 2 * time.Second
	slowSearch    = 30 * time.Second
	searchEagerly = 5 * time.Minute
)

// NamespaceReconciler follows a namespace that is being deleted. It leads the hold on
// it through its stages, and finds what hangs in it on a finalizer of Sexton's or one that operator-finalizers names.
type NamespaceReconciler struct {
	*shared
	configuration *WebhookConfigurationReconciler

	mu     sync.Mutex
	states map[string]namespaceState
}

// namespaceState is what one Reconcile of a namespace leaves to the next.
type namespaceState struct {
	hold protect.NamespaceHold
	// teardown is changed only by the worker that has the namespace.
	teardown *protect.Teardown
	// nextStraySearch and nextBuiltInSearch space out the searches, each of which reads the namespace live.
	nextStraySearch, nextBuiltInSearch time.Time
}

func newNamespaceReconciler(s *shared, configuration *WebhookConfigurationReconciler) *NamespaceReconciler {
	return &NamespaceReconciler{
		shared:        s,
		configuration: configuration,
		states:        map[string]namespaceState{},
	}
}

// Reconcile comes back by itself until the namespace has gone.
func (r *NamespaceReconciler) Reconcile(ctx context.Context, name string) (reconcile.Result, error) {
	policies := r.store.Policies()
	namespace := policies.Namespace(name)
	if !namespace.Terminating() {
		r.setState(name, nil)
		return reconcile.Result{}, nil
	}
	now := r.clock.Now()
	age := now.Sub(namespace.Deleted)
	state := r.state(namespace, now)
	var errs []error

	if !now.Before(state.nextStraySearch) {
		// The longer a namespace has hung, the less often it is read.
		state.nextStraySearch = now.Add(max(strayTurn, age))
		if err := r.searchForStrays(ctx, name); err != nil {
			state.nextStraySearch = now.Add(strayTurn)
			errs = append(errs, err)
		}
	}
	wait := kube.Until(r.clock, state.nextStraySearch)

	if policies.HasFinalizerOwners() && namespace.Mode > config.Off {
		if !now.Before(state.nextBuiltInSearch) {
			state.nextBuiltInSearch = now.Add(builtInSearchInterval(age))
			errs = append(errs, r.searchForBuiltIns(ctx, name))
		}
		wait = min(wait, kube.Until(r.clock, state.nextBuiltInSearch))
	}

	next, err := r.followHold(ctx, &state)
	errs = append(errs, err)
	if next > 0 {
		wait = min(wait, next)
	}
	r.setState(name, &state)

	// The queue's back-off would keep the namespace waiting after its hold has ended.
	if err := errors.Join(errs...); err != nil && ctx.Err() == nil {
		logr.FromContextOrDiscard(ctx).Error(err, "Cannot follow the deletion of a namespace", "namespace", name)
	}
	return reconcile.Result{RequeueAfter: wait}, nil
}

func builtInSearchInterval(age time.Duration) time.Duration {
	if age < searchEagerly {
		return quickSearch
	}
	return slowSearch
}

// followHold reports a namespace's hold, and keeps its mark up to date. It returns the wait until the next step.
func (r *NamespaceReconciler) followHold(ctx context.Context, state *namespaceState) (time.Duration, error) {
	const retry = 500 * time.Millisecond
	if !r.configuration.registered.Load() {
		return retry, nil // Nothing is held without the webhook.
	}
	hold, wait, stepErr := state.teardown.Step(ctx)
	if hold.InDoubt {
		return retry, stepErr
	}
	state.hold = hold
	if len(hold.Awaited) > 0 {
		r.events.Record(ctx, kube.Event{About: protect.Identify(hold.Namespace), Explanation: hold.Explanation})
	}
	if hold.Mark() == hold.Namespace.Teardown {
		return wait, stepErr
	}

	var writeErr error
	// A mark that cannot be written counts too, or the write would be tried at every step.
	// Each stage has its own count, so that an outage early in a hold does not delay the hold's end.
	_, _ = r.limiter.rateLimited(string(hold.Namespace.UID)+" "+string(hold.Stage), func() error {
		writeErr = r.annotate(ctx, hold.Namespace, hold.Mark())
		return nil
	})
	return retry, cmp.Or(writeErr, stepErr)
}

func (r *NamespaceReconciler) annotate(ctx context.Context, namespace config.Namespace, mark string) error {
	live, err := r.store.Live.Get(ctx, kube.Namespaces, "", namespace.Name)
	if live == nil || live.UID != namespace.UID {
		return err
	}
	edit := protect.AnnotateNamespace(live, mark)
	if edit.Empty() {
		return nil
	}
	err = r.writer.Write(ctx, live, nil, func() error { return r.writer.Edit(ctx, live, edit) })
	if errors.Is(err, bypass.ErrTransient) {
		return nil // The caller comes back until the mark shows.
	}
	return err
}

// searchForStrays queues the unwatched resources that remain in a namespace, if a finalizer of Sexton's holds any.
func (r *NamespaceReconciler) searchForStrays(ctx context.Context, name string) error {
	remaining, err := r.clients.Remaining(ctx, name)
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	if !sets.New(remaining.Finalizers...).HasAny(v1alpha1.Finalizer, v1alpha1.NeededFinalizer) {
		return nil
	}
	policies := r.store.Policies()
	for _, place := range unwatchedPlaces(policies) {
		if !slices.Contains(remaining.Resources, place.resource()) {
			continue
		}
		if p := policies.Named(place.finalizersOf); p != nil {
			if err := r.store.Role().Borrow(ctx, rights.Write, p.Resource); err != nil {
				return err
			}
		}
		r.strays.Add(place)
	}
	return nil
}

func (r *NamespaceReconciler) searchForBuiltIns(ctx context.Context, name string) error {
	keys, err := builtin.Search(ctx, r.store.Live, name)
	for _, key := range keys {
		// An object whose deletion is already followed comes back by itself.
		if r.deletions.Summary(key.UID).CRD == "" {
			r.builtIns.Add(key)
		}
	}
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return nil
	}
	return err
}

func (r *NamespaceReconciler) state(namespace config.Namespace, now time.Time) namespaceState {
	r.mu.Lock()
	defer r.mu.Unlock()
	if state, found := r.states[namespace.Name]; found && state.teardown.UID == namespace.UID {
		return state
	}
	// Its owners' clean-ups are pending from now on, and may need another namespace that is being deleted.
	for _, owner := range r.store.Cache.FinalizedIn(namespace.Name) {
		r.queueNeeds(owner)
	}
	return namespaceState{
		teardown: protect.NewTeardown(r.protection, namespace),
		// Most namespaces have gone before their first search for strays.
		nextStraySearch: now.Add(strayTurn),
	}
}

func (r *NamespaceReconciler) setState(name string, state *namespaceState) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if state == nil {
		delete(r.states, name)
	} else {
		r.states[name] = *state
	}
}

// currentHolds lists the verdict on each namespace that is being deleted.
func (r *NamespaceReconciler) currentHolds() []protect.NamespaceHold {
	r.mu.Lock()
	defer r.mu.Unlock()
	var holds []protect.NamespaceHold
	for _, state := range r.states {
		holds = append(holds, state.hold)
	}
	return holds
}
