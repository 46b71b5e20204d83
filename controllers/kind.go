package controllers

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/builtin"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/protect"
)

// KindReconciler follows the settings. It starts and stops each kind's owner
// controller with the kind's opt-in, and queues the work that a change calls for.
type KindReconciler struct {
	*shared
	// working is the context of the owner controllers, which outlasts this Reconciler's.
	working context.Context
	// previous are the settings of the last Reconcile, or nil.
	previous *config.Set

	mu      sync.Mutex
	offered offer
}

// An offer is what the store last said of the settings.
type offer struct {
	// served are the kinds that need workers.
	served []*config.Policy
	// namespaces are those whose opt-in has changed since the last Reconcile.
	namespaces []string
	// queued tells the store that the work is queued.
	queued func()
}

func (r *KindReconciler) offer(served []*config.Policy, namespaces []string, queued func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.offered = offer{served, append(r.offered.namespaces, namespaces...), queued}
	r.kinds.Add(singleton{})
}

func (r *KindReconciler) takeOffer() offer {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken := r.offered
	r.offered.namespaces = nil
	return taken
}

// Reconcile looks at all kinds at once, since one kind's settings bear on others.
func (r *KindReconciler) Reconcile(ctx context.Context, _ singleton) (reconcile.Result, error) {
	offered := r.takeOffer()
	r.grants.Add(rightsRequest{})
	nextResync := time.Hour
	changed := false
	for _, p := range offered.served {
		owners, isNew := r.serve(ctx, p)
		changed = changed || isNew
		if isNew || r.clock.Since(owners.resynced) >= p.Resync {
			r.resync(owners)
		}
		nextResync = min(nextResync, kube.Until(r.clock, owners.resynced.Add(p.Resync)))
	}
	r.stopKinds(ctx, offered.served)
	if changed || len(offered.namespaces) > 0 {
		r.revisit(changed, sets.New(offered.namespaces...))
	}
	if current := r.store.Policies(); current != r.previous {
		r.settingsChanged(ctx, current, offered.namespaces)
		r.learning.Add(operator.Request{})
		r.previous = current
	}
	r.limiter.backoff.GC()
	offered.queued()
	return reconcile.Result{RequeueAfter: nextResync}, nil
}

// serve starts or updates a kind's controller, and reports whether the kind's settings are new.
func (r *KindReconciler) serve(ctx context.Context, p *config.Policy) (*ownerController, bool) {
	owners := r.owners.get(p.Resource.GroupKind())
	if owners != nil && (owners.policy == p || owners.policy.Fingerprint() == p.Fingerprint()) {
		owners.policy = p
		return owners, false
	}
	switch {
	case owners == nil:
		owners = r.startOwners(r.working, p, r.clock.Now())
	case owners.workers != p.Workers:
		// A controller's number of workers is fixed when it starts. The resync that follows fills the new queue.
		owners.stop()
		owners = r.startOwners(r.working, p, owners.since)
		r.queueFollowed(owners, p)
	}
	if !p.Deleted.IsZero() {
		r.queueFollowed(owners, p) // Sexton takes over the dependents that Kubernetes has yet to collect.
	}
	owners.policy = p
	metrics.KindWorkers.WithLabelValues(p.Name()).Set(float64(p.Workers))
	logr.FromContextOrDiscard(ctx).Info("Serving a kind",
		"kind", p.Name(), "mode", p.Mode.Shown(), "workers", p.Workers)
	return owners, true
}

// queueFollowed also reaches an owner that has gone and left neither a record nor a witness, which a resync does not.
func (r *KindReconciler) queueFollowed(owners *ownerController, p *config.Policy) {
	for _, uid := range r.deletions.Followed(p.Name()) {
		owners.Add(uid)
	}
}

func (r *KindReconciler) resync(owners *ownerController) {
	owners.resynced = r.clock.Now()
	for _, uid := range r.store.Cache.Known(owners.policy) {
		owners.Add(uid)
		if owner, found := r.store.Cache.Object(uid); found {
			r.queueDependentsOf(owner)
		}
	}
}

