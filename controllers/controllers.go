// Package controllers decides when Sexton acts. Each controller-runtime Reconciler has
// a file of its own, and routing.go turns the store's changes into requests for them.
package controllers

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/internal/builtin"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/internal/store"
)

// Options configure the controllers.
type Options struct {
	// Namespace and Username are Sexton's own.
	Namespace, Username string
	// WebhookConfiguration names the objects to fill in. With WebhookURL, they are also created.
	WebhookConfiguration, WebhookURL string
	// Workers is the concurrency of the controllers that all kinds share.
	Workers           int
	ReleasesPerMinute int
	RecordTTL         time.Duration
	MaxRecords        int
	// DrainTimeout is how long collections that have begun may take after Start's context ends.
	DrainTimeout time.Duration
}

// shared is what the Reconcilers work with.
type shared struct {
	Options
	clock      clock.WithTicker
	clients    *kube.Clients
	store      *store.Store
	memory     *operator.Memory
	learner    *operator.Learner
	operators  *operator.Finder
	protection protect.Reader
	diagnoser  *bypass.Diagnoser
	writer     *bypass.Writer
	events     *kube.EventRecorder
	deletions  *deletion.Runner
	limiter    *writeLimiter
	drain      drain

	// Each controller is also its queue, to which the others add.
	kinds          *runningController[singleton]
	owners         ownerControllers
	dependents     *runningController[object.Key]
	needed         *runningController[object.Key]
	builtIns       *runningController[builtin.Key]
	namespaces     *runningController[string]
	records        *runningController[singleton]
	strays         *runningController[strayRequest]
	configurations *runningController[singleton]
	bypasses       *runningController[singleton]
	learning       *runningController[operator.Request]
	grants         *runningController[rightsRequest]
}

// singleton is the one request of a Reconciler that looks at everything at once.
type singleton struct{}

// Controllers run on the leader. They are a controller-runtime Runnable.
type Controllers struct {
	*shared
	kind          *KindReconciler
	neededObject  *NeededReconciler
	namespace     *NamespaceReconciler
	configuration *WebhookConfigurationReconciler
}

// New makes the controllers. The store and the memory must run until Start has returned.
func New(objects *store.Store, memory *operator.Memory, clock clock.WithTicker, options Options) *Controllers {
	clients := objects.Live.Clients
	s := &shared{
		Options:   options,
		clock:     clock,
		clients:   clients,
		store:     objects,
		memory:    memory,
		operators: operator.New(clients, memory, options.Username, clock),
		diagnoser: bypass.NewDiagnoser(clients, objects.Policies, options.Username, clock),
		events:    kube.NewEventRecorder(clients, objects.Policies, options.Namespace, clock),
		limiter:   newWriteLimiter(clock),
		drain:     drain{stepEnded: make(chan struct{}, 1)},
	}
	s.protection = protect.Reader{Live: objects.Live, Memory: memory, Finder: s.operators}
	s.writer = bypass.NewWriter(s.diagnoser, s.events)
	s.deletions = deletion.NewRunner(deletion.Options{
		Reader:            deletion.NewReader(objects, s.operators, s.diagnoser),
		Writer:            s.writer,
		Events:            s.events,
		Clock:             clock,
		Home:              options.Namespace,
		ReleasesPerMinute: options.ReleasesPerMinute,
		MaxRecords:        options.MaxRecords,
	})
	configuration := &WebhookConfigurationReconciler{shared: s}
	return &Controllers{
		shared:        s,
		kind:          &KindReconciler{shared: s},
		neededObject:  &NeededReconciler{shared: s, holds: map[object.Key]protect.NeededHold{}},
		namespace:     newNamespaceReconciler(s, configuration),
		configuration: configuration,
	}
}

// Registered returns nil once the webhook configurations have been filled in.
func (c *Controllers) Registered() error {
	if !c.configuration.registered.Load() {
		return errors.New("the webhook is not registered yet")
	}
	return nil
}

