package e2e

import (
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func TestWithoutTheFinalizerDependentsAreCollectedAfterTheOwnerHasGone(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, labelLinksOnly)
	held := s.owner("held")

	s.Configure(s.memcached, "inject-finalizer", "false")

	s.Await(held, "has lost Sexton's finalizer", freeOfSexton)
	cache := s.owner("cache")
	expectFreeOfSexton(t, cache)
	child := s.child("cache-settings")
	expectLabelLink(t, child, cache)
	s.AwaitWitness(cache)
	s.Delete(cache)
	s.AwaitGone(cache, child)

	s.Configure(s.memcached, "inject-finalizer", "true")
	s.Await(held, "has Sexton's finalizer again", harness.Held)
}

func TestWithoutOwnerReferencesLinksAreLabelsAndStillCollected(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, labelLinksOnly)
	cache, other := s.owner("cache"), s.owner("other")
	child, othersChild := s.child("cache-settings"), s.child("other-settings")
	expectLabelLink(t, child, cache)

	s.Delete(cache)
	s.AwaitGone(cache, child)
	s.Survive(othersChild)

	s.Configure(s.memcached, "inject-owner-references", "true")
	s.Await(othersChild, "has a reference", referencing(other))
	s.Configure(s.memcached, "inject-owner-references", "false")
	expectLabelLink(t, s.Await(othersChild, "has no reference", not(referencing(other))), other)
}

func TestWithoutCollectionNothingIsLinkedOrDeletedButFinalizersAreReleased(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, harness.Set("collect-dependents", "false"), releaseAfter("1s"))
	cache := s.finalizedOwner("cache")
	byRule, byAnnotation := s.child("cache-settings"), s.child("named", harness.NamesOwner(cache))
	malformed := s.child("malformed", harness.MisownedBy(cache))

	s.Delete(cache)

	s.AwaitGone(cache)
	expectFreeOfSexton(t, byRule, byAnnotation)
	s.Untouched(byRule, byAnnotation, malformed)
}

func TestTurningCollectionOffWithdrawsLinksAndOnMakesThemAgain(t *testing.T) {
	s := openShop(harness.Shared(t))
	cache := s.owner("cache")
	child := s.child("settings", harness.NamesOwner(cache))
	// The controller makes the link if admission could not.
	expectReferenceLink(t, s.Await(child, "is linked", linkedTo(cache)), cache)

	s.Configure(s.memcached, "collect-dependents", "false")
	s.Await(child, "is unlinked", freeOfSexton)

	s.Configure(s.memcached, "collect-dependents", "true")
	s.Await(child, "is linked", linkedTo(cache))
}

func TestWithoutReleasesAStuckOwnerIsOnlyReported(t *testing.T) {
	s := openShop(harness.Shared(t), harness.Set("release-finalizers", "false"), releaseAfterGone("1s"))
	cache := s.finalizedOwner("cache")
	s.operator.Uninstall()

	s.Delete(cache)

	finalizer := harness.FinalizerIn(s.AwaitPhase(cache, v1alpha1.PhaseHeld), memcachedFinalizer)
	if finalizer.State != v1alpha1.FinalizerHeld || !hasOperatorFinalizer(s.Get(cache)) {
		t.Errorf("the finalizer is not held: %+v", finalizer)
	}
	expectMention(t, "the record", finalizer.Reason, "release-finalizers")
	s.AwaitMetric(1, "sexton_owners_terminating", "kind", s.memcached.Name, "phase", "Held")

	s.Configure(s.memcached, "release-finalizers", "true")
	s.AwaitGone(cache)
	s.AwaitMetric(0, "sexton_owners_terminating", "kind", s.memcached.Name)
}

func TestDeadlinesOfNeverReleaseNothing(t *testing.T) {
	s := openShop(harness.Shared(t),
		releaseAfter("never"), releaseAfterDown("never"), releaseAfterGone("never"))
	cache := s.finalizedOwner("cache")
	s.operator.Uninstall()

	s.Delete(cache)
	s.staysStuck(cache)

	s.Configure(s.memcached, "release-after-gone", "1s")
	s.AwaitGone(cache)
}

func TestProtectedFinalizersStayWhileTheOthersAreReleased(t *testing.T) {
	const (
		billed     = "billing.example.com/invoice"
		builtIn    = "finalizer.crossplane.io/managed"
		kubernetes = "example.k8s.io/guard"
	)
	s := openShop(harness.Shared(t), releaseAfter("1s"), harness.Set("protect-finalizers", "billing.example.com/*"))
	cache := s.finalizedOwner("cache", harness.Finalizer(billed),
		harness.Finalizer(builtIn), harness.Finalizer(kubernetes))
	s.Delete(cache)
	expectStates := func(want map[string]v1alpha1.FinalizerState) {
		t.Helper()
		s.AwaitRecord(cache, "has each finalizer in its state", func(record *v1alpha1.Cleanup) bool {
			for name, state := range want {
				if harness.FinalizerIn(record, name).State != state {
					return false
				}
			}
			return true
		})
	}
	const released, protected = v1alpha1.FinalizerReleased, v1alpha1.FinalizerProtected

	expectStates(map[string]v1alpha1.FinalizerState{
		memcachedFinalizer: released,
		billed:             protected,
		builtIn:            protected,
		kubernetes:         protected,
	})

	s.Configure(s.memcached, "allow-finalizers", "*")
	expectStates(map[string]v1alpha1.FinalizerState{billed: protected, builtIn: released, kubernetes: protected})

	s.Configure(s.memcached, "protect-finalizers", "")
	expectStates(map[string]v1alpha1.FinalizerState{billed: released, kubernetes: protected})
	s.RemoveFinalizer(cache, kubernetes)
	s.AwaitGone(cache)
}

func TestPausedOwnerIsNotReleasedUntilThePauseEnds(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAfter("1s"))
	ours := s.finalizedOwner("ours", harness.Annotation(v1alpha1.PausedKey, "True"))
	theirs := s.finalizedOwner("theirs", harness.Annotation("crossplane.io/paused", "true"))

	s.Delete(ours)
	s.Delete(theirs)
	s.staysStuck(ours)

	s.Update(ours, harness.Annotation(v1alpha1.PausedKey, "false"))
	s.AwaitGone(ours)
	s.staysStuck(theirs)
}

func TestPausedOwnerIsLetGoWithoutACollection(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, labelLinksOnly, harness.Set("collect-timeout", "2s"))
	cache := s.owner("cache")
	child := s.child("cache-settings")
	expectLabelLink(t, child, cache)
	s.Update(cache, harness.Annotation(v1alpha1.PausedKey, "true"))

	s.Delete(cache)

	s.AwaitGone(cache)
	s.Survive(child)
}

func TestKeepMarkWithdrawsALinkAndPreventsOne(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName)
	cache := s.owner("cache")
	late, early := s.child("cache-late"), s.child("cache-early", harness.Annotation("helm.sh/resource-policy", "keep"))
	expectReferenceLink(t, late, cache)
	expectFreeOfSexton(t, early)

	expectFreeOfSexton(t, s.Update(late, harness.Annotation(v1alpha1.KeepKey, "true")))

	s.Delete(cache)
	s.AwaitGone(cache)
	s.Survive(late, early)
}
