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
	"sexton.dev/sexton/internal/registration"
	"sexton.dev/sexton/test/fixture"
)

func TestScopeReplacesItsOwnTermsAndKeepsAPlatforms(t *testing.T) {
	want := registration.Of(fixture.Cluster(config.Options{Namespace: "sexton-system"}, fixture.Enforced(fixture.Memcached)), "sexton")[registration.Owners.Name()]
	notIn := func(key string, values ...string) metav1.LabelSelectorRequirement {
		return metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpNotIn, Values: values}
	}
	platforms := []metav1.LabelSelectorRequirement{notIn("control-plane", "true"), notIn(corev1.LabelMetadataName, "kube-system", "kube-node-lease")}
	outdated := []metav1.LabelSelectorRequirement{notIn(v1alpha1.ModeKey, "off"), notIn(corev1.LabelMetadataName, "sexton-system", "shop")}
	exemption := admissionv1.MatchCondition{Name: "not-the-platform", Expression: "true"}

	merged, differs := want.Over(admissionv1.ValidatingWebhook{
		Rules:             want.Rules,
		NamespaceSelector: &metav1.LabelSelector{MatchExpressions: slices.Concat(outdated, platforms)},
		MatchConditions:   []admissionv1.MatchCondition{{Name: want.MatchConditions[0].Name, Expression: "false"}, exemption},
	})

	if diff := cmp.Diff(slices.Concat(platforms, want.NamespaceSelector.MatchExpressions), merged.NamespaceSelector.MatchExpressions); diff != "" || !differs {
		t.Errorf("differs %v, expressions (-want +got):\n%s", differs, diff)
	}
	if diff := cmp.Diff([]admissionv1.MatchCondition{exemption, want.MatchConditions[0]}, merged.MatchConditions); diff != "" {
		t.Errorf("conditions (-want +got):\n%s", diff)
	}
	slices.Reverse(merged.NamespaceSelector.MatchExpressions)
	stored := admissionv1.ValidatingWebhook{Rules: merged.Rules, NamespaceSelector: merged.NamespaceSelector, MatchConditions: merged.MatchConditions}
	if _, differs := want.Over(stored); differs {
		t.Error("the merged scope, in another order, would be written again")
	}
}
