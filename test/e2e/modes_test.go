package e2e

import (
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// stuckFamily is a terminating owner with dependents, all as they were last written.
type stuckFamily struct{ owner, named, malformed *harness.Object }

// deleteFamily makes, in a namespace where Sexton must not act, everything that it would act on.
func (s memcachedShop) deleteFamily(t *testing.T, namespace, name string) stuckFamily {
	t.Helper()
	owner := s.operator.AddFinalizer(s.Create(s.memcached.New(namespace, name)), memcachedFinalizer)
	family := stuckFamily{
		named:     s.operator.Create(harness.ConfigMap(namespace, name+"-named", harness.NamesOwner(owner))),
		malformed: s.operator.Create(harness.ConfigMap(namespace, name+"-malformed", harness.MisownedBy(owner))),
	}
	s.Delete(owner)
	family.owner = s.Get(owner)
	expectFreeOfSexton(t, family.owner, family.named)
	if harness.References(family.malformed, owner) || owner.GetAnnotations()[v1alpha1.AddedByKey] != "" {
		t.Errorf("the webhook changed %s or its dependent", harness.Describe(owner))
	}
	return family
}

func (s memcachedShop) expectOnlyAudited(t *testing.T, family stuckFamily) {
	t.Helper()
	record := s.AwaitRecord(family.owner, "shows what Sexton would do", func(record *v1alpha1.Cleanup) bool {
		return harness.FinalizerIn(record, memcachedFinalizer).State == v1alpha1.FinalizerWouldRelease &&
			harness.DependentIn(record, family.named).Outcome == v1alpha1.OutcomeWouldDelete &&
			harness.DependentIn(record, family.malformed).Outcome == v1alpha1.OutcomeWouldDelete
	})
	if status := record.Status; status.Mode != v1alpha1.ModeAudit || status.Totals.Released+status.Totals.Deleted > 0 {
		t.Errorf("the record claims more than an audit: %+v", status)
	}
	s.Untouched(family.owner, family.named, family.malformed)
}

func (s memcachedShop) expectIgnored(t *testing.T, families ...stuckFamily) {
	t.Helper()
	var objects []*harness.Object
	for _, family := range families {
		objects = append(objects, family.owner, family.named, family.malformed)
	}
	s.Untouched(objects...)
	for _, family := range families {
		if s.Record(family.owner) != nil || len(s.Events(family.owner)) > 0 {
			t.Errorf("%s has a record or an Event", harness.Describe(family.owner))
		}
	}
}

func TestKindInAuditModeIsOnlyRecordedUntilItIsEnforced(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAtOnce, harness.Set("mode", "audit"))
	family := s.deleteFamily(t, s.namespace, "cache")

	s.expectOnlyAudited(t, family)

	s.Configure(s.memcached, "mode", "enforce")
	s.AwaitGone(family.owner, family.named, family.malformed)
}

func TestSwitchToAuditRecordsNoDeletionThatHasEnded(t *testing.T) {
	s := openShop(harness.Shared(t))
	cache := s.finalizedOwner("cache")
	s.Delete(cache)
	s.CatchUp()
	s.operator.RemoveFinalizer(cache, memcachedFinalizer)
	s.AwaitGone(cache)
	s.Stays("the deletion has no record", func() bool { return s.Record(cache) == nil })

	s.Configure(s.memcached, "mode", "audit")

	s.AwaitMetric(1, "sexton_kind_info", "kind", s.memcached.Name, "mode", "audit")
	s.Stays("the deletion still has no record", func() bool { return s.Record(cache) == nil })
}

func TestNamespaceInAuditModeWeakensAnEnforcedKind(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAtOnce)

	s.expectOnlyAudited(t, s.deleteFamily(t, s.NamespaceIn(v1alpha1.ModeAudit, "trial"), "cache"))
}