// Start runs until ctx ends, and then finishes the collections that have begun.
func (c *Controllers) Start(ctx context.Context) error {
	log := logr.FromContextOrDiscard(ctx)
	// Deletions outlive ctx, so that none is cut off halfway.
	working, stopWorking := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWorking()
	c.kind.working = working

	const fewWorkers = 4
	builtIn := &BuiltInReconciler{shared: c.shared, since: c.clock.Now()}
	c.kinds = newController("kinds", 1, c.clock, c.kind)
	c.dependents = newController("links", c.Workers, c.clock, &DependentReconciler{c.shared})
	c.needed = newController("needs", c.Workers, c.clock, c.neededObject)
	c.builtIns = newController("builtin", fewWorkers, c.clock, builtIn)
	c.namespaces = newController("namespaces", c.Workers, c.clock, c.namespace)
	c.records = newController("records", 1, c.clock, &RecordReconciler{c.shared})
	c.strays = newController("strays", fewWorkers, c.clock, &StrayReconciler{shared: c.shared})
	c.configurations = newController("registration", 1, c.clock, c.configuration)
	c.bypasses = newController("bypasses", 1, c.clock, &BypassReconciler{shared: c.shared})
	c.learning = newController("operators", 1, c.clock, newOperatorReconciler(c.shared))
	ownRights := &RightsReconciler{shared: c.shared}
	c.grants = newController("rights", fewWorkers, c.clock, ownRights)
	c.learner = operator.NewLearner(c.memory, c.Username, c.clock, c.learning.AddAfter)

	var untilStop, untilDrained sync.WaitGroup
	untilStop.Go(func() { c.kinds.run(ctx) })
	untilStop.Go(func() { c.dependents.run(ctx) })
	untilStop.Go(func() { c.needed.run(ctx) })
	untilStop.Go(func() { c.namespaces.run(ctx) })
	untilStop.Go(func() { c.records.run(ctx) })
	untilStop.Go(func() { c.strays.run(ctx) })
	untilStop.Go(func() { c.learning.run(ctx) })
	untilStop.Go(func() { c.configurations.run(ctx) })
	untilStop.Go(func() { c.configuration.watch(ctx, kube.MutatingWebhooks) })
	untilStop.Go(func() { c.configuration.watch(ctx, kube.ValidatingWebhooks) })
	untilStop.Go(func() { c.grants.run(ctx) })
	untilStop.Go(func() { ownRights.watch(ctx) })
	untilDrained.Go(func() { c.builtIns.run(working) })
	untilDrained.Go(func() { c.bypasses.run(working) })
	untilDrained.Go(func() { c.events.Send(working) })
	c.route(ctx)
	metrics.Gauges.ReadFrom(c.collectGauges)
	log.Info("Leading")

	<-ctx.Done()
	if !c.drain.wait(c.deletions, c.clock.After(c.DrainTimeout)) {
		log.Info("Leaving collections to the next leader", "timeout", c.DrainTimeout.String())
	}
	untilStop.Wait()
	c.kind.stopKinds(ctx, nil)

	tidying, cancel := context.WithTimeout(working, 3*time.Second)
	defer cancel()
	if err := c.writer.Exemptions.End(tidying); err != nil {
		log.Error(err, "Leaving a webhook bypass to the next leader")
	}
	stopWorking()
	untilDrained.Wait()
	return nil
}

// A drain lets the collections that have begun finish before Sexton stops.
type drain struct {
	begun atomic.Bool
	// steps counts the steps of deletions that are in flight.
	steps atomic.Int64
	// stepEnded has room for one signal.
	stepEnded chan struct{}
}

// step counts a step as in flight until the function that it returns is called.
func (d *drain) step() (end func()) {
	d.steps.Add(1)
	return func() {
		d.steps.Add(-1)
		select {
		case d.stepEnded <- struct{}{}:
		default:
		}
	}
}

// wait waits until no step is running and no collection is half done, and reports whether that came before the timeout.
func (d *drain) wait(deletions *deletion.Runner, timeout <-chan time.Time) bool {
	d.begun.Store(true)
	for {
		busy := d.steps.Load() > 0
		deletions.EachSummary(func(s *deletion.Summary) { busy = busy || s.Collecting })
		if !busy {
			return true
		}
		select {
		case <-d.stepEnded:
		case <-timeout:
			return false
		}
	}
}
