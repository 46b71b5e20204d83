package e2e

import (
	"strings"
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/harness"
)

func TestOneKindIsReleasedQuicklyOnTimeOrNeverAsEachNamespaceSays(t *testing.T) {
	s := openShop(harness.Shared(t), harness.Set("release-after", "4s"))
	stuckIn := func(name string, edits ...harness.Edit) *harness.Object {
		there := s
		there.namespace = s.Namespace(name)
		s.Update(harness.Namespace(there.namespace), edits...)
		return there.finalizedOwner("cache")
	}
	quick := stuckIn("ci", harness.Annotation(v1alpha1.ReleaseAfterKey, "2s"))
	usual := stuckIn("staging")
	never := stuckIn("production", harness.Annotation(v1alpha1.ReleaseFinalizersKey, "false"))

	for _, owner := range []*harness.Object{never, usual, quick} {
		s.Delete(owner)
	}

	for owner, want := range map[*harness.Object]string{quick: "the namespace's sexton.dev/release-after is 2s", usual: "sexton.dev/release-after is 4s"} {
		entry := harness.FinalizerIn(s.AwaitPhase(owner, v1alpha1.PhaseFinished), memcachedFinalizer)
		if entry.State != v1alpha1.FinalizerReleased || entry.Reason != want {
			t.Errorf("want a release because %s, got %+v", want, entry)
		}
	}
	s.AwaitMetric(1, "sexton_owners_terminating", "kind", s.memcached.Name, "phase", "Held")
	s.staysStuck(never)
	s.terminal(t).ask(target("why", never)...).expect(report.Held, "the namespace's sexton.dev/release-finalizers is false")
}

func TestMistakeOnANamespaceWarnsAndHoldsUntilItIsFixed(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAtOnce)
	stuck, namespace := s.finalizedOwner("stuck"), s.Get(harness.Namespace(s.namespace))
	for words, edits := range map[string][2]harness.Edit{
		"is not a duration":    {harness.Annotation(v1alpha1.ReleaseAfterKey, "soon"), harness.Annotation(v1alpha1.ReleaseAfterKey, "")},
		"label on a Namespace": {harness.Annotation(v1alpha1.ModeKey, "off"), harness.Annotation(v1alpha1.ModeKey, "")},
		"goes on a dependent":  {harness.Label(v1alpha1.KeepKey, "true"), harness.Label(v1alpha1.KeepKey, "")},
	} {
		s.Update(namespace, edits[0])
		expectMention(t, "the warning", strings.Join(s.Warnings(), "\n"), words)
		s.Update(namespace, edits[1])
	}

	s.Update(namespace, harness.Annotation("sexton.dev/pause", "true"))
	expectMention(t, "the warning", strings.Join(s.Warnings(), "\n"), "sexton.dev/paused", "only audits")
	s.AwaitEvent(namespace, "BadSettings")
	s.Delete(stuck)
	s.staysStuck(stuck)

	s.Update(namespace, harness.Annotation("sexton.dev/pause", ""))
	s.AwaitGone(stuck)
}
