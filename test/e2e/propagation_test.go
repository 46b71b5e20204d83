package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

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

		finalized := s.everyFamily("finalized", s.finalizedOwner)
		changed := s.linkedFamilies("changed", s.finalizedOwner)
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
	return tenant.Update(lease, harness.Label(v1alpha1.WitnessKey, string(uid)),
		harness.Annotation(v1alpha1.WitnessSealKey, string(lease.GetUID())))
}

func TestLeaseThatLooksLikeAWitnessDeletesNothingAndTrapsNoNamespace(t *testing.T) {
	s := openShop(harness.Shared(t), namesClaims)
	other := s.Namespace("other")
	claim := s.Create(harness.Claim(s.namespace, "data", harness.NamesOwner(s.memcached.New(s.namespace, "planned"))))
	living := s.owner("living")
	child := s.Create(harness.ConfigMap(s.Namespace("elsewhere"), "settings", harness.NamesOwner(living)))
	witness := s.AwaitWitness(living)
	s.Eventually("the claim is older than the Lease", func() bool { return olderThanASecond(claim) })

	for _, lease := range []*harness.Object{
		s.lookalike(s.namespace, "planned", uuid.NewUUID()),
		s.lookalike(other, "living", living.GetUID()),
	} {
		s.Await(lease, "has lost Sexton's finalizer", not(harness.Held))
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

func TestForegroundDeletionSparesWhatSextonLinkedUntilTheOperatorHasFinished(t *testing.T) {
	s := openShop(harness.Shared(t))
	owner := s.finalizedOwner("cache")
	linked := s.operator.Create(harness.Secret(s.namespace, "credentials", harness.NamesOwner(owner)))
	repaired := s.child("repaired", harness.MisownedBy(owner))
	blocking := harness.ReferenceTo(owner)
	blocking.APIVersion, blocking.BlockOwnerDeletion = "v1", new(true)
	repairedAndBlocking := s.Create(harness.ConfigMap(s.namespace, "blocking", harness.Reference(blocking)))
	operatorsOwn := s.child("own", harness.OwnedBy(owner))
	// A blind PUT must not make a repaired reference look like the operator's own.
	s.operator.Replace(harness.ConfigMap(s.namespace, "repaired", harness.OwnedBy(owner)))
	s.AwaitCollector(s.memcached)

	s.Delete(owner, harness.Foreground)
	s.AwaitGone(operatorsOwn)
	s.Survive(linked, repaired, repairedAndBlocking)

	s.operator.RemoveFinalizer(owner, memcachedFinalizer)
	s.AwaitGone(owner, linked, repaired, repairedAndBlocking)
}

func TestForegroundDeletionSparesWhatTheControllerRepaired(t *testing.T) {
	s := openShop(harness.Shared(t), harness.NotOptedIn())
	owner := s.finalizedOwner("cache")
	repaired := s.child("repaired", harness.MisownedBy(owner))
	operatorsOwn := s.child("own", harness.OwnedBy(owner))
	s.Configure(s.memcached, "mode", "enforce")
	s.Await(repaired, "is repaired", referencing(owner))
	s.AwaitKind(s.memcached)
	s.AwaitCollector(s.memcached)

	s.Delete(owner, harness.Foreground)
	s.AwaitGone(operatorsOwn)
	s.Survive(repaired)
	// The tests' collector runs as an administrator, and a real one under its own account.
	collector := rest.CopyConfig(s.Config)
	collector.Impersonate.UserName = "system:serviceaccount:kube-system:generic-garbage-collector"
	api, err := client.New(collector, client.Options{})
	if err != nil {
		t.Fatal(err)
	}
	sameUID := client.Preconditions{UID: new(repaired.GetUID())}
	expectMention(t, "the refusal", fmt.Sprint(api.Delete(t.Context(), repaired, sameUID)), "operator has finished")
	for who, deleter := range map[string]*harness.Client{"the operator": s.operator.Client, "a person": s.Client} {
		if err := deleter.API.Delete(t.Context(), repaired, client.DryRunAll); err != nil {
			t.Errorf("%s may not delete the dependent: %v", who, err)
		}
	}

	s.operator.RemoveFinalizer(owner, memcachedFinalizer)
	s.AwaitGone(owner, repaired)
}
