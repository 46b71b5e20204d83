package deletion_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/record"
	"sexton.dev/sexton/test/fixture"
)

func TestSlowStepsLeaveTheRateOfReleasesAsItIs(t *testing.T) {
	const perSecond = 10
	var others []*object.Meta
	for i := range 3 * perSecond {
		others = append(others, fixture.Object(fixture.Memcached, fmt.Sprint("shop/other-", i), fixture.Deleted(longAgo), fixture.Finalizers(theirs)))
	}
	unheld := fixture.Object(fixture.Memcached, "shop/unheld", fixture.Deleted(longAgo), fixture.Finalizers(ours))
	now := clocktesting.NewFakeClock(time.Now())
	s := newTimedScene(t, now, 0, append(others, stuck, unheld)...)
	stepAll := func(owners []*object.Meta) {
		for _, owner := range owners {
			s.Fail("PATCH memcacheds/" + owner.Name) // It may have happened, so it counts.
			if _, err := s.engine.Owner(t.Context(), owner.UID, longAgo); err != nil {
				t.Fatal(err)
			}
		}
	}
	// While one step is under way, others use up the allowance. It then fails, and gives back its own release.
	s.engine.Approve = func(deletion.Sequence) error {
		s.engine.Approve = nil
		now.Step(time.Minute)
		stepAll(others[:perSecond])
		s.Fail("GET memcacheds/cache")
		return nil
	}
	s.step()
	// Another has nothing to release, and read the clock long before it planned.
	now.Step(-time.Minute)
	stepAll([]*object.Meta{unheld})
	now.Step(time.Minute)
	stepAll(others[perSecond:])

	releases := slices.DeleteFunc(s.Writes(), func(w fixture.Write) bool { return !strings.Contains(w.Body, `"Releasing"`) })
	if len(releases) != perSecond+1 {
		t.Errorf("%d releases in one instant, at %d a second", len(releases), perSecond)
	}
}

// A record that began with the namespace's deletion would otherwise pass for that of an undone one.
func TestRecordFollowsItsOwnersDeletionWithoutAManifest(t *testing.T) {
	s := newScene(t, stuck)
	store := func(deletedAt time.Time, over *v1alpha1.Cleanup) *v1alpha1.Cleanup {
		record := &v1alpha1.Cleanup{
			ObjectMeta: metav1.ObjectMeta{Name: "record"},
			Spec:       v1alpha1.CleanupSpec{Owner: stuck.Identity(), DeletedAt: metav1.NewTime(deletedAt)},
			Status:     v1alpha1.CleanupStatus{Finalizers: []v1alpha1.FinalizerStatus{{Name: theirs}}},
		}
		result := s.actor.Apply(t.Context(), deletion.Sequence{deletion.StoreRecord{On: deletion.On{Object: stuck}, Cleanup: record, Over: over}})[0]
		if result.Err != nil {
			t.Fatal(result.Err)
		}
		return result.Stored
	}
	deleted := longAgo.Truncate(time.Second)
	cleanup := store(deleted, store(deleted.Add(-time.Minute), nil))
	if record.Undone(cleanup, link.Owner{Meta: fixture.With(stuck, fixture.Deleted(deleted))}) {
		t.Errorf("the record still says %v, not %v", cleanup.Spec.DeletedAt, deleted)
	}
}

func TestEveryWriteCarriesTheUIDAndVersionThatItWasDecidedOn(t *testing.T) {
	s := newScene(t, dying, child)
	if got := s.step(); !slices.Equal(got, []string{deleteChild, patchOwner}) {
		t.Fatalf("writes %q", got)
	}
	for i, m := range []*object.Meta{child, dying} {
		var body struct{ Preconditions, Metadata metav1.ObjectMeta }
		err := json.Unmarshal([]byte(s.Writes()[i].Body), &body)
		if guard := []metav1.ObjectMeta{body.Preconditions, body.Metadata}[i]; err != nil || guard.UID != m.UID || guard.ResourceVersion != m.ResourceVersion {
			t.Errorf("unguarded: %+v, %v", s.Writes()[i], err)
		}
	}
}

