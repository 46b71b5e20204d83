package e2e

import (
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/harness"
)

func TestReleaseChangesNothingUntilItIsConfirmedAndThenOnlyWhatItShowed(t *testing.T) {
	s := openPlainShop(harness.Shared(t))
	finalized := harness.Finalizer(memcachedFinalizer)
	cache, living := s.owner("cache", finalized), s.owner("living", finalized)
	child := s.Create(harness.ConfigMap(s.namespace, "misowned", harness.MisownedBy(cache), finalized))
	kept := []*harness.Object{
		s.Create(harness.ConfigMap(s.namespace, "marked", harness.MisownedBy(cache), keepMarks[1])),
		s.Create(harness.ConfigMap(s.namespace, "perhaps-orphaned", harness.NamesOwner(cache))),
		s.Create(harness.ConfigMap(s.PlainNamespace("elsewhere"), "abroad", harness.MisownedBy(cache))),
	}
	s.Delete(cache)
	cache = s.Get(cache)
	term := s.terminal(t)

	plan := term.ask(target("release", cache, "--dry-run", "--yes")...)
	term.expectError(target("release", cache), "no terminal", "--yes")
	term.expectError(target("release", living, "--yes"), "is not being deleted")

	plan.expectListed(report.Released, cache, child)
	plan.expectListed(report.Collected, child)
	plan.expectListed(report.Kept, kept...)
	s.Untouched(cache, child, living)
	term.ask(target("release", cache, "--yes")...).expectListed(report.Released, cache)
	s.AwaitGone(cache, child)
	s.Survive(kept...)
	if record := s.Record(cache); record == nil || s.Manifest(record) == "" {
		t.Errorf("there is no record with the manifest: %+v", record)
	}
}

func TestReleaseKeepsEveryGuardButTheWait(t *testing.T) {
	t.Parallel()
	const nothing = "nothing that release may do"
	for name, c := range map[string]struct {
		setting harness.KindOption
		mark    string
		refusal string
	}{
		"a bad setting":           {harness.Set("protect-finalisers", memcachedFinalizer), "false", "bad settings"},
		"a protected finalizer":   {harness.Set("protect-finalizers", "*.example.com/*"), "false", nothing},
		"releases are turned off": {harness.Set("release-finalizers", "false"), "false", nothing},
		"a pause":                 {childrenByName, "true", nothing},
	} {
		t.Run(name, func(t *testing.T) {
			s := openPlainShop(harness.Shared(t), c.setting)
			cache := s.owner("cache", harness.Finalizer(memcachedFinalizer),
				harness.Annotation(v1alpha1.PausedKey, c.mark))
			s.Delete(cache)

			s.terminal(t).expectError(target("release", cache, "--yes"), c.refusal)

			if !hasOperatorFinalizer(s.Get(cache)) || s.Record(cache) != nil {
				t.Error("the refusal came after a write")
			}
		})
	}
}

func TestReleaseWithoutTheRightToRecordReleasesNothing(t *testing.T) {
	s := openShop(harness.Shared(t), patient...)
	cache := s.finalizedOwner("cache")
	s.Delete(cache)
	person := s.Account(s.namespace, "person")
	person.Grant("", harness.Rights("*", "*", "get", "list"), s.memcached.Rights())
	term := s.terminal(t)

	result := term.askWithStatus(1, target("release", cache, "--yes", "--as="+person.User())...)

	result.expect(report.Failure, "cleanups", "forbidden")
	if !hasOperatorFinalizer(s.Get(cache)) {
		t.Error("the finalizer was released with no record")
	}
}

func TestEachMistakeIsOneClearLine(t *testing.T) {
	env := harness.Shared(t)
	term := terminal{t, env}
	term.expectError([]string{"why", "ns/shop", "--server=https://" + closedPort(t)}, "cannot reach the cluster")
	term.expectError([]string{"why", "gizmo/cache"}, `no resource type "gizmo"`)
	term.expectError([]string{"preview", "cm", "absent", "-n", "default"}, "ConfigMap default/absent does not exist")
	term.expectError([]string{"why", "ns/.."}, "does not exist")
	term.expectError([]string{"why", "cache"}, "TYPE/NAME")
	term.expectError([]string{"scan", "-o", "xml"}, "json, yaml, wide")
	term.expectError([]string{"suggest", "deploy"}, "built in")
}
