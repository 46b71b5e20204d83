package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// sextonMay asks the API server whether Sexton's account may use a verb on a kind.
func sextonMay(t *testing.T, env *harness.Env, verb string, kind *harness.Kind) bool {
	t.Helper()
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User:               "system:serviceaccount:" + harness.SystemNamespace + ":sexton",
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: verb, Group: kind.Group, Resource: kind.Plural},
	}}
	if err := env.API.Create(t.Context(), review); err != nil {
		t.Fatal(err)
	}
	return review.Status.Allowed
}

func awaitNoRightTo(t *testing.T, env *harness.Env, kinds ...*harness.Kind) {
	t.Helper()
	for _, kind := range kinds {
		env.Eventually("Sexton has no right to "+kind.Name, func() bool { return !sextonMay(t, env, "list", kind) })
	}
}

func grantedRole() *harness.Object {
	return harness.Build(&rbacv1.ClusterRole{}, "", "sexton-granted")
}

// The plane is private, because Sexton holds every custom resource while any opted-in CRD is being deleted.
func TestRightsFollowTheOptIn(t *testing.T) {
	s := openShop(harness.Private(t), releaseAtOnce)
	approved := harness.EditCRD(func(crd *apiextensionsv1.CustomResourceDefinition) {
		crd.Annotations[apiextensionsv1.KubeAPIApprovedAnnotation] = "unapproved, a test's"
	})
	routes := s.Kind("Route", harness.InGroup("gateway.networking.k8s.io"), approved)
	queues := s.Kind("Queue", harness.InGroup("queue.example.com"), harness.NotOptedIn())
	brokers := s.Kind("Broker", harness.InGroup("queue.example.com"), harness.NotOptedIn())
	stores := s.Kind("Store", harness.InGroup("store.example.com"), harness.NotOptedIn())
	issuers := s.Kind("Issuer", harness.InGroup("issuer.example.com"), harness.NotOptedIn())
	s.startSexton()
	s.AwaitKind(routes)
	for _, kind := range []*harness.Kind{queues, brokers, stores, issuers} {
		if sextonMay(t, s.Env, "get", kind) {
			t.Fatalf("Sexton may read %s, in whose group nothing is opted in", kind.Name)
		}
	}
	s.Eventually("Sexton may write a kind of Kubernetes' Gateway API", func() bool {
		return sextonMay(t, s.Env, "patch", routes)
	})

	t.Log("An opt-in grants the kind's API group.")
	orders := s.Create(queues.New(s.namespace, "orders"))
	s.Configure(queues, "mode", "enforce")
	s.Await(orders, "has Sexton's finalizer", harness.Held)
	s.Eventually("Sexton may write the rest of the group", func() bool { return sextonMay(t, s.Env, "patch", brokers) })

	t.Log("What a spec names can be read, and no more.")
	s.finalizedOwner("signed", harness.Field("spec.issuerRef", map[string]any{"kind": "Issuer", "name": "main"}))
	s.Eventually("Sexton may read what an owner names", func() bool { return sextonMay(t, s.Env, "list", issuers) })
	if sextonMay(t, s.Env, "patch", issuers) {
		t.Error("a tenant's spec has made Sexton grant itself a write")
	}

	t.Log("Rules that somebody wipes come back.")
	s.Patch(grantedRole(), `{"rules": null}`)
	s.Await(grantedRole(), "has rules again", func(role *harness.Object) bool { return role.Object["rules"] != nil })

	t.Log("A release borrows the right to follow a claim's owners, and gives it back.")
	cache := s.finalizedOwner("cache")
	store := s.Create(stores.New(s.namespace, "store", harness.OwnedBy(cache)))
	claim := s.Create(harness.Claim(s.namespace, "data", harness.OwnedBy(store)))
	s.AwaitCollector(s.memcached, stores)
	s.Delete(cache)
	s.AwaitGone(cache, store)
	s.expectKept(t, cache, claim)
	awaitNoRightTo(t, s.Env, stores)

	t.Log("An opt-out while Sexton is down takes the finalizers back first, and then the rights.")
	s.Sexton.Kill()
	s.Patch(queues.CRD, fmt.Sprintf(`{"metadata": {"annotations": {%q: null}}}`, v1alpha1.ModeKey))
	s.startSexton()
	awaitNoRightTo(t, s.Env, queues, brokers)
	expectFreeOfSexton(t, s.Get(orders))
	if events := s.Events(queues.CRD); len(events) > 0 {
		t.Errorf("a right that was about to be granted drew the Event %s", events[0].Note)
	}

	t.Log("An upgrade that brings the empty role and switches Sexton off takes the finalizers back too.")
	s.Sexton.Kill()
	held := s.owner("held", harness.Finalizer(v1alpha1.Finalizer))
	s.Patch(grantedRole(), `{"rules": null}`)
	s.Sexton.Start("--mode=off")
	s.awaitFreeOfSexton(held)
	awaitNoRightTo(t, s.Env, s.memcached)

	t.Log("The uninstall reaches every custom resource, and leaves the role empty.")
	restored := s.Create(stores.New(s.namespace, "restored", harness.Finalizer(v1alpha1.Finalizer)))
	s.Sexton.Kill()
	output := runUninstall(t, s.Env, s.Sexton.Kube)
	expectFreeOfSexton(t, s.Get(restored))
	if rules := s.Get(grantedRole()).Object["rules"]; rules != nil || strings.Contains(output, "Skipped") {
		t.Errorf("the role still has %v, and the uninstall said:\n%s", rules, output)
	}
}