func TestNothingIsDeletedOnTheWordOfACache(t *testing.T) {
	for name, meanwhile := range map[string]func(scene){
		"paused":     func(s scene) { s.Put(fixture.With(dying, newer, fixture.Annotation(v1alpha1.PausedKey, "true"))) },
		"orphaned":   func(s scene) { s.Put(fixture.With(dying, newer, fixture.Finalizers(ours, "orphan"))) },
		"replaced":   func(s scene) { s.Put(fixture.With(living, fixture.UID("reborn"))) },
		"unreadable": func(s scene) { s.Fail("GET memcacheds/cache") },
	} {
		s := newScene(t, dying, child)
		if meanwhile(s); slices.Contains(s.step(), deleteChild) {
			t.Errorf("%s: the dependent was deleted", name)
		}
	}
}

func TestNothingIsReleasedOnTheWordOfACache(t *testing.T) {
	for name, meanwhile := range map[string]func(scene){
		"the owner was paused":    func(s scene) { s.Put(fixture.With(stuck, newer, fixture.Annotation(v1alpha1.PausedKey, "true"))) },
		"the namespace opted out": func(s scene) { s.Put(fixture.Object(fixture.Namespace, "shop")) },
		"the namespace forbids it": func(s scene) {
			s.Put(fixture.Object(fixture.Namespace, "shop", fixture.Label(v1alpha1.ModeKey, "enforce"), fixture.Annotation(v1alpha1.ReleaseFinalizersKey, "false")))
		},
		"the CRD now protects it": func(s scene) { s.Define(fixture.Enforced(fixture.Memcached, "protect-finalizers=*")) },
	} {
		s := newScene(t, stuck)
		meanwhile(s)
		s.step()
		if slices.ContainsFunc(s.Writes(), func(w fixture.Write) bool { return w.What == patchOwner && !strings.Contains(w.Body, theirs) }) {
			t.Errorf("%s: released all the same", name)
		}
	}
}

func TestLinkIsNeverMadeToACachedUID(t *testing.T) {
	unlinked := fixture.Object(fixture.ConfigMap, "shop/conf", fixture.Annotation(v1alpha1.OwnerKey, living.Key().String()))
	s := newScene(t, living, unlinked)
	s.Put(fixture.With(living, fixture.UID("reborn")))
	_, err := s.engine.Dependent(t.Context(), unlinked.Key())
	if writes := s.Writes(); err != nil || len(writes) != 1 || !strings.Contains(writes[0].Body, "reborn") || strings.Contains(writes[0].Body, string(living.UID)) {
		t.Errorf("writes %+v, %v", writes, err)
	}
}

func TestDependentStaysWhileAnotherOwnerLivesOrMay(t *testing.T) {
	watched, unwatched := fixture.Object(fixture.Memcached, "shop/other"), fixture.Object(fixture.Dashboard, "shop/other")
	for name, c := range map[string]struct {
		other     *object.Meta
		meanwhile func(scene)
		deleted   bool
	}{
		"a watched owner":          {watched, func(scene) {}, false},
		"an unwatched owner":       {unwatched, func(scene) {}, false},
		"one that cannot be read":  {unwatched, func(s scene) { s.Fail("GET dashboards/other") }, false},
		"one of an unknown kind":   {fixture.Object(fixture.Region, "other"), func(scene) {}, false},
		"one that has gone":        {unwatched, func(s scene) { s.Remove(unwatched) }, true},
		"one that is a newer twin": {unwatched, func(s scene) { s.Put(fixture.With(unwatched, fixture.UID("reborn"))) }, true},
	} {
		s := newScene(t, dying, c.other, fixture.With(child, fixture.References(living.AsOwner(), c.other.AsOwner())))
		if c.meanwhile(s); slices.Contains(s.step(), deleteChild) != c.deleted {
			t.Errorf("%s: writes %+v", name, s.Writes())
		}
	}
}

