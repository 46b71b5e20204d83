package e2e

import (
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func TestWipedFinalizerIsPutBackInTheSameWrite(t *testing.T) {
	s := openShop(harness.Shared(t), harness.Set("inject-finalizer", "true"))
	applied := s.operator.Apply(s.memcached.New(s.namespace, "applied", harness.Finalizer(memcachedFinalizer)))

	written := []*harness.Object{
		s.operator.Patch(s.owner("replaced"), `{"metadata": {"finalizers": ["`+memcachedFinalizer+`"]}}`),
		s.operator.Patch(s.finalizedOwner("emptied"), `{"metadata": {"finalizers": []}}`),
		s.operator.Patch(s.finalizedOwner("nulled"), `{"metadata": {"finalizers": null}}`),
		s.operator.Replace(s.memcached.New(s.namespace, s.owner("put").GetName())),
		s.operator.Apply(s.memcached.New(s.namespace, applied.GetName())),
	}

	for _, owner := range written {
		if !harness.Held(owner) {
			t.Errorf("%s has the finalizers %q", owner.GetName(), owner.GetFinalizers())
		}
	}
	s.Untouched(written...)
}

func TestWipedFinalizerIsPutBackByDefaultUnlessItWouldBeAheadOfTheOperators(t *testing.T) {
	s := openShop(harness.Shared(t))

	put := s.operator.Replace(s.memcached.New(s.namespace, s.owner("put").GetName()))
	replaced := s.operator.Patch(s.owner("replaced"), `{"metadata": {"finalizers": ["`+memcachedFinalizer+`"]}}`)
	for _, owner := range []*harness.Object{put, replaced} {
		if !harness.Held(owner) {
			t.Errorf("%s has the finalizers %q", owner.GetName(), owner.GetFinalizers())
		}
	}

	// This kind's operator has only ever added its finalizer to an empty list.
	queues := s.Kind("Queue", harness.ManagedBy(s.operator))
	s.AwaitKind(queues)
	s.operator.AddFinalizer(s.Create(queues.New(s.PlainNamespace("plain"), "first")), memcachedFinalizer)
	s.CatchUp()
	queue := s.operator.AddFinalizer(s.Create(queues.New(s.namespace, "queue")), memcachedFinalizer)
	s.CatchUp()
	if emptied := s.operator.Patch(queue, `{"metadata": {"finalizers": []}}`); len(emptied.GetFinalizers()) > 0 {
		t.Errorf("the operator finds the finalizers %q in a list that it has emptied", emptied.GetFinalizers())
	}
}

func TestDependentsAreCollectedHoweverTheOperatorDropsItsFinalizer(t *testing.T) {
	withBothLinks(t, harness.Shared, func(_ *testing.T, s memcachedShop) {
		wiped := s.everyFamily("wiped", s.finalizedOwner)
		applied := s.linkedFamilies("applied", func(name string, _ ...harness.Edit) *harness.Object {
			return s.operator.Apply(s.memcached.New(s.namespace, name, harness.Finalizer(memcachedFinalizer)))
		})
		s.deleteEach(append(wiped.owners, applied.owners...))

		for _, owner := range wiped.owners {
			s.operator.Patch(owner, `{"metadata": {"finalizers": []}}`)
		}
		for _, owner := range applied.owners {
			s.operator.Apply(s.memcached.New(s.namespace, owner.GetName()))
		}

		s.AwaitGone(append(wiped.all(), applied.all()...)...)
	})
}

func TestPersonMayRemoveSextonsFinalizerFromATerminatingOwnerAndItStillCollects(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, labelLinksOnly)
	cache := s.finalizedOwner("cache")
	child := s.child("cache-settings")
	s.Delete(cache)

	if harness.Held(s.RemoveFinalizer(cache, v1alpha1.Finalizer)) {
		t.Error("the webhook put the finalizer back")
	}

	s.Survive(child)
	s.operator.RemoveFinalizer(cache, memcachedFinalizer)
	s.AwaitGone(cache, child)
}

