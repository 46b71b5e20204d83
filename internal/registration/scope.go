// Package registration says which requests the API server sends to each webhook: as
// few as the opted-in kinds allow, since every call slows a write.
package registration

import (
	"maps"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

// Webhook is one of Sexton's.
type Webhook string

// The mutating webhooks and then the validating ones, in the order of their configurations.
const (
	Owners     Webhook = "owners"
	Dependents Webhook = "dependents"
	Settings   Webhook = "settings"

	Teardown Webhook = "teardown"
	Guard    Webhook = "guard"
)

// Reached is the warning with which Settings answers a dry-run Cleanup. A
// webhook that fails open has no other way to show that it works.
const Reached = "the webhook was reached"

// TimeoutSeconds is how long the API server waits for a webhook, unless the chart says otherwise.
const TimeoutSeconds = 5

// CEL refuses a longer expression. A wider scope is slower, but is judged the same.
const longestExpression = 90_000

// Name is the webhook's name in its configuration.
func (w Webhook) Name() string { return string(w) + "." + v1alpha1.GroupVersion.Group }

// Path is where it is served.
func (w Webhook) Path() string { return "/" + string(w) }

// Validates reports whether the webhook is a validating one. Only those see deletes, and only those may refuse.
func (w Webhook) Validates() bool { return w == Teardown || w == Guard }

// URL is where the API server calls the webhook of a Sexton that runs at base.
func (w Webhook) URL(base string) string { return strings.TrimSuffix(base, "/") + w.Path() }

// Named returns the webhook that has a name in its configuration.
func Named(name string) Webhook {
	return Webhook(strings.TrimSuffix(name, "."+v1alpha1.GroupVersion.Group))
}

// Scope is the part of a webhook that the controller fills in.
type Scope struct {
	Rules             []admissionv1.RuleWithOperations
	NamespaceSelector *metav1.LabelSelector
	MatchConditions   []admissionv1.MatchCondition

	// home is Sexton's namespace, which tells its list of excluded namespaces from a platform's.
	home string
}

// Of returns each webhook's scope but the guard's, by its name. self is Sexton's user name.
// Each has one match condition however many kinds there are, because Kubernetes allows only 64.
func Of(policies *config.Set, self string) map[string]Scope {
	var kinds []*config.Policy
	var owners, dependents []*object.Resource
	for _, p := range policies.Active() {
		if p.Mode >= config.Misconfigured && !p.Gone {
			kinds, owners, dependents = append(kinds, p), append(owners, p.Resource), append(dependents, p.Dependents()...)
		}
	}
	optedIn := &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
		{Key: v1alpha1.ModeKey, Operator: metav1.LabelSelectorOpExists},
		{Key: v1alpha1.ModeKey, Operator: metav1.LabelSelectorOpNotIn, Values: []string{string(v1alpha1.ModeOff), string(v1alpha1.ModeAudit)}},
		{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpNotIn, Values: policies.Excluded()},
	}}
	foreign := "!" + kube.CELOwnWrite(self)
	evidence := allOf(anyOf(showsEvidence(kinds, policies), bringsKeyBeyond(config.ObjectKeys)), foreign)
	if len(evidence) > longestExpression {
		evidence = foreign
	}
	settings := []*object.Resource{kube.Namespaces, kube.CRDs, kube.Records}
	home := policies.Home()
	deletes, delayed := delayedDeletes(policies, dependents)
	return map[string]Scope{
		Owners.Name():     {rules(owners), optedIn, condition(allOf(anyOf(touchesFinalizers(), bringsKeyBeyond(config.ObjectKeys.Without(v1alpha1.KeepKey))), foreign)), home},
		Dependents.Name(): {rules(dependents), optedIn, condition(evidence), home},
		Settings.Name():   {rules(settings), &metav1.LabelSelector{}, condition(holdsSettings()), home},
		Teardown.Name():   {deletes, optedIn, condition(delayed), home},
	}
}

// rules name every version, so that the API server never has to convert for Sexton's sake.
func rules(resources []*object.Resource) []admissionv1.RuleWithOperations {
	byGroup := map[string][]string{}
	for _, resource := range resources {
		byGroup[resource.Group] = append(byGroup[resource.Group], resource.Plural)
	}
	var rules []admissionv1.RuleWithOperations
	for _, group := range slices.Sorted(maps.Keys(byGroup)) {
		rules = append(rules, admissionv1.RuleWithOperations{
			Operations: []admissionv1.OperationType{admissionv1.Create, admissionv1.Update},
			Rule:       admissionv1.Rule{APIGroups: []string{group}, APIVersions: []string{"*"}, Resources: set(byGroup[group]), Scope: new(admissionv1.AllScopes)},
		})
	}
	return rules
}

func condition(expression string) []admissionv1.MatchCondition {
	return []admissionv1.MatchCondition{{Name: v1alpha1.Prefix + "relevant", Expression: expression}}
}

func set(values []string) []string { return slices.Compact(slices.Sorted(slices.Values(values))) }

func allOf(terms ...string) string { return "(" + strings.Join(terms, " && ") + ")" }

func anyOf(terms ...string) string { return "(" + strings.Join(terms, " || ") + ")" }

// MutatingWebhooks is the whole mutating configuration of a Sexton that runs at a URL, before its scope and CA are filled in.
func MutatingWebhooks(url string) []admissionv1.MutatingWebhook {
	var webhooks []admissionv1.MutatingWebhook
	for _, w := range []Webhook{Owners, Dependents, Settings} {
		reinvocation := admissionv1.NeverReinvocationPolicy
		if w == Owners { // A later webhook may rewrite the finalizers.
			reinvocation = admissionv1.IfNeededReinvocationPolicy
		}
		webhooks = append(webhooks, admissionv1.MutatingWebhook{
			Name:                    w.Name(),
			ClientConfig:            admissionv1.WebhookClientConfig{URL: new(w.URL(url))},
			FailurePolicy:           new(admissionv1.Ignore),
			SideEffects:             new(admissionv1.SideEffectClassNone),
			TimeoutSeconds:          new(int32(TimeoutSeconds)),
			AdmissionReviewVersions: []string{"v1"},
			ReinvocationPolicy:      &reinvocation,
		})
	}
	return webhooks
}

// ValidatingWebhooks is the same for the validating webhooks.
func ValidatingWebhooks(url string) []admissionv1.ValidatingWebhook {
	var webhooks []admissionv1.ValidatingWebhook
	for _, w := range []Webhook{Teardown, Guard} {
		webhooks = append(webhooks, admissionv1.ValidatingWebhook{
			Name:                    w.Name(),
			ClientConfig:            admissionv1.WebhookClientConfig{URL: new(w.URL(url))},
			FailurePolicy:           new(admissionv1.Ignore),
			SideEffects:             new(admissionv1.SideEffectClassNone),
			TimeoutSeconds:          new(int32(TimeoutSeconds)),
			AdmissionReviewVersions: []string{"v1"},
		})
	}
	return webhooks
}
