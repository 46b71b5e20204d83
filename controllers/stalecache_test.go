package controllers

import (
	"strings"
	"testing"
	"time"

	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/test/fixture"
	"sexton.dev/sexton/test/fixture/stale"
)

var (
	longAgo = time.Now().Add(-time.Hour)
	living  = fixture.Object(fixture.Memcached, "shop/cache",
		fixture.Created(longAgo), fixture.Finalizers(v1alpha1.Finalizer))
	reborn      = fixture.With(living, fixture.UID("reborn"))
	namesLiving = fixture.Annotation(v1alpha1.OwnerKey, living.Key().String())
)

func linkedByLabel() *object.Meta {
	m := fixture.Object(fixture.ConfigMap, "depot/conf", fixture.Created(longAgo), namesLiving)
	verdict := link.Decide(link.Input{Object: m, Policies: fixture.Policies(), Owners: link.Owners{{Meta: living}}})
	return fixture.With(m, fixture.Edited(verdict.Edit))
}

// withStaleCache fills the caches once, so that whatever a test changes afterwards is news to them.
func withStaleCache(t *testing.T, objects ...*object.Meta) (*fixture.API, *shared) {
	t.Helper()
	api := fixture.NewAPI(t)
	api.Define(fixture.Definition(kube.Records))
	api.Put(objects...)
	cached := stale.Store(t, api)
	options := Options{Namespace: "sexton-system", Username: "sexton"}
	return api, New(cached, operator.NewMemory(cached), clock.RealClock{}, options).shared
}

func TestLinkIsNeverMadeToACachedUID(t *testing.T) {
	unlinked := fixture.Object(fixture.ConfigMap, "shop/conf", namesLiving)
	api, s := withStaleCache(t, living, unlinked)
	api.Put(reborn)

	_, err := (&DependentReconciler{s}).Reconcile(t.Context(), unlinked.Key())

	writes := api.Writes()
	if err != nil || len(writes) != 1 {
		t.Fatalf("writes %+v, %v", writes, err)
	}
	if body := writes[0].Body; !strings.Contains(body, "reborn") || strings.Contains(body, string(living.UID)) {
		t.Errorf("wrote %s", body)
	}
}

func TestNothingIsRelinkedBeforeTheRecordsAndWitnessesAreKnown(t *testing.T) {
	dependent := linkedByLabel()
	api, s := withStaleCache(t, reborn, dependent)
	for _, want := range []int{0, 1} {
		_, err := (&DependentReconciler{s}).Reconcile(t.Context(), dependent.Key())
		if err != nil || len(api.Writes()) != want {
			t.Fatalf("want %d writes, got %+v, %v", want, api.Writes(), err)
		}
		if _, err := s.store.Cache.FillRecords(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
}

func TestOwnerIsNotCalledUnknownBeforeTheRecordsAndWitnessesAreKnown(t *testing.T) {
	dependent := linkedByLabel()
	_, s := withStaleCache(t, dependent)
	var events []string
	s.events.Echo = func(message string) { events = append(events, message) }
	dependents := &DependentReconciler{s}

	result, err := dependents.Reconcile(t.Context(), dependent.Key())
	if err != nil || len(events) > 0 || result.RequeueAfter == 0 {
		t.Fatalf("want no Event and another look, got %q, %+v and %v", events, result, err)
	}

	if _, err := s.store.Cache.FillRecords(t.Context()); err != nil {
		t.Fatal(err)
	}
	_, err = dependents.Reconcile(t.Context(), dependent.Key())
	if err != nil || len(events) != 1 || !strings.Contains(events[0], "does not know") {
		t.Errorf("want one Event about the unknown owner, got %q and %v", events, err)
	}
}

func TestCopiedLinkIsWithdrawnAtOnceWithoutCallingAnotherOwnerUnknown(t *testing.T) {
	dependent := fixture.With(linkedByLabel(),
		fixture.Label(v1alpha1.OwnerUIDKey+".2", "another"), fixture.Label(v1alpha1.LinkKey+".2", "copied"))
	api, s := withStaleCache(t, dependent)
	var events []string
	s.events.Echo = func(message string) { events = append(events, message) }

	_, err := (&DependentReconciler{s}).Reconcile(t.Context(), dependent.Key())

	writes := api.Writes()
	if err != nil || len(writes) != 1 {
		t.Fatalf("writes %+v, %v", writes, err)
	}
	body := writes[0].Body
	if !strings.Contains(body, v1alpha1.LinkKey+`.2":null`) || !strings.Contains(body, string(living.UID)) {
		t.Errorf("want the copied link dropped and the other kept, got %s", body)
	}
	if len(events) > 0 {
		t.Errorf("want no Event, got %q", events)
	}
}

// The watch of the witnesses may be ahead of the owners'.
func TestWitnessOfAnOrphanRequestIsNotReplacedOnTheWordOfACache(t *testing.T) {
	stripped := fixture.Object(fixture.Lease, "shop/sexton-"+string(living.UID), fixture.UID("its-own"),
		fixture.Label(v1alpha1.WitnessKey, string(living.UID)),
		fixture.Annotation(v1alpha1.WitnessOfKey, living.Key().String()),
		fixture.Annotation(v1alpha1.WitnessSealKey, "its-own"))
	dying := fixture.With(living, fixture.Deleted(longAgo))
	dying.ResourceVersion = "2"

	for name, c := range map[string]struct {
		meanwhile func(*fixture.API)
		replaced  bool
	}{
		"the owner lives":  {func(*fixture.API) {}, true},
		"it is going":      {func(api *fixture.API) { api.Put(dying) }, false},
		"it has gone":      {func(api *fixture.API) { api.Remove(living) }, false},
		"a namesake lives": {func(api *fixture.API) { api.Put(reborn) }, false},
	} {
		api, s := withStaleCache(t, living, linkedByLabel(), stripped)
		api.Fail("POST leases")
		c.meanwhile(api)
		owners := newController("owners", 1, s.clock, &OwnerReconciler{shared: s, kind: fixture.Memcached.GroupKind()})
		t.Cleanup(owners.ShutDown)

		_, err := owners.Reconcile(t.Context(), living.UID)

		if replaced := len(api.Writes()) > 0; replaced != c.replaced || !replaced && err != nil {
			t.Errorf("%s: writes %+v, %v", name, api.Writes(), err)
		}
	}
}