func TestReleaseIsStoredFirstOrDoesNotHappen(t *testing.T) {
	s := newScene(t, stuck, child)
	got := s.step()
	if len(got) < 4 || got[0] != "POST cleanups" || got[1] != "POST secrets" || got[3] != patchOwner || slices.Contains(got, deleteChild) {
		t.Fatalf("writes %q", got)
	}
	first, record, release := s.Writes()[0].Body, s.Writes()[2].Body, s.Writes()[3].Body
	if strings.Contains(first, `"Releasing"`) || !strings.Contains(record, `"Releasing"`) || !strings.Contains(record, `"manifestSecret"`) ||
		!strings.Contains(release, `"finalizers":["`+ours+`"]`) {
		t.Errorf("first record %s\nrecord %s\nrelease %s", first, record, release)
	}

	s = newScene(t, stuck, child)
	if s.Fail("POST secrets"); !slices.Equal(s.step(), []string{"POST cleanups"}) {
		t.Errorf("without a manifest: %+v", s.Writes())
	}

	s = newScene(t, stuck, child)
	if s.Fail("POST cleanups"); len(s.step()) > 0 {
		t.Errorf("without a record: %+v", s.Writes())
	}
}

func TestActorRefusesWhatNoPlanMayAskFor(t *testing.T) {
	announcing := func(m *object.Meta, finalizer string, state v1alpha1.FinalizerState) *v1alpha1.Cleanup {
		return &v1alpha1.Cleanup{
			Spec:   v1alpha1.CleanupSpec{Owner: m.Identity()},
			Status: v1alpha1.CleanupStatus{Finalizers: []v1alpha1.FinalizerStatus{{Name: finalizer, State: state}}},
		}
	}
	const releasing = v1alpha1.FinalizerReleasing
	namespace := fixture.Object(fixture.Namespace, "shop", fixture.Deleted(longAgo))
	release := func(m *object.Meta, finalizer string, record *v1alpha1.Cleanup) deletion.Sequence {
		steps := deletion.Sequence{deletion.Release{On: deletion.On{Object: m}, Finalizer: finalizer}}
		if record != nil {
			record.Name = "record"
			steps = append(deletion.Sequence{deletion.StoreRecord{On: deletion.On{Object: m}, Cleanup: record}}, steps...)
		}
		return steps
	}
	s := newScene(t, stuck)
	for name, steps := range map[string]deletion.Sequence{
		"no record":                  release(stuck, theirs, nil),
		"a record that still waits":  release(stuck, theirs, announcing(stuck, theirs, v1alpha1.FinalizerWaiting)),
		"another finalizer's record": release(stuck, theirs, announcing(stuck, "example.com/x", releasing)),
		"another owner's record":     release(stuck, theirs, announcing(child, theirs, releasing)),
		"a living object":            release(living, theirs, announcing(living, theirs, releasing)),
		"Kubernetes' own finalizer":  release(stuck, "orphan", announcing(stuck, "orphan", releasing)),
		"a Namespace's finalizer":    release(namespace, theirs, announcing(namespace, theirs, releasing)),
		"deleting a Namespace":       {deletion.Delete{On: deletion.On{Object: namespace}}},
		"deleting a living owner":    {deletion.DeleteOwner{On: deletion.On{Object: living}}},
	} {
		if results := s.actor.Apply(t.Context(), steps); len(results) != len(steps) || !results[len(steps)-1].Refused {
			t.Errorf("%s: got %+v", name, results)
		}
	}
	if writes := s.Writes(); slices.ContainsFunc(writes, func(w fixture.Write) bool { return w.What != "POST cleanups" }) {
		t.Errorf("writes %+v", writes)
	}
}

func TestFailingLookUpForADependentDoesNotTrapItsOwner(t *testing.T) {
	shared := fixture.Object(fixture.ConfigMap, "depot/conf", fixture.Created(longAgo.Add(time.Minute)),
		fixture.Annotation(config.SDKType, "Memcached.cache.example.com"), fixture.Annotation(config.SDKResource, "shop/cache"))
	s := newScene(t, dying, shared)
	s.Fail("GET memcacheds")
	if got := s.step(); !slices.Equal(got, []string{"POST cleanups", patchOwner}) {
		t.Errorf("writes %q", got)
	}
}

