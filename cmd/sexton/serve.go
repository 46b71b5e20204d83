package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"sexton.dev/sexton/controllers"
	"sexton.dev/sexton/internal/certs"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/internal/store"
	"sexton.dev/sexton/internal/uninstall"
	"sexton.dev/sexton/internal/version"
	"sexton.dev/sexton/webhook"
)

// serve runs Sexton until ctx ends. Then it turns unready, finishes the work
// in flight, gives up the lease, and stops serving admission last.
func serve(ctx context.Context, o *options) error {
	log := logr.FromContextOrDiscard(ctx)
	// Admission, the certificate and the lease must never queue behind the controller's rate limit.
	config, unlimited, err := o.connect(0)
	if err != nil {
		return err
	}
	_, limited, err := o.connect(o.qps)
	if err != nil {
		return err
	}
	self, err := identify(ctx, unlimited, o.namespace)
	if ctx.Err() != nil {
		return nil // Being told to stop is no failure.
	} else if err != nil {
		return err
	}
	log.Info("Starting", "version", version.String(), "user", self, "mode", o.policy.Mode)
	metrics.Register(ctrlmetrics.Registry)
	metrics.BuildInfo.WithLabelValues(version.String()).Set(1)

	objects := store.New(limited, o.policy, o.clock)
	keeper, err := certs.New(certs.Options{
		Config: config, Clock: o.clock, Namespace: o.namespace, Hosts: []string{o.webhookHost}, WebhookConfiguration: o.webhookConfiguration,
		CertDir: o.certDir, CASecret: o.caSecret, CALifetime: o.caLifetime.Duration,
	})
	if err != nil {
		return err
	}
	leader := controllers.New(objects, o.clock, controllers.Options{
		Namespace: o.namespace, Username: self, WebhookConfiguration: o.webhookConfiguration, WebhookURL: o.webhookURL,
		Workers: o.workers, ReleasesPerMinute: o.releasesPerMinute, RecordTTL: o.recordTTL.Duration, MaxRecords: o.maxRecords,
		DrainTimeout: o.drainTimeout.Duration,
	})
	mgr, err := newManager(config, o, keeper)
	if err == nil {
		err = mgr.Add(manager.RunnableFunc(func(ctx context.Context) error { return leader.Start(logr.NewContext(ctx, log)) }))
	}
	if err != nil {
		return fmt.Errorf("setting up the manager: %w", err)
	}

	var stopping atomic.Bool
	ready := func() error {
		switch {
		case stopping.Load():
			return errors.New("shutting down")
		case o.leaderElect:
			return errors.Join(objects.Settings.Ready(), keeper.Ready())
		}
		return errors.Join(objects.Settings.Ready(), keeper.Ready(), leader.Registered())
	}
	reader := store.NewReader(unlimited, objects.Settings.Policies, objects.Cache, o.clock)
	operators := operator.New(unlimited, objects.Settings.Policies, objects.Cache.Tables, self, o.clock)
	handler := webhook.Setup(webhook.Sources{
		Settings: objects.Settings, Cache: objects.Cache, Clients: unlimited, Clock: o.clock,
		Reader: reader, Teardowns: protect.NewTeardownReader(reader, operators),
	}, log)
	admission, err := listen("admission", o.webhookAddress, closingOnce(&stopping, handler), keeper.GetCertificate, log)
	if err != nil {
		return fmt.Errorf("--webhook-bind-address: %w", err)
	}
	probes, err := listen("probes", o.probeAddress, probeHandler(ready), nil, log)
	if err != nil {
		return fmt.Errorf("--health-probe-bind-address: %w", err)
	}

	// What admission needs outlives ctx. If any of it fails, everything stops.
	lasting, stopLasting := context.WithCancel(context.WithoutCancel(ctx))
	defer stopLasting()
	group, lasting := errgroup.WithContext(lasting)
	group.Go(func() error { objects.Settings.Run(lasting); return nil })
	group.Go(func() error { return keeper.Start(lasting) })
	group.Go(func() error { return admission.Start(lasting) })
	group.Go(func() error { return probes.Start(lasting) })

	leading, stopLeading := context.WithCancel(lasting)
	defer stopLeading()
	delayed := make(chan struct{})
	defer context.AfterFunc(ctx, func() {
		log.Info("Shutting down")
		stopping.Store(true)
		stopLeading()
		o.clock.AfterFunc(o.shutdownDelay.Duration, func() { close(delayed) })
	})()
	// A lost lease ends here at once, with an error: another leader may already be at work.
	if err := mgr.Start(leading); err != nil && ctx.Err() == nil {
		return err
	}
	select {
	case <-delayed:
	case <-lasting.Done():
	}
	stopLasting()
	return group.Wait()
}

// newManager makes the manager, which here holds the lease and serves the metrics.
func newManager(config *rest.Config, o *options, keeper *certs.Keeper) (manager.Manager, error) {
	serving := metricsserver.Options{BindAddress: o.metricsAddress, SecureServing: o.metricsSecure}
	if o.metricsSecure {
		serving.FilterProvider = onlyScrapers
		serving.TLSOpts = []func(*tls.Config){func(c *tls.Config) { c.GetCertificate = keeper.GetCertificate }}
	}
	return manager.New(config, manager.Options{
		Metrics:                       serving,
		LeaderElection:                o.leaderElect,
		LeaderElectionID:              uninstall.LeaderLease,
		LeaderElectionNamespace:       o.namespace,
		LeaderElectionReleaseOnCancel: true,
		GracefulShutdownTimeout:       new(o.drainTimeout.Duration + 7*time.Second),
	})
}