// stopKinds stops the controllers of all kinds but those that are served.
func (r *KindReconciler) stopKinds(ctx context.Context, served []*config.Policy) {
	wanted := sets.New[schema.GroupKind]()
	for _, p := range served {
		wanted.Insert(p.Resource.GroupKind())
	}
	for _, owners := range r.owners.removeAllBut(wanted) {
		owners.stop()
		name := owners.policy.Name()
		r.deletions.ForgetKind(name)
		metrics.KindWorkers.DeleteLabelValues(name)
		r.strays.Add(strayRequest{finalizersOf: name})
		r.strays.Add(strayRequest{witnesses: true})
		logr.FromContextOrDiscard(ctx).Info("Stopped serving a kind", "kind", name)
	}
}

// revisit queues everything in some namespaces, and, if linked is set, every object with a link.
func (r *KindReconciler) revisit(linked bool, namespaces sets.Set[string]) {
	objects := r.store.Cache.Objects(func(m *object.Meta) bool {
		return namespaces.Has(m.Namespace) || linked && link.Marked(m)
	})
	for _, m := range objects {
		r.objectChanged(nil, m)
	}
}

// settingsChanged reports on the settings, and queues the work that a change calls for.
func (r *KindReconciler) settingsChanged(ctx context.Context, current *config.Set, namespaces []string) {
	previous := r.previous
	if previous == nil {
		r.queueStrayLinks(current.Sweepable())
		r.records.Add(singleton{})
		namespaces = current.BadNamespaces()
	}
	r.reportNamespaces(ctx, current, namespaces)
	for _, name := range current.AllTerminating() {
		if previous == nil || !reflect.DeepEqual(previous.Namespace(name), current.Namespace(name)) {
			r.namespaces.Add(name)
		}
	}
	if slices.ContainsFunc(namespaces, func(name string) bool { return startsToEnforce(name, previous, current) }) {
		r.configurations.Add(singleton{})
	}
	if previous == nil || previous.Fingerprint() != current.Fingerprint() {
		r.revisitNeeds(current)
		r.revisitBuiltIns(current)
	}
	if previous != nil && slices.Equal(previous.All(), current.All()) {
		return
	}

	r.configurations.Add(singleton{})
	r.strays.Add(strayRequest{witnesses: true})
	for _, p := range current.All() {
		var before *config.Policy
		if previous != nil {
			before = previous.Named(p.Name())
		}
		if before != nil && sameSettings(before, p) {
			continue
		}
		r.reportKind(ctx, p)
		r.strays.Add(strayRequest{finalizersOf: p.Name()})
		if before != nil && before.Mode >= config.Misconfigured && !p.Gone {
			r.queueStrayLinks(abandonedResources(before, p, current))
		}
	}
}

// startsToEnforce reports whether the teardown webhook has to hear of one more namespace. One that
// it need no longer hear of stays in its scope until the next change, which halves the writes.
func startsToEnforce(name string, previous, current *config.Set) bool {
	enforces := func(policies *config.Set) bool {
		namespace := policies.Namespace(name)
		return !namespace.Gone && namespace.Mode >= config.Misconfigured
	}
	return enforces(current) && (previous == nil || !enforces(previous))
}

func sameSettings(a, b *config.Policy) bool {
	return a.Fingerprint() == b.Fingerprint() &&
		slices.Equal(a.Problems(), b.Problems()) &&
		slices.Equal(a.Warnings, b.Warnings)
}

// abandonedResources lists the resources in which a kind may have links that it no longer answers for.
func abandonedResources(before, after *config.Policy, policies *config.Set) []*object.Resource {
	resources := before.Dependents()
	if before.Mode == config.Misconfigured {
		resources = policies.Sweepable() // Its bad settings may have hidden some.
	}
	return slices.DeleteFunc(resources, func(r *object.Resource) bool {
		return after.Mode >= config.Misconfigured && after.FollowsReferences(r.GroupKind())
	})
}

