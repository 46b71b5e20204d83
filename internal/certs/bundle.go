package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/cert"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

// maxAuthorities bounds a bundle. Replicas could push out each other's
// authorities only if more than this many were in use at once.
const maxAuthorities = 8

var errNoAuthority = errors.New("the caBundle does not trust the certificate, and there is no ca.crt to add to it: " +
	"supply one, or have the caBundle injected")

// bundle watches and extends the caBundles of the two webhook configurations that have one name.
type bundle struct {
	name   string
	client rest.Interface
	// Each configuration is nil while it does not exist.
	mutating, validating atomic.Pointer[configuration]
	// outdated are cached versions that a write has shown to be superseded.
	outdated configurations
}

// configurations are equal for as long as neither has changed.
type configurations struct{ mutating, validating *configuration }

// A configuration is what one version of a webhook configuration trusts.
type configuration struct {
	resource        *object.Resource
	resourceVersion string
	webhooks        []webhook
}

type webhook struct {
	name        string
	authorities []*x509.Certificate
}

// configurationOf returns nil for anything but a webhook configuration.
func configurationOf(stored any) *configuration {
	var c configuration
	add := func(name string, client admissionv1.WebhookClientConfig) {
		// A bundle that is empty or garbled trusts nobody, and so gets replaced.
		authorities, _ := cert.ParseCertsPEM(client.CABundle)
		c.webhooks = append(c.webhooks, webhook{name: name, authorities: authorities})
	}
	switch stored := stored.(type) {
	case *admissionv1.MutatingWebhookConfiguration:
		c = configuration{resource: kube.MutatingWebhooks, resourceVersion: stored.ResourceVersion}
		for _, w := range stored.Webhooks {
			add(w.Name, w.ClientConfig)
		}
	case *admissionv1.ValidatingWebhookConfiguration:
		c = configuration{resource: kube.ValidatingWebhooks, resourceVersion: stored.ResourceVersion}
		for _, w := range stored.Webhooks {
			add(w.Name, w.ClientConfig)
		}
	default:
		return nil
	}
	return &c
}

// watch calls notify after each change to a configuration, until ctx ends.
func (b *bundle) watch(ctx context.Context, notify func()) {
	named := fields.OneTermEqualSelector("metadata.name", b.name)
	inform := func(resource *object.Resource, example runtime.Object, into *atomic.Pointer[configuration]) {
		set := func(stored any) {
			into.Store(configurationOf(stored))
			notify()
		}
		_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
			ListerWatcher: cache.NewListWatchFromClient(b.client, resource.Plural, metav1.NamespaceAll, named),
			ObjectType:    example,
			Handler: cache.ResourceEventHandlerFuncs{
				AddFunc:    set,
				UpdateFunc: func(_, current any) { set(current) },
				DeleteFunc: func(any) { set(nil) },
			},
		})
		informer.RunWithContext(ctx)
	}
	var informers sync.WaitGroup
	informers.Go(func() { inform(kube.MutatingWebhooks, &admissionv1.MutatingWebhookConfiguration{}, &b.mutating) })
	informers.Go(func() {
		inform(kube.ValidatingWebhooks, &admissionv1.ValidatingWebhookConfiguration{}, &b.validating)
	})
	informers.Wait()
}

func (b *bundle) configurations() configurations {
	return configurations{mutating: b.mutating.Load(), validating: b.validating.Load()}
}

// missing returns an error unless both configurations exist.
func (b *bundle) missing(configs configurations) error {
	var resource *object.Resource
	switch {
	case configs.mutating == nil || len(configs.mutating.webhooks) == 0:
		resource = kube.MutatingWebhooks
	case configs.validating == nil:
		resource = kube.ValidatingWebhooks
	default:
		return nil
	}
	return fmt.Errorf("%s %s is missing or has no webhooks: apply the chart or the manifests of this version",
		resource.Kind, b.name)
}

