package certs

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/internal/registration"
	"sexton.dev/sexton/test/harness"
)

const host = "sexton.sexton-system.svc"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// issue makes the files of a certificate from a new authority.
func issue(t *testing.T, edits ...func(*x509.Certificate)) pemFiles {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	caKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	ca, err := cert.NewSelfSignedCACert(cert.Config{CommonName: "test"}, caKey)
	must(t, err)
	template := &x509.Certificate{
		Subject:  pkix.Name{CommonName: "leaf"},
		DNSNames: []string{host},
		NotAfter: time.Now().Add(time.Hour),
	}
	for _, edit := range edits {
		edit(template)
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca, key.Public(), caKey)
	must(t, err)
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	must(t, err)
	return pemFiles{cert: encode(t, &x509.Certificate{Raw: der}), key: string(keyPEM), ca: encode(t, ca)}
}

func encode(t *testing.T, certificates ...*x509.Certificate) string {
	t.Helper()
	encoded, err := cert.EncodeCertificates(certificates...)
	must(t, err)
	return string(encoded)
}

// write is not atomic, so a reader also meets sets that do not match.
func (p pemFiles) write(t *testing.T, dir string) string {
	t.Helper()
	for name, content := range map[string]string{"tls.crt": p.cert, "tls.key": p.key, "ca.crt": p.ca} {
		if content != "" {
			must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		}
	}
	return dir
}

// site is a namespace and two webhook configurations of one test's own.
type site struct {
	*harness.Env
	t    *testing.T
	name string
}

func newSite(t *testing.T, plane *harness.Env) *site {
	t.Helper()
	t.Parallel()
	env := plane.Scope(t)
	return &site{Env: env, t: t, name: env.PlainNamespace("certs")}
}

// uncalledURL is for webhooks without rules, which the API server never calls.
const uncalledURL = "https://127.0.0.1:1"

func (s *site) register() {
	s.t.Helper()
	s.registerMutating()
	s.registerValidating()
}

func (s *site) registerMutating() {
	s.t.Helper()
	must(s.t, s.API.Create(s.t.Context(), &admissionv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: s.name},
		Webhooks:   registration.MutatingWebhooks(uncalledURL),
	}))
}

func (s *site) registerValidating() {
	s.t.Helper()
	must(s.t, s.API.Create(s.t.Context(), &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: s.name},
		Webhooks:   registration.ValidatingWebhooks(uncalledURL),
	}))
}

func (s *site) validating() *admissionv1.ValidatingWebhookConfiguration {
	s.t.Helper()
	var config admissionv1.ValidatingWebhookConfiguration
	must(s.t, s.API.Get(s.t.Context(), client.ObjectKey{Name: s.name}, &config))
	return &config
}

func (s *site) configuration() *admissionv1.MutatingWebhookConfiguration {
	s.t.Helper()
	var config admissionv1.MutatingWebhookConfiguration
	must(s.t, s.API.Get(s.t.Context(), client.ObjectKey{Name: s.name}, &config))
	return &config
}

func (s *site) setBundle(bundle string) {
	s.t.Helper()
	must(s.t, retry.RetryOnConflict(retry.DefaultRetry, func() error {
		config := s.configuration()
		for i := range config.Webhooks {
			config.Webhooks[i].ClientConfig.CABundle = []byte(bundle)
		}
		return s.API.Update(s.t.Context(), config)
	}))
	must(s.t, retry.RetryOnConflict(retry.DefaultRetry, func() error {
		config := s.validating()
		for i := range config.Webhooks {
			config.Webhooks[i].ClientConfig.CABundle = []byte(bundle)
		}
		return s.API.Update(s.t.Context(), config)
	}))
}

func (s *site) expectNoWrite() {
	s.t.Helper()
	s.Untouched(s.Get(harness.Build(&admissionv1.MutatingWebhookConfiguration{}, "", s.name)))
}

// replica starts a Keeper, with the built-in authority if dir is empty.
func (s *site) replica(dir string) *Keeper {
	s.t.Helper()
	keeper, err := New(Options{
		Clock:                clock.RealClock{},
		Config:               s.Plane.Config,
		Namespace:            s.name,
		Hosts:                []string{host, "127.0.0.1"},
		CertDir:              dir,
		CASecret:             "ca",
		CALifetime:           time.Hour,
		WebhookConfiguration: s.name,
	})
	must(s.t, err)
	ctx, stop := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := keeper.Start(ctx); err != nil {
			s.t.Errorf("the Keeper ended with %v", err)
		}
	})
	s.t.Cleanup(func() {
		stop()
		running.Wait()
	})
	return keeper
}

func (s *site) awaitReady(keepers ...*Keeper) {
	s.t.Helper()
	for _, keeper := range keepers {
		s.Eventually("the replica is ready", func() bool { return keeper.Ready() == nil })
		if !accepts(s.configuration(), served(keeper), host) {
			s.t.Fatal("a ready replica is not trusted")
		}
	}
}

func served(keeper *Keeper) *x509.Certificate {
	pair, err := keeper.GetCertificate(&tls.ClientHelloInfo{})
	if err != nil {
		return nil
	}
	return pair.Leaf
}

// accepts checks as the API server would, for every webhook.
func accepts(config *admissionv1.MutatingWebhookConfiguration, leaf *x509.Certificate, name string) bool {
	for _, webhook := range config.Webhooks {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(webhook.ClientConfig.CABundle)
		if _, err := leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: name}); err != nil {
			return false
		}
	}
	return true
}

// expectRotation plays an API server that sees each bundle one poll late.
func (s *site) expectRotation(rotate func(), keepers ...*Keeper) {
	s.t.Helper()
	before := s.configuration()
	lagging := before
	rotate()
	s.Eventually("every replica has left the old authority", func() bool {
		rotated := true
		for _, keeper := range keepers {
			leaf := served(keeper)
			if !accepts(lagging, leaf, host) || keeper.Ready() != nil {
				s.t.Fatalf("a request would have failed (ready: %v)", keeper.Ready())
			}
			rotated = rotated && !accepts(before, leaf, host)
		}
		lagging = s.configuration()
		return rotated
	})
}
