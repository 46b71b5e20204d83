package observe

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

const (
	// tick is how often Run looks for work that has ended, which no event announces.
	tick = 2 * time.Second
	// afterGone is how long a kind is served after its CRD has gone, for the last sweeps.
	afterGone     = 30 * time.Second
	rediscovery   = 5 * time.Minute
	settlingPause = 20 * time.Millisecond
)

// Run keeps the caches current until ctx ends. Every replica watches the
// settings and the owners; dependents, witnesses and records wait for Lead.
func (o *Observer) Run(ctx context.Context) {
	r := &runner{Observer: o, watches: map[schema.GroupKind]*running{}}
	defer r.group.Wait()
	definitions, namespaces := r.hold(ctx, &r.definitionsAt, cluster.Definitions), r.hold(ctx, &r.namespacesAt, cluster.Namespaces)
	r.group.Go(func() { o.definitionFeed().run(ctx, definitions) })
	r.group.Go(func() { o.namespaceFeed().run(ctx, namespaces) })
	r.group.Go(func() { r.keepDiscovering(ctx) })

	for {
		interval := tick
		if err := r.step(ctx); err != nil {
			interval = settlingPause
		}
		select {
		case <-ctx.Done():
			return
		case <-o.changed:
		case <-time.After(interval):
		}
	}
}

// Lead makes Run watch everything that the controllers need, and tell listener of it.
func (o *Observer) Lead(listener Listener) {
	o.listener.Store(&listener)
	o.poke()
}

// Ready returns nil once the settings are known.
func (o *Observer) Ready() error {
	if o.settled.Load() {
		return nil
	}
	_, definitions := o.settings.definitions.state()
	_, namespaces := o.settings.namespaces.state()
	return errors.Join(errors.New("the CRDs and namespaces have not been read yet"), definitions, namespaces)
}

// runner is the state of Run.
type runner struct {
	*Observer
	group      sync.WaitGroup
	watches    map[schema.GroupKind]*running
	leading    bool
	discovered atomic.Bool
	// namespaces have changed since the listener was last told.
	namespaces []string

	definitionsAt, namespacesAt heldVersion
}

// A heldVersion is one that a feed has reached, and that Run has yet to act on.
type heldVersion struct {
	latest atomic.Value
	show   func(string)
}

// take returns a function that shows the version reached by now.
func (h *heldVersion) take() func() {
	version, _ := h.latest.Load().(string)
	return func() { h.show(version) }
}

func (r *runner) hold(ctx context.Context, held *heldVersion, resource *object.Resource) *health {
	h := newHealth(ctx, resource.String())
	held.show = h.showVersion
	h.reached = func(version string) {
		held.latest.Store(version)
		r.poke()
	}
	return h
}

var errSettling = errors.New("the first lists are not in yet")

func (r *runner) step(ctx context.Context) error {
	definitions, _ := r.settings.definitions.state()
	namespaces, _ := r.settings.namespaces.state()
	if !definitions || !namespaces || !r.discovered.Load() {
		return errSettling
	}
	showDefinitions, showNamespaces := r.definitionsAt.take(), r.namespacesAt.take()
	queued := func() {
		showDefinitions()
		showNamespaces()
	}
	listener := r.listener.Load()
	if listener != nil && !r.leading {
		r.leading = true
		records, witnesses := newHealth(ctx, cluster.Records.String()), newHealth(ctx, "witnesses")
		r.group.Go(func() { r.recordFeed(records.unreadable).run(ctx, records) })
		r.group.Go(func() { r.witnessFeed("").run(ctx, witnesses) })
	}
	r.rebuild()
	unfinished := r.unfinished()
	r.rebuild()
	served := r.served(unfinished)
	r.watch(ctx, r.wants(served))
	r.settled.Store(true)
	if listener == nil {
		queued()
		return nil
	}
	// Planning without the records would start their clocks again. But a
	// missing Cleanup CRD must not keep Sexton's finalizer on anything.
	if !r.tracesListed() {
		return errSettling
	}
	listener.Policies(served, r.namespaces, queued)
	r.namespaces = nil
	return nil
}

func (r *runner) rebuild() {
	previous := r.Policies()
	next, changed := r.settings.build(previous, r.options)
	if next == previous {
		return
	}
	r.publish(next)
	for _, name := range changed {
		if r.leading && (previous.Namespace(name).Stance > policy.Off || next.Namespace(name).Stance > policy.Off) {
			r.namespaces = append(r.namespaces, name)
		}
	}
}

// unfinished returns the CRDs that have an open record or a witness, and brings back those that have gone.
func (r *runner) unfinished() map[string]bool {
	crds := map[string]bool{}
	for _, record := range r.records.values() {
		if crd := record.Spec.CRD; open(record) && !crds[crd] {
			crds[crd] = true
			if definition := definitionIn(record); r.Policies().Named(crd) == nil && definition.Name() == crd {
				r.settings.bury(definition)
			}
		}
	}
	for _, witness := range r.witnesses.values() {
		if owner, ok := r.witnessedOwner(witness); ok {
			crds[owner.Resource.String()] = true
		}
	}
	return crds
}

// served lists the kinds that need workers.
func (r *runner) served(unfinished map[string]bool) []*policy.Policy {
	var served []*policy.Policy
	for _, p := range r.Policies().All() {
		if unfinished[p.Name()] || p.Stance > policy.Off && (!p.Gone || r.settings.sinceGone(p.Name()) < afterGone) {
			served = append(served, p)
		}
	}
	return served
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
			r.discovered.Store(true)
			r.poke()
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// Follow calls changed whenever one cluster-scoped object does, until ctx ends.
func (o *Observer) Follow(ctx context.Context, resource *object.Resource, name string, changed func()) {
	feed[string]{
		source: sourceOf(o.clients.Objects(resource, ""), named(name)),
		trim:   func(obj runtime.Object) (string, bool) { return metadataOf(obj).GetResourceVersion(), true },
		sink:   newMirror(func(string) string { return name }, func(string, bool) { changed() }),
	}.run(ctx, newHealth(ctx, resource.String()+"/"+name))
}
