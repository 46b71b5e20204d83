package e2e

import (
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func TestSextonCollectsCorrectlyReferencedDependentsBeforeTheOwnerGoes(t *testing.T) {
	s := openShop(harness.Shared(t))
	cache := s.owner("cache")
	child := s.child("settings", harness.OwnedBy(cache))
	s.Untouched(child)

	s.Delete(cache)

	s.AwaitGone(cache)
	if s.Find(child) != nil {
		t.Error("the dependent outlived its owner")
	}
	s.AwaitMetric(1, "sexton_dependents_deleted_total", "kind", s.memcached.Name)
	s.AwaitEvent(cache, "Collected")
	if record := s.Record(cache); record != nil {
		t.Errorf("an ordinary deletion wrote a record: %+v", record.Status)
	}
}

func TestOwnerAnnotationLinksInTheSameAndInAnotherNamespace(t *testing.T) {
	s := openShop(harness.Shared(t))
	elsewhere := s.Namespace("elsewhere")
	cache := s.owner("cache")

	near := s.Create(harness.Service(s.namespace, "near",
		harness.Annotation(v1alpha1.OwnerKey, "Memcached."+s.memcached.Group+"/cache")))
	far := s.Create(harness.Secret(elsewhere, "far", harness.NamesOwner(cache)))

	expectReferenceLink(t, near, cache)
	expectLabelLink(t, far, cache)
	reference := near.GetOwnerReferences()
	if len(reference) != 1 || reference[0].Controller != nil || reference[0].BlockOwnerDeletion != nil {
		t.Errorf("the injected reference claims too much: %+v", reference)
	}
	s.Delete(cache)
	s.AwaitGone(cache, near, far)
}

func TestOwnerAnnotationFromSomeoneWhoMayNotDeleteIsDropped(t *testing.T) {
	s := openShop(harness.Shared(t))
	editor := s.Account(s.namespace, "editor")
	editor.Grant(s.namespace, harness.Rights("", "configmaps", "get", "update"))
	cache := s.owner("cache")
	precious := s.Create(harness.ConfigMap(s.namespace, "precious"))

	precious = editor.Update(precious, harness.NamesOwner(cache))

	expectFreeOfSexton(t, precious)
	expectMention(t, "the warning", strings.Join(editor.Warnings(), "\n"), v1alpha1.OwnerKey)
	s.Delete(cache)
	s.AwaitGone(cache)
	s.Survive(precious)
}

func TestLinkIsWithdrawnWithItsEvidence(t *testing.T) {
	s := openShop(harness.Shared(t))
	cache := s.owner("cache")
	child := s.Create(harness.ConfigMap(s.namespace, "settings", harness.NamesOwner(cache)))
	expectReferenceLink(t, child, cache)

	s.Update(child, harness.Annotation(v1alpha1.OwnerKey, ""))

	s.Await(child, "is unlinked", freeOfSexton)
	s.Delete(cache)
	s.AwaitGone(cache)
	s.Survive(child)
}

func TestSDKAnnotationsCountOnlyWhereAReferenceWouldBeIllegal(t *testing.T) {
	s := openShop(harness.Shared(t))
	elsewhere := s.Namespace("elsewhere")
	cache := s.owner("cache")
	javaSDK := func(o *harness.Object) {
		o.SetAnnotations(map[string]string{
			"io.javaoperatorsdk/primary-name":      "cache",
			"io.javaoperatorsdk/primary-namespace": s.namespace,
			"io.javaoperatorsdk/primary-type":      cache.GetAPIVersion() + "/Memcached",
		})
	}

	far := s.operator.Create(harness.ConfigMap(elsewhere, "cache-ansible", harness.SDKOwner(cache)))
	farJava := s.operator.Create(harness.ConfigMap(elsewhere, "cache-java", javaSDK))
	near, nearJava := s.child("cache-ansible", harness.SDKOwner(cache)), s.child("cache-java", javaSDK)

	expectLabelLink(t, far, cache)
	expectLabelLink(t, farJava, cache)
	expectFreeOfSexton(t, near, nearJava)
	s.Delete(cache)
	s.AwaitGone(cache, far, farJava)
	s.Untouched(near, nearJava)
}

func TestOwnedByFieldLinksAChildCustomResource(t *testing.T) {
	s := openShop(harness.Shared(t))
	users := s.Kind("User", harness.Set("owned-by", s.memcached.Name+"=.spec.cacheName"))
	cache, _ := s.owner("cache"), s.owner("other")

	alice := s.Create(users.New(s.namespace, "alice", harness.Field("spec.cacheName", "cache")))
	bob := s.Create(users.New(s.namespace, "bob", harness.Field("spec.cacheName", "other")))

	expectReferenceLink(t, alice, cache)
	s.Delete(cache)
	s.AwaitGone(cache, alice)
	s.Survive(bob)
}

func TestRuleLinksTheDeploymentOfAnOperatorThatSetsNoReference(t *testing.T) {
	s := openShop(harness.Shared(t), harness.Set("dependent-names", "{name}, memcached-{name}-pdb"))
	cache := s.owner("cache")

	deployment := s.operator.Create(harness.Deployment(s.namespace, "cache"))
	budget, unmatched := s.child("memcached-cache-pdb"), s.child("cache-settings")

	expectReferenceLink(t, deployment, cache)
	expectReferenceLink(t, budget, cache)
	s.Delete(cache)
	s.AwaitGone(cache, deployment, budget)
	s.Untouched(unmatched)
}

func TestRuleWithLabelAndNamesNeedsBoth(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, harness.Set("owner-label", "cluster"))
	cache := s.owner("cache")

	both := s.child("cache-both", harness.Label("cluster", "cache"))
	nameOnly, labelOnly := s.child("cache-name"), s.child("label", harness.Label("cluster", "cache"))

	expectReferenceLink(t, both, cache)
	s.Delete(cache)
	s.AwaitGone(cache, both)
	expectFreeOfSexton(t, nameOnly, labelOnly)
	s.Untouched(nameOnly, labelOnly)
}