// verify says why the API server would refuse a certificate, if it would.
func (c configurations) verify(served *credential) error {
	if err := c.validating.verify(served); err != nil {
		return err
	}
	return c.mutating.verify(served)
}

func (c *configuration) verify(served *credential) error {
	for _, w := range c.webhooks {
		if _, err := verifyChain(served.pair, w.authorities); err != nil {
			return fmt.Errorf("the caBundle of webhook %s does not trust the serving certificate: %w", w.name, err)
		}
	}
	return nil
}

// verifyChain checks a certificate as a client with these roots would, and returns the root that its chain ends in.
func verifyChain(pair *tls.Certificate, roots []*x509.Certificate) (*x509.Certificate, error) {
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	for _, root := range roots {
		options.Roots.AddCert(root)
	}
	for _, der := range pair.Certificate[1:] {
		intermediate, err := x509.ParseCertificate(der)
		if err != nil {
			return nil, fmt.Errorf("reading the certificate's chain: %w", err)
		}
		options.Intermediates.AddCert(intermediate)
	}
	chains, err := pair.Leaf.Verify(options)
	if err != nil {
		return nil, err
	}
	return chains[0][len(chains[0])-1], nil
}

// add makes every webhook trust next, and go on trusting serving.
func (b *bundle) add(ctx context.Context, configs configurations, next, serving *credential, now time.Time) error {
	if next.authority == nil {
		return errNoAuthority
	}
	// No write can make an expired certificate trusted, so trying would never end.
	if _, err := verifyChain(next.pair, []*x509.Certificate{next.authority}); err != nil {
		return fmt.Errorf("the newest certificate is not valid: %w", err)
	}
	if configs == b.outdated {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var errs []error
	for _, c := range []*configuration{configs.validating, configs.mutating} {
		if c.verify(next) != nil {
			errs = append(errs, b.write(ctx, c, now, next.authority, serving.authority))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	b.outdated = configs
	return nil
}

// write takes a conflict for no error, since the watch is about to bring the newer version.
func (b *bundle) write(ctx context.Context, c *configuration, now time.Time, needed ...*x509.Certificate) error {
	patch, err := c.patchToTrust(needed, now)
	if err != nil {
		return err
	}
	err = b.client.Patch(types.JSONPatchType).
		Resource(c.resource.Plural).
		Name(b.name).
		Param("fieldManager", v1alpha1.FieldManager).
		Body(patch).
		Do(ctx).
		Error()
	switch {
	case err == nil:
		logr.FromContextOrDiscard(ctx).Info("Added an authority to the caBundle",
			"kind", c.resource.Kind, "expires", needed[0].NotAfter)
	case !apierrors.IsConflict(err) && !apierrors.IsNotFound(err):
		return fmt.Errorf("writing the caBundle of %s %s: %w", c.resource.Kind, b.name, err)
	}
	return nil
}

func (c *configuration) patchToTrust(needed []*x509.Certificate, now time.Time) ([]byte, error) {
	// The version makes the write fail if another replica has added its authority meanwhile.
	patch := kube.PatchAt(c.resourceVersion)
	for i, w := range c.webhooks {
		encoded, err := cert.EncodeCertificates(union(slices.Concat(needed, w.authorities), now)...)
		if err != nil {
			return nil, fmt.Errorf("encoding the caBundle: %w", err)
		}
		patch = patch.Set(encoded, "webhooks", strconv.Itoa(i), "clientConfig", "caBundle")
	}
	return patch.JSON()
}

// union keeps the first maxAuthorities distinct, unexpired candidates. New
// ones go in front, so the one that falls out is the one longest out of use.
func union(candidates []*x509.Certificate, now time.Time) []*x509.Certificate {
	var kept []*x509.Certificate
	for _, c := range candidates {
		if c != nil && now.Before(c.NotAfter) && len(kept) < maxAuthorities && !slices.ContainsFunc(kept, c.Equal) {
			kept = append(kept, c)
		}
	}
	return kept
}
