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
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/cert"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cluster"
)

const (
	// maxAuthorities bounds a bundle. Replicas could push out each other's
	// authorities only if more than this many were in use at once.
	maxAuthorities = 8
	requestTimeout = 10 * time.Second
)

// bundle watches and extends the caBundle of one webhook configuration.
type bundle struct {
	name     string
	client   kubernetes.Interface
	store    cache.Store
	informer cache.Controller
	changed  chan struct{}
	// outdated is a cached version that a write has shown to be superseded.
	outdated *admissionv1.MutatingWebhookConfiguration
}

func newBundle(client kubernetes.Interface, name string) *bundle {
	b := &bundle{name: name, client: client, changed: make(chan struct{}, 1)}
	notify := func(any) {
		select {
		case b.changed <- struct{}{}:
		default:
		}
	}
	b.store, b.informer = cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client.AdmissionregistrationV1().RESTClient(),
			cluster.MutatingWebhooks.Plural, metav1.NamespaceAll, fields.OneTermEqualSelector("metadata.name", name)),
		ObjectType: &admissionv1.MutatingWebhookConfiguration{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    notify,
			UpdateFunc: func(_, current any) { notify(current) },
			DeleteFunc: notify,
		},
	})
	return b
}

// configuration is nil while there is none.
func (b *bundle) configuration() *admissionv1.MutatingWebhookConfiguration {
	item, _, _ := b.store.GetByKey(b.name) // A store in memory has no errors.
	config, _ := item.(*admissionv1.MutatingWebhookConfiguration)
	return config
}

// trusts says why the API server would refuse c, if it would.
func (b *bundle) trusts(config *admissionv1.MutatingWebhookConfiguration, c *credential) error {
	if config == nil || len(config.Webhooks) == 0 {
		return fmt.Errorf("MutatingWebhookConfiguration %s is missing or has no webhooks", b.name)
	}
	for _, webhook := range config.Webhooks {
		if _, err := verify(c.pair, authorities(webhook)); err != nil {
			return fmt.Errorf("the caBundle of webhook %s does not trust the serving certificate: %w", webhook.Name, err)
		}
	}
	return nil
}

// add makes every webhook trust next, and go on trusting serving.
func (b *bundle) add(ctx context.Context, config *admissionv1.MutatingWebhookConfiguration, next, serving *credential, now time.Time) error {
	if next.authority == nil {
		return errors.New("the caBundle does not trust the certificate, and there is no ca.crt to add to it: supply one, or have the caBundle injected")
	}
	// No write can make an expired certificate trusted, so trying would never end.
	if _, err := verify(next.pair, []*x509.Certificate{next.authority}); err != nil {
		return fmt.Errorf("the newest certificate is not valid: %w", err)
	}
	if config == b.outdated || len(config.Webhooks) == 0 {
		return nil
	}
	patch, err := bundlePatch(config, now, next.authority, serving.authority)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err = b.client.AdmissionregistrationV1().MutatingWebhookConfigurations().
		Patch(ctx, b.name, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: v1alpha1.FieldManager})
	switch {
	case err == nil:
		logr.FromContextOrDiscard(ctx).Info("Added an authority to the caBundle", "expires", next.authority.NotAfter)
	case !apierrors.IsConflict(err) && !apierrors.IsNotFound(err):
		return fmt.Errorf("writing the caBundle of MutatingWebhookConfiguration %s: %w", b.name, err)
	}
	b.outdated = config
	return nil
}

func bundlePatch(config *admissionv1.MutatingWebhookConfiguration, now time.Time, needed ...*x509.Certificate) ([]byte, error) {
	// The version makes the write fail if another replica has added its authority meanwhile.
	patch := cluster.PatchAt(config.ResourceVersion)
	for i, webhook := range config.Webhooks {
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
func authorities(webhook admissionv1.MutatingWebhook) []*x509.Certificate {
	parsed, _ := cert.ParseCertsPEM(webhook.ClientConfig.CABundle)
	return parsed
}
