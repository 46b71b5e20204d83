package e2e

import (
	"strings"
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func TestMistakeOnAnOwnerWarnsAndHoldsItsReleaseUntilItIsFixed(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAtOnce)
	mistyped, misplaced := s.finalizedOwner("mistyped"), s.finalizedOwner("misplaced")

	s.Update(mistyped, harness.Annotation("sexton.dev/pause", "true"))
	expectMention(t, "the warning", strings.Join(s.Warnings(), "\n"), "the closest is sexton.dev/paused")
	s.Update(misplaced, harness.Label(v1alpha1.KeepKey, "true"))
	expectMention(t, "the warning", strings.Join(s.Warnings(), "\n"), "goes on a dependent")
	for _, owner := range []*harness.Object{mistyped, misplaced} {
		expectMention(t, "the Event", s.AwaitEvent(owner, "BadSettings").Note, "counts as paused")
		s.Delete(owner)
	}
	s.AwaitMetric(2, "sexton_owners_terminating", "kind", s.memcached.Name, "phase", "Held")
	s.Stays("both keep the operator's finalizer", func() bool {
		return hasOperatorFinalizer(s.Get(mistyped)) && hasOperatorFinalizer(s.Get(misplaced))
	})

	s.Update(mistyped, harness.Annotation("sexton.dev/pause", ""))
	s.Update(misplaced, harness.Label(v1alpha1.KeepKey, ""))
	s.AwaitGone(mistyped, misplaced)
}

func TestMistakeSparesDependentsButNeverKeepsSextonsFinalizerOn(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, harness.Set("collect-timeout", "4s"))
	cache, paused := s.finalizedOwner("cache"), s.owner("held", harness.Label("sexton.dev/Pause", "true"))
	marked, ofPaused := s.child("cache-data"), s.child("held-data")
	expectReferenceLink(t, marked, cache)
	expectLabelLink(t, ofPaused, paused)
	s.CatchUp()
	s.operator.Warnings()
	copied := s.child("cache-copy", harness.Annotation(v1alpha1.AddedByKey, cache.GetAnnotations()[v1alpha1.AddedByKey]))
	s.child("held-copy", harness.Label("sexton.dev/Pause", "true"))
	if warnings := s.operator.Warnings(); len(warnings) > 0 {
		t.Errorf("keys that were copied from an owner drew warnings: %q", warnings)
	}

	marked = s.Update(marked, harness.Annotation("Sexton.dev/kep", "true"))
	expectMention(t, "the warning", strings.Join(s.Warnings(), "\n"), "the closest is sexton.dev/keep")
	expectFreeOfSexton(t, marked)
	expectMention(t, "the Event", s.AwaitEvent(marked, "BadSettings").Note, "Sexton.dev/kep")
	s.Delete(cache)
	s.Delete(paused)
	s.operator.RemoveFinalizer(cache, memcachedFinalizer)

	s.AwaitGone(cache, paused, copied)
	expectFreeOfSexton(t, s.Get(ofPaused))
	s.Survive(marked, ofPaused)
}
