package controllers

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

// kinds are those that have workers. Each has its own queue, so that one's backlog never delays another.
type kinds struct {
	mu      sync.RWMutex
	running map[schema.GroupKind]*kind
	// served, namespaces and queued are what the settings last offered.
	served     []*policy.Policy
	namespaces []string
	queued     func()
	changed    chan struct{}
	// steps counts those in flight.
	steps atomic.Int64
}

type kind struct {
	*pool[types.UID]
	// makingWay is true once the owners have been queued for link.AddedFirst.
	makingWay atomic.Bool
	// These belong to reconcileKinds.
	policy      *policy.Policy
	fingerprint string
	resynced    time.Time
}

func (k *kinds) offer(served []*policy.Policy, namespaces []string, queued func()) {
	k.mu.Lock()
	k.served, k.namespaces, k.queued = served, append(k.namespaces, namespaces...), queued
	k.mu.Unlock()
	select {
	case k.changed <- struct{}{}:
	default:
	}
}

func (k *kinds) get(gk schema.GroupKind) *kind {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.running[gk]
}

// reconcileKinds starts and stops each kind's workers with its opt-in, until
// ctx ends. The workers run under working. The settings' offers come every
// few seconds even if nothing changes, which is what times the resyncs.
func (c *Controllers) reconcileKinds(ctx, working context.Context) {
	var previous *policy.Set
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.kinds.changed:
		}
		c.kinds.mu.Lock()
		served, namespaces, queued := c.kinds.served, c.kinds.namespaces, c.kinds.queued
		c.kinds.namespaces = nil
		c.kinds.mu.Unlock()

		wanted := map[string]bool{}
		changed := false
		for _, p := range served {
			wanted[p.Name()] = true
			changed = c.serve(working, p) || changed
		}
		c.stopKinds(func(k *kind) bool { return !wanted[k.policy.Name()] })
		if changed || len(namespaces) > 0 {
			c.revisit(changed, namespaces)
		}
		if current := c.settings.Policies(); current != previous {
			c.settingsChanged(ctx, previous, current, namespaces)
			previous = current
		}
		queued()
	}
}

// serve starts or updates a kind, and reports whether its policy is new.
func (c *Controllers) serve(ctx context.Context, p *policy.Policy) bool {
	k := c.kinds.get(p.Resource.GroupKind())
	if k == nil {
		k = c.startKind(ctx, p)
	}
	changed := k.policy != p && p.Fingerprint() != k.fingerprint
	if k.policy = p; changed {
		k.fingerprint = p.Fingerprint()
		k.resize(p.Workers)
		metrics.KindWorkers.WithLabelValues(p.Name()).Set(float64(p.Workers))
		logr.FromContextOrDiscard(ctx).Info("Serving a kind", "kind", p.Name(), "mode", p.Mode.Shown(), "workers", p.Workers)
	}
	if changed || c.clock.Since(k.resynced) >= p.Resync {
		k.resynced = c.clock.Now()
		for _, uid := range c.cache.Known(p) {
			k.Add(uid)
			if owner, found := c.cache.Object(uid); found {
				c.relink(owner)
			}
		}
	}
	return changed
}

func (c *Controllers) startKind(ctx context.Context, p *policy.Policy) *kind {
	since := c.clock.Now()
	k := &kind{pool: startPool(ctx, c.clock, p.Name(), p.Workers, func(ctx context.Context, owner types.UID) (time.Duration, error) {
		c.kinds.steps.Add(1)
		defer c.kinds.steps.Add(-1)
		if c.draining.Load() && !c.engine.Summary(owner).Collecting {
			return 0, nil
		}
		if _, known := c.cache.Owner(owner); !known && !c.cache.Listed(p.Resource.GroupKind()) {
			return time.Second, nil // Whether it has gone cannot be told yet.
		}
		return c.engine.Owner(ctx, owner, since)
	})}
	c.kinds.mu.Lock()
	defer c.kinds.mu.Unlock()
	if c.kinds.running == nil {
		c.kinds.running = map[schema.GroupKind]*kind{}
	}
	c.kinds.running[p.Resource.GroupKind()] = k
	return k
}

func (c *Controllers) stopKinds(ended func(*kind) bool) {
	var stopping []*kind
	c.kinds.mu.Lock()
	for gk, k := range c.kinds.running {
		if ended(k) {
			stopping = append(stopping, k)
			delete(c.kinds.running, gk)
		}
	}
	c.kinds.mu.Unlock()
	for _, k := range stopping {
		k.stop()
		name := k.policy.Name()
		c.engine.Forget(name)
		metrics.KindWorkers.Delete(prometheus.Labels{"kind": name})
		c.queueStray(stray{finalizersOf: name})
		k.log.Info("Stopped serving a kind")
	}
}

// revisit queues what a change of settings bears on: everything in some namespaces, and, if marked is set, every link.
func (c *Controllers) revisit(marked bool, namespaces []string) {
	changed := sets.New(namespaces...)
	objects := c.cache.Objects(func(m *object.Meta) bool { return changed.Has(m.Namespace) || marked && link.Marked(m) })
	if len(changed) > 0 {
		objects = append(objects, c.cache.Shelved(changed)...)
	}
	for _, m := range objects {
		c.objectChanged(nil, m)
	}
}
