package e2e

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/test/harness"
)

func TestMalformedReferenceIsRepairedAtCreateAndItsDeploymentGoes(t *testing.T) {
	s := openShop(harness.Shared(t))
	cache := s.owner("cache")
	if !harness.Held(cache) {
		t.Errorf("the new owner has the finalizers %q", cache.GetFinalizers())
	}

	deployment := s.operator.Create(harness.Deployment(s.namespace, "memcached", harness.MisownedBy(cache)))
	diff := cmp.Diff([]metav1.OwnerReference{harness.ReferenceTo(cache)}, deployment.GetOwnerReferences())
	if diff != "" {
		t.Errorf("the reference was not repaired in place (-want +got):\n%s", diff)
	}

	s.Delete(cache)
	s.AwaitGone(cache, deployment)
}

func TestRepairFixesTheKindAndKeepsTheControllerFlag(t *testing.T) {
	s := openShop(harness.Shared(t))
	want := harness.ReferenceTo(s.owner("cache"))
	want.Controller = new(true)
	wrong := want
	wrong.Kind = "memcached"

	child := s.child("settings", harness.Reference(wrong))

	if diff := cmp.Diff([]metav1.OwnerReference{want}, child.GetOwnerReferences()); diff != "" {
		t.Errorf("references (-want +got):\n%s", diff)
	}
}

func TestMalformedReferenceIsRepairedOnEveryWrite(t *testing.T) {
	s := openShop(harness.Shared(t))
	cache := s.owner("cache")
	desired := harness.ConfigMap(s.namespace, "settings", harness.MisownedBy(cache))
	s.operator.Create(desired)

	for how, write := range map[string]func(*harness.Object) *harness.Object{
		"PUT":   s.operator.Replace,
		"apply": s.operator.Apply,
	} {
		if child := write(desired); !harness.References(child, cache) {
			t.Errorf("after the operator's %s, the references are %+v", how, child.GetOwnerReferences())
		}
	}
}

func TestMalformedReferenceFromBeforeTheOptInIsRepaired(t *testing.T) {
	s := openShop(harness.Shared(t), harness.NotOptedIn())
	cache := s.owner("cache")
	deployment := s.operator.Create(harness.Deployment(s.namespace, "memcached", harness.MisownedBy(cache)))
	if harness.Held(cache) || harness.References(deployment, cache) {
		t.Fatal("Sexton acted before the opt-in")
	}

	s.Configure(s.memcached, "mode", "enforce")

	s.Await(cache, "has Sexton's finalizer", harness.Held)
	s.Await(deployment, "has a correct reference", referencing(cache))
	s.Delete(cache)
	s.AwaitGone(cache, deployment)
}

func TestMalformedReferenceWithAnotherUIDIsNotRepaired(t *testing.T) {
	s := openShop(harness.Shared(t))
	cache := s.owner("cache")
	stranger := cache.DeepCopy()
	stranger.SetUID(uuid.NewUUID())

	child := s.child("settings", harness.MisownedBy(stranger))

	// Made valid, the stale reference would have the collector delete it at once.
	got := child.GetOwnerReferences()
	if len(got) != 1 || got[0].APIVersion != "v1" || got[0].UID != stranger.GetUID() {
		t.Errorf("the references became %+v", got)
	}
	s.Delete(cache)
	s.AwaitGone(cache)
	s.Survive(child)
}

func TestOperatorsUnforcedApplyPassesAfterSextonHasCaughtUp(t *testing.T) {
	s := openShop(harness.Shared(t), harness.NotOptedIn(), childrenByName)
	cache := s.finalizedOwner("cache", withSpec)
	apply := func(desired *harness.Object) *harness.Object {
		t.Helper()
		object := desired.DeepCopy()
		if err := s.operator.API.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(object)); err != nil {
			t.Errorf("applying %s: %v", desired.GetName(), err)
		}
		return object
	}
	malformed := harness.ConfigMap(s.namespace, "settings", harness.MisownedBy(cache))
	children := []*harness.Object{apply(malformed), apply(harness.ConfigMap(s.namespace, "cache-config"))}

	s.Configure(s.memcached, "mode", "enforce")

	for _, child := range children {
		s.Await(child, "has a correct reference", referencing(cache))
	}
	// A new version of the operator sets a reference where Sexton has put its own.
	controlling := harness.ReferenceTo(cache)
	controlling.Controller = new(true)
	for _, desired := range []*harness.Object{
		malformed,
		harness.ConfigMap(s.namespace, "cache-config", harness.Reference(controlling)),
	} {
		if child := apply(desired); !harness.References(child, cache) {
			t.Errorf("after the apply, %s has the references %+v", child.GetName(), child.GetOwnerReferences())
		}
	}
	s.Delete(s.operator.RemoveFinalizer(cache, memcachedFinalizer))
	s.AwaitGone(append(children, cache)...)
}
