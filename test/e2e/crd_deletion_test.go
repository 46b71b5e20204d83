package e2e

import (
	"slices"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func TestDeletedCRDWithoutAnOperatorGoesWithItsObjectsAndTheirDependents(t *testing.T) {
	withBothLinks(t, harness.Shared, func(t *testing.T, s memcachedShop) {
		f := s.everyFamily("a", s.finalizedOwner)
		s.operator.Uninstall()

		s.DeleteAnyway(s.memcached.CRD)

		s.AwaitGone(s.memcached.CRD)
		s.AwaitGone(f.children...)
		s.awaitNoWitness()
		for _, owner := range f.owners {
			if record := s.AwaitPhase(owner, v1alpha1.PhaseFinished); record.Status.Totals.Released != 1 {
				t.Errorf("the record of %s does not show the release: %+v", owner.GetName(), record.Status)
			}
		}
	}, releaseAfterGone("2s"))
}

func TestDeletedCRDKeepsItsOwnFinalizerWhileAProtectedObjectRemains(t *testing.T) {
	const protected = "finalizer.managedresource.crossplane.io"
	env := harness.Shared(t)
	buckets := env.Kind("Bucket", harness.ClusterScoped(), releaseAfter("2s"))
	plain := env.Create(buckets.New("", "plain", harness.Finalizer(memcachedFinalizer)))
	billed := env.Create(buckets.New("", "billed", harness.Finalizer(protected)))

	env.DeleteAnyway(buckets.CRD)

	env.AwaitGone(plain)
	env.Consistently(harness.Quiet, "the CRD has its finalizer", func() bool {
		return slices.Contains(env.Get(buckets.CRD).GetFinalizers(), apiextensionsv1.CustomResourceCleanupFinalizer)
	})
	env.RemoveFinalizer(billed, protected)
	env.AwaitGone(buckets.CRD)
}

func TestForcingACRDAwayCollectsNothingBehindAProtectedFinalizer(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, labelLinksOnly)
	cluster := s.operator.AddFinalizer(s.owner("ceph"), "cephcluster.ceph.rook.io")
	keys := s.child("ceph-keys")
	s.DeleteAnyway(s.memcached.CRD)
	s.AwaitEvent(cluster, "Held")

	s.RemoveFinalizer(s.memcached.CRD, apiextensionsv1.CustomResourceCleanupFinalizer)

	expectMention(t, "the record",
		s.AwaitPhase(cluster, v1alpha1.PhaseFinished).Status.Message, "Nothing was collected")
	s.Survive(keys)
	s.awaitNoWitness()
}

func TestDeletedCRDLeavesNoDependentWhenOwnersAreNotHeld(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, harness.Set("inject-finalizer", "false"))
	f := s.everyFamily("a", s.owner)
	s.awaitLinks(f)

	s.Delete(s.memcached.CRD)

	s.AwaitGone(s.memcached.CRD)
	s.AwaitGone(f.children...)
	s.awaitNoWitness()
}

func TestCRDDeletedWhileSextonIsDownIsFinishedOnItsReturn(t *testing.T) {
	s := openShop(harness.Interruptible(t), childrenByName)
	f := s.everyFamily("a", s.owner)
	s.awaitLinks(f)

	s.WhileSextonIsDown(func() {
		s.Delete(s.memcached.CRD)
		s.Await(f.owners[0], "is terminating", harness.Terminating)
	})

	s.AwaitGone(s.memcached.CRD)
	s.AwaitGone(f.children...)
	s.awaitNoWitness()
}
