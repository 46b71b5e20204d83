package e2e

import (
	"strings"
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func TestHoldEndsWithItsOperatorItsDeadlineOrItsOptIn(t *testing.T) {
	env := harness.Shared(t)
	kind := env.Kind("Database", releaseAfterGone("1s"))
	ends := map[string]func(cloudTeam){
		"crashed": func(c cloudTeam) { c.operator.CrashLoop() },
		"evicted": func(c cloudTeam) { c.operator.StopPod() },
		"overdue": func(c cloudTeam) { c.Update(c.namespace, harness.Annotation(v1alpha1.TeardownTimeoutKey, "1s")) },
		"out":     func(c cloudTeam) { c.Update(c.namespace, harness.Label(v1alpha1.ModeKey, "")) },
	}
	teams, owners := map[string]cloudTeam{}, map[string]*harness.Object{}
	for name := range ends {
		teams[name], owners[name] = heldTeam(t, env, kind, name)
	}
	// The operator's own namespace holds no owner, so it does not wait for the tenant's.
	ops := env.Namespace("ops")
	tenant := newCloudTeam(t, env, kind, "tenant", ops)
	tenant.Freeze()
	abandoned := tenant.Provision("db")
	env.Kubectl("delete", "namespace", "--wait=false", ops, tenant.namespace.GetName())

	for name, end := range ends {
		teams[name].awaitHold()
		end(teams[name])
	}

	env.AwaitGone(teams["out"].Credentials, teams["out"].operator.Pod)
	env.RemoveFinalizer(owners["out"], harness.CloudFinalizer)
	env.AwaitGone(teams["out"].namespace, harness.Namespace(ops), tenant.namespace)
	for _, name := range []string{"crashed", "evicted", "overdue"} {
		env.AwaitGone(teams[name].namespace)
	}
	for _, owner := range []*harness.Object{owners["crashed"], owners["evicted"], owners["overdue"], abandoned} {
		entry := harness.FinalizerIn(env.AwaitPhase(owner, v1alpha1.PhaseFinished), harness.CloudFinalizer)
		if entry.State != v1alpha1.FinalizerReleased || !strings.Contains(entry.Reason, "release-after-gone") {
			t.Errorf("%s was not released by the usual deadline: %+v", harness.Describe(owner), entry)
		}
	}
}

func TestHoldNeedsAWebhookButNoLeader(t *testing.T) {
	env := harness.Private(t)
	env.Sexton.Start()
	kind := env.Kind("Database", releaseAfterGone("1s"))
	c, _ := heldTeam(t, env, kind, "team")
	c.awaitHold()
	expectHeld := func(when string, want bool) {
		t.Helper()
		env.Eventually(when, func() bool { return (c.tryEmptying() != nil) == want })
	}

	t.Log("A delete by name never reaches the webhook, which a collection's does.")
	quiet := env.Namespace("quiet")
	env.Plane.StopControllerManager()
	env.Create(harness.ConfigMap(quiet, "collected"))
	expectHeld("the namespace is held", true)
	allowed := func() float64 {
		return env.Metrics().Sum("sexton_admission_requests_total", "webhook", "teardown", "result", "unchanged")
	}
	env.CatchUp()
	before := allowed()
	env.Delete(env.Create(harness.ConfigMap(quiet, "named")))
	err := env.API.DeleteAllOf(t.Context(), &corev1.ConfigMap{}, client.InNamespace(quiet))
	if err != nil || allowed() != before+1 {
		t.Errorf("the webhook allowed %v requests, want only the collection's one (%v)", allowed()-before, err)
	}

	t.Log("A dead Sexton holds nothing. The next one holds again while the dead one still has the lease.")
	env.Sexton.Restart("--leader-elect")
	env.AwaitMetric(1, "sexton_holds")
	env.Sexton.Kill()
	expectHeld("a dead webhook holds nothing", false)
	env.Sexton.Start("--leader-elect")
	expectHeld("a replica holds", true)
	env.AwaitMetric(1, "sexton_holds")

	t.Log("Switched off, it takes its mark back.")
	marked := func(namespace *harness.Object) bool { return namespace.GetAnnotations()[v1alpha1.TeardownKey] != "" }
	env.Sexton.Restart("--mode=off")
	expectHeld("--mode=off holds nothing", false)
	env.Await(c.namespace, "has lost its mark", not(marked))
	env.Sexton.Restart()
	env.Await(c.namespace, "is marked", marked)

	t.Log("So does uninstalling, with no Sexton running.")
	env.Sexton.Kill()
	runUninstall(t, env, env.Sexton.Kube)
	if marked(env.Get(c.namespace)) {
		t.Error("uninstall left the mark")
	}
	validating := harness.Build(&registrationv1.ValidatingWebhookConfiguration{}, "", "sexton")
	env.AwaitGone(validating)

	t.Log("Installed again, it lets the operator finish.")
	env.Sexton.Start()
	expectHeld("the namespace is held again", true)
	if err := env.Plane.RestartControllerManager(); err != nil {
		t.Fatal(err)
	}
	c.Thaw()
	c.expectCleanEnd()

	t.Log("Without the validating configuration it is not ready, and says why.")
	env.Sexton.Kill()
	env.Delete(validating)
	for _, role := range env.List(harness.Build(&rbacv1.ClusterRole{}, "", "")) {
		if strings.HasPrefix(role.GetName(), "sexton-") {
			env.Delete(&role) // The harness's own, which may create configurations.
		}
	}
	env.Sexton.Launch()
	env.Eventually("Sexton names what it lacks", func() bool {
		return strings.Contains(env.Sexton.Log(), "ValidatingWebhookConfiguration sexton")
	})
}
