package e2e

import (
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// olderThanASecond tells whether a timestamp taken now would differ from the object's creation time.
func olderThanASecond(object *harness.Object) bool {
	return time.Since(object.GetCreationTimestamp().Time) > time.Second
}

// lookalike writes a Lease that looks like the sealed witness of an owner with this name and UID.
func (s memcachedShop) lookalike(namespace, name string, uid types.UID) *harness.Object {
	owner := s.memcached.New(namespace, name)
	owner.SetUID(uid)
	tenant := s.Account(namespace, "tenant-"+name)
	tenant.Grant(namespace, harness.Rights("coordination.k8s.io", "leases"))
	lease := tenant.Create(harness.Build(&coordinationv1.Lease{}, namespace, "sexton-"+string(uid),
		harness.Annotation(v1alpha1.WitnessOfKey, s.memcached.GroupKind().String()+"/"+namespace+"/"+name),
		harness.Finalizer(v1alpha1.Finalizer), harness.Finalizer("example.com/hold"), harness.OwnedBy(owner)))
	return tenant.Update(lease, harness.Label(v1alpha1.WitnessKey, string(uid)), harness.Annotation(v1alpha1.WitnessSealKey, string(lease.GetUID())))
}

func TestLeaseThatLooksLikeAWitnessDeletesNothingAndTrapsNoNamespace(t *testing.T) {
	s := openShop(harness.Shared(t), namesClaims)
	other := s.Namespace("other")
	claim := s.Create(harness.Claim(s.namespace, "data", harness.NamesOwner(s.memcached.New(s.namespace, "planned"))))
	living := s.owner("living")
	child := s.Create(harness.ConfigMap(s.Namespace("elsewhere"), "settings", harness.NamesOwner(living)))
	witness := s.AwaitWitness(living)
	s.Eventually("the claim is older than the Lease", func() bool { return olderThanASecond(claim) })

	for _, lease := range []*harness.Object{s.lookalike(s.namespace, "planned", uuid.NewUUID()), s.lookalike(other, "living", living.GetUID())} {
		s.Await(lease, "has lost Sexton's finalizer", func(o *harness.Object) bool { return !harness.Held(o) })
		s.RemoveFinalizer(lease, "example.com/hold")
	}

	s.Untouched(claim, child, witness)
	s.Delete(harness.Namespace(other))
	s.AwaitGone(harness.Namespace(other))
}

func TestOrphanSurvivesAlthoughItsOwnersNamespaceWasDeletedAtTheSameMoment(t *testing.T) {
	s := openShop(harness.Interruptible(t))
	s.AwaitCollector(s.memcached)
	cache := s.owner("cache")
	child := s.Create(harness.ConfigMap(s.Namespace("elsewhere"), "settings", harness.NamesOwner(cache)))
	witness := s.AwaitWitness(cache)

	s.WhileSextonIsDown(func() {
		s.Delete(s.Update(witness, withoutFinalizers))
		s.Delete(harness.Namespace(s.namespace))
		s.Delete(cache, harness.Orphan)
		s.awaitCollectorDone(cache)
	})

	s.AwaitGone(cache)
	s.awaitFreeOfSexton(child)
	s.Survive(child)
}
