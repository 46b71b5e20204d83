package e2e

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

var refusesDeletes = harness.Set("guard-operator", "refuse")

// guardsAnswer is the refusal and the warnings that a dry run of a delete draws.
func guardsAnswer(t *testing.T, c *harness.Client, object *harness.Object) (refusal, warnings string) {
	t.Helper()
	c.Warnings()
	if err := c.API.Delete(t.Context(), object.DeepCopy(), client.DryRunAll); err != nil {
		refusal = err.Error()
	}
	return refusal, strings.Join(c.Warnings(), "\n")
}

func (s memcachedShop) awaitGuard(t *testing.T, object *harness.Object, refuses bool) (text string) {
	t.Helper()
	s.Eventually("the guard answers the deletion of "+harness.Describe(object), func() bool {
		refusal, warnings := guardsAnswer(t, s.Client, object)
		text = refusal + warnings
		return strings.Contains(text, "is part of the operator") && refuses == (refusal != "")
	})
	return text
}

func expectUnguarded(t *testing.T, c *harness.Client, objects ...*harness.Object) {
	t.Helper()
	for _, object := range objects {
		if refusal, warnings := guardsAnswer(t, c, object); refusal+warnings != "" {
			t.Errorf("deleting %s draws: %s%s", harness.Describe(object), refusal, warnings)
		}
	}
}

func TestDeletingAnOperatorBeforeItsOwnersDrawsAWarningOrARefusal(t *testing.T) {
	env := harness.Shared(t)
	s := memcachedShop{
		Env:       env,
		namespace: env.Namespace("shop"),
		operator:  env.Operator(env.PlainNamespace("ops"), "memcached-operator"),
	}
	s.memcached = env.Kind("Memcached", harness.ManagedBy(s.operator)) // Undeclared, so Sexton goes by its notes.
	elsewhere := s.operator.Grant(s.Namespace("empty"), s.memcached.Rights())
	s.operator.Grant(s.namespace, s.memcached.Rights())
	grants := s.operator.Grants
	otherRights, clusterRights, localRights := grants[:2], grants[2:4], grants[6:]
	parts := slices.Concat(clusterRights, localRights, []*harness.Object{
		s.operator.Deployment,
		s.operator.ServiceAccount,
		harness.Namespace(s.operator.Namespace),
	})
	first, second, unclaimed := s.finalizedOwner("first"), s.finalizedOwner("second"), s.owner("unclaimed")
	s.CatchUp()

	for _, part := range parts {
		expectMention(t, "the warning", s.awaitGuard(t, part, false), "2 of kind Memcached")
	}

	s.Configure(s.memcached, "guard-operator", "refuse")
	var refusal string
	for _, part := range parts {
		refusal = s.awaitGuard(t, part, true)
	}
	expectMention(t, "the refusal", refusal, v1alpha1.AllowDeleteKey)
	err := s.API.DeleteAllOf(t.Context(), s.operator.Deployment.DeepCopy(),
		client.InNamespace(s.operator.Namespace), client.DryRunAll)
	if err == nil {
		t.Error("a person's delete by collection was not refused")
	}
	expectUnguarded(t, s.Client, slices.Concat(otherRights, []*harness.Object{elsewhere, s.operator.Pod})...)
	expectUnguarded(t, s.operator.Client, s.operator.Deployment)
	s.Kubectl("delete", "deployment", "-n", s.operator.Namespace, s.operator.Name, "--dry-run=server",
		"--as=system:serviceaccount:kube-system:generic-garbage-collector")

	s.Update(s.operator.Deployment, harness.Annotation(v1alpha1.AllowDeleteKey, "true"))
	s.awaitGuard(t, s.operator.Deployment, false)

	s.Configure(s.memcached, "guard-operator", "off")
	s.CatchUp()
	expectUnguarded(t, s.Client, parts...)

	s.Configure(s.memcached, "guard-operator", "refuse")
	s.Update(harness.Namespace(s.namespace), harness.Label(v1alpha1.ModeKey, "audit"))
	s.CatchUp()
	expectMention(t, "the warning", s.awaitGuard(t, s.operator.ServiceAccount, false), "would have refused")
	s.Update(harness.Namespace(s.namespace), harness.Label(v1alpha1.ModeKey, "enforce"))
	s.awaitGuard(t, s.operator.ServiceAccount, true)

	t.Log("The command deletes just the owners that count, and once they have gone so may the operator.")
	_, arguments, _ := strings.Cut(refusal, "kubectl delete")
	s.terminal(t).paste("kubectl delete" + arguments + " --wait=false")
	s.operator.RemoveFinalizer(first, memcachedFinalizer)
	s.operator.RemoveFinalizer(second, memcachedFinalizer)
	s.AwaitGone(first, second)
	s.Survive(unclaimed)
	expectUnguarded(t, s.Client, parts...)
}

