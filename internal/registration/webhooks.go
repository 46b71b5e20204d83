// Package registration says which requests the API server sends to each webhook: as
// few as the opted-in kinds allow, since every call slows a write. Only register.go does I/O.
package registration

import (
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"sexton.dev/sexton/api/v1alpha1"
)

// Webhook is one of Sexton's webhooks.
type Webhook string

// The mutating webhooks and then the validating ones, in the order of their configurations.
const (
	Owners     Webhook = "owners"
	Dependents Webhook = "dependents"
	Settings   Webhook = "settings"

	Teardown Webhook = "teardown"
	Guard    Webhook = "guard"
)

// The warnings with which Settings and Guard answer the dry run of a Cleanup's create, one for
// each configuration. A webhook that fails open has no other way to show that it works.
const (
	MutatingReached   = "the webhook was reached"
	ValidatingReached = "the validating webhook was reached"
)

// TimeoutSeconds is how long the API server waits for a webhook, unless the chart says otherwise.
const TimeoutSeconds = 5

// Name is the webhook's name in its configuration.
func (w Webhook) Name() string { return string(w) + "." + v1alpha1.GroupVersion.Group }

// named returns the webhook that has a name in its configuration.
func named(name string) Webhook {
	return Webhook(strings.TrimSuffix(name, "."+v1alpha1.GroupVersion.Group))
}

// Path is where the webhook is served.
func (w Webhook) Path() string { return "/" + string(w) }

// url is where the API server calls the webhook of a Sexton that runs at base.
func (w Webhook) url(base string) string { return strings.TrimSuffix(base, "/") + w.Path() }

// Validates reports whether the webhook is a validating one. Only those see deletes, and only those may refuse.
func (w Webhook) Validates() bool { return w == Teardown || w == Guard }

// MutatingWebhooks returns the mutating webhooks of a Sexton that runs at a URL, without their scopes and caBundles.
func MutatingWebhooks(url string) []admissionv1.MutatingWebhook {
	var webhooks []admissionv1.MutatingWebhook
	for _, w := range []Webhook{Owners, Dependents, Settings} {
		reinvocation := admissionv1.NeverReinvocationPolicy
		if w == Owners { // A later webhook may rewrite the finalizers.
			reinvocation = admissionv1.IfNeededReinvocationPolicy
		}
		webhooks = append(webhooks, admissionv1.MutatingWebhook{
			Name:                    w.Name(),
			ClientConfig:            admissionv1.WebhookClientConfig{URL: new(w.url(url))},
			FailurePolicy:           new(admissionv1.Ignore),
			SideEffects:             new(admissionv1.SideEffectClassNone),
			TimeoutSeconds:          new(int32(TimeoutSeconds)),
			AdmissionReviewVersions: []string{"v1"},
			ReinvocationPolicy:      &reinvocation,
		})
	}
	return webhooks
}

// ValidatingWebhooks is MutatingWebhooks for the validating webhooks.
func ValidatingWebhooks(url string) []admissionv1.ValidatingWebhook {
	var webhooks []admissionv1.ValidatingWebhook
	for _, w := range []Webhook{Teardown, Guard} {
		webhooks = append(webhooks, admissionv1.ValidatingWebhook{
			Name:                    w.Name(),
			ClientConfig:            admissionv1.WebhookClientConfig{URL: new(w.url(url))},
			FailurePolicy:           new(admissionv1.Ignore),
			SideEffects:             new(admissionv1.SideEffectClassNoneOnDryRun),
			TimeoutSeconds:          new(int32(TimeoutSeconds)),
			AdmissionReviewVersions: []string{"v1"},
		})
	}
	return webhooks
}
