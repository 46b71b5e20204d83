package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func expectFinalizers(t *testing.T, owner *harness.Object, want ...string) {
	t.Helper()
	if got := owner.GetFinalizers(); !slices.Equal(got, want) {
		t.Errorf("%s has the finalizers %q, want %q", harness.Describe(owner), got, want)
	}
}

func (s memcachedShop) awaitSextonsFinalizerOff(owner *harness.Object) *harness.Object {
	return s.Await(owner, "has lost Sexton's finalizer", not(harness.Held))
}

func TestKindWithoutAnOperatorsFinalizerGetsSextonsAtCreateTime(t *testing.T) {
	s := openShop(harness.Shared(t))
	for _, name := range []string{"first", "second"} {
		expectFinalizers(t, s.owner(name), v1alpha1.Finalizer)
		s.CatchUp()
	}
}

func TestSextonsFinalizerIsNeverAheadOfAnOperators(t *testing.T) {
	s := openShop(harness.Shared(t))
	elsewhere := s.Create(s.memcached.New(s.PlainNamespace("plain"), "older"))
	s.operator.AddFinalizer(elsewhere, memcachedFinalizer)
	s.CatchUp()

	owner := s.owner("cache")
	expectFinalizers(t, owner)
	s.Untouched(owner)
	expectFinalizers(t, s.operator.AddFinalizer(owner, memcachedFinalizer), memcachedFinalizer, v1alpha1.Finalizer)
}

func TestSextonMakesWayForAnOperatorThatPassedOverAnOwnerWithItsFinalizer(t *testing.T) {
	s := openShop(harness.Shared(t))
	passedOver := s.owner("cache")
	expectFinalizers(t, passedOver, v1alpha1.Finalizer)

	elsewhere := s.Create(s.memcached.New(s.PlainNamespace("plain"), "newer"))
	s.operator.AddFinalizer(elsewhere, memcachedFinalizer)
	s.awaitSextonsFinalizerOff(passedOver)
}

func TestInjectFinalizerTrueIsAheadOfAndBehindAnOperators(t *testing.T) {
	s := openShop(harness.Shared(t), harness.Set("inject-finalizer", "true"))
	owner := s.finalizedOwner("cache")
	s.CatchUp()
	expectFinalizers(t, s.owner("bare"), v1alpha1.Finalizer)

	s.Delete(owner)
	s.CatchUp()
	expectFinalizers(t, s.operator.RemoveFinalizer(owner, memcachedFinalizer), v1alpha1.Finalizer)
	s.AwaitGone(owner)
}

func TestOwnerWithoutSextonsFinalizerIsSweptAfterItsDeletion(t *testing.T) {
	s := openShop(harness.Shared(t), labelLinksOnly)
	s.finalizedOwner("older")
	s.CatchUp()
	owner := s.owner("cache")
	expectFinalizers(t, owner)
	child := s.child("config", harness.NamesOwner(owner))
	s.AwaitWitness(owner)

	s.Delete(owner)
	s.AwaitGone(owner, child)
}

func TestSextonsFinalizerComesOffWhileTheOperatorCleansUp(t *testing.T) {
	s := openShop(harness.Shared(t))
	owner := s.finalizedOwner("cache")
	child := s.child("config", harness.NamesOwner(owner))
	s.Delete(owner)

	expectFinalizers(t, s.awaitSextonsFinalizerOff(owner), memcachedFinalizer)
	s.Survive(child)
	// An operator that patches from a stale copy sends Sexton's finalizer back, which Kubernetes would refuse.
	s.operator.Patch(owner, `{"metadata": {"finalizers": ["`+v1alpha1.Finalizer+`"]}}`)
	if s.Find(owner) != nil {
		t.Errorf("the owner outlived its operator's finalizer")
	}
	s.AwaitGone(child)
}

func TestOwnerNeverOutlivesAQuickOperatorsFinalizer(t *testing.T) {
	s := openShop(harness.Shared(t))
	for _, name := range []string{"a", "b", "c", "d", "e", "f"} {
		owner := s.finalizedOwner(name)
		s.Delete(owner)
		s.operator.Patch(owner, `{"metadata": {"finalizers": null}}`)
		if current := s.Find(owner); current != nil {
			t.Errorf("the operator can see %s with only %q", name, current.GetFinalizers())
		}
	}
}

func TestSextonsFinalizerStaysForADependentThatKubernetesWouldNotCollect(t *testing.T) {
	s := openShop(harness.Shared(t))
	owner := s.finalizedOwner("cache")
	distant := s.operator.Create(harness.ConfigMap(s.Namespace("depot"), "config", harness.NamesOwner(owner)))
	s.AwaitWitness(owner)
	s.Delete(owner)
	s.Stays("the owner has Sexton's finalizer", func() bool { return harness.Held(s.Get(owner)) })

	expectFinalizers(t, s.operator.RemoveFinalizer(owner, memcachedFinalizer), v1alpha1.Finalizer)
	s.AwaitGone(owner, distant)
}

