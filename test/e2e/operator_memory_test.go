package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// rememberedOperator is the stored form of what Sexton knows of an operator.
type rememberedOperator struct {
	Account     string
	Duties      []struct{ CRD, Finalizer, Namespace string }
	Parts       []string
	Managers    []string
	HasPods     bool
	RanUntil    time.Time
	OtherWriter string
}

// memoryOf returns nil for an account that Sexton does not remember.
func (s memcachedShop) memoryOf(t *testing.T, account *harness.Account) *rememberedOperator {
	t.Helper()
	example := harness.Build(&coordinationv1.Lease{}, harness.SystemNamespace, "")
	for _, lease := range s.List(example, client.HasLabels{v1alpha1.RememberedKey}) {
		var known rememberedOperator
		if err := json.Unmarshal([]byte(lease.GetAnnotations()[v1alpha1.RememberedKey]), &known); err != nil {
			t.Fatal(err)
		}
		if known.Account == account.ID() {
			return &known
		}
	}
	return nil
}

func (s memcachedShop) awaitMemory(
	t *testing.T, account *harness.Account, what string, holds func(*rememberedOperator) bool,
) (known *rememberedOperator) {
	t.Helper()
	s.Eventually("Sexton remembers that "+account.ID()+" "+what, func() bool {
		known = s.memoryOf(t, account)
		return known != nil && holds(known)
	})
	return known
}

func seenRunning(known *rememberedOperator) bool { return known.HasPods && !known.RanUntil.IsZero() }

func seenStopped(known *rememberedOperator) bool { return !known.HasPods }

// openUndeclaredShop has an operator that no setting names, and that is released a second after it has gone.
func openUndeclaredShop(env *harness.Env, options ...harness.KindOption) memcachedShop {
	return openShop(env, append(options, harness.Set("operator", ""), releaseAfterGone("1s"))...)
}

// ownerByHand has a finalizer that its user wrote.
func (s memcachedShop) ownerByHand(name string) *harness.Object {
	return s.owner(name, withSpec, harness.Finalizer(memcachedFinalizer))
}

func (s memcachedShop) warnsOfDeleting(t *testing.T, part *harness.Object) bool {
	t.Helper()
	s.Warnings()
	if err := s.API.Delete(t.Context(), part.DeepCopy(), client.DryRunAll); err != nil {
		t.Fatal(err)
	}
	return strings.Contains(strings.Join(s.Warnings(), "\n"), "is part of the operator")
}

func TestOperatorThatNoOwnerNamesIsGuardedAndThenGone(t *testing.T) {
	t.Parallel()
	for name, setUp := range map[string]func(*harness.Env) (memcachedShop, *harness.Object){
		"it creates the owners": func(env *harness.Env) (memcachedShop, *harness.Object) {
			s := openUndeclaredShop(env)
			cache := s.memcached.New(s.namespace, "cache", withSpec, harness.Finalizer(memcachedFinalizer))
			return s, s.operator.Create(cache)
		},
		"users write its finalizers": func(env *harness.Env) (memcachedShop, *harness.Object) {
			s := openUndeclaredShop(env)
			return s, s.ownerByHand("cache")
		},
		"the owners are older than the opt-in": func(env *harness.Env) (memcachedShop, *harness.Object) {
			s := openUndeclaredShop(env, harness.NotOptedIn())
			cache := s.finalizedOwner("cache", withSpec)
			s.Configure(s.memcached, "mode", "enforce")
			return s, cache
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, cache := setUp(harness.Shared(t))
			for _, part := range []*harness.Object{s.operator.Deployment, s.operator.ServiceAccount} {
				s.Eventually(harness.Describe(part)+" is guarded", func() bool { return s.warnsOfDeleting(t, part) })
			}

			s.operator.Uninstall()
			s.Delete(cache)

			s.expectRelease(t, cache, v1alpha1.OperatorGone, time.Time{})
		})
	}
}

