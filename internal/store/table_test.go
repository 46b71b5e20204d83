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

// newTestTables has the kind Memcached opted in, with some settings.
func newTestTables(settings ...string) *Tables {
	cache := newCache(nil, clocktesting.NewFakeClock(fixture.Now))
	cache.use(fixture.Policies(settings...))
	return cache.Tables
}

func ownerTable(s *Tables) *table { return s.tableToFill(fixture.Memcached.GroupKind(), true) }

func TestOnlyAnUnbrokenWatchVouchesForACascade(t *testing.T) {
	const cascade, orphan = v1alpha1.PropagationCascade, v1alpha1.PropagationOrphan
	living := fixture.Object(fixture.Memcached, "shop/cache")
	dying := fixture.With(living, fixture.Deleted(fixture.Now))
	orphaning := fixture.With(dying, fixture.Finalizers("orphan"))
	namesake := fixture.With(living, fixture.UID("namesake"))
	type event func(*table)
	type events []event
	addRule := func(t *table) { t.tables.use(fixture.Policies(rule...)) }
	watch := func(m *object.Meta) event { return func(t *table) { t.put(m) } }
	end := func(m *object.Meta) event { return func(t *table) { t.remove(m) } }
	list := func(items ...*object.Meta) event { return func(t *table) { t.replace(items) } }

	for name, c := range map[string]struct {
		events events
		want   v1alpha1.Propagation
		gone   bool
	}{
		"a watched deletion":       {events{list(living), watch(dying)}, cascade, false},
		"watched to its end":       {events{list(living), watch(dying), end(dying)}, cascade, true},
		"gone in one step":         {events{list(living), end(living)}, cascade, true},
		"an orphan request":        {events{list(living), watch(orphaning), watch(dying), end(dying)}, orphan, true},
		"a second DELETE orphans":  {events{list(living), watch(dying), watch(orphaning), watch(dying)}, orphan, false},
		"an orphan request, a gap": {events{list(orphaning), list(dying)}, orphan, false},
		"deleted before any list":  {events{list(dying), watch(dying), end(dying)}, "", true},
		"deleted in a gap":         {events{list(living), list(dying), watch(dying)}, "", false},
		"gone in a gap":            {events{list(living), list()}, "", true},
		"replaced in a gap":        {events{list(living), list(namesake)}, "", true},
		"a cascade, then a gap":    {events{list(living), watch(dying), list(dying)}, "", false},
		"a namesake's end":         {events{list(living), end(namesake)}, "", false},
		"a cascade, then a rule":   {events{list(living), watch(dying), addRule}, cascade, false},
	} {
		s := newTestTables()
		for _, happen := range c.events {
			happen(ownerTable(s))
		}
		owner, seen, found := s.Watched(living.UID)
		asWanted := seen == c.want && owner.Gone == c.gone && owner.Orphaning == (c.want == orphan)
		if !found || !asWanted || owner.Gone && !owner.Terminating() {
			t.Errorf("%s: found %t, saw %q, owner %+v", name, found, seen, owner)
		}
	}
}

