package registration_test

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/internal/registration"
	"sexton.dev/sexton/test/fixture"
)

func TestScopeReplacesItsOwnTermsAndKeepsAPlatforms(t *testing.T) {
	policies := fixture.Cluster(config.Options{Namespace: "sexton-system"}, fixture.Enforced(fixture.Memcached))
	want := registration.Of(policies, protect.Scope{}, "sexton")[registration.Owners.Name()]
	notIn := func(key string, values ...string) metav1.LabelSelectorRequirement {
		return metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpNotIn, Values: values}
	}
	platforms := []metav1.LabelSelectorRequirement{
		notIn("control-plane", "true"),
		notIn(corev1.LabelMetadataName, "kube-system", "kube-node-lease"),
	}
	outdated := []metav1.LabelSelectorRequirement{
		notIn(v1alpha1.ModeKey, "off"),
		notIn(corev1.LabelMetadataName, "sexton-system", "shop"),
	}
	outdatedCondition := admissionv1.MatchCondition{Name: want.MatchConditions[0].Name, Expression: "false"}
	exemption := admissionv1.MatchCondition{Name: "not-the-platform", Expression: "true"}

	merged, differs := want.MergeInto(admissionv1.ValidatingWebhook{
		Rules:             want.Rules,
		NamespaceSelector: &metav1.LabelSelector{MatchExpressions: slices.Concat(outdated, platforms)},
		MatchConditions:   []admissionv1.MatchCondition{outdatedCondition, exemption},
	})

	wantExpressions := slices.Concat(platforms, want.NamespaceSelector.MatchExpressions)
	if diff := cmp.Diff(wantExpressions, merged.NamespaceSelector.MatchExpressions); diff != "" || !differs {
		t.Errorf("differs %v, expressions (-want +got):\n%s", differs, diff)
	}
	wantConditions := []admissionv1.MatchCondition{exemption, want.MatchConditions[0]}
	if diff := cmp.Diff(wantConditions, merged.MatchConditions); diff != "" {
		t.Errorf("conditions (-want +got):\n%s", diff)
	}
	slices.Reverse(merged.NamespaceSelector.MatchExpressions)
	stored := admissionv1.ValidatingWebhook{
		Rules:             merged.Rules,
		NamespaceSelector: merged.NamespaceSelector,
		MatchConditions:   merged.MatchConditions,
	}
	if _, differs := want.MergeInto(stored); differs {
		t.Error("the merged scope, in another order, would be written again")
	}
}

func TestKindThatDoesNotEnforceAddsNoRule(t *testing.T) {
	for setting, want := range map[string]bool{
		"mode=enforce": true,
		"workers=many": true,
		"mode=audit":   false,
		"mode=off":     false,
	} {
		scopes := registration.Of(fixture.Policies(setting), protect.Scope{}, self)
		for _, webhook := range []registration.Webhook{registration.Owners, registration.Dependents} {
			if rules := scopes[webhook.Name()].Rules; (len(rules) > 0) != want {
				t.Errorf("%s: %s has the rules %+v", setting, webhook, rules)
			}
		}
	}
}

func TestEveryWebhookFailsOpen(t *testing.T) {
	const url = "https://127.0.0.1:9443"
	var got []admissionv1.FailurePolicyType
	for _, webhook := range registration.MutatingWebhooks(url) {
		got = append(got, *webhook.FailurePolicy)
	}
	for _, webhook := range registration.ValidatingWebhooks(url) {
		got = append(got, *webhook.FailurePolicy)
	}
	if want := slices.Repeat([]admissionv1.FailurePolicyType{admissionv1.Ignore}, 5); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}
