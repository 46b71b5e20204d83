package e2e

import (
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/test/harness"
)

func TestOperatorsUnforcedApplyPassesAfterSextonHasCaughtUp(t *testing.T) {
	s := openShop(harness.Shared(t), harness.NotOptedIn(), childrenByName)
	cache := s.finalizedOwner("cache", harness.Field("spec.size", int64(1)))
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
		s.Await(child, "has a correct reference", func(o *harness.Object) bool { return harness.References(o, cache) })
	}
	// A new version of the operator sets a reference where Sexton has put its own.
	controlling := harness.ReferenceTo(cache)
	controlling.Controller = new(true)
	for _, desired := range []*harness.Object{malformed, harness.ConfigMap(s.namespace, "cache-config", harness.Reference(controlling))} {
		if child := apply(desired); !harness.References(child, cache) {
			t.Errorf("after the apply, %s has the references %+v", child.GetName(), child.GetOwnerReferences())
		}
	}
	s.Delete(s.operator.RemoveFinalizer(cache, memcachedFinalizer))
	s.AwaitGone(append(children, cache)...)
}