func TestRuleThatMatchesSeveralOwnersLinksNone(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName)
	cache, cacheEU := s.owner("cache"), s.owner("cache-eu")

	child := s.child("cache-eu-settings")

	expectFreeOfSexton(t, child)
	s.Delete(cache)
	s.AwaitGone(cache)
	s.Survive(child, cacheEU)
}

func TestRuleCoversSecretsAndClaimsOnlyIfTheyAreNamed(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName)
	redis := s.Kind("Redis", harness.Declare(s.operator), childrenByName,
		harness.Set("extra-dependents", "secrets, persistentvolumeclaims"))
	cache, store := s.owner("cache"), s.Create(redis.New(s.namespace, "store"))
	data := func(name string) []*harness.Object {
		return []*harness.Object{
			s.operator.Create(harness.Secret(s.namespace, name)),
			s.operator.Create(harness.Claim(s.namespace, name)),
		}
	}
	unnamed, named := data("cache-data"), data("store-data")

	s.Delete(cache)
	s.Delete(store)

	s.AwaitGone(append(named, cache, store)...)
	expectFreeOfSexton(t, unnamed...)
	s.Survive(unnamed...)
}

func TestObjectThatArgoCDAppliedIsLinkedByLabelOnly(t *testing.T) {
	s := openShop(harness.Shared(t))
	cache := s.owner("cache")
	tracked := harness.Annotation("argocd.argoproj.io/tracking-id", "app:/ConfigMap:"+s.namespace+"/applied")

	applied := s.Create(harness.ConfigMap(s.namespace, "applied", tracked, harness.NamesOwner(cache)))
	copied := s.Create(harness.ConfigMap(s.namespace, "copied", tracked, harness.NamesOwner(cache)))

	expectLabelLink(t, applied, cache)
	expectReferenceLink(t, copied, cache)
}

func TestClusterScopedKindNeedsOnlyItsCRDAnnotation(t *testing.T) {
	env := grantingClusterRoles(harness.Shared, "europe")(t)
	shop, plain := env.Namespace("shop"), env.PlainNamespace("plain")
	operator := env.Operator(plain, "region-operator")
	regions := env.Kind("Region", harness.ClusterScoped(), harness.Declare(operator),
		harness.Set("extra-dependents", "clusterroles"), releaseAfterGone("1s"))
	europe := env.Create(regions.New("", "europe"))
	if !harness.Held(europe) {
		t.Errorf("the new owner has the finalizers %q", europe.GetFinalizers())
	}
	operator.AddFinalizer(europe, memcachedFinalizer)
	role := operator.Create(harness.Build(&rbacv1.ClusterRole{}, "", env.Unique("europe"), harness.MisownedBy(europe)))
	inShop := operator.Create(harness.ConfigMap(shop, "europe", harness.NamesOwner(europe)))
	inPlain := operator.Create(harness.ConfigMap(plain, "europe", harness.NamesOwner(europe)))
	expectReferenceLink(t, inShop, europe)

	operator.Uninstall()
	env.Delete(europe)

	env.AwaitGone(europe, role, inShop)
	env.Untouched(inPlain)
	env.AwaitEvent(europe, "Released")
}

// childKind is in the API group of the shop's kind, and is not opted in.
func (s memcachedShop) childKind() *harness.Kind {
	kind := s.Kind("Component", harness.NotOptedIn(), harness.ManagedBy(s.operator))
	s.CatchUp()
	return kind
}

func TestChildOfTheAPIGroupThatSharesItsOwnersFinalizerDoesNotHangTheNamespace(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAfterGone("2s"))
	component := s.childKind()
	owner := s.finalizedOwner("cache")
	child := s.operator.Create(component.New(s.namespace, "shard",
		harness.OwnedBy(owner), harness.Finalizer(memcachedFinalizer)))
	s.operator.Uninstall()

	s.Delete(harness.Namespace(s.namespace))
	s.AwaitGone(owner, child, harness.Namespace(s.namespace))
	record := s.AwaitPhase(owner, v1alpha1.PhaseFinished)
	if released := harness.DependentIn(record, child).ReleasedFinalizers; len(released) != 1 {
		t.Errorf("the record shows %q as released from the child", released)
	}
}

