package store

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/rights"
)

const (
	// gatherUnfinished is how long changes to records and witnesses are gathered, since a mass deletion makes many.
	gatherUnfinished = time.Second
	rediscovery      = 5 * time.Minute
)

// A Leader is told of the kinds that need workers, and of the namespaces whose opt-in
// changed. It must not block, and calls queued once it has queued the work that they call for.
type Leader func(served []*config.Policy, namespaces []string, queued func())

// Run keeps the settings and the cache current until ctx ends. Every replica
// watches the settings and the owners; dependents, witnesses and records wait for Lead.
func (s *Settings) Run(ctx context.Context) {
	r := &runner{Settings: s, watches: &watches{cache: s.cache, running: map[schema.GroupKind]runningWatch{}}}
	r.definitionWatch.init(ctx, s, kube.CRDs)
	r.namespaceWatch.init(ctx, s, kube.Namespaces)
	defer r.watches.group.Wait()
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() { s.definitionReflector().run(ctx, r.definitionWatch.health) })
	group.Go(func() { s.namespaceReflector().run(ctx, r.namespaceWatch.health) })
	group.Go(func() { r.keepDiscovering(ctx) })

	for ctx.Err() == nil {
		// Asked first, so that no sweep ends unnoticed between the step and the wait.
		sweepEnd := s.nextSweepEnd()
		r.step(ctx)
		r.await(ctx, sweepEnd)
	}
}

// Lead makes Run watch everything that the controllers need.
func (s *Settings) Lead(leader Leader) {
	s.leader.Store(&leader)
	s.changed.raise()
}

// Rights returns what the leader's work calls for. It is not known before the records are, since a
// kind that has been opted out is served until its deletions have ended.
func (s *Settings) Rights() (wanted rights.Set, known bool) {
	if stored := s.rights.Load(); stored != nil {
		return *stored, true
	}
	return nil, false
}

// Ready returns nil once the settings are known.
func (s *Settings) Ready() error {
	if s.settled.Load() {
		return nil
	}
	_, definitions := s.definitions.state()
	_, namespaces := s.namespaces.state()
	return errors.Join(errors.New("the CRDs and namespaces have not been read yet"), definitions, namespaces)
}

// runner is the state of Run.
type runner struct {
	*Settings
	watches         *watches
	definitionWatch settingsWatch
	namespaceWatch  settingsWatch
	hasDiscovered   atomic.Bool
	leading         bool
	// untold are the namespaces that have changed since the leader was last told.
	untold []string
}

// A settingsWatch holds back the version that a watch has reached, until the leader has queued the work for it.
type settingsWatch struct {
	health  *watchHealth
	reached atomic.Value
}

func (w *settingsWatch) init(ctx context.Context, s *Settings, resource *object.Resource) {
	w.health = s.cache.newHealth(ctx, resource.String())
	w.health.reached = func(version string) {
		w.reached.Store(version)
		s.changed.raise()
	}
}

// showLater returns a function that shows the version that has been reached by now.
func (w *settingsWatch) showLater() func() {
	version, _ := w.reached.Load().(string)
	return func() { w.health.show(version) }
}

// await returns once a step may have something to do, and at the latest at a deadline that is not zero.
func (r *runner) await(ctx context.Context, deadline time.Time) {
	var due, gathered <-chan time.Time
	if !deadline.IsZero() {
		timer := r.clock.NewTimer(kube.Until(r.clock, deadline))
		defer timer.Stop()
		due = timer.C()
	}
	unfinishedChanged := r.cache.unfinishedChanged
	for {
		select {
		case <-unfinishedChanged:
			unfinishedChanged = nil
			gathered = r.clock.After(gatherUnfinished)
			continue
		case <-gathered:
		case <-due:
		case <-r.changed:
		case <-r.cache.syncChanged:
		case <-ctx.Done():
		}
		return
	}
}

// step acts on what has changed, once the first lists are in.
func (r *runner) step(ctx context.Context) {
	definitions, _ := r.definitions.state()
	namespaces, _ := r.namespaces.state()
	if !definitions || !namespaces || !r.hasDiscovered.Load() {
		return
	}
	showDefinitions, showNamespaces := r.definitionWatch.showLater(), r.namespaceWatch.showLater()
	queued := func() {
		showDefinitions()
		showNamespaces()
	}
	leader := r.leader.Load()
	if leader != nil && !r.leading {
		r.leading = true
		r.watches.startRecordsAndWitnesses(ctx)
	}
	// Asked first, so that the answer holds for the unfinished work that is found next.
	recordsSynced := r.cache.RecordsAndWitnessesSynced()
	r.rebuild()
	unfinished := r.cache.Unfinished()
	r.restoreGoneKinds(unfinished)
	served := r.served(unfinished)
	wanted := r.wantedWatches(served)
	if r.leading && recordsSynced {
		r.rights.Store(new(r.rightsFor(served, wanted)))
	}
	r.watches.set(ctx, wanted)
	r.settled.Store(true)

	// Planning without the records would start their clocks again. But a
	// missing Cleanup CRD must not keep Sexton's finalizer on anything.
	switch {
	case leader == nil:
		queued()
	case recordsSynced:
		(*leader)(served, r.untold, queued)
		r.untold = nil
	}
}

