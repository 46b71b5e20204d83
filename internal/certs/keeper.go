// Package certs keeps the webhook's serving certificate, and the API server's
// trust in it, up to date.
//
// A rotation fails no request because it takes three steps, on every replica
// and with no leader: add the new authority to the caBundle, wait for every API
// server to notice, and only then serve the new certificate. Earlier
// authorities stay in the bundle, since another replica may still depend on one.
package certs

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
)

const (
	// settleTime is how long a bundle must have trusted a certificate before it
	// replaces one that works. It covers the lag of the API servers' own watches.
	settleTime = 2 * time.Second
	// A step reads only memory and local files unless something has changed.
	restInterval    = time.Second
	startupInterval = 50 * time.Millisecond
	startupPeriod   = 10 * time.Second
)

var errNoCertificate = errors.New("there is no serving certificate yet")

// Options say where the certificate comes from and who must trust it.
type Options struct {
	Config *rest.Config
	Clock  clock.Clock
	// Namespace holds CASecret.
	Namespace string
	// Hosts are the DNS names or IP addresses at which the API server calls the webhook.
	Hosts []string
	// CertDir holds tls.crt, tls.key and usually ca.crt. If it is empty, the
	// built-in authority signs the certificate.
	CertDir string
	// CASecret names the Secret in which the replicas share the built-in authority.
	CASecret string
	// CALifetime is how long that authority is valid. It is replaced after two thirds.
	CALifetime time.Duration
	// WebhookConfiguration names the mutating and the validating configuration
	// whose caBundles are kept. They need not exist yet.
	WebhookConfiguration string
}

// A source supplies certificates.
type source interface {
	run(ctx context.Context) error
	// newest returns the same pointer for as long as the certificate is the same.
	newest() (*credential, error)
}

// Keeper serves a certificate that the API server trusts.
type Keeper struct {
	clock  clock.Clock
	source source
	bundle *bundle
	status atomic.Pointer[status]

	// The rest belongs to the goroutine of Start.
	next         *credential
	seen         configurations
	trustedSince time.Time // when the bundle was first seen to trust next
	atRest       bool
}

// status is what a Keeper shows to other goroutines.
type status struct {
	serving *credential
	unready error
}

// New checks the options. Nothing is read or written before Start.
func New(o Options) (*Keeper, error) {
	if len(o.Hosts) == 0 {
		return nil, errors.New("the certificate needs a host name or an IP address")
	}
	if o.WebhookConfiguration == "" {
		return nil, errors.New("the name of the webhook configuration is empty")
	}
	o.Config = rest.CopyConfig(o.Config)
	o.Config.Wrap(func(next http.RoundTripper) http.RoundTripper { return &relisting{next: next} })
	client, err := kubernetes.NewForConfig(o.Config)
	if err != nil {
		return nil, fmt.Errorf("making a client for certificates: %w", err)
	}
	k := &Keeper{clock: o.Clock, bundle: newBundle(client, o.WebhookConfiguration)}
	k.status.Store(&status{unready: errNoCertificate})
	if o.CertDir != "" {
		k.source = &files{dir: o.CertDir, hosts: o.Hosts, clock: o.Clock}
	} else if k.source, err = newBuiltIn(client, o); err != nil {
		return nil, err
	}
	return k, nil
}

// Start keeps the certificate and the caBundle until ctx ends. Every replica runs it.
func (k *Keeper) Start(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return k.source.run(ctx) })
	for _, informer := range k.bundle.informers {
		group.Go(func() error { informer.RunWithContext(ctx); return nil })
	}
	group.Go(func() error { k.keep(ctx); return nil })
	return group.Wait()
}

// GetCertificate is for tls.Config.
func (k *Keeper) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if serving := k.status.Load().serving; serving != nil {
		return serving.pair, nil
	}
	return nil, errNoCertificate
}

// Ready is nil while the caBundle of every webhook trusts the served certificate.
func (k *Keeper) Ready() error {
	s := k.status.Load()
	if s.unready != nil {
		return s.unready
	}
	if expiry := s.serving.pair.Leaf.NotAfter; k.clock.Now().After(expiry) {
		return fmt.Errorf("the serving certificate expired at %s", expiry.Format(time.RFC3339))
	}
	return nil
}

func (k *Keeper) keep(ctx context.Context) {
	started, reported := k.clock.Now(), ""
	for {
		interval := restInterval
		switch err := k.step(ctx); {
		case err == nil || errors.Is(err, errNoCertificate):
			reported = ""
			if k.Ready() != nil && k.clock.Since(started) < startupPeriod {
				interval = startupInterval
			}
		case err.Error() != reported && ctx.Err() == nil:
			reported = err.Error()
			logr.FromContextOrDiscard(ctx).Error(err, "Cannot update the webhook's certificate; retrying")
		}
		select {
		case <-ctx.Done():
			return
		case <-k.bundle.changed:
		case <-k.clock.After(interval):
		}
	}
}

// step brings the served certificate and the bundle one step closer to the source.
func (k *Keeper) step(ctx context.Context) error {
	// A broken source leaves the last good certificate in service, and trusted.
	newest, sourceErr := k.source.newest()
	if sourceErr == nil && newest != k.next {
		k.next, k.trustedSince, k.atRest = newest, time.Time{}, false
	}
	if k.next == nil {
		k.status.Store(&status{unready: sourceErr})
		return sourceErr
	}
	config := k.bundle.configurations()
	if k.atRest && config == k.seen {
		return sourceErr
	}
	k.seen = config

	nextTrusted := k.bundle.trusts(config, k.next) == nil
	if !nextTrusted {
		k.trustedSince = time.Time{}
	} else if k.trustedSince.IsZero() {
		k.trustedSince = k.clock.Now()
	}
	serving := k.status.Load().serving
	settled := nextTrusted && k.clock.Since(k.trustedSince) >= settleTime
	// There is no reason to hold on to a certificate that is already refused.
	if serving != k.next && (settled || serving == nil || k.bundle.trusts(config, serving) != nil) {
		serving = k.next
		logr.FromContextOrDiscard(ctx).Info("Serving a new certificate", "expires", serving.pair.Leaf.NotAfter)
	}
	k.status.Store(&status{serving: serving, unready: k.bundle.trusts(config, serving)})

	k.atRest = config.mutating == nil || nextTrusted && serving == k.next
	if config.mutating == nil || nextTrusted {
		return sourceErr
	}
	return errors.Join(sourceErr, k.bundle.add(ctx, config, k.next, serving, k.clock.Now()))
}