func TestOnlyAReferenceMakesACustomResourceOfTheAPIGroupADependent(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName)
	component := s.childKind()
	stranger := s.Kind("Dashboard",
		harness.NotOptedIn(), harness.InGroup("charts.example.com"), harness.ManagedBy(s.operator))
	owner := s.owner("cache")
	misowned := s.operator.Create(component.New(s.namespace, "shard", harness.MisownedBy(owner)))
	namedAlike := s.operator.Create(component.New(s.namespace, "cache-backup"))
	otherGroup := s.operator.Create(stranger.New(s.namespace, "board", harness.MisownedBy(owner)))
	s.Await(misowned, "is repaired", referencing(owner))

	s.Delete(owner)
	s.AwaitGone(owner, misowned)
	s.Untouched(namedAlike, otherGroup)
}

func TestFieldManagerThatManyProgramsShareShowsNoCreator(t *testing.T) {
	s := openShop(harness.Shared(t), harness.NotOptedIn())
	// Its namesake elsewhere is another program.
	stranger := s.Account(s.PlainNamespace("other"), "manager")
	stranger.Grant(s.namespace, harness.Rights("", "configmaps"))
	s.operator.API = client.WithFieldOwner(s.operator.API, "manager")
	cache := s.operator.AddFinalizer(s.owner("cache", withSpec), memcachedFinalizer)
	s.operator.SetStatus(cache, map[string]any{"phase": "Running"})
	own := []*harness.Object{s.child("cache-config"), s.operator.Create(harness.Service(s.namespace, "cache-peers"))}
	term := s.terminal(t)

	suggestion := term.ask("suggest", s.memcached.Name)
	expectMention(t, "the command", suggestion.next("kubectl annotate"), v1alpha1.DependentNamesKey)
	theirs := stranger.Create(harness.ConfigMap(s.namespace, "cache-dashboard"))
	s.Configure(s.memcached, "dependent-names", "{name}-*")
	s.Configure(s.memcached, "mode", "enforce")

	s.Eventually("the other program's object is reported", func() bool {
		for _, event := range s.Events(cache) {
			if event.Reason == "NotLinked" && strings.Contains(event.Note, theirs.GetName()) {
				return true
			}
		}
		return harness.Linked(s.Get(theirs), cache)
	})
	expectFreeOfSexton(t, s.Get(theirs), s.Get(own[0]), s.Get(own[1]))
	term.paste(suggestion.Next[len(suggestion.Next)-1].Command)
	for _, adopted := range own {
		s.Await(adopted, "is linked", linkedTo(cache))
	}
	s.Delete(s.operator.RemoveFinalizer(cache, memcachedFinalizer))
	s.AwaitGone(append(own, cache)...)
	s.Untouched(theirs)
}

// statefulSetController writes as Kubernetes does when it creates a StatefulSet's claims.
func (s memcachedShop) statefulSetController(t *testing.T) *harness.Client {
	t.Helper()
	config := rest.CopyConfig(s.Config)
	config.Impersonate = rest.ImpersonationConfig{UserName: "system:serviceaccount:kube-system:statefulset-controller"}
	kubernetes := harness.Attach(t, config).Client
	kubernetes.API = client.WithFieldOwner(kubernetes.API, "kube-controller-manager")
	return kubernetes
}

func TestClaimOfSomebodyElsesStatefulSetIsNotTheOperators(t *testing.T) {
	s := openShop(harness.Shared(t), harness.NotOptedIn(),
		harness.Set("dependent-names", "{name}, data-{name}-*"), harness.Set("extra-dependents", "pvc"))
	kubernetes := s.statefulSetController(t)
	cache := s.finalizedOwner("cache", withSpec)
	s.operator.Create(harness.StatefulSet(s.namespace, "cache"))
	s.Create(harness.StatefulSet(s.namespace, "cache-warmer"))
	claim := func(name string) *harness.Object { return kubernetes.Create(harness.Claim(s.namespace, name)) }
	own := []*harness.Object{claim("data-cache-0"), claim("data-cache-retired-0")}
	users := []*harness.Object{claim("data-cache-warmer-0")}

	s.Configure(s.memcached, "mode", "enforce")
	for _, old := range own {
		s.Await(old, "is linked", linkedTo(cache))
	}
	s.Eventually("the webhook has its rule for claims", func() bool {
		return harness.Linked(kubernetes.Create(harness.Claim(s.namespace, "data-cache-1"), client.DryRunAll), cache)
	})
	own, users = append(own, claim("data-cache-1")), append(users, claim("data-cache-warmer-1"))
	expectReferenceLink(t, own[2], cache)
	expectFreeOfSexton(t, users[1])

	s.Delete(s.operator.RemoveFinalizer(cache, memcachedFinalizer))
	s.AwaitGone(append(own, cache)...)
	s.Untouched(users...)
}
