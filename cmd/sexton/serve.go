package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"sexton.dev/sexton/controllers"
	"sexton.dev/sexton/internal/certs"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/internal/store"
	"sexton.dev/sexton/internal/uninstall"
	"sexton.dev/sexton/internal/version"
	"sexton.dev/sexton/webhook"
)

const (
	// admissionStopTimeout is how long the requests in flight may take once admission stops.
	admissionStopTimeout = 3 * time.Second
	// controllersStopMargin is how long the controllers may take to stop after --graceful-shutdown-timeout.
	controllersStopMargin = 7 * time.Second
)

// serve runs Sexton until ctx ends.
//
// Sexton has two managers, because a manager gives up its lease only after it has stopped its webhook
// and probe servers. With one, the next leader would have to wait for the whole of --shutdown-delay.
func serve(ctx context.Context, o *options) error {
	// Admission, the certificate and the lease must never queue behind the controllers' rate limit.
	config, clients, err := o.connect(noRateLimit)
	if err != nil {
		return err
	}
	username, err := identify(ctx, clients, o.namespace)
	if ctx.Err() != nil {
		return nil // Being told to stop is no failure.
	}
	if err != nil {
		return err
	}
	log := logr.FromContextOrDiscard(ctx)
	log.Info("Starting", "version", version.String(), "user", username, "mode", o.policy.Mode)
	if err := checkAddresses(ctx, o); err != nil {
		return err
	}
	metrics.Register(ctrlmetrics.Registry)
	metrics.BuildInfo.WithLabelValues(version.String()).Set(1)

	c, err := newComponents(ctx, o, config, clients, username)
	if err != nil {
		return err
	}
	admissionManager, err := newAdmissionManager(ctx, o, config, c)
	if err != nil {
		return fmt.Errorf("setting up admission: %w", err)
	}
	controllerManager, err := newControllerManager(ctx, o, config, c)
	if err != nil {
		return fmt.Errorf("setting up the controllers: %w", err)
	}
	return run(ctx, admissionManager, controllerManager, o.clock, o.shutdownDelay.Duration)
}

// components are what the managers run.
type components struct {
	store       *store.Store
	memory      *operator.Memory
	controllers *controllers.Controllers
	webhooks    map[string]http.Handler
	// events and followUps do what the webhooks leave to be done.
	events    *kube.EventRecorder
	followUps *controllers.FollowUpReconciler
	certs     *certs.Keeper
}

// newComponents builds the store, the controllers, the webhooks and their certificate. It starts nothing.
func newComponents(
	ctx context.Context, o *options, config *rest.Config, clients *kube.Clients, username string,
) (*components, error) {
	_, rateLimited, err := o.connect(o.qps)
	if err != nil {
		return nil, err
	}
	c := &components{store: store.NewGranting(rateLimited, o.policy, o.clock)}
	c.memory = operator.NewMemory(c.store)

	c.controllers = controllers.New(c.store, c.memory, o.clock, controllers.Options{
		Namespace:            o.namespace,
		Username:             username,
		WebhookConfiguration: o.webhookConfiguration,
		WebhookURL:           o.webhookURL,
		Workers:              o.workers,
		ReleasesPerMinute:    o.releasesPerMinute,
		RecordTTL:            o.recordTTL.Duration,
		MaxRecords:           o.maxRecords,
		DrainTimeout:         o.drainTimeout.Duration,
	})

	reader := store.NewReader(clients, c.store.Settings.Policies, c.store.Cache, o.clock)
	operators := operator.New(clients, c.memory, username, o.clock)
	protection := protect.Reader{Live: reader, Memory: c.memory, Finder: operators}
	c.events = kube.NewEventRecorder(clients, c.store.Policies, o.namespace, o.clock)
	c.followUps = controllers.NewFollowUpReconciler(protection, o.clock)
	c.webhooks = webhook.New(webhook.Sources{
		Settings:   c.store.Settings,
		Cache:      c.store.Cache,
		Reader:     reader,
		Protection: protection,
		Clients:    clients,
		Clock:      o.clock,
		Events:     c.events,
		FollowUps:  c.followUps,
	}, logr.FromContextOrDiscard(ctx))

	c.certs, err = certs.New(certs.Options{
		Config:               config,
		Clock:                o.clock,
		Namespace:            o.namespace,
		Hosts:                []string{o.webhookHost},
		CertDir:              o.certDir,
		CASecret:             o.caSecret,
		CALifetime:           o.caLifetime.Duration,
		WebhookConfiguration: o.webhookConfiguration,
	})
	return c, err
}