func TestPauseTurnsReferencesIntoLabelLinks(t *testing.T) {
	s := openShop(harness.Shared(t))
	pause := harness.Annotation(v1alpha1.PausedKey, "true")
	unreferenced := func(o *harness.Object) bool { return len(o.GetOwnerReferences()) == 0 }
	living, deleted := s.finalizedOwner("living"), s.finalizedOwner("deleted")
	ofLiving, ofDeleted := s.child("a", harness.NamesOwner(living)), s.child("b", harness.NamesOwner(deleted))
	expectReferenceLink(t, ofDeleted, deleted)
	s.Delete(deleted)
	s.awaitSextonsFinalizerOff(deleted)

	s.Update(living, pause)
	s.Update(deleted, pause)
	expectLabelLink(t, s.Await(ofLiving, "has no reference", unreferenced), living)
	expectLabelLink(t, s.Await(ofDeleted, "has no reference", unreferenced), deleted)

	s.operator.RemoveFinalizer(deleted, memcachedFinalizer)
	s.AwaitGone(deleted)
	s.Survive(ofDeleted)
	s.Update(living, harness.Annotation(v1alpha1.PausedKey, ""))
	s.Await(ofLiving, "has its reference again", referencing(living))
}

func TestFinalizersThatArgoCDAppliesFromGitStayInSync(t *testing.T) {
	s := openShop(harness.Shared(t))
	apply := func(owner *harness.Object, flags ...string) *harness.Object {
		text, err := owner.MarshalJSON()
		manifest := filepath.Join(t.TempDir(), "owner.json")
		if err := errors.Join(err, os.WriteFile(manifest, text, 0o600)); err != nil {
			t.Fatal(err)
		}
		s.Kubectl(append([]string{"apply", "--field-manager=argocd-controller", "-f", manifest}, flags...)...)
		return s.Get(owner)
	}
	listed := harness.Finalizer(memcachedFinalizer)

	fromGit := apply(s.memcached.New(s.namespace, "from-git", listed))
	expectFinalizers(t, fromGit, memcachedFinalizer)
	s.Untouched(fromGit)

	// Git comes to list a finalizer that the operator had added.
	apply(s.memcached.New(s.namespace, "later"))
	later := s.operator.AddFinalizer(s.memcached.New(s.namespace, "later"), memcachedFinalizer)
	expectFinalizers(t, later, memcachedFinalizer, v1alpha1.Finalizer)
	later = apply(s.memcached.New(s.namespace, "later", listed))
	expectFinalizers(t, later, memcachedFinalizer)
	s.Untouched(later)

	serverSide := apply(s.memcached.New(s.namespace, "server-side", listed), "--server-side")
	expectFinalizers(t, serverSide, memcachedFinalizer, v1alpha1.Finalizer)
}

func TestSextonsPatchNeverTakesAnObjectOverTheLimitOnAnnotations(t *testing.T) {
	s := openShop(harness.Shared(t))
	const key, limit = "example.com/large", 256 << 10
	full := harness.Annotation(key, strings.Repeat("x", limit-len(key)))

	owner := s.finalizedOwner("cache", full)
	expectFinalizers(t, owner, v1alpha1.Finalizer, memcachedFinalizer)
	child := s.child("config", full, harness.MisownedBy(owner))
	s.Await(child, "is repaired", referencing(owner))
}

// The search takes the kinds that are not opted in one by one, so its pace depends on how many the cluster has.
func TestStrayFinalizerFromABackupIsRemoved(t *testing.T) {
	s := openShop(harness.Private(t))
	queues, stray := s.Kind("Queue", harness.NotOptedIn()), harness.Finalizer(v1alpha1.Finalizer)
	early := s.Create(queues.New(s.namespace, "early", stray))
	s.startSexton()
	s.awaitFreeOfSexton(early)

	// Each change of settings has its kind listed, which must not cost the other kinds their turns.
	tickets := s.Kind("Ticket", harness.NotOptedIn())
	s.createMany(t, 500, func(i int) *harness.Object { return tickets.New(s.namespace, fmt.Sprint("ticket-", i)) })
	for i := range 15 {
		marked := s.Create(tickets.New(s.namespace, fmt.Sprint("marked-", i), stray))
		s.Configure(tickets, "workers", fmt.Sprint(i+1))
		s.awaitFreeOfSexton(marked)
	}

	living := []*harness.Object{
		s.Create(s.memcached.New(s.PlainNamespace("plain"), "living", stray)),
		s.Create(queues.New(s.namespace, "living", stray)),
	}
	deleted := s.Create(queues.New(s.namespace, "deleted", stray))
	s.Delete(deleted)
	s.AwaitGone(deleted)
	s.awaitFreeOfSexton(living...)

	// With these to come first, the next turn of queues is further off than a test waits.
	for i := range 20 {
		s.Kind(fmt.Sprint("Spare", i), harness.NotOptedIn())
	}
	hanging := s.Create(harness.Namespace("hanging"))
	s.Create(queues.New(hanging.GetName(), "restored", stray))
	s.Delete(hanging)
	s.AwaitGone(hanging)
}

func TestDeletionThatHangsOnAStrayFinalizerEndsInAGroupToWhichSextonHasNoRight(t *testing.T) {
	s := openShop(harness.Private(t))
	foreign := func(name string) *harness.Kind {
		return s.Kind(name, harness.NotOptedIn(), harness.InGroup(strings.ToLower(name)+".example.com"))
	}
	queues, tickets, topics := foreign("Queue"), foreign("Ticket"), foreign("Topic")
	stray := harness.Finalizer(v1alpha1.Finalizer)
	hanging := s.Create(harness.Namespace("hanging"))
	queue := s.Create(queues.New(s.namespace, "restored", stray))
	s.Create(tickets.New(hanging.GetName(), "restored", stray))
	s.Create(topics.New(s.namespace, "restored", stray))
	s.startSexton()

	s.deleteEach([]*harness.Object{hanging, topics.CRD})
	s.AwaitGone(hanging, topics.CRD)
	s.Delete(queue)
	s.AwaitGone(queue)

	awaitNoRightTo(t, s.Env, queues, tickets, topics)
}
