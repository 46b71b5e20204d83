package store

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/metrics"
)

const (
	// tick is how often Run looks for work that has ended, which no event announces.
	tick          = 2 * time.Second
	settlingPause = 20 * time.Millisecond
	rediscovery   = 5 * time.Minute
)

// A Leader is told of the kinds that need workers, and of the namespaces whose opt-in
// changed. It must not block, and calls queued once it has queued the work that they call for.
type Leader func(served []*config.Policy, namespaces []string, queued func())

// Run keeps the settings and the cache current until ctx ends. Every replica
// watches the settings and the owners; dependents, witnesses and records wait for Lead.
func (s *Settings) Run(ctx context.Context) {
	r := &runner{
		Settings: s, watches: NewWatches(s.cache),
		definitionHealth: NewHealth(ctx, kube.CRDs.String(), s.clock).Deferred(s.wake),
		namespaceHealth:  NewHealth(ctx, kube.Namespaces.String(), s.clock).Deferred(s.wake),
	}
	defer r.watches.Wait()
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() { s.definitionFeed().Run(ctx, r.definitionHealth) })
	group.Go(func() { s.namespaceFeed().Run(ctx, r.namespaceHealth) })
	group.Go(func() { r.keepDiscovering(ctx) })

	for {
		interval := tick
		if !r.step(ctx) {
			interval = settlingPause
		}
		select {
		case <-ctx.Done():
			return
		case <-s.changed:
		case <-s.clock.After(interval):
		}
	}
}

// Lead makes Run watch everything that the controllers need.
func (s *Settings) Lead(leader Leader) {
	s.leader.Store(&leader)
	s.wake()
}

// Ready returns nil once the settings are known.
func (s *Settings) Ready() error {
	if s.settled.Load() {
		return nil
	}
	_, definitions := s.definitions.State()
	_, namespaces := s.namespaces.State()
	return errors.Join(errors.New("the CRDs and namespaces have not been read yet"), definitions, namespaces)
}

func (s *Settings) wake() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// runner is the state of Run.
type runner struct {
	*Settings
	watches                           *Watches
	definitionHealth, namespaceHealth *Health
	hasDiscovered                     atomic.Bool
	leading                           bool
	// untold are the namespaces that have changed since the leader was last told.
	untold []string
}

// step acts on what has changed. It returns false while the first lists are not in.
func (r *runner) step(ctx context.Context) bool {
	definitions, _ := r.definitions.State()
	namespaces, _ := r.namespaces.State()
	if !definitions || !namespaces || !r.hasDiscovered.Load() {
		return false
	}
	showDefinitions, showNamespaces := r.definitionHealth.Reached(), r.namespaceHealth.Reached()
	queued := func() {
		showDefinitions()
		showNamespaces()
	}
	leader := r.leader.Load()
	if leader != nil && !r.leading {
		r.leading = true
		r.watches.StartTraces(ctx)
	}
	r.rebuild()
	unfinished := r.cache.Unfinished()
	r.recall(unfinished)
	served := r.served(unfinished)
	r.watches.Set(ctx, r.wants(served))
	r.settled.Store(true)
	if leader == nil {
		queued()
		return true
	}
	// Planning without the records would start their clocks again. But a
	// missing Cleanup CRD must not keep Sexton's finalizer on anything.
	if !r.cache.RecordsAndWitnessesSynced() {
		return false
	}
	(*leader)(served, r.untold, queued)
	r.untold = nil
	return true
}

func (r *runner) rebuild() {
	previous := r.Policies()
	next, changed := r.build(previous)
	if next == previous {
		return
	}
	r.publish(next)
	for _, name := range changed {
		if r.leading && (previous.Namespace(name).Mode > config.Off || next.Namespace(name).Mode > config.Off) {
			r.untold = append(r.untold, name)
		}
	}
}

// recall brings back, from their records, the CRDs that went before this process started.
func (r *runner) recall(unfinished map[string]*v1alpha1.Cleanup) {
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

func (r *runner) wants(served []*config.Policy) map[schema.GroupKind]Want {
	wants := map[schema.GroupKind]Want{}
	for _, p := range served {
		wants[p.Resource.GroupKind()] = Want{Resource: p.Resource, Owners: true, Named: true}
	}
	for _, p := range served {
		if !r.leading || p.Mode == config.Off {
			continue
		}
		for _, resource := range r.Reach(p) {
			kind := resource.GroupKind()
			if w, wanted := wants[kind]; !wanted || w.Narrow {
				wants[kind] = Want{Resource: resource, Narrow: !p.FollowsReferences(kind), Named: p.Names(kind)}
			} else if p.Names(kind) {
				w.Named = true
				wants[kind] = w
			}
		}
		for _, resource := range p.NeededResources() {
			if kind := resource.GroupKind(); !wants[kind].Owners && !r.Policies().Gone(kind) {
				wants[kind] = Want{Resource: resource, Named: true}
			}
		}
	}
	for _, resource := range r.Policies().Searched() {
		if w, wanted := wants[resource.GroupKind()]; r.leading && (!wanted || w.Narrow) {
			wants[resource.GroupKind()] = Want{Resource: resource}
		}
	}
	return wants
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
			r.wake()
		}
		select {
		case <-ctx.Done():
		case <-r.clock.After(pause):
		}
	}
}
