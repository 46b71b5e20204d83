package certs

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	servertls "github.com/cert-manager/cert-manager/pkg/server/tls"
	"github.com/cert-manager/cert-manager/pkg/server/tls/authority"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/cert"
)

// minCALifetime leaves time to rotate: the authority looks at its age every
// ten seconds, and has the last third of its life to be replaced in.
const minCALifetime = time.Minute

// authoritySource has its certificates signed by the built-in authority: cert-manager's DynamicAuthority,
// which the replicas share in a Secret. It stands between the two halves of that library to add
// what they lack: IP addresses, and which authority signed a certificate.
type authoritySource struct {
	*authority.DynamicAuthority
	secrets corev1client.SecretInterface
	leaves  *servertls.DynamicSource
	ips     []net.IP

	lastSigned atomic.Pointer[signature]
	current    *credential
}

// A signature says which authority signed a certificate.
type signature struct{ leaf, authority *x509.Certificate }

func newAuthoritySource(client kubernetes.Interface, o Options) (*authoritySource, error) {
	if o.Namespace == "" || o.CASecret == "" {
		return nil, errors.New("the built-in authority needs a namespace and the name of a Secret")
	}
	if o.CALifetime < minCALifetime {
		return nil, fmt.Errorf("the authority's lifetime is %s, and must be at least %s", o.CALifetime, minCALifetime)
	}
	a := &authoritySource{
		DynamicAuthority: &authority.DynamicAuthority{
			RESTConfig:      o.Config,
			SecretNamespace: o.Namespace,
			SecretName:      o.CASecret,
			SecretLabels:    map[string]string{"app.kubernetes.io/managed-by": "sexton"},
			CommonName:      "sexton-webhook-ca",
			CADuration:      o.CALifetime,
		},
		secrets: client.CoreV1().Secrets(o.Namespace),
		leaves:  &servertls.DynamicSource{},
	}
	for _, host := range o.Hosts {
		if ip := net.ParseIP(host); ip != nil {
			a.ips = append(a.ips, ip)
		} else {
			a.leaves.DNSNames = append(a.leaves.DNSNames, host)
		}
	}
	return a, nil
}

func (a *authoritySource) run(ctx context.Context, notify func()) error {
	loaded := make(chan struct{}, 1)
	a.WatchRotation(loaded)
	defer a.StopWatchingRotation(loaded)
	sign := func(template *x509.Certificate) (*x509.Certificate, error) {
		defer notify()
		return a.sign(ctx, template, loaded)
	}
	a.leaves.Authority = customSigner{Authority: a, sign: sign}
	return a.leaves.Start(ctx)
}

// customSigner is an Authority with another Sign.
type customSigner struct {
	servertls.Authority
	sign authority.SignFunc
}

func (s customSigner) Sign(template *x509.Certificate) (*x509.Certificate, error) {
	return s.sign(template)
}

func (a *authoritySource) sign(
	ctx context.Context, template *x509.Certificate, loaded <-chan struct{},
) (*x509.Certificate, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	template.IPAddresses = a.ips
	leaf, err := a.Sign(template)
	if errors.Is(err, authority.ErrCertificateNotAvailable) {
		// Failing now would cost every start the library's retry interval.
		select {
		case <-loaded:
			leaf, err = a.Sign(template)
		case <-ctx.Done():
		}
	}
	if err != nil {
		return nil, err
	}
	secret, err := a.secrets.Get(ctx, a.SecretName, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading the authority: %w", err)
	}
	roots, err := cert.ParseCertsPEM(secret.Data[caKey])
	if err != nil {
		return nil, fmt.Errorf("reading the authority in Secret %s: %w", a.SecretName, err)
	}
	if err := leaf.CheckSignatureFrom(roots[0]); err != nil {
		return nil, fmt.Errorf("the authority changed while it was signing: %w", err)
	}
	a.lastSigned.Store(&signature{leaf: leaf, authority: roots[0]})
	return leaf, nil
}

func (a *authoritySource) newest() (*credential, error) {
	signed := a.lastSigned.Load()
	if signed == nil {
		return nil, errNoCertificate
	}
	// DynamicSource stores a certificate just after it is signed, and tells nobody.
	pair, err := a.leaves.GetCertificate(nil)
	if err != nil || !pair.Leaf.Equal(signed.leaf) {
		return nil, errIssuing
	}
	if a.current == nil || a.current.pair != pair {
		a.current = &credential{pair: pair, authority: signed.authority}
	}
	return a.current, nil
}