func TestOwnerThatIsMerelyNoLongerWatchedHasNotGone(t *testing.T) {
	kind, owner := fixture.Memcached.GroupKind(), fixture.Object(fixture.Memcached, "shop/cache")
	for name, stop := range map[string]func(*Tables){
		"its kind opted out":      func(s *Tables) { s.drop(kind) },
		"its CRD was forced away": func(s *Tables) { ownerTable(s).vanish() },
	} {
		s := newTestTables()
		ownerTable(s).put(owner)
		stop(s)
		if got, _, found := s.Watched(owner.UID); found {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestIndexFollowsObjectsAndSettingsAndForgetsWhatWent(t *testing.T) {
	owner, s := fixture.Object(fixture.Memcached, "shop/cache"), newTestTables()
	configMaps := s.tableToFill(fixture.ConfigMap.GroupKind(), false)
	named := fixture.Object(fixture.ConfigMap, "shop/cache-conf")
	expect := func(want string) {
		t.Helper()
		if got := fmt.Sprint(s.Candidates(owner)); got != want {
			t.Errorf("candidates %s, want %s", got, want)
		}
	}
	configMaps.put(named)
	expect("[]")
	s.use(fixture.Policies(rule...))
	expect("[ConfigMap shop/cache-conf]")
	configMaps.replace([]*object.Meta{fixture.With(named, fixture.References(owner.AsOwner()))})
	expect("[ConfigMap shop/cache-conf]")
	configMaps.remove(named)
	expect("[]")
	if values := s.byUID.items.ListIndexFuncValues(onlyIndex); len(values)+len(s.byUID.all()) > 0 {
		t.Errorf("left behind: %v, %v", values, s.byUID.all())
	}
}

func TestOwnerThatWentIsRememberedForAWhile(t *testing.T) {
	now, owner := clocktesting.NewFakeClock(fixture.Now), fixture.Object(fixture.Memcached, "shop/cache")
	s := newCache(nil, now)
	s.use(fixture.Policies())
	owners := ownerTable(s.Tables)
	owners.put(owner)
	owners.remove(owner)
	for _, c := range []struct {
		after         time.Duration
		byName, byUID bool
	}{
		{justWent, true, true},
		{justWent + time.Second, false, true},
		{RememberedFor + time.Second, false, false},
	} {
		now.SetTime(fixture.Now.Add(c.after))
		_, _, byUID := s.Watched(owner.UID)
		byName := len(s.Named(fixture.Memcached.GroupKind(), owner.Key().Digest())) > 0
		if byName != c.byName || byUID != c.byUID {
			t.Errorf("after %s: known by name %t, by UID %t", c.after, byName, byUID)
		}
	}
}

func sealedWitness(owner *object.Meta) *object.Meta {
	return fixture.Object(fixture.Lease, link.WitnessAt(owner, fixture.Policies()).String(),
		fixture.UID("w"),
		fixture.Finalizers(v1alpha1.Finalizer),
		fixture.Label(v1alpha1.WitnessKey, string(owner.UID)),
		fixture.Annotation(v1alpha1.WitnessSealKey, "w"),
		fixture.Annotation(v1alpha1.WitnessOfKey, owner.Key().String()),
	)
}

func TestNamesakeAdoptsNothingThatAWitnessShowsToBeOrphaned(t *testing.T) {
	policies, owner := fixture.Policies(), fixture.Object(fixture.Memcached, "shop/cache")
	namesOwner := fixture.Annotation(v1alpha1.OwnerKey, owner.Key().String())
	child := fixture.Object(fixture.ConfigMap, "depot/child", namesOwner)
	linking := link.Decide(link.Input{Object: child, Policies: policies, Owners: link.Owners{{Meta: owner}}})
	child = fixture.With(child, fixture.Edited(linking.Edit))
	stripped := fixture.With(sealedWitness(owner), fixture.Finalizers())
	for name, earlier := range map[string][]*object.Meta{"before the first list": nil, "in a gap": {owner}} {
		c := newCache(nil, clocktesting.NewFakeClock(fixture.Now))
		c.use(policies)
		c.witnesses.put(stripped)
		owners := ownerTable(c.Tables)
		owners.replace(earlier)
		owners.replace([]*object.Meta{fixture.With(owner, fixture.UID("reborn"))})

		wanted := link.Lookups{Hints: link.OwnerHints(child, policies), Links: link.Of(child)}
		found := c.CachedOwners(wanted, policies)
		if link.Decide(link.Input{Object: child, Policies: policies, Owners: found}).Linked {
			t.Errorf("the owner went %s, and its orphan is linked to the namesake", name)
		}
	}
}

func TestSealedWitnessIsNotStrayWhileItsOwnersAreFirstListed(t *testing.T) {
	policies, owner := fixture.Policies(), fixture.Object(fixture.Memcached, "shop/cache")
	// In each round the list comes in at another moment of the search.
	for round := range 200 {
		c := newCache(nil, clocktesting.NewFakeClock(fixture.Now))
		c.use(policies)
		c.witnesses.put(sealedWitness(owner))
		owners := ownerTable(c.Tables)
		go owners.replace([]*object.Meta{owner})

		for listed := false; !listed; {
			listed = c.HasSynced(fixture.Memcached.GroupKind())
			if len(c.StrayWitnesses()) > 0 {
				t.Fatalf("in round %d, the witness of an owner that exists counts as stray", round)
			}
		}
	}
}