func TestRememberedOperatorIsUnknownOnceAnotherProgramHasWritten(t *testing.T) {
	t.Parallel()
	for name, manager := range map[string]string{"a new manager": "successor", "the same": "memcached-operator"} {
		t.Run(name, func(t *testing.T) {
			s := openUndeclaredShop(harness.Shared(t))
			cache, other := s.ownerByHand("cache"), s.ownerByHand("other")
			s.operator.SetStatus(cache, map[string]any{"phase": "Ready"})
			s.awaitMemory(t, s.operator.Account, "writes the status", func(known *rememberedOperator) bool {
				return slices.Contains(known.Managers, s.operator.Name)
			})
			s.operator.Uninstall()
			stopped := s.awaitMemory(t, s.operator.Account, "has stopped", seenStopped).RanUntil
			s.Eventually("its last second is over", func() bool { return time.Since(stopped) > time.Second })

			// Neither a pod nor a role for the kind shows this account.
			successor := s.Account(s.PlainNamespace("elsewhere"), manager)
			successor.Grant("", harness.Rights("*", "*"))
			successor.SetStatus(other, map[string]any{"phase": "Ready"})
			s.Delete(cache)

			s.terminal(t).ask(target("why", cache)...).expect("Operator", "is Unknown")
			s.awaitMemory(t, s.operator.Account, "may be back", func(known *rememberedOperator) bool {
				return known.OtherWriter == manager
			})
			s.Delete(successor.RemoveFinalizer(other, memcachedFinalizer))
			s.AwaitGone(other)
			s.staysStuck(cache)
		})
	}
}

func TestOnlyAnAccountThatLooksLikeAControllerIsRemembered(t *testing.T) {
	env := harness.Shared(t)
	s := memcachedShop{Env: env, namespace: env.Namespace("shop")}
	s.memcached = env.Kind("Memcached", releaseAfterGone("1s"), harness.NotOptedIn())
	tools := s.PlainNamespace("tools")
	deploy := func(name string, rules ...rbacv1.PolicyRule) *harness.Operator {
		account := s.Account(tools, name)
		account.Grant("", rules...)
		return account.Deploy()
	}
	argo := deploy("argocd-application-controller", s.memcached.Rights())
	dashboard := deploy("dashboard", harness.Rights(s.memcached.Group, s.memcached.Plural))
	script := deploy("script", s.memcached.Rights("get", "update"))
	installer := deploy("installer", s.memcached.Rights())
	job := s.Account(tools, "migration")
	job.Grant("", s.memcached.Rights())
	s.Create(harness.Build(&corev1.Pod{Spec: corev1.PodSpec{
		ServiceAccountName: job.Name,
		RestartPolicy:      corev1.RestartPolicyNever,
		Containers:         []corev1.Container{{Name: "main", Image: "never-pulled"}},
	}}, tools, "migration"))
	s.Configure(s.memcached, "mode", "enforce")
	s.AwaitKind(s.memcached)

	cache := s.owner("cache", withSpec)
	harness.Finalizer(memcachedFinalizer)(cache)
	if err := installer.API.Update(t.Context(), cache, client.FieldOwner("helm")); err != nil {
		t.Fatal(err)
	}
	s.CatchUp()

	strangers := []*harness.Account{argo.Account, dashboard.Account, script.Account, installer.Account, job}
	for _, account := range strangers {
		if known := s.memoryOf(t, account); known != nil {
			t.Errorf("Sexton takes %s for the operator: %+v", account.ID(), known)
		}
	}
	for _, tool := range []*harness.Operator{argo, dashboard, script, installer} {
		tool.Uninstall()
	}
	s.DeleteAnyway(job.ServiceAccount)
	s.Delete(cache)
	s.expectOperatorState(t, cache, v1alpha1.OperatorUnknown)
}