func TestOnlyASealedWitnessVouchesForAnOwnerThatWentUnseen(t *testing.T) {
	for seal, want := range map[string]bool{"its-own": true, "the-originals": false} {
		witness := fixture.Object(fixture.Lease, "shop/sexton-"+string(living.UID), fixture.UID("its-own"),
			fixture.Label(v1alpha1.WitnessKey, string(living.UID)), fixture.Annotation(v1alpha1.WitnessOfKey, living.Key().String()),
			fixture.Annotation(v1alpha1.WitnessSealKey, seal), fixture.References(living.AsOwner()),
			fixture.Finalizers(ours), fixture.Deleted(longAgo.Add(time.Minute)))
		s := newScene(t, witness, labelled)
		if got := s.step(); slices.Contains(got, deleteChild) != want || !want && len(got) > 0 {
			t.Errorf("sealed with %s: writes %q", seal, got)
		}
	}
}

// The watch of the witnesses may be ahead of the owners'.
func TestWitnessOfAnOrphanRequestIsNotReplacedOnTheWordOfACache(t *testing.T) {
	stripped := fixture.Object(fixture.Lease, "shop/sexton-"+string(living.UID), fixture.UID("its-own"),
		fixture.Label(v1alpha1.WitnessKey, string(living.UID)), fixture.Annotation(v1alpha1.WitnessOfKey, living.Key().String()),
		fixture.Annotation(v1alpha1.WitnessSealKey, "its-own"))
	for name, c := range map[string]struct {
		meanwhile func(scene)
		replaced  bool
	}{
		"the owner lives":  {func(scene) {}, true},
		"it is going":      {func(s scene) { s.Put(fixture.With(dying, newer)) }, false},
		"it has gone":      {func(s scene) { s.Remove(living) }, false},
		"a namesake lives": {func(s scene) { s.Put(fixture.With(living, fixture.UID("reborn"))) }, false},
	} {
		s := newScene(t, living, labelled, stripped)
		s.Fail("POST leases")
		c.meanwhile(s)
		_, err := s.engine.Owner(t.Context(), living.UID, longAgo)
		if replaced := len(s.Writes()) > 0; replaced != c.replaced || !replaced && err != nil {
			t.Errorf("%s: writes %+v, %v", name, s.Writes(), err)
		}
	}
}

func TestNothingIsRelinkedBeforeTheRecordsAndWitnessesAreKnown(t *testing.T) {
	s := newScene(t, fixture.With(living, fixture.UID("reborn")), labelled)
	for _, want := range []int{0, 1} {
		if _, err := s.engine.Dependent(t.Context(), labelled.Key()); err != nil || len(s.Writes()) != want {
			t.Fatalf("want %d writes, got %+v, %v", want, s.Writes(), err)
		}
		if _, err := s.observer.Cache.FillRecords(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
}

func TestDependentIsNotReleasedOnTheWordOfACache(t *testing.T) {
	noted := fixture.Annotation(v1alpha1.AddedByKey, `[{"finalizer": "`+theirs+`", "account": "ops/manager"}]`)
	for setting, want := range map[string]bool{"": true, "protect-finalizers=*": false} {
		s := newScene(t, fixture.With(dying, noted), fixture.With(child, fixture.Deleted(longAgo), fixture.Finalizers(theirs)))
		if setting != "" {
			s.Define(fixture.Enforced(fixture.Memcached, setting))
		}
		if got := s.step(); slices.Contains(got, "PATCH configmaps/conf") != want {
			t.Errorf("%q: writes %q", setting, got)
		}
	}
}

// ticking is a clock on which a second passes between any two looks.
type ticking struct{ *clocktesting.FakeClock }

func (c ticking) Now() time.Time {
	c.Step(time.Second)
	return c.FakeClock.Now()
}

func TestDeadlineThatPassesWithinAStepReleasesNothingOnTheWordOfACache(t *testing.T) {
	onlyTheirs := fixture.With(stuck, fixture.Finalizers(theirs)) // So that any write to it is a release.
	for deadline := time.Second; deadline < 20*time.Second; deadline += time.Second {
		s := newTimedScene(t, ticking{clocktesting.NewFakeClock(time.Now())}, deadline, onlyTheirs)
		s.Put(fixture.With(onlyTheirs, fixture.Annotation(v1alpha1.PausedKey, "true")))
		var writes []string
		for range 5 {
			writes = s.step()
		}
		if slices.Contains(writes, patchOwner) || s.engine.Summary(stuck.UID).Status.Phase == "" {
			t.Errorf("with a deadline of %v, a paused owner got %q", deadline, writes)
		}
	}
}
