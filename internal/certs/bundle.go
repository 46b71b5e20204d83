package certs

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/go-logr/logr"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/cert"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

const (
	// maxAuthorities bounds a bundle. Replicas could push out each other's
	// authorities only if more than this many were in use at once.
	maxAuthorities = 8
	requestTimeout = 10 * time.Second
)

// bundle watches and extends the caBundles of the two webhook configurations that have one name.
type bundle struct {
	name                 string
	client               kubernetes.Interface
	mutating, validating cache.Store
	informers            []cache.Controller
	changed              chan struct{}
	// outdated are cached versions that a write has shown to be superseded.
	outdated configurations
}

// configurations are as cached. Each is nil while there is none, and Sexton can do without the validating one.
type configurations struct {
	mutating   *admissionv1.MutatingWebhookConfiguration
	validating *admissionv1.ValidatingWebhookConfiguration
}

// A truststore is what one configuration trusts.
type truststore struct {
	resource *object.Resource
	version  string
	webhooks []truster
}

type truster struct {
	name     string
	caBundle []byte
}

func (c configurations) truststores() []truststore {
	var stores []truststore
	if c.validating != nil {
		store := truststore{resource: kube.ValidatingWebhooks, version: c.validating.ResourceVersion}
		for _, webhook := range c.validating.Webhooks {
			store.webhooks = append(store.webhooks, truster{webhook.Name, webhook.ClientConfig.CABundle})
		}
		stores = append(stores, store)
	}
	if c.mutating != nil {
		store := truststore{resource: kube.MutatingWebhooks, version: c.mutating.ResourceVersion}
		for _, webhook := range c.mutating.Webhooks {
			store.webhooks = append(store.webhooks, truster{webhook.Name, webhook.ClientConfig.CABundle})
		}
		stores = append(stores, store)
	}
	return stores
}

func newBundle(client kubernetes.Interface, name string) *bundle {
	b := &bundle{name: name, client: client, changed: make(chan struct{}, 1)}
	b.mutating = b.watch(kube.MutatingWebhooks, &admissionv1.MutatingWebhookConfiguration{})
	b.validating = b.watch(kube.ValidatingWebhooks, &admissionv1.ValidatingWebhookConfiguration{})
	return b
}

func (b *bundle) watch(resource *object.Resource, example runtime.Object) cache.Store {
	notify := func(any) {
		select {
		case b.changed <- struct{}{}:
		default:
		}
	}
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(b.client.AdmissionregistrationV1().RESTClient(),
			resource.Plural, metav1.NamespaceAll, fields.OneTermEqualSelector("metadata.name", b.name)),
		ObjectType: example,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    notify,
			UpdateFunc: func(_, current any) { notify(current) },
			DeleteFunc: notify,
		},
	})
	b.informers = append(b.informers, informer)
	return store
}

func (b *bundle) configurations() (c configurations) {
	mutating, _, _ := b.mutating.GetByKey(b.name) // A store in memory has no errors.
	validating, _, _ := b.validating.GetByKey(b.name)
	c.mutating, _ = mutating.(*admissionv1.MutatingWebhookConfiguration)
	c.validating, _ = validating.(*admissionv1.ValidatingWebhookConfiguration)
	return c
}

// trusts says why the API server would refuse c, if it would.
func (b *bundle) trusts(config configurations, c *credential) error {
	if config.mutating == nil || len(config.mutating.Webhooks) == 0 {
		return fmt.Errorf("MutatingWebhookConfiguration %s is missing or has no webhooks", b.name)
	}
	for _, store := range config.truststores() {
		if err := store.trusts(c); err != nil {
			return err
		}
	}
	return nil
}

func (s truststore) trusts(c *credential) error {
	for _, webhook := range s.webhooks {
		if _, err := verify(c.pair, authorities(webhook)); err != nil {
			return fmt.Errorf("the caBundle of webhook %s does not trust the serving certificate: %w", webhook.name, err)
		}
	}
	return nil
}

// add makes every webhook trust next, and go on trusting serving.
func (b *bundle) add(ctx context.Context, config configurations, next, serving *credential, now time.Time) error {
	if next.authority == nil {
		return errors.New("the caBundle does not trust the certificate, and there is no ca.crt to add to it: supply one, or have the caBundle injected")
	}
	// No write can make an expired certificate trusted, so trying would never end.
	if _, err := verify(next.pair, []*x509.Certificate{next.authority}); err != nil {
		return fmt.Errorf("the newest certificate is not valid: %w", err)
	}
	if config == b.outdated {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var errs []error
	for _, store := range config.truststores() {
		if store.trusts(next) != nil {
			errs = append(errs, b.write(ctx, store, now, next.authority, serving.authority))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	b.outdated = config
	return nil
}

func (b *bundle) write(ctx context.Context, store truststore, now time.Time, needed ...*x509.Certificate) error {
	patch, err := bundlePatch(store, now, needed...)
	if err != nil {
		return err
	}
	err = b.client.AdmissionregistrationV1().RESTClient().Patch(types.JSONPatchType).Resource(store.resource.Plural).Name(b.name).
		Param("fieldManager", v1alpha1.FieldManager).Body(patch).Do(ctx).Error()
	switch {
	case err == nil:
		logr.FromContextOrDiscard(ctx).Info("Added an authority to the caBundle", "kind", store.resource.Kind, "expires", needed[0].NotAfter)
	case !apierrors.IsConflict(err) && !apierrors.IsNotFound(err):
		return fmt.Errorf("writing the caBundle of %s %s: %w", store.resource.Kind, b.name, err)
	}
	return nil
}

func bundlePatch(store truststore, now time.Time, needed ...*x509.Certificate) ([]byte, error) {
	// The version makes the write fail if another replica has added its authority meanwhile.
	patch := kube.PatchAt(store.version)
	for i, webhook := range store.webhooks {
		encoded, err := cert.EncodeCertificates(union(slices.Concat(needed, authorities(webhook)), now)...)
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

// authorities reads a bundle that is empty or garbled as trusting nobody, so it gets replaced.
func authorities(webhook truster) []*x509.Certificate {
	parsed, _ := cert.ParseCertsPEM(webhook.caBundle)
	return parsed
}
