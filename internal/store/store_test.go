package store

import (
	"fmt"
	"testing"
	"time"

	clocktesting "k8s.io/utils/clock/testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

func newTestStore() *Tables {
	s := newTables(func(_, _ *object.Meta) {}, clocktesting.NewFakeClock(fixture.Now))
	s.indexBy(fixture.Policies())
	return s
}

func TestOnlyAnUnbrokenWatchVouchesForACascade(t *testing.T) {
	const cascade, orphan = v1alpha1.PropagationCascade, v1alpha1.PropagationOrphan
	living := fixture.Object(fixture.Memcached, "shop/cache")
	dying := fixture.With(living, fixture.Deleted(fixture.Now))
	orphaning := fixture.With(dying, fixture.Finalizers("orphan"))
	type event func(*table)
	watch := func(m *object.Meta) event { return func(t *table) { t.Put(m) } }
	end := func(m *object.Meta) event { return func(t *table) { t.remove(m) } }
	list := func(items ...*object.Meta) event { return func(t *table) { t.replace(items) } }

	for name, c := range map[string]struct {
		events []event
		want   v1alpha1.Propagation
		gone   bool
	}{
		"a watched deletion":            {[]event{list(living), watch(dying)}, cascade, false},
		"watched to its end":            {[]event{list(living), watch(dying), end(dying)}, cascade, true},
		"gone in one step":              {[]event{list(living), end(living)}, cascade, true},
		"an orphan request":             {[]event{list(living), watch(orphaning), watch(dying), end(dying)}, orphan, true},
		"a second DELETE that orphans":  {[]event{list(living), watch(dying), watch(orphaning), watch(dying)}, orphan, false},
		"an orphan request, then a gap": {[]event{list(orphaning), list(dying)}, orphan, false},
		"deleted before the first list": {[]event{list(dying), watch(dying), end(dying)}, "", true},
		"deleted in a gap":              {[]event{list(living), list(dying), watch(dying)}, "", false},
		"gone in a gap":                 {[]event{list(living), list()}, "", true},
		"replaced in a gap":             {[]event{list(living), list(fixture.With(living, fixture.UID("reborn")))}, "", true},
		"a cascade, then a gap":         {[]event{list(living), watch(dying), list(dying)}, "", false},
		"a namesake's end":              {[]event{list(living), end(fixture.With(living, fixture.UID("earlier")))}, "", false},
	} {
		s := newTestStore()
		for _, happen := range c.events {
			happen(s.table(fixture.Memcached.GroupKind(), true))
		}
		owner, seen, found := s.Watched(living.UID)
		if !found || seen != c.want || owner.Gone != c.gone || owner.Orphaning != (c.want == orphan) || owner.Gone && !owner.Terminating() {
			t.Errorf("%s: found %t, saw %q, owner %+v", name, found, seen, owner)
		}
	}
}

func TestNamesakeAdoptsNothingThatAWitnessShowsToBeOrphaned(t *testing.T) {
	policies, owner := fixture.Policies(), fixture.Object(fixture.Memcached, "shop/cache")
	child := fixture.Object(fixture.ConfigMap, "depot/child", fixture.Annotation(v1alpha1.OwnerKey, owner.Key().String()))
	linking := link.Decide(link.Input{Object: child, Policies: policies, Owners: link.Owners{{Meta: owner}}})
	child = fixture.With(child, fixture.Edited(linking.Edit))
	stripped := fixture.Object(fixture.Lease, link.WitnessAt(owner, policies).String(),
		fixture.UID("w"),
		fixture.Label(v1alpha1.WitnessKey, string(owner.UID)),
		fixture.Annotation(v1alpha1.WitnessSealKey, "w"),
		fixture.Annotation(v1alpha1.WitnessOfKey, owner.Key().String()),
	)
	for name, earlier := range map[string][]*object.Meta{"before the first list": nil, "in a gap": {owner}} {
		c := New(nil, clocktesting.NewFakeClock(fixture.Now))
		c.Use(policies)
		c.witnesses.Put(stripped)
		owners := c.table(fixture.Memcached.GroupKind(), true)
		owners.replace(earlier)
		owners.replace([]*object.Meta{fixture.With(owner, fixture.UID("reborn"))})

		wanted := link.Lookups{Claims: link.Claims(child, policies), Links: link.Of(child)}
		if link.Decide(link.Input{Object: child, Policies: policies, Owners: c.CachedOwners(wanted, policies)}).Linked {
			t.Errorf("the owner went %s, and its orphan is linked to the namesake", name)
		}
	}
}

func TestOwnerThatIsMerelyNoLongerWatchedHasNotGone(t *testing.T) {
	kind, owner := fixture.Memcached.GroupKind(), fixture.Object(fixture.Memcached, "shop/cache")
	for name, stop := range map[string]func(*Tables){
		"its kind opted out":      func(s *Tables) { s.drop(kind) },
		"its CRD was forced away": func(s *Tables) { s.table(kind, true).vanish() },
	} {
		s := newTestStore()
		s.table(kind, true).Put(owner)
		stop(s)
		if got, _, found := s.Watched(owner.UID); found {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestIndexFollowsObjectsAndSettingsAndForgetsWhatWent(t *testing.T) {
	owner, s := fixture.Object(fixture.Memcached, "shop/cache"), newTestStore()
	configMaps := s.table(fixture.ConfigMap.GroupKind(), false)
	named := fixture.Object(fixture.ConfigMap, "shop/cache-conf")
	expect := func(want string) {
		t.Helper()
		if got := fmt.Sprint(s.Candidates(owner)); got != want {
			t.Errorf("candidates %s, want %s", got, want)
		}
	}
	configMaps.Put(named)
	expect("[]")
	s.indexBy(fixture.Policies("operator=ops/manager", "dependent-names={name}-*"))
	expect("[ConfigMap shop/cache-conf]")
	configMaps.replace([]*object.Meta{fixture.With(named, fixture.References(owner.AsOwner()))})
	expect("[ConfigMap shop/cache-conf]")
	configMaps.remove(named)
	if expect("[]"); len(s.index.one)+len(s.index.many)+len(s.byUID) > 0 {
		t.Errorf("left behind: %v, %v", s.index, s.byUID)
	}
}

func TestOwnerThatWentIsRememberedForAWhile(t *testing.T) {
	now, owner := clocktesting.NewFakeClock(fixture.Now), fixture.Object(fixture.Memcached, "shop/cache")
	s := newTables(func(_, _ *object.Meta) {}, now)
	s.indexBy(fixture.Policies())
	owners := s.table(fixture.Memcached.GroupKind(), true)
	owners.Put(owner)
	owners.remove(owner)
	for _, c := range []struct {
		after         time.Duration
		byName, byUID bool
	}{{justWent, true, true}, {justWent + time.Second, false, true}, {RememberedFor + time.Second, false, false}} {
		now.SetTime(fixture.Now.Add(c.after))
		_, _, byUID := s.Watched(owner.UID)
		if byName := len(s.Named(fixture.Memcached.GroupKind(), owner.Key().Digest())) > 0; byName != c.byName || byUID != c.byUID {
			t.Errorf("after %s: known by name %t, by UID %t", c.after, byName, byUID)
		}
	}
}