// newAdmissionManager makes the manager of what every replica does: the webhooks,
// their settings and certificate, and the probes. It turns unready when ctx ends.
func newAdmissionManager(ctx context.Context, o *options, config *rest.Config, c *components) (manager.Manager, error) {
	server, err := newWebhookServer(ctx, o.webhookAddress, c.certs)
	if err != nil {
		return nil, err
	}
	mgr, err := manager.New(config, manager.Options{
		Logger:                  logr.FromContextOrDiscard(ctx).WithName("admission"),
		BaseContext:             func() context.Context { return context.WithoutCancel(ctx) },
		WebhookServer:           server,
		HealthProbeBindAddress:  o.probeAddress,
		Metrics:                 noMetrics,
		GracefulShutdownTimeout: new(admissionStopTimeout),
	})
	if err != nil {
		return nil, err
	}
	for path, handler := range c.webhooks {
		mgr.GetWebhookServer().Register(path, closeConnectionsAfter(ctx, handler))
	}

	running := func() error {
		if ctx.Err() != nil {
			return errors.New("shutting down")
		}
		return nil
	}
	// With leader election, registering is the job of a leader that may be another replica.
	registered := c.controllers.Registered
	if o.leaderElect {
		registered = func() error { return nil }
	}
	return mgr, errors.Join(
		mgr.Add(runnable(c.store.Settings.Run)),
		mgr.Add(runnable(c.memory.Run)),
		mgr.Add(runnable(c.events.Send)),
		mgr.Add(c.followUps),
		mgr.Add(c.certs),
		mgr.AddHealthzCheck("ping", healthz.Ping),
		mgr.AddReadyzCheck("running", checker(running)),
		mgr.AddReadyzCheck("settings", checker(c.store.Settings.Ready)),
		mgr.AddReadyzCheck("certificate", checker(c.certs.Ready)),
		mgr.AddReadyzCheck("registration", checker(registered)),
	)
}

func runnable(run func(context.Context)) manager.RunnableFunc {
	return func(ctx context.Context) error {
		run(ctx)
		return nil
	}
}

func checker(check func() error) healthz.Checker {
	return func(*http.Request) error { return check() }
}

// newControllerManager makes the manager that holds the lease and runs the controllers.
// It also serves the metrics, so that the leader's gauges end with its lease.
func newControllerManager(
	ctx context.Context, o *options, config *rest.Config, c *components,
) (manager.Manager, error) {
	mgr, err := manager.New(config, manager.Options{
		Logger:                        logr.FromContextOrDiscard(ctx).WithName("controllers"),
		BaseContext:                   func() context.Context { return context.WithoutCancel(ctx) },
		Metrics:                       metricsOptions(o, c.certs),
		LeaderElection:                o.leaderElect,
		LeaderElectionID:              uninstall.LeaderLease,
		LeaderElectionNamespace:       o.namespace,
		LeaderElectionReleaseOnCancel: true,
		GracefulShutdownTimeout:       new(o.drainTimeout.Duration + controllersStopMargin),
	})
	if err != nil {
		return nil, err
	}
	return mgr, mgr.Add(c.controllers)
}

// run runs both managers until ctx ends or one fails. The controllers stop first, and give up the lease.
// Admission stops once they have, and no sooner than delay after ctx has ended.
func run(
	ctx context.Context, admission, controllers manager.Runnable, clock clock.WithDelayedExecution, delay time.Duration,
) error {
	log := logr.FromContextOrDiscard(ctx)
	admissionCtx, stopAdmission := context.WithCancel(context.WithoutCancel(ctx))
	defer stopAdmission()
	controllersCtx, stopControllers := context.WithCancel(ctx)
	defer stopControllers()

	delayPassed := make(chan struct{})
	defer context.AfterFunc(ctx, func() {
		log.Info("Shutting down")
		clock.AfterFunc(delay, func() { close(delayPassed) })
	})()

	admissionEnded := make(chan error, 1)
	go func() {
		admissionEnded <- admission.Start(admissionCtx)
		stopControllers()
	}()
	// A lost lease ends Sexton at once, since another leader may already be at work.
	if err := controllers.Start(controllersCtx); err != nil && controllersCtx.Err() == nil {
		return err
	}

	select {
	case err := <-admissionEnded:
		return err
	case <-delayPassed:
	}
	stopAdmission()
	if err := <-admissionEnded; err != nil {
		log.Error(err, "Closing connections that are still in use")
	}
	return nil
}
