package e2e

import (
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// awaitCollectorDone waits until nothing on the owner shows how it was deleted.
func (s memcachedShop) awaitCollectorDone(owner *harness.Object) {
	s.Eventually("Kubernetes' collector is done with "+harness.Describe(owner), func() bool {
		current := s.Find(owner)
		return current == nil || !slices.ContainsFunc(current.GetFinalizers(), func(name string) bool {
			return name == metav1.FinalizerOrphanDependents || name == metav1.FinalizerDeleteDependents
		})
	})
}

// expectOrphanedForGood checks that the dependents outlive their owners, and new owners of the same names.
func (s memcachedShop) expectOrphanedForGood(f *families) {
	s.AwaitGone(f.owners...)
	s.awaitFreeOfSexton(f.children...)
	s.awaitNoWitness()
	var namesakes []*harness.Object
	for i, owner := range f.owners {
		namesakes = append(namesakes, s.owner(owner.GetName()))
		s.operator.Update(f.children[i], harness.Label("touched", "true"))
	}
	s.Stays("the orphans are unlinked", func() bool {
		return !slices.ContainsFunc(f.children, func(child *harness.Object) bool { return !freeOfSexton(s.Get(child)) })
	})
	s.deleteEach(namesakes)
	s.AwaitGone(namesakes...)
	s.Survive(f.children...)
}

func joined(several ...*families) *families {
	all := &families{}
	for _, f := range several {
		all.owners, all.children = append(all.owners, f.owners...), append(all.children, f.children...)
	}
	return all
}

func TestOrphanDeleteSparesEveryDependent(t *testing.T) {
	withBothLinks(t, harness.Shared, func(_ *testing.T, s memcachedShop) {
		s.AwaitCollector(s.memcached)
		// No witness is awaited: a script may orphan an owner that it has just made.
		prompt := s.everyFamily("prompt", s.owner)
		s.deleteEach(prompt.owners, harness.Orphan)

		finalized, changed := s.everyFamily("finalized", s.finalizedOwner), s.linkedFamilies("changed", s.finalizedOwner)
		s.deleteEach(changed.owners)
		waiting := joined(finalized, changed)
		s.orphanEach(waiting.owners)
		for _, owner := range waiting.owners {
			s.operator.RemoveFinalizer(owner, memcachedFinalizer)
		}

		s.expectOrphanedForGood(joined(prompt, waiting))
	})
}

func (s memcachedShop) orphanEach(owners []*harness.Object) {
	s.deleteEach(owners, harness.Orphan)
	for _, owner := range owners {
		s.awaitCollectorDone(owner)
	}
}

func TestOrphanDeleteSparesDependentsWhileSextonIsDown(t *testing.T) {
	withBothLinks(t, harness.Interruptible, func(_ *testing.T, s memcachedShop) {
		s.AwaitCollector(s.memcached)
		linked := s.everyFamily("linked", s.owner)
		s.awaitLinks(linked)
		var unseen *families

		s.WhileSextonIsDown(func() {
			unseen = s.everyFamily("unseen", s.finalizedOwner)
			s.orphanEach(joined(linked, unseen).owners)
		})

		for _, owner := range unseen.owners {
			s.operator.RemoveFinalizer(owner, memcachedFinalizer)
		}
		s.AwaitGone(unseen.owners...)
		s.expectOrphanedForGood(linked)
		s.Survive(unseen.children...)
	})
}

func TestOrphansStaySoAlthoughTheirOwnerWentWhileSextonWasDown(t *testing.T) {
	withBothLinks(t, harness.Interruptible, func(_ *testing.T, s memcachedShop) {
		s.AwaitCollector(s.memcached)
		f := s.everyFamily("a", s.owner)
		s.awaitLinks(f)

		s.WhileSextonIsDown(func() {
			s.orphanEach(f.owners)
			s.AwaitGone(f.owners...)
		})

		s.expectOrphanedForGood(f)
	}, harness.Set("inject-finalizer", "false"))
}

func TestOwnerThatMovesToAnotherClusterLeavesItsDependents(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, labelLinksOnly)
	cache := s.owner("cache", harness.Annotation("clusterctl.cluster.x-k8s.io/delete-for-move", "true"))
	child := s.child("cache-settings")

	s.Delete(cache)

	s.AwaitGone(cache)
	s.Survive(child)
}

func TestWitnessExistsOnlyForLabelLinksAndComesBackWhenItIsDeleted(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName)
	near, far := s.owner("near"), s.owner("far")
	s.child("near-settings")
	abroad := s.Create(harness.ConfigMap(s.Namespace("elsewhere"), "settings", harness.NamesOwner(far)))

	witness := s.AwaitWitness(far)
	if witnesses := s.witnesses(); len(witnesses) != 1 {
		t.Errorf("there are %d witnesses, want none for %s", len(witnesses), near.GetName())
	}
	s.Delete(witness)

	s.AwaitGone(witness)
	s.AwaitWitness(far)
	s.Survive(abroad)
	s.Delete(far)
	s.AwaitGone(far, abroad)
	s.awaitNoWitness()
}

func TestDeletionWhoseIntentCannotBeKnownIsReportedAndDeletesNothing(t *testing.T) {
	s := openShop(harness.Interruptible(t), childrenByName, labelLinksOnly)
	cache := s.owner("cache")
	child := s.child("cache-settings")
	witness := s.AwaitWitness(cache)

	s.WhileSextonIsDown(func() {
		s.Delete(s.Update(witness, withoutFinalizers))
		s.Delete(cache)
	})

	s.AwaitGone(cache)
	s.AwaitRecord(cache, "says why the dependent stays", func(record *v1alpha1.Cleanup) bool {
		return harness.DependentIn(record, child).Reason == v1alpha1.ReasonIntentUnknown
	})
	s.Survive(child)
}
