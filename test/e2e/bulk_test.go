package e2e

import (
	"fmt"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// createMany creates count objects, several at a time.
func (s memcachedShop) createMany(t *testing.T, count int, build func(i int) *harness.Object) []*harness.Object {
	t.Helper()
	objects := make([]*harness.Object, count)
	var group errgroup.Group
	group.SetLimit(16)
	for i := range objects {
		objects[i] = build(i)
		group.Go(func() error { return s.API.Create(t.Context(), objects[i]) })
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	return objects
}

func TestDeletedCRDWithHundredsOfOwnersLeavesNoDependentOfAnyKind(t *testing.T) {
	s := openShop(harness.Private(t))
	backups := s.Kind("Backup", harness.NotOptedIn())
	// Whatever goes was then deleted by Sexton.
	s.Plane.StopControllerManager()
	// As the webhook would leave them, which is cheaper without it.
	owners := s.createMany(t, 400, func(i int) *harness.Object {
		return s.memcached.New(s.namespace, fmt.Sprint("cache-", i), harness.Finalizer(v1alpha1.Finalizer))
	})
	s.createMany(t, 2*len(owners), func(i int) *harness.Object {
		return harness.ConfigMap(s.namespace, fmt.Sprint("settings-", i), harness.OwnedBy(owners[i/2]))
	})
	unwatched := s.createMany(t, 40, func(i int) *harness.Object {
		if i%2 == 0 {
			return backups.New(s.namespace, fmt.Sprint("backup-", i), harness.OwnedBy(owners[10*i]))
		}
		return harness.Build(&corev1.LimitRange{}, s.namespace, fmt.Sprint("limits-", i), harness.OwnedBy(owners[10*i]))
	})
	bystander := s.Create(backups.New(s.namespace, "bystander"))
	s.startSexton()

	s.Delete(s.memcached.CRD)

	s.AwaitGone(s.memcached.CRD)
	s.AwaitGone(unwatched...)
	s.Eventually("no ConfigMap of an owner is left", func() bool {
		for _, configMap := range s.List(harness.ConfigMap(s.namespace, "")) {
			if len(configMap.GetOwnerReferences()) > 0 {
				return false
			}
		}
		return true
	})
	s.Untouched(bystander)
}

// Audit mode lists every dependent in the record, and spares the test their deletion.
func TestOwnerWithTenThousandDependentsGetsARecord(t *testing.T) {
	const dependents = 10_000
	s := openShop(harness.Private(t), harness.Set("mode", "audit"))
	s.Plane.StopControllerManager()
	cache := s.finalizedOwner("cache")
	s.createMany(t, dependents, func(i int) *harness.Object {
		return harness.ConfigMap(s.namespace, fmt.Sprintf("shard-%0200d", i), harness.OwnedBy(cache))
	})
	s.startSexton()

	s.Delete(cache)

	record := s.AwaitRecord(cache, "counts every dependent", func(record *v1alpha1.Cleanup) bool {
		return record.Status.Totals.Left == dependents
	})
	if listed := len(record.Status.Dependents); listed == 0 || listed == dependents {
		t.Errorf("the record lists %d dependents, want a list that is cut short", listed)
	}
}