func TestMemoryFollowsAnUpgradeASuccessorAndTheOptOut(t *testing.T) {
	env := harness.Shared(t)
	s := memcachedShop{Env: env, namespace: env.NamespaceIn(v1alpha1.ModeAudit, "shop")}
	s.memcached = env.Kind("Memcached")
	s.operator = s.Account(s.namespace, "own-operator").Deploy()
	s.operator.Grant(s.namespace, s.memcached.Rights())
	s.ownerByHand("cache")
	known := s.awaitMemory(t, s.operator.Account, "runs", seenRunning)
	if len(known.Duties) != 1 || known.Duties[0].Namespace != s.namespace {
		t.Errorf("a tenant's operator has the duties %+v", known.Duties)
	}

	parent := s.Create(harness.ConfigMap(s.namespace, "installation"))
	s.Create(harness.Build(&coordinationv1.Lease{
		Spec: coordinationv1.LeaseSpec{HolderIdentity: new(s.operator.Pod.GetName() + "_1234")},
	}, s.namespace, "leader"))
	s.Create(harness.Service(s.namespace, "webhook", harness.Field("spec.selector.app", s.operator.Name)))
	s.Create(harness.Service(s.namespace, "web", harness.Field("spec.selector.app", "web")))
	volumes := []any{map[string]any{"name": "token", "secret": map[string]any{"secretName": "token"}}}
	s.Update(s.operator.Deployment, harness.OwnedBy(parent), harness.Field("spec.template.spec.volumes", volumes))
	var want []string
	for _, part := range []string{
		"ConfigMap/%s/installation",
		"Deployment.apps/%s/own-operator",
		"Lease.coordination.k8s.io/%s/leader",
		"Role.rbac.authorization.k8s.io/%s/" + s.operator.Grants[0].GetName(),
		"Secret/%s/token",
		"Service/%s/webhook",
	} {
		want = append(want, fmt.Sprintf(part, s.namespace))
	}
	s.awaitMemory(t, s.operator.Account, fmt.Sprint("consists of ", want), func(known *rememberedOperator) bool {
		ofEveryPod := func(part string) bool { return strings.HasSuffix(part, "/kube-root-ca.crt") }
		parts := slices.DeleteFunc(known.Parts, ofEveryPod)
		return slices.Equal(slices.Sorted(slices.Values(parts)), want)
	})

	s.operator.Uninstall()
	successor := s.Account(s.namespace, "renamed").Deploy()
	successor.Grant(s.namespace, s.memcached.Rights())
	s.awaitMemory(t, successor.Account, "runs", seenRunning)
	s.Eventually("its predecessor is forgotten", func() bool { return s.memoryOf(t, s.operator.Account) == nil })

	s.Configure(s.memcached, "mode", "off")
	s.Eventually("the successor is forgotten", func() bool { return s.memoryOf(t, successor.Account) == nil })
}

func TestMemoryOutlastsARestartAndATenantsAccountsCostOthersNothing(t *testing.T) {
	const accounts = 100
	s := openUndeclaredShop(harness.Private(t))
	s.startSexton()
	cache := s.finalizedOwner("cache")
	older := s.ownerByHand("older")
	s.Eventually("the operator is guarded", func() bool { return s.warnsOfDeleting(t, s.operator.ServiceAccount) })
	s.CatchUp()

	generation := func() int64 {
		return s.Get(harness.Build(&registrationv1.ValidatingWebhookConfiguration{}, "", "sexton")).GetGeneration()
	}
	tenant := s.Namespace("tenant")
	role := s.Create(harness.Build(&rbacv1.Role{Rules: []rbacv1.PolicyRule{s.memcached.Rights()}}, tenant, "all"))
	s.Create(harness.Build(&rbacv1.RoleBinding{
		RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: role.GetName()},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.GroupKind, Name: "system:serviceaccounts:" + tenant}},
	}, tenant, "all"))
	s.CatchUp()
	before := generation()
	for i := range accounts {
		name := fmt.Sprint("account-", i)
		s.Account(tenant, name).AddFinalizer(s.Create(s.memcached.New(tenant, name)), memcachedFinalizer)
	}
	s.CatchUp()
	// A match condition names five accounts of a namespace, and with the sixth it takes them all.
	if rewrites := generation() - before; rewrites > 6 {
		t.Errorf("the tenant's accounts rewrote the webhook configuration %d times", rewrites)
	}

	s.Sexton.Stop()
	s.operator.Uninstall()
	s.startSexton()
	s.CatchUp()

	// The look-up of any account begins with an access review, which is a POST.
	posts := func() float64 { return s.Metrics().Sum("rest_client_requests_total", "method", http.MethodPost) }
	postsBefore := posts()
	s.Delete(cache)
	s.expectRelease(t, cache, v1alpha1.OperatorGone, time.Time{})
	if cost := posts() - postsBefore; cost >= accounts {
		t.Errorf("beside the tenant's %d accounts, a release cost %v reviews and other POSTs", accounts, cost)
	}

	s.Delete(older)
	s.expectRelease(t, older, v1alpha1.OperatorGone, time.Time{})

	s.Sexton.Stop()
	if result := s.terminal(t).run("uninstall", "--yes"); result.Status != 0 {
		t.Fatalf("uninstalling Sexton: %s", result.Stderr)
	}
	if known := s.memoryOf(t, s.operator.Account); known != nil {
		t.Errorf("Sexton's uninstall has left %+v", known)
	}
}
