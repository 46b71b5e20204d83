// Package controllers decides when the engine runs: one reconciler for each of
// kinds, owners, links, needs, strays, records and the webhook's registration.
package controllers

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/internal/act"
	"sexton.dev/sexton/internal/blocker"
	"sexton.dev/sexton/internal/cache"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/engine"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/observe"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/settings"
)

// Options configure the controllers.
type Options struct {
	// Namespace and Username are Sexton's own.
	Namespace, Username string
	// WebhookConfiguration names the object to fill in. With WebhookURL, it is also created.
	WebhookConfiguration, WebhookURL string
	// Workers is the concurrency of linking, which all kinds share.
	Workers           int
	ReleasesPerMinute int
	RecordTTL         time.Duration
	MaxRecords        int
	// DrainTimeout is how long collections that have begun may take after Start's context ends.
	DrainTimeout time.Duration
}

// Controllers run on the leader. They are a controller-runtime Runnable.
type Controllers struct {
	options Options
	clock   clock.WithTicker
	clients *cluster.Clients

	settings *settings.Settings
	cache    *cache.Cache
	reader   *observe.Reader
	blockers *blocker.Diagnoser
	progress *operator.Progress

	actor  *act.Actor
	events *act.Events
	engine *engine.Engine

	kinds  kinds
	links  *pool[object.Key]
	needs  *pool[object.Key]
	strays *pool[visit]
	// strayPages counts the requests beyond the first that the search's lists took, each of which costs it a turn.
	strayPages atomic.Int64
	// registration has one key, which stands for the webhook configuration.
	registration *pool[struct{}]
	registrar    registrar
	guarded      atomic.Pointer[accounts]
	registered   atomic.Bool
	// cannotRefuse is true while the validating configuration is missing.
	cannotRefuse atomic.Bool
	draining     atomic.Bool
}

// Setup makes the controllers. The observer's settings must run until Start has returned.
func Setup(clients *cluster.Clients, observer *observe.Observer, clock clock.WithTicker, options Options) *Controllers {
	c := &Controllers{
		options: options, clock: clock, clients: clients,
		settings: observer.Settings, cache: observer.Cache, reader: observer.Reader, blockers: observer.Blockers, progress: observer.Operators.Progress,
		actor:  act.New(clients, options.Username, options.Namespace, observer.Blockers, clock),
		events: act.NewEvents(clients, options.Namespace, clock),
	}
	c.engine = engine.New(observer, c.actor, c.events, engine.Options{Clock: clock, ReleasesPerMinute: options.ReleasesPerMinute})
	c.kinds.changed = make(chan struct{}, 1)
	return c
}

// Registered returns nil once the webhook configuration has been filled in.
func (c *Controllers) Registered() error {
	if !c.registered.Load() {
		return errors.New("the webhook is not registered yet")
	}
	return nil
}

// Start runs until ctx ends, and then finishes the collections that have begun.
func (c *Controllers) Start(ctx context.Context) error {
	log := logr.FromContextOrDiscard(ctx)
	// Writes outlive ctx, so that none is cut off halfway.
	working, stopWorking := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWorking()

	c.links = startPool(ctx, c.clock, "links", c.options.Workers, c.engine.Dependent)
	c.needs = startPool(ctx, c.clock, "needs", c.options.Workers, c.engine.Needed)
	c.strays = startPool(ctx, c.clock, "strays", strayWorkers, c.reconcileStray)
	c.registration = startPool(ctx, c.clock, "registration", 1, c.register)
	var loops, senders sync.WaitGroup
	senders.Go(func() { c.events.Send(working) })
	senders.Go(func() { c.expireExemptions(working) })
	loops.Go(func() { c.reconcileKinds(ctx, working) })
	loops.Go(func() { c.followRegistration(ctx, cluster.MutatingWebhooks) })
	loops.Go(func() { c.followRegistration(ctx, cluster.ValidatingWebhooks) })
	loops.Go(func() { c.keepRecords(ctx) })
	loops.Go(func() { c.searchForStrays(ctx) })
	loops.Go(func() { c.rouse(ctx) })
	loops.Go(func() { c.keepHouse(ctx) })
	loops.Go(func() { c.followUnowned(ctx, working) })
	loops.Go(func() { c.followTeardowns(ctx) })
	c.cache.Listen(cache.Listener{
		Object: func(before, after *object.Meta) {
			c.progress.Note(before, after)
			c.objectChanged(before, after)
			if after == nil {
				c.engine.AuditNeeded(ctx, before)
			}
		},
		Owner: c.ownerTouched, Unreadable: c.unreadable(ctx),
	})
	c.settings.Lead(c.kinds.offer)
	log.Info("Leading")

	<-ctx.Done()
	c.draining.Store(true)
	if !c.drain() {
		log.Info("Leaving collections to the next leader", "timeout", c.options.DrainTimeout.String())
	}
	loops.Wait()
	c.links.stop()
	c.needs.stop()
	c.strays.stop()
	c.registration.stop()
	c.stopKinds(func(*kind) bool { return true })

	tidying, cancel := context.WithTimeout(working, 3*time.Second)
	defer cancel()
	if err := c.actor.EndExemptions(tidying); err != nil {
		log.Error(err, "Leaving a webhook bypass to the next leader")
	}
	stopWorking()
	senders.Wait()
	return nil
}

// drain waits until no step is running and no collection is half done, and reports whether that happened in time.
func (c *Controllers) drain() bool {
	for deadline := c.clock.Now().Add(c.options.DrainTimeout); c.clock.Now().Before(deadline); c.clock.Sleep(20 * time.Millisecond) {
		busy := c.kinds.steps.Load() > 0
		c.engine.EachSummary(func(s *engine.Summary) { busy = busy || s.Collecting })
		if !busy {
			return true
		}
	}
	return false
}
