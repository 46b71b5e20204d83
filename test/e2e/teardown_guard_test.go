package e2e

import (
	"slices"
	"strings"
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

var refusesDeletes = harness.Set("guard-operator", "refuse")

func TestTeardownOfAnOperatorBeforeItsOwnersDrawsAWarningOrARefusal(t *testing.T) {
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
	installation := slices.Concat(otherRights, []*harness.Object{
		s.operator.Deployment,
		s.operator.ServiceAccount,
		harness.Namespace(s.operator.Namespace),
	})
	parts := slices.Concat(clusterRights, installation)
	first, second, unclaimed := s.finalizedOwner("first"), s.finalizedOwner("second"), s.owner("unclaimed")
	s.CatchUp()

	for _, part := range parts {
		expectMention(t, "the warning", awaitGuard(t, s.Env, part, false), "2 of kind Memcached")
	}

	s.Configure(s.memcached, "guard-operator", "refuse")
	var refusal string
	for _, part := range parts {
		refusal = awaitGuard(t, s.Env, part, true)
	}
	expectMention(t, "the refusal", refusal, v1alpha1.AllowDeleteKey, "destroys their data")
	err := s.API.DeleteAllOf(t.Context(), s.operator.Deployment.DeepCopy(),
		client.InNamespace(s.operator.Namespace), client.DryRunAll)
	if err == nil {
		t.Error("a person's delete by collection was not refused")
	}
	s.expectUnguarded(t, s.Client, elsewhere, s.operator.Pod)
	s.expectUnguarded(t, s.operator.Client, s.operator.Deployment)
	collector := s.As("system:serviceaccount:kube-system:generic-garbage-collector")
	if refusal, _ := guardsAnswer(t, collector, s.operator.Deployment); refusal == "" {
		t.Error("the garbage collector was not refused")
	}

	t.Log("The rights in the owners' namespace count once the cluster-wide ones no longer do their job.")
	s.expectUnguarded(t, s.Client, localRights...)
	for _, part := range clusterRights {
		s.DeleteAnyway(part)
	}
	for _, part := range localRights {
		awaitGuard(t, s.Env, part, true)
	}
	parts = slices.Concat(localRights, installation)

	s.Update(s.operator.Deployment, harness.Annotation(v1alpha1.AllowDeleteKey, "true"))
	awaitGuard(t, s.Env, s.operator.Deployment, false)

	s.Configure(s.memcached, "guard-operator", "off")
	s.CatchUp()
	s.expectUnguarded(t, s.Client, parts...)

	s.Configure(s.memcached, "guard-operator", "refuse")
	s.Update(harness.Namespace(s.namespace), harness.Label(v1alpha1.ModeKey, "audit"))
	s.CatchUp()
	expectMention(t, "the warning", awaitGuard(t, s.Env, s.operator.ServiceAccount, false), "would have refused")
	s.Update(harness.Namespace(s.namespace), harness.Label(v1alpha1.ModeKey, "enforce"))
	awaitGuard(t, s.Env, s.operator.ServiceAccount, true)

	t.Log("The command deletes just the owners that count, and once they have gone so may the operator.")
	_, arguments, _ := strings.Cut(refusal, "kubectl delete")
	s.terminal(t).paste("kubectl delete" + arguments + " --wait=false")
	s.operator.RemoveFinalizer(first, memcachedFinalizer)
	s.operator.RemoveFinalizer(second, memcachedFinalizer)
	s.AwaitGone(first, second)
	s.Survive(unclaimed)
	s.expectUnguarded(t, s.Client, parts...)
}

func TestTeardownGuardLetsAnUpgradeReplaceTheWorkloadAndTheRoles(t *testing.T) {
	env := harness.Shared(t)
	s := memcachedShop{Env: env, namespace: env.Namespace("shop"), memcached: env.Kind("Memcached", refusesDeletes)}
	s.operator = env.Account(env.PlainNamespace("ops"), "memcached-operator").Deploy()
	s.operator.Grant("", s.memcached.Rights())
	old := append([]*harness.Object{s.operator.Deployment}, s.operator.Grants...)
	s.finalizedOwner("living")
	s.Delete(s.finalizedOwner("pending"))
	for _, part := range old {
		awaitRefusal(t, env, part)
	}

	renamed := s.Create(harness.Deployment(s.operator.Namespace, "controller-manager",
		harness.Field("spec.template.spec.serviceAccountName", s.operator.Name)))
	s.operator.Grant("", s.memcached.Rights())

	s.expectUnguarded(t, s.Client, old...)
	for _, part := range old {
		refusal := informedObjection(env, func() string {
			if err := s.API.Delete(t.Context(), part.DeepCopy()); err != nil {
				return err.Error()
			}
			return ""
		})
		if refusal != "" {
			t.Fatalf("deleting %s: %s", harness.Describe(part), refusal)
		}
	}
	for _, successor := range append([]*harness.Object{renamed}, s.operator.Grants[2:]...) {
		awaitRefusal(t, env, successor)
	}
}

func TestTeardownGuardRefusesEveryPartOfAnOperatorWhileACleanUpIsPending(t *testing.T) {
	s := openShop(harness.Shared(t))
	home, name := s.operator.Namespace, s.operator.Name
	settings, licence := s.Create(harness.ConfigMap(home, "settings")), s.Create(harness.Secret(home, "licence"))
	volumes := harness.Field("spec.template.spec.volumes", []any{
		map[string]any{"name": "settings", "configMap": map[string]any{"name": settings.GetName()}},
		map[string]any{"name": "licence", "secret": map[string]any{"secretName": licence.GetName()}},
	})
	s.Update(s.operator.Deployment, volumes)
	service := s.Create(harness.Service(home, "webhook", harness.Field("spec.selector.app", name)))
	parts := slices.Concat(s.operator.Grants[2:],
		[]*harness.Object{s.operator.Deployment, s.operator.ServiceAccount, settings, licence, service})
	cache := s.finalizedOwner("cache")
	awaitWarning(t, s.Env, s.operator.Deployment)

	s.Delete(cache)

	for _, part := range parts {
		expectFullRefusal(t, awaitRefusal(t, s.Env, part), s.memcached, withDeadline)
	}
	expectFullRefusal(t, awaitRefusal(t, s.Env, s.memcached.CRD), s.memcached, withDeadline)
	s.expectUnguarded(t, s.Client, s.operator.Pod)
	s.expectUnguarded(t, s.operator.Client, parts...)

	t.Log("The way out works, and so does waiting.")
	s.Update(licence, harness.Annotation(v1alpha1.AllowDeleteKey, "true"))
	s.Delete(licence)
	s.AwaitGone(licence)
	s.operator.RemoveFinalizer(cache, memcachedFinalizer)
	s.AwaitGone(cache)
	s.CatchUp()
	s.expectUnguarded(t, s.Client, s.operator.Deployment, settings, service, s.memcached.CRD)
}

func TestTeardownDeletesWhatItRefusedTheGarbageCollectorOnceTheCleanUpHasRun(t *testing.T) {
	s := openShop(harness.Private(t))
	// The collector then has its own name, as in most clusters.
	if err := s.Plane.RestartControllerManager("--use-service-account-credentials"); err != nil {
		t.Fatal(err)
	}
	s.startSexton()
	bundle := s.Create(harness.ConfigMap(s.namespace, "bundle"))
	account := s.Create(harness.Build(&corev1.ServiceAccount{}, s.namespace, "deployer", harness.OwnedBy(bundle)))
	unneeded := s.Create(harness.Secret(s.namespace, "unneeded", harness.OwnedBy(bundle)))
	cache := s.finalizedOwner("cache", harness.Field("spec.serviceAccountName", account.GetName()))
	s.Delete(cache)
	awaitRefusal(t, s.Env, account)
	calls := func() float64 { return s.Metrics().Sum("sexton_admission_requests_total", "webhook", "guard") }
	before := calls()

	s.Delete(bundle)

	s.AwaitGone(unneeded)
	s.Eventually("the collector has tried", func() bool { return calls() > before })
	s.Survive(account)
	// The collector may not try again for a quarter of an hour.
	s.Plane.StopControllerManager()
	s.operator.RemoveFinalizer(cache, memcachedFinalizer)
	s.AwaitGone(cache, account)
}

func TestTeardownWebhooksNeverSeeUnrelatedDeletes(t *testing.T) {
	s := openShop(harness.Private(t), refusesDeletes)
	other := s.Kind("Queue", harness.InGroup("other.example.com"), harness.NotOptedIn())
	s.startSexton()
	cache, home := s.finalizedOwner("cache", credentialsIn("cloud")), s.operator.Namespace
	s.Create(harness.Secret(s.namespace, "cloud"))
	neighbour := s.Operator(home, "neighbour")
	neighbour.Grant(s.namespace, s.memcached.Rights("get", "list"))
	unrelated := slices.Concat(neighbour.Grants, []*harness.Object{
		neighbour.Deployment,
		neighbour.ServiceAccount,
		s.operator.Pod,
		s.Create(harness.Secret(home, "token")),
		s.Create(harness.Service(home, "dashboard")),
		s.Create(harness.Build(&coordinationv1.Lease{}, home, "neighbour")),
		s.Create(harness.Deployment(s.namespace, "web")),
		s.Create(harness.Secret(s.namespace, "token")),
		s.Create(harness.ConfigMap(s.namespace, "settings")),
		s.Create(harness.Build(&rbacv1.Role{}, s.namespace, "empty")),
		s.Create(other.New(s.namespace, "jobs")),
		other.CRD,
		harness.Namespace(s.PlainNamespace("other")),
	})
	calls := func() float64 {
		metrics := s.Metrics()
		return metrics.Sum("sexton_admission_requests_total", "webhook", "guard") +
			metrics.Sum("sexton_admission_requests_total", "webhook", "teardown")
	}
	expectOnlyThePartSeen := func() {
		t.Helper()
		s.CatchUp()
		awaitRefusal(t, s.Env, s.operator.ServiceAccount)
		for _, object := range unrelated {
			before := calls()
			s.expectUnguarded(t, s.Client, object)
			if calls() != before {
				t.Errorf("the deletion of %s reached Sexton", harness.Describe(object))
			}
		}
		before := calls()
		awaitRefusal(t, s.Env, s.operator.ServiceAccount)
		if got := calls() - before; got != 1 {
			t.Errorf("the deletion of the operator's account reached Sexton %v times", got)
		}
	}

	expectOnlyThePartSeen()

	t.Log("A pending clean-up changes nothing about that.")
	s.Configure(s.memcached, "guard-operator", "")
	s.Delete(cache)
	expectOnlyThePartSeen()
}

// forcedNamespace never opted in, and was forced away with these ConfigMaps in it. No controller manager may run.
func forcedNamespace(t *testing.T, env *harness.Env, name string, leftovers ...string) (objects []*harness.Object) {
	t.Helper()
	env.PlainNamespace(name)
	for _, leftover := range leftovers {
		objects = append(objects, env.Create(harness.ConfigMap(name, leftover)))
	}
	env.Delete(harness.Namespace(name))
	env.Eventually("the namespace is forced away", func() bool {
		namespace := &corev1.Namespace{}
		err := env.API.Get(t.Context(), client.ObjectKey{Name: name}, namespace)
		namespace.Spec.Finalizers = nil
		return err == nil && env.API.SubResource("finalize").Update(t.Context(), namespace) == nil
	})
	env.AwaitGone(harness.Namespace(name))
	return objects
}

func TestTeardownByForceOfANamespaceThatNeverOptedInLeavesObjectsThatCanBeDeleted(t *testing.T) {
	s := openShop(harness.Private(t))
	s.Plane.StopControllerManager()
	s.startSexton()
	s.Delete(s.finalizedOwner("cache"))
	unconfined := forcedNamespace(t, s.Env, "unconfined", "first", "second", "third")
	confined := forcedNamespace(t, s.Env, "confined", "leftover")[0]
	deletable := func(object *harness.Object) bool {
		refusal, _ := guardsAnswer(t, s.Client, object)
		return refusal == ""
	}
	s.Eventually("the admission policy is in the way", func() bool { return !deletable(confined) })

	t.Run("why names the admission policy, and its command works", func(t *testing.T) {
		env := s.Scope(t)
		term := terminal{t, env}
		namespace := harness.Namespace(confined.GetNamespace())
		ofNamespace, ofLeftover := term.ask(target("why", namespace)...), term.ask(target("why", confined)...)
		for _, why := range []answer{ofNamespace, ofLeftover} {
			why.expect(blocked(v1alpha1.BlockedConfined), "ValidatingAdmissionPolicy sexton")
		}
		term.paste(ofLeftover.next("kubectl create namespace"))
		env.Eventually("the leftover can be deleted", func() bool { return deletable(confined) })
		if mode, optedIn := env.Get(namespace).GetLabels()[v1alpha1.ModeKey]; optedIn {
			t.Errorf("the command has opted the namespace in, as %s", mode)
		}
	})

	t.Run("the webhooks are not in the way", func(t *testing.T) {
		env := s.Scope(t)
		env.Delete(harness.Build(&registrationv1.ValidatingAdmissionPolicyBinding{}, "", "sexton"))
		env.Eventually("a leftover can be deleted", func() bool { return deletable(unconfined[0]) })
		env.Delete(unconfined[0])
		env.Sexton.Kill()
		env.Delete(unconfined[1])
		if err := env.API.DeleteAllOf(t.Context(), &corev1.ConfigMap{}, client.InNamespace("unconfined")); err != nil {
			t.Error(err)
		}
		env.AwaitGone(unconfined...)
	})
}