func (r *KindReconciler) queueStrayLinks(resources []*object.Resource) {
	for _, resource := range resources {
		r.strays.Add(strayRequest{linksIn: *resource})
	}
}

// revisitNeeds queues what a change in the settings of some kind may have made needed, or unneeded.
func (r *KindReconciler) revisitNeeds(policies *config.Set) {
	concerned := r.store.Cache.Objects(func(m *object.Meta) bool {
		return m.HasFinalizer(v1alpha1.NeededFinalizer) || len(policies.NamedBy(m)) > 0
	})
	for _, m := range concerned {
		r.queueNeeds(m)
	}
	for _, resource := range config.BuiltInNeeds {
		r.strays.Add(strayRequest{neededIn: *resource})
	}
}

// revisitBuiltIns queues the built-in objects that operator-finalizers may now name, and those with an open record.
func (r *KindReconciler) revisitBuiltIns(policies *config.Set) {
	for _, m := range r.store.Cache.Objects(func(m *object.Meta) bool { return builtin.MayBeReleased(m, policies) }) {
		r.builtIns.Add(builtin.KeyOf(m))
	}
	for _, cleanup := range r.store.Cache.RecordSummaries() {
		if key, open := builtin.KeyIn(cleanup, policies); open {
			r.builtIns.Add(key)
		}
	}
	for _, name := range policies.AllTerminating() {
		r.namespaces.Add(name)
	}
}

func (r *KindReconciler) reportNamespaces(ctx context.Context, policies *config.Set, names []string) {
	metrics.BadNamespaces.WithLabelValues().Set(float64(len(policies.BadNamespaces())))
	for _, name := range names {
		if namespace := policies.Namespace(name); namespace.Problem != "" {
			r.events.Record(ctx, kube.NewEvent(protect.Identify(namespace), kube.BadSettings, namespace.Problem))
		}
	}
}

// reportKind shows a kind's settings in the metrics, and what is wrong with them in Events.
func (r *KindReconciler) reportKind(ctx context.Context, p *config.Policy) {
	kind := prometheus.Labels{"kind": p.Name()}
	metrics.KindInfo.DeletePartialMatch(kind)
	metrics.SettingsErrors.Delete(kind)
	if p.Gone {
		return
	}
	if p.Mode > config.Off {
		metrics.KindInfo.WithLabelValues(p.Name(), string(p.Mode.Shown())).Set(1)
		metrics.StartCounters(p.Name())
	}
	if p.Mode > config.Off || len(p.Errors) > 0 {
		metrics.SettingsErrors.With(kind).Set(float64(len(p.Errors)))
	}
	for _, problem := range p.Problems() {
		r.events.Record(ctx, kube.NewEvent(kube.CRDOf(p), kube.BadSettings, problem))
	}
	if p.Mode > config.Off || len(p.OwnedBy) > 0 {
		for _, warning := range operator.Warnings(ctx, r.clients, p) {
			r.events.Record(ctx, kube.NewEvent(kube.CRDOf(p), kube.SettingsWarning, warning))
		}
	}
}

// reportUnreadable reports a resource that cannot be watched, on the CRD of each kind that needs it.
func (r *KindReconciler) reportUnreadable(ctx context.Context, resource *object.Resource, err error) {
	blocker := r.diagnoser.Diagnose(ctx, err, "list", &object.Meta{Resource: resource}).Blocker
	if blocker == nil {
		return
	}
	message := fmt.Sprintf("Sexton cannot watch %s (%s): %s. To fix it: %s",
		resource, blocker.Reason, blocker.Message, blocker.Fix)
	policies := r.store.Policies()
	kind := resource.GroupKind()
	for _, p := range policies.Active() {
		if p.Name() == resource.String() || p.Covers(kind) || p.Declares(kind) {
			r.events.Record(ctx, kube.NewEvent(kube.CRDOf(p), kube.CannotWatch, message))
		}
	}
}
