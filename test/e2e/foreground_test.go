package e2e

import (
	"fmt"
	"testing"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/test/harness"
)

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
	s.Await(repaired, "is repaired", func(o *harness.Object) bool { return harness.References(o, owner) })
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
