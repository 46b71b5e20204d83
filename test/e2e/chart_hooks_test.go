package e2e

import (
	"strings"
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"sexton.dev/sexton/test/harness"
)

func TestCheckTriesBothConfigurationsWithNoKindOptedIn(t *testing.T) {
	env := harness.Private(t)
	env.Sexton.Start()
	check := func(flags ...string) harness.Result {
		args := []string{"check", "--kubeconfig", kubeconfigOf(t, env.Sexton.Kube)}
		return env.Exec(harness.Binary(t, "sexton"), append(args, flags...)...)
	}

	if result := check(); result.Status != 0 {
		t.Fatalf("check exited with %d:\n%s", result.Status, result.Stderr)
	}
	for _, webhook := range []string{"settings", "guard"} {
		if env.Metrics().Sum("sexton_admission_requests_total", "webhook", webhook) == 0 {
			t.Fatalf("check passed without trying the webhook %s", webhook)
		}
	}

	mutating := harness.Build(&registrationv1.MutatingWebhookConfiguration{}, "", "sexton")
	validating := harness.Build(&registrationv1.ValidatingWebhookConfiguration{}, "", "sexton")
	for broken, working := range map[*harness.Object]*harness.Object{mutating: validating, validating: mutating} {
		env.Update(broken, platformCondition("false"))
		env.Update(working, platformCondition("true"))
		env.Eventually("check names only the "+broken.GetKind(), func() bool {
			result := check("--timeout=1ms")
			return result.Status == 1 && strings.Contains(result.Stderr, broken.GetKind()+" sexton") &&
				!strings.Contains(result.Stderr, working.GetKind())
		})
	}
}

// platformCondition gives every webhook of a configuration a match condition that Sexton leaves alone.
func platformCondition(expression string) harness.Edit {
	return func(configuration *harness.Object) {
		for _, webhook := range configuration.Object["webhooks"].([]any) {
			fields := webhook.(map[string]any)
			conditions := []any{map[string]any{"name": "platform", "expression": expression}}
			for _, condition := range fields["matchConditions"].([]any) {
				if condition.(map[string]any)["name"] != "platform" {
					conditions = append(conditions, condition)
				}
			}
			fields["matchConditions"] = conditions
		}
	}
}

// The control plane runs no pods, so the chart has only a Deployment, and a hook that cannot be created.
func TestHelmStartsSextonAgainAfterAnUninstallStoppedIt(t *testing.T) {
	env := harness.Private(t)
	deployment := harness.Deployment(harness.SystemNamespace, "sexton", harness.Field("spec.replicas", int64(2)))
	preDelete := harness.Annotation("helm.sh/hook", "pre-delete")
	failingHook := harness.ConfigMap(harness.SystemNamespace, "Invalid", preDelete)
	chart := harness.WriteChart(t, t.TempDir(), deployment, failingHook)
	helm := func(args ...string) {
		t.Helper()
		if result := env.Helm(append(args, "-n", harness.SystemNamespace)...); result.Status != 0 {
			t.Fatalf("helm %s exited with %d:\n%s", args[0], result.Status, result.Stderr)
		}
	}
	expectReplicas := func(want int64) {
		t.Helper()
		if got, _, _ := unstructured.NestedInt64(env.Get(deployment).Object, "spec", "replicas"); got != want {
			t.Fatalf("got %d replicas, want %d", got, want)
		}
	}
	helm("install", "sexton", chart)

	runUninstall(t, env, env.Sexton.Kube)
	expectReplicas(0)
	helm("upgrade", "sexton", chart)
	expectReplicas(2)

	terminal{t, env}.shell("kubectl sexton uninstall --yes")
	expectReplicas(0)
	helm("rollback", "sexton")
	expectReplicas(2)

	runUninstall(t, env, env.Sexton.Kube)
	if env.Helm("uninstall", "sexton", "-n", harness.SystemNamespace).Status == 0 {
		t.Fatal("the hook did not fail")
	}
	expectReplicas(0)
	helm("rollback", "sexton", "3")
	expectReplicas(2)
}