func TestNothingIsReleasedWhileSextonCannotBorrowTheOwnerOfAPassword(t *testing.T) {
	s := openShop(harness.Private(t), releaseAtOnce)
	vaults := s.Kind("Vault", harness.InGroup("vault.example.com"), harness.NotOptedIn())
	s.startSexton()
	cache := s.finalizedOwner("cache")
	s.Create(harness.Claim(s.namespace, "data", harness.OwnedBy(cache)))
	vault := s.Create(vaults.New(s.namespace, "vault", harness.OwnedBy(cache)))
	password := s.Create(harness.Secret(s.namespace, "password", harness.OwnedBy(vault)))
	backend, _ := s.DenyingBackend("roles are frozen")
	webhook := harness.Webhook(s.memcached, backend)
	webhook.Rules[0].Rule = coreRule("clusterroles")
	webhook.Rules[0].APIGroups = []string{rbacv1.GroupName}
	configuration := s.Validating(webhook)
	s.AwaitRefusal(grantedRole())

	s.Delete(cache)

	s.awaitBlocker(t, cache, v1alpha1.BlockedWebhookDenied, webhook.Name)
	s.Delete(configuration)
	s.Patch(cache, `{"metadata": {"labels": {"touched": "true"}}}`)
	s.AwaitGone(cache)
	s.expectKept(t, cache, password)
}

// The plane is private, because Sexton holds every custom resource while any opted-in CRD is being deleted.
func TestTeardownWaitsForACleanUpInAGroupToWhichSextonHasNoRight(t *testing.T) {
	env := harness.Private(t)
	databases := env.Kind("Memcached")
	zones := env.Kind("Zone", harness.InGroup("dns.example.com"), harness.NotOptedIn())
	env.Sexton.Start()
	env.AwaitKind(databases)
	c := newCloudTeam(t, env, databases, "team", "")
	db := c.Provision("db")
	dns := env.Account(c.namespace.GetName(), "dns-operator").Deploy().Cloud(zones, c.namespace.GetName())
	dns.Freeze()
	dns.Provision("zone")

	env.Delete(c.namespace)

	env.AwaitGone(db)
	env.Eventually("Sexton has borrowed the other group", func() bool { return sextonMay(t, env, "list", zones) })
	env.Consistently(harness.Quiet, "the pods stay", func() bool { return standing(env, c.operator.Pod) })
	dns.Thaw()
	c.expectCleanEnd()
	if leaked := dns.Databases(); len(leaked) > 0 {
		t.Errorf("these zones have leaked: %v", leaked)
	}
	awaitNoRightTo(t, env, zones)
}

