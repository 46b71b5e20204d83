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
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
)

const (
	// settleTime is how long a bundle must have trusted a certificate before that
	// replaces one that works. It covers the lag of the API servers' own watches.
	settleTime = 2 * time.Second
	// retryInterval is the wait after an error.
	retryInterval = time.Second
	// issuingInterval is the wait for a certificate that has been signed, and is about to appear.
	issuingInterval = 20 * time.Millisecond
	requestTimeout  = 10 * time.Second
)

var (
	errNoCertificate = errors.New("there is no serving certificate yet")
	errIssuing       = errors.New("the serving certificate is being issued")
)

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
	// whose caBundles are kept. The Keeper is unready until both exist.
	WebhookConfiguration string
}

// A credential is a serving certificate with the authority that vouches for it.
type credential struct {
	pair *tls.Certificate
	// authority is nil if it is unknown. Somebody else must then fill the caBundle.
	authority *x509.Certificate
}

// A source supplies certificates.
type source interface {
	// run calls notify whenever newest may have changed, until ctx ends.
	run(ctx context.Context, notify func()) error
	// newest returns the same pointer for as long as the certificate is the same.
	newest() (*credential, error)
}

// Keeper serves a certificate that the API server trusts. It is a controller-runtime Runnable.
type Keeper struct {
	clock   clock.Clock
	source  source
	bundle  *bundle
	changed chan struct{}
	status  atomic.Pointer[status]

	// The rest belongs to the goroutine of keep.

	// next is the source's last good credential, which is or will be served.
	next *credential
	// trustedSince is when the bundle was first seen to trust next.
	trustedSince time.Time
	// settledOn are the configurations with which next needs no more work.
	settledOn configurations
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
	o.Config.Wrap(func(next http.RoundTripper) http.RoundTripper { return &relistingTransport{next: next} })
	client, err := kubernetes.NewForConfig(o.Config)
	if err != nil {
		return nil, fmt.Errorf("making a client for certificates: %w", err)
	}
	source, err := newSource(client, o)
	if err != nil {
		return nil, err
	}
	k := &Keeper{
		clock:   o.Clock,
		source:  source,
		bundle:  &bundle{name: o.WebhookConfiguration, client: client.AdmissionregistrationV1().RESTClient()},
		changed: make(chan struct{}, 1),
	}
	k.status.Store(&status{unready: errNoCertificate})
	return k, nil
}

func newSource(client kubernetes.Interface, o Options) (source, error) {
	if o.CertDir != "" {
		return &fileSource{dir: o.CertDir, hosts: o.Hosts, clock: o.Clock}, nil
	}
	return newAuthoritySource(client, o)
}

// Start keeps the certificate and the caBundle until ctx ends.
func (k *Keeper) Start(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return k.source.run(ctx, k.notify) })
	group.Go(func() error {
		k.bundle.watch(ctx, k.notify)
		return nil
	})
	k.keep(ctx)
	return group.Wait()
}

// NeedLeaderElection is false, since every replica serves admission.
func (*Keeper) NeedLeaderElection() bool { return false }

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

func (k *Keeper) notify() {
	select {
	case k.changed <- struct{}{}:
	default:
	}
}

// keep reconciles whenever the source or a configuration changes. It logs an error once, however often it recurs.
func (k *Keeper) keep(ctx context.Context) {
	logged := ""
	for {
		requeueAfter, err := k.reconcile(ctx)
		if err == nil {
			logged = ""
		} else if err.Error() != logged && ctx.Err() == nil {
			logged = err.Error()
			logr.FromContextOrDiscard(ctx).Error(err, "Cannot update the webhook's certificate; retrying")
		}

		var requeued <-chan time.Time
		if err != nil {
			requeued = k.clock.After(retryInterval)
		} else if requeueAfter > 0 {
			requeued = k.clock.After(requeueAfter)
		}
		select {
		case <-ctx.Done():
			return
		case <-k.changed:
		case <-requeued:
		}
	}
}

// reconcile brings the served certificate and the bundle one step closer to the source.
// A broken source leaves the last good certificate in service, and trusted.
func (k *Keeper) reconcile(ctx context.Context) (requeueAfter time.Duration, err error) {
	newest, sourceErr := k.source.newest()
	if sourceErr == nil && newest != k.next {
		k.next = newest
		k.trustedSince = time.Time{}
		k.settledOn = configurations{}
	}
	if k.next == nil {
		k.status.Store(&status{unready: sourceErr})
	} else {
		requeueAfter, err = k.rotate(ctx)
	}

	switch {
	case errors.Is(sourceErr, errIssuing):
		return issuingInterval, err
	case errors.Is(sourceErr, errNoCertificate):
		return requeueAfter, err
	}
	return requeueAfter, errors.Join(sourceErr, err)
}

// rotate takes the next of the three steps that end with k.next being served.
func (k *Keeper) rotate(ctx context.Context) (requeueAfter time.Duration, err error) {
	configs := k.bundle.configurations()
	if err := k.bundle.missing(configs); err != nil {
		// The leader's controller logs this, and outside a cluster it is about to create the configurations.
		k.trustedSince = time.Time{}
		k.serve(ctx, k.next, err)
		return 0, nil
	}
	if configs == k.settledOn {
		return 0, nil
	}

	// There is no reason to hold on to a certificate that is already refused.
	serving := k.status.Load().serving
	if serving == nil || configs.verify(serving) != nil {
		serving = k.next
	}
	if configs.verify(k.next) != nil {
		k.trustedSince = time.Time{}
		k.serve(ctx, serving, configs.verify(serving))
		return 0, k.bundle.add(ctx, configs, k.next, serving, k.clock.Now())
	}

	if k.trustedSince.IsZero() {
		k.trustedSince = k.clock.Now()
	}
	if remaining := settleTime - k.clock.Since(k.trustedSince); serving != k.next && remaining > 0 {
		k.serve(ctx, serving, nil)
		return remaining, nil
	}
	k.serve(ctx, k.next, nil)
	k.settledOn = configs
	return 0, nil
}

func (k *Keeper) serve(ctx context.Context, c *credential, unready error) {
	if before := k.status.Swap(&status{serving: c, unready: unready}); before.serving != c {
		logr.FromContextOrDiscard(ctx).Info("Serving a new certificate", "expires", c.pair.Leaf.NotAfter)
	}
}

// relistingTransport makes informers list again where they would resume a watch. After
// etcd is restored a resumed watch is silent, and here a list is one object.
// The authority's informer is cert-manager's own, so only the transport reaches it.
type relistingTransport struct {
	next http.RoundTripper
	// watched has the paths that have been watched since they were listed.
	watched sync.Map
}

func (t *relistingTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t *relistingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	query := request.URL.Query()
	if !query.Has("watch") {
		t.watched.Delete(request.URL.Path)
		return t.next.RoundTrip(request)
	}
	if _, again := t.watched.Swap(request.URL.Path, true); again && !query.Has("sendInitialEvents") {
		gone := &http.Response{StatusCode: http.StatusGone, Header: http.Header{}, Body: http.NoBody, Request: request}
		return gone, nil
	}
	return t.next.RoundTrip(request)
}
