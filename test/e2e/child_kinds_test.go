package e2e

import (
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// childKind is in the API group of the shop's kind, and is not opted in.
func (s memcachedShop) childKind() *harness.Kind {
	kind := s.Kind("Component", harness.NotOptedIn(), harness.ManagedBy(s.operator))
	s.CatchUp()
	return kind
}

func TestChildOfTheAPIGroupThatSharesItsOwnersFinalizerDoesNotHangTheNamespace(t *testing.T) {
	s := openShop(harness.Shared(t), harness.Set("release-after-gone", "2s"))
	component := s.childKind()
	owner := s.finalizedOwner("cache")
	child := s.operator.Create(component.New(s.namespace, "shard", harness.OwnedBy(owner), harness.Finalizer(memcachedFinalizer)))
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
	stranger := s.Kind("Dashboard", harness.NotOptedIn(), harness.InGroup("charts.example.com"), harness.ManagedBy(s.operator))
	owner := s.owner("cache")
	misowned := s.operator.Create(component.New(s.namespace, "shard", harness.MisownedBy(owner)))
	namedAlike := s.operator.Create(component.New(s.namespace, "cache-backup"))
	otherGroup := s.operator.Create(stranger.New(s.namespace, "board", harness.MisownedBy(owner)))
	s.Await(misowned, "is repaired", func(o *harness.Object) bool { return harness.References(o, owner) })

	s.Delete(owner)
	s.AwaitGone(owner, misowned)
	s.Untouched(namedAlike, otherGroup)
}