func (r *runner) rebuild() {
	previous := r.Policies()
	next, changed := r.build(previous)
	if next == previous {
		return
	}
	r.publish(next, changed...)
	for _, name := range changed {
		if r.leading && (previous.Namespace(name).Mode > config.Off || next.Namespace(name).Mode > config.Off) {
			r.untold = append(r.untold, name)
		}
	}
}

// restoreGoneKinds brings back, from their records, the CRDs that went before this process started.
func (r *runner) restoreGoneKinds(unfinished map[string]*v1alpha1.Cleanup) {
	for crd, record := range unfinished {
		if record == nil || r.Policies().Named(crd) != nil {
			continue
		}
		if definition := definitionIn(record); definition.Name() == crd {
			r.definitionChanged(&definition, true)
		}
	}
	r.rebuild()
}

// served lists the kinds that need workers.
func (r *runner) served(unfinished map[string]*v1alpha1.Cleanup) []*config.Policy {
	var served []*config.Policy
	for _, p := range r.Policies().All() {
		if _, busy := unfinished[p.Name()]; busy || p.Mode > config.Off && !r.swept(p) {
			served = append(served, p)
		}
	}
	return served
}

func (r *runner) wantedWatches(served []*config.Policy) map[schema.GroupKind]watchSpec {
	wanted := map[schema.GroupKind]watchSpec{}
	for _, p := range served {
		wanted[p.Resource.GroupKind()] = watchSpec{resource: p.Resource, owners: true, named: true}
	}
	if r.leading {
		r.addLeadersWatches(served, wanted)
	}
	// Any replica may be asked whether a clean-up needs an object, and that may be through one of these.
	for _, kind := range r.cache.namedKindsSoFar() {
		if p := r.Policies().Kind(kind); p != nil && !p.Gone && !wanted[kind].owners {
			spec, found := wanted[kind]
			wanted[kind] = watchSpec{resource: p.Resource, named: spec.named, mentioned: true, readOnly: !found}
		}
	}
	return wanted
}

// rightsFor is the access to what the leader watches, and to the whole API group of each kind that is served.
func (r *runner) rightsFor(served []*config.Policy, watches map[schema.GroupKind]watchSpec) rights.Set {
	policies := r.Policies()
	wanted := rights.Set{}
	for _, spec := range watches {
		wanted.Add(policies, spec.access(), spec.resource)
	}
	groups := sets.New[string]()
	for _, p := range served {
		groups.Insert(p.Resource.Group)
	}
	for _, p := range policies.All() {
		if !p.Gone && groups.Has(p.Resource.Group) {
			wanted.Add(policies, rights.Write, p.Resource)
		}
	}
	return wanted
}

func (r *runner) addLeadersWatches(served []*config.Policy, wanted map[schema.GroupKind]watchSpec) {
	for _, p := range served {
		if p.Mode > config.Off {
			r.addWatchesFor(p, wanted)
		}
	}
	for _, resource := range r.Policies().BuiltInResources() {
		if spec, found := wanted[resource.GroupKind()]; !found || spec.narrow {
			wanted[resource.GroupKind()] = watchSpec{resource: resource}
		}
	}
}

// addWatchesFor adds the resources of a kind's dependents, and of what its owners need.
func (r *runner) addWatchesFor(p *config.Policy, wanted map[schema.GroupKind]watchSpec) {
	for _, resource := range r.Reach(p) {
		kind := resource.GroupKind()
		spec, found := wanted[kind]
		if !found || spec.narrow {
			spec = watchSpec{resource: resource, narrow: !p.FollowsReferences(kind)}
		}
		spec.named = spec.named || p.Names(kind)
		wanted[kind] = spec
	}
	for _, resource := range p.NeededResources() {
		if kind := resource.GroupKind(); !wanted[kind].owners && !r.Policies().Gone(kind) {
			wanted[kind] = watchSpec{resource: resource, named: wanted[kind].named || p.Declares(kind)}
		}
	}
}

func (r *runner) keepDiscovering(ctx context.Context) {
	const name = "discovery"
	for ctx.Err() == nil {
		pause := wait.Jitter(rediscovery, 0.1)
		if err := r.discover(); err != nil {
			logr.FromContextOrDiscard(ctx).Error(err, "Cannot discover the API")
			metrics.WatchFailing.WithLabelValues(name).Set(1)
			pause = time.Second
		} else {
			metrics.WatchFailing.DeleteLabelValues(name)
			r.hasDiscovered.Store(true)
			r.changed.raise()
		}
		select {
		case <-ctx.Done():
		case <-r.clock.After(pause):
		}
	}
}