func TestModeFlagWeakensEverythingAndIsTheOffSwitch(t *testing.T) {
	s := openShop(harness.Private(t), releaseAtOnce)
	s.startSexton("--mode=audit")
	s.expectOnlyAudited(t, s.deleteFamily(t, s.namespace, "audited"))

	s.Sexton.Stop()
	s.startSexton()
	cache := s.owner("cache")
	child := s.child("settings", harness.NamesOwner(cache))
	expectReferenceLink(t, child, cache)

	s.Sexton.Restart("--mode=off")
	s.Await(cache, "has lost Sexton's finalizer", freeOfSexton)
	s.Await(child, "is unlinked", freeOfSexton)
	s.expectIgnored(t, s.deleteFamily(t, s.namespace, "ignored"))
}

func TestNothingChangesInNamespacesThatAreNotOptedIn(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAtOnce)
	plain := s.deleteFamily(t, s.PlainNamespace("plain"), "cache")
	off := s.deleteFamily(t, s.NamespaceIn(v1alpha1.ModeOff, "off"), "cache")
	mistyped := s.deleteFamily(t, s.NamespaceIn("enforced", "mistyped"), "cache")

	s.awaitControlRelease()

	s.expectIgnored(t, plain, off)
	s.Untouched(mistyped.owner, mistyped.named, mistyped.malformed)
	s.AwaitMetric(1, "sexton_namespace_label_errors")
}

func TestKubeSystemAndSextonsOwnNamespaceNeverCount(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAtOnce)
	var families []stuckFamily
	for _, namespace := range []string{"kube-system", harness.SystemNamespace} {
		s.Update(harness.Namespace(namespace), harness.Label(v1alpha1.ModeKey, "enforce"))
		families = append(families, s.deleteFamily(t, namespace, s.Unique("cache")))
	}

	s.awaitControlRelease()

	s.expectIgnored(t, families...)
}

// awaitControlRelease shows that Sexton has had the time to act, and does so where it may.
func (s memcachedShop) awaitControlRelease() {
	control := s.finalizedOwner("control")
	s.Delete(control)
	s.AwaitGone(control)
}

func TestNothingChangesForAKindThatIsNotOptedIn(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAtOnce)
	other := s
	other.memcached = s.Kind("Redis", harness.NotOptedIn(), harness.Declare(s.operator), releaseAtOnce)
	family := other.deleteFamily(t, s.namespace, "store")

	s.awaitControlRelease()

	s.expectIgnored(t, family)
}

func TestEndOfTheOptInTakesBackTheFinalizerAndLinksButNotRepairs(t *testing.T) {
	t.Parallel()
	for name, optOut := range map[string]func(memcachedShop){
		"CRD's annotation removed": func(s memcachedShop) { s.Configure(s.memcached, "mode", "") },
		"CRD set to audit":         func(s memcachedShop) { s.Configure(s.memcached, "mode", "audit") },
		"namespace's label removed": func(s memcachedShop) {
			s.Update(harness.Namespace(s.namespace), harness.Label(v1alpha1.ModeKey, ""))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := openShop(harness.Shared(t), childrenByName)
			cache := s.finalizedOwner("cache")
			linked, repaired := s.child("cache-settings"), s.child("repaired", harness.MisownedBy(cache))
			expectReferenceLink(t, linked, cache)

			optOut(s)

			if owner := s.Await(cache, "has lost Sexton's finalizer", freeOfSexton); !hasOperatorFinalizer(owner) {
				t.Error("the operator's finalizer went too")
			}
			s.Await(linked, "is unlinked", freeOfSexton)
			s.Untouched(repaired)
		})
	}
}

func TestLabellingANamespaceReachesTheObjectsAlreadyInIt(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName)
	s.namespace = s.PlainNamespace("later")
	// The API server tracks no field managers on an object that was created empty.
	cache := s.finalizedOwner("cache", harness.Field("spec.size", int64(3)))
	operators := s.child("cache-settings")
	users := s.Create(harness.ConfigMap(s.namespace, "cache-notes"))

	s.Update(harness.Namespace(s.namespace), harness.Label(v1alpha1.ModeKey, "Enforce"))

	s.Await(cache, "has Sexton's finalizer", harness.Held)
	s.Await(operators, "is linked", linkedTo(cache))
	s.Untouched(users)
}