func TestHelmUninstallOfAnOperatorAndItsOwnerLetsTheOperatorFinishUnderRefuse(t *testing.T) {
	env := harness.Shared(t)
	s := memcachedShop{Env: env, namespace: env.Namespace("shop")}
	const name = "memcached-operator"
	s.memcached = env.Kind("Memcached", refusesDeletes, needsCredentials, harness.Set("operator", s.namespace+"/"+name))
	cache, secret := s.memcached.New(s.namespace, "cache", credentialsIn("cloud")), harness.Secret(s.namespace, "cloud")
	parts := []*harness.Object{
		harness.Build(&corev1.ServiceAccount{}, s.namespace, name),
		harness.Deployment(s.namespace, name, harness.Field("spec.template.spec.serviceAccountName", name)),
		harness.Build(&rbacv1.Role{
			Rules: []rbacv1.PolicyRule{s.memcached.Rights(), harness.Rights("", "secrets", "get")},
		}, s.namespace, name),
		harness.Build(&rbacv1.RoleBinding{
			RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: name},
			Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: name}},
		}, s.namespace, name),
	}
	release := installChartOf(t, env, s.namespace, append(parts, cache, secret)...)
	cache = s.AddFinalizer(s.Get(cache), memcachedFinalizer)
	s.awaitNeeded(secret)
	s.awaitGuard(t, parts[0], true)
	expectUnguarded(t, s.Client, harness.Namespace(s.namespace))

	if result := release.uninstall(); result.Status == 0 {
		t.Error("helm uninstall was not refused")
	}

	s.Survive(s.Get(parts[0]), s.Get(parts[1]), s.Get(parts[2]), s.Get(parts[3]))
	if !harness.Terminating(s.Get(cache)) {
		t.Fatal("Helm did not go on to the owner")
	}
	asOperator := []string{"-n", s.namespace, "--as=system:serviceaccount:" + s.namespace + ":" + name}
	s.Kubectl(append(asOperator, "get", "secret", "cloud")...)
	s.Kubectl(append(asOperator, "patch", s.memcached.Name, "cache", "--type=merge",
		"-p", `{"metadata":{"finalizers":["`+v1alpha1.Finalizer+`"]}}`)...)
	s.AwaitGone(cache, secret)
	s.expectNothingReleased(t)

	if result := release.uninstall(); result.Status != 0 {
		t.Fatalf("the second helm uninstall: %s", result.Stderr)
	}
	s.AwaitGone(parts...)
}

func TestUnrelatedDeletesNeverReachTheGuard(t *testing.T) {
	s := openShop(harness.Private(t), refusesDeletes)
	s.startSexton()
	s.finalizedOwner("cache")
	s.awaitGuard(t, s.operator.Deployment, true)
	neighbour := s.Operator(s.operator.Namespace, "neighbour")
	neighbour.Grant(s.namespace, s.memcached.Rights("get", "list"))
	unrelated := append(slices.Clone(neighbour.Grants), neighbour.Deployment, neighbour.ServiceAccount, s.operator.Pod,
		s.Create(harness.Deployment(s.namespace, "web")), s.Create(harness.Secret(s.operator.Namespace, "token")),
		s.Create(harness.Build(&rbacv1.Role{}, s.namespace, "empty")), harness.Namespace(s.PlainNamespace("other")))
	calls := func() float64 { return s.Metrics().Sum("sexton_admission_requests_total", "webhook", "guard") }

	before := calls()
	for _, object := range unrelated {
		s.Delete(object)
	}
	s.awaitGuard(t, s.operator.ServiceAccount, true)

	if got := calls() - before; got != 1 {
		t.Errorf("the guard was called %v times, and only the operator's own account should have reached it", got)
	}
}