// renderChart returns the objects of one of the chart's templates under some values.
func renderChart(t *testing.T, env *harness.Env, template string, values ...string) []*harness.Object {
	t.Helper()
	args := []string{
		"template", "sexton", "charts/sexton", "--show-only", "templates/" + template,
		"--namespace", harness.SystemNamespace,
		"--kube-version", "1.30.0",
		"--set", "image.repository=sexton,image.tag=dev",
	}
	for _, value := range values {
		args = append(args, "--set", value)
	}
	result := env.Helm(args...)
	objects, err := harness.ParseObjects(strings.NewReader(result.Stdout))
	if err != nil || len(objects) == 0 {
		t.Fatalf("the chart does not take %q: %v %s", values, err, result.Stderr)
	}
	return objects
}

// useRights gives Sexton the ClusterRoles that the chart has under some values. The plane must be private.
func useRights(t *testing.T, env *harness.Env, values ...string) {
	t.Helper()
	roles := slices.DeleteFunc(renderChart(t, env, "rbac.yaml", values...), func(o *harness.Object) bool {
		return o.GetKind() != "ClusterRole"
	})
	selfGrants := false
	for _, role := range roles {
		if role.GetName() == grantedRole().GetName() {
			selfGrants = true
			continue
		}
		env.Update(role, func(stored *harness.Object) { stored.Object["rules"] = role.Object["rules"] })
	}
	if !selfGrants {
		if err := client.IgnoreNotFound(env.API.Delete(t.Context(), grantedRole())); err != nil {
			t.Fatal(err)
		}
	}
	// The API server reads all roles through one watch, so it has seen those above once it honours a later one.
	env.Account(harness.SystemNamespace, "canary").Grant("", harness.Rights("example.com", "canaries", "get"))
}

// The harness's API server has OwnerReferencesPermissionEnforcement, as OpenShift's does.
func TestReleaseKeepsAClaimUnderNarrowRights(t *testing.T) {
	s := openShop(harness.Private(t), releaseAtOnce)
	useRights(t, s.Env, "rbac.apiGroups={"+s.memcached.Group+"}", "rbac.extraResources={secrets}")
	s.startSexton()
	cache := s.finalizedOwner("cache")
	claim := s.Create(harness.Claim(s.namespace, "data", harness.OwnedBy(cache)))

	s.Delete(cache)

	s.AwaitGone(cache)
	s.expectKept(t, cache, claim)
}

func TestWithoutSecretsSextonStillCollectsAndReleasesButRisksNoPassword(t *testing.T) {
	s := openShop(harness.Private(t), releaseAtOnce, childrenByName)
	useRights(t, s.Env, "rbac.secrets=false")
	s.startSexton()
	cache, stateful := s.finalizedOwner("cache"), s.finalizedOwner("stateful")
	child := s.child("cache-settings")
	s.Create(harness.Claim(s.namespace, "data", harness.OwnedBy(stateful)))
	password := s.Create(harness.Secret(s.namespace, "password", harness.OwnedBy(stateful)))
	sexton := harness.Attach(t, s.Sexton.Kube).API
	if err := sexton.Get(t.Context(), client.ObjectKeyFromObject(password), password.DeepCopy()); err == nil {
		t.Fatal("Sexton can read a Secret outside its namespace")
	}

	s.deleteEach([]*harness.Object{cache, stateful})

	s.AwaitGone(cache, child)
	blocker := s.AwaitPhase(stateful, v1alpha1.PhaseBlocked).Status.Blocker
	expectMention(t, "the blocker", blocker.Message, "add secrets to the chart's rbac.extraResources")
	s.staysStuck(stateful)
	s.Survive(password)
}

func TestUpgradeThatWouldTakeEveryCustomResourceAwayIsRefused(t *testing.T) {
	env := harness.Shared(t)
	upgrade := func(values string) harness.Result {
		return env.Helm("template", "sexton", "charts/sexton", "--dry-run=server", "--take-ownership",
			"--namespace", harness.SystemNamespace, "--set", "image.repository=sexton,image.tag=dev,"+values)
	}
	expectMention(t, "Helm's error", upgrade("rbac.confine=false").Stderr, "name your API groups in rbac.apiGroups")
	for _, values := range []string{"rbac.apiGroups={cache.example.com}", "rbac.selfGrant=false"} {
		if result := upgrade("rbac.confine=false," + values); !strings.Contains(result.Stdout, "kind: ClusterRole") {
			t.Errorf("with %s: %s", values, result.Stderr)
		}
	}
}
