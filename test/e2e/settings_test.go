package e2e

import (
	"strings"
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/harness"
)

func TestBadSettingIsNamedEverywhereAndTheKindOnlyAuditsUntilItIsFixed(t *testing.T) {
	t.Parallel()
	for key, value := range map[string]string{"release-after-down": "soon", "protect-finalisers": "*"} {
		t.Run(key, func(t *testing.T) {
			s := openShop(harness.Shared(t), childrenByName, releaseAtOnce)
			cache, stuck := s.owner("cache"), s.finalizedOwner("stuck")
			child := s.child("cache-settings")
			expectReferenceLink(t, child, cache)

			annotate := s.Kubectl("annotate", "crd", s.memcached.Name, v1alpha1.Prefix+key+"="+value)

			expectMention(t, "kubectl's output", annotate.Stderr, "Warning", key)
			expectMention(t, "the Event", s.AwaitEvent(s.memcached.CRD, "BadSettings").Note, key)
			s.AwaitMetric(1, "sexton_settings_errors", "kind", s.memcached.Name)
			s.AwaitMetric(1, "sexton_kind_info", "kind", s.memcached.Name, "mode", "audit")
			s.Delete(stuck)
			s.staysStuck(stuck)
			s.Untouched(cache, child)

			s.Configure(s.memcached, key, "")
			s.AwaitGone(stuck)
			s.AwaitMetric(0, "sexton_settings_errors", "kind", s.memcached.Name)
		})
	}
}

func TestBadSettingNeverLeavesSextonsOwnFinalizerStuck(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, labelLinksOnly, harness.Set("collect-timeout", "2s"))
	cache := s.owner("cache")
	child := s.child("cache-settings")
	s.Configure(s.memcached, "workers", "-1")
	s.AwaitMetric(1, "sexton_settings_errors", "kind", s.memcached.Name)

	s.Delete(cache)

	s.AwaitGone(cache)
	s.Survive(child)
}

func TestDoubtfulOperatorDrawsAWarning(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName)
	if warnings := s.Warnings(); len(warnings) > 0 {
		t.Errorf("good settings drew warnings: %q", warnings)
	}

	s.Configure(s.memcached, "operator", s.operator.Namespace+"/nobody")
	expectMention(t, "the warning", strings.Join(s.Warnings(), "\n"), "nobody")

	s.Configure(s.memcached, "operator", "")
	expectMention(t, "the warning", strings.Join(s.Warnings(), "\n"), "operator")
}

func TestSettingsAreReadAsPeopleTypeThem(t *testing.T) {
	env := harness.Shared(t)
	shop := env.Namespace("shop")
	operator := env.Operator(env.PlainNamespace("ops"), "memcached-operator")
	memcached := env.Kind("Memcached", harness.ManagedBy(operator),
		harness.Set("mode", " Enforce "),
		harness.Set("operator", operator.User()+","),
		harness.Set("dependent-names", "{name}-a,\n  {name}-b,\n"),
		harness.Set("inject-owner-references", "FALSE"),
		releaseAfter("1d"))
	env.AwaitWebhook(memcached, shop)
	cache := env.Create(memcached.New(shop, "cache"))

	expectLabelLink(t, operator.Create(harness.ConfigMap(shop, "cache-b")), cache)
	if warnings := env.Warnings(); len(warnings) > 0 {
		t.Errorf("the settings drew warnings: %q", warnings)
	}
}

func TestConfigFileWinsOverAnnotationsAndABadOneStopsTheStart(t *testing.T) {
	s := openShop(harness.Private(t), harness.Set("mode", "off"), harness.Set("inject-owner-references", "true"))
	redis := s.Kind("Redis")

	s.Sexton.Config = "kinds: {memcacheds.cache.example.com: {mode: enforce, release-after: soon}}"
	s.Sexton.Launch()
	if status := s.Sexton.Wait(); status == 0 {
		t.Error("a bad file gave the exit status 0")
	}
	expectMention(t, "the log", s.Sexton.Log(), "memcacheds.cache.example.com", "release-after", "soon")

	s.Sexton.Config = `
defaults:
  release-after: 1s
kinds:
  memcacheds.cache.example.com:
    mode: enforce
    inject-owner-references: false
    dependent-names: "{name}-*"
  ` + redis.Name + `:
    mode: off
`
	s.Sexton.Start()
	s.AwaitWebhook(s.memcached, s.namespace)

	expectFreeOfSexton(t, s.Create(redis.New(s.namespace, "store")))
	cache := s.finalizedOwner("cache")
	child := s.child("cache-settings")
	expectLabelLink(t, child, cache)
	s.Delete(cache)
	s.AwaitGone(cache, child)
}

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
	s := openShop(harness.Shared(t), childrenByName,
		harness.Set("collect-timeout", "4s"), harness.Set("inject-finalizer", "true"))
	cache, paused := s.finalizedOwner("cache"), s.owner("held", harness.Label("sexton.dev/Pause", "true"))
	if !harness.Held(paused) {
		t.Fatalf("%s lacks Sexton's finalizer", harness.Describe(paused))
	}
	marked, ofPaused := s.child("cache-data"), s.child("held-data")
	expectReferenceLink(t, marked, cache)
	expectLabelLink(t, ofPaused, paused)
	s.CatchUp()
	s.operator.Warnings()
	copied := s.child("cache-copy",
		harness.Annotation(v1alpha1.AddedByKey, cache.GetAnnotations()[v1alpha1.AddedByKey]))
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
	s.Await(ofPaused, "is detached", freeOfSexton)
	s.Survive(marked, ofPaused)
}

func TestOneKindIsReleasedQuicklyOnTimeOrNeverAsEachNamespaceSays(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAfter("4s"))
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

	for owner, want := range map[*harness.Object]string{
		quick: "the namespace's sexton.dev/release-after is 2s",
		usual: "sexton.dev/release-after is 4s",
	} {
		entry := harness.FinalizerIn(s.AwaitPhase(owner, v1alpha1.PhaseFinished), memcachedFinalizer)
		if entry.State != v1alpha1.FinalizerReleased || entry.Reason != want {
			t.Errorf("want a release because %s, got %+v", want, entry)
		}
	}
	s.AwaitMetric(1, "sexton_owners_terminating", "kind", s.memcached.Name, "phase", "Held")
	s.staysStuck(never)
	why := s.terminal(t).ask(target("why", never)...)
	why.expect(report.Held, "the namespace's sexton.dev/release-finalizers is false")
}

func TestMistakeOnANamespaceWarnsAndHoldsUntilItIsFixed(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAtOnce)
	stuck, namespace := s.finalizedOwner("stuck"), s.Get(harness.Namespace(s.namespace))
	for words, edits := range map[string][2]harness.Edit{
		"is not a duration": {
			harness.Annotation(v1alpha1.ReleaseAfterKey, "soon"),
			harness.Annotation(v1alpha1.ReleaseAfterKey, ""),
		},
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