func TestBlindPUTKeepsTheLink(t *testing.T) {
	withBothLinks(t, harness.Shared, func(t *testing.T, s memcachedShop) {
		cache := s.owner("cache")
		byOperator, byPerson := s.child("cache-operator"), s.child("cache-person")
		byReference := harness.References(byOperator, cache)

		written := []*harness.Object{
			s.operator.Replace(harness.ConfigMap(s.namespace, byOperator.GetName(), harness.Field("data.size", "2"))),
			s.Replace(harness.ConfigMap(s.namespace, byPerson.GetName(), harness.Field("data.size", "2"))),
		}

		for _, child := range written {
			if !harness.Linked(child, cache) || harness.References(child, cache) != byReference {
				t.Errorf("%s lost its link: %v", child.GetName(), child.Object["metadata"])
			}
		}
		s.Untouched(written...)
		s.Delete(cache)
		s.AwaitGone(written...)
	})
}

func TestDependentThatLosesJustItsReferenceIsDetachedForGood(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName)
	cache := s.owner("cache")
	detached := []*harness.Object{s.child("cache-ruled"), s.child("named", harness.NamesOwner(cache))}
	attached := s.child("cache-attached")

	for _, child := range detached {
		s.Patch(child, `{"metadata": {"ownerReferences": null}}`)
		s.operator.Update(child, harness.Field("data.size", "2"))
	}
	s.awaitFreeOfSexton(detached...)
	s.operator.Replace(harness.ConfigMap(s.namespace, "cache-ruled"))
	s.operator.Replace(harness.ConfigMap(s.namespace, "named", harness.NamesOwner(cache)))

	s.Delete(cache)
	s.AwaitGone(cache, attached)
	s.Survive(detached...)
	s.awaitFreeOfSexton(detached...)
}

// The control plane enforces owner reference permissions: an update that changes references needs `delete`.
func TestNoWriteFailsForAnOperatorThatMayNotDelete(t *testing.T) {
	env := harness.Shared(t)
	s := memcachedShop{Env: env, namespace: env.Namespace("shop")}
	elsewhere := env.Namespace("elsewhere")
	account := env.Account(env.PlainNamespace("ops"), "memcached-operator")
	verbs := []string{"get", "create", "update", "patch"}
	account.Grant("", harness.Rights("", "configmaps", verbs...), harness.Rights(rbacv1.GroupName, "roles", verbs...))
	s.operator = account.Deploy()
	s.memcached = env.Kind("Memcached", harness.Set("operator", account.ID()), harness.Set("owner-label", "cluster"))
	account.Grant("", s.memcached.Rights(verbs...))
	cache, other, ruled := s.finalizedOwner("cache"), s.owner("other"), harness.Label("cluster", "cache")

	var collected []*harness.Object
	for _, child := range []*harness.Object{
		harness.ConfigMap(s.namespace, "ruled", ruled),
		harness.Build(&rbacv1.Role{
			Rules: []rbacv1.PolicyRule{harness.Rights("", "configmaps", "get")},
		}, s.namespace, "ruled", ruled),
		harness.ConfigMap(s.namespace, "misowned", harness.MisownedBy(cache)),
		harness.ConfigMap(elsewhere, "illegal", harness.OwnedBy(cache)),
		harness.ConfigMap(elsewhere, "cache-sdk", harness.SDKOwner(cache)),
	} {
		collected = append(collected, s.operator.Create(child))
		s.operator.Replace(child)
		s.operator.Update(child, harness.Label("version", "2"))
		s.operator.Apply(child)
	}
	// Each of these writes changes what the references should be.
	spared := []*harness.Object{
		s.operator.Update(s.child("kept", ruled), harness.Annotation(v1alpha1.KeepKey, "true")),
		s.operator.Replace(harness.ConfigMap(s.namespace, s.child("unlabelled", ruled).GetName())),
		s.operator.Update(s.child("moved", ruled), harness.Label("cluster", other.GetName())),
	}
	s.operator.Update(s.child("labelled-later"), ruled)
	s.operator.Replace(s.memcached.New(s.namespace, "cache"))

	for _, child := range spared {
		s.Await(child, "has no reference to its former owner", not(referencing(cache)))
	}
	s.Delete(cache)
	s.AwaitGone(append(collected, cache)...)
	s.Survive(spared...)
}
