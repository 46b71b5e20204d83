package e2e

import (
	"slices"
	"strings"
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/test/harness"
)

func TestPlatformThatEditsEveryWebhookCausesNoWriteLoop(t *testing.T) {
	s := openShop(harness.Private(t))
	s.startSexton()
	// enforce plays the platform: it edits every webhook, and reports whether it had to.
	enforce := func(edit func(*registrationv1.MutatingWebhook) bool) (edited bool) {
		t.Helper()
		if err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
			var configuration registrationv1.MutatingWebhookConfiguration
			if err := s.API.Get(t.Context(), client.ObjectKey{Name: "sexton"}, &configuration); err != nil {
				return err
			}
			for i := range configuration.Webhooks {
				edited = edit(&configuration.Webhooks[i]) || edited
			}
			return s.API.Update(t.Context(), &configuration)
		}); err != nil {
			t.Fatal(err)
		}
		return edited
	}
	exclude := func(hook *registrationv1.MutatingWebhook) bool {
		managed := metav1.LabelSelectorRequirement{Key: "kubernetes.azure.com/managedby", Operator: metav1.LabelSelectorOpNotIn, Values: []string{"aks"}}
		expressions := &hook.NamespaceSelector.MatchExpressions
		if slices.ContainsFunc(*expressions, func(e metav1.LabelSelectorRequirement) bool { return e.Key == managed.Key }) {
			return false
		}
		*expressions = append(*expressions, managed)
		return true
	}

	enforce(exclude)
	s.Kind("Redis") // Sexton has written the configuration once this kind's owners reach it.
	if enforce(exclude) {
		t.Error("the platform's expressions were taken out")
	}

	narrow := func(hook *registrationv1.MutatingWebhook) bool {
		wide := *hook.Rules[0].Scope != registrationv1.NamespacedScope
		hook.Rules[0].Scope = new(registrationv1.NamespacedScope)
		return wide
	}
	s.Eventually("Sexton says that its rules keep being rewritten", func() bool {
		enforce(narrow)
		return strings.Contains(s.Sexton.Log(), "keeps rewriting")
	})
	enforce(narrow)
	s.Consistently(harness.Quiet, "Sexton waits before it puts its rules back", func() bool { return !enforce(narrow) })
}
