package deletion_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	clocktesting "k8s.io/utils/clock/testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/object"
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
	s := newTimedEnv(t, now, 0, append(others, stuck, unheld)...)
	stepAll := func(owners []*object.Meta) {
		for _, owner := range owners {
			s.Fail("PATCH memcacheds/" + owner.Name) // It may have happened, so it counts.
			s.stepOf(owner.UID)
		}
	}
	// While one step is under way, others use up the allowance. It then fails, and gives back its own release.
	s.runner.Approve = func([]deletion.Write) error {
		s.runner.Approve = nil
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

func TestEveryWriteCarriesTheUIDAndVersionThatItWasDecidedOn(t *testing.T) {
	s := newEnv(t, dying, child)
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
	for name, meanwhile := range map[string]func(staleEnv){
		"paused":     func(s staleEnv) { s.Put(fixture.With(dying, newer, fixture.Annotation(v1alpha1.PausedKey, "true"))) },
		"orphaned":   func(s staleEnv) { s.Put(fixture.With(dying, newer, fixture.Finalizers(ours, "orphan"))) },
		"replaced":   func(s staleEnv) { s.Put(fixture.With(living, fixture.UID("reborn"))) },
		"unreadable": func(s staleEnv) { s.Fail("GET memcacheds/cache") },
	} {
		s := newEnv(t, dying, child)
		if meanwhile(s); slices.Contains(s.step(), deleteChild) {
			t.Errorf("%s: the dependent was deleted", name)
		}
	}
}

func TestNothingIsReleasedOnTheWordOfACache(t *testing.T) {
	for name, meanwhile := range map[string]func(staleEnv){
		"the owner was paused":    func(s staleEnv) { s.Put(fixture.With(stuck, newer, fixture.Annotation(v1alpha1.PausedKey, "true"))) },
		"the namespace opted out": func(s staleEnv) { s.Put(fixture.Object(fixture.Namespace, "shop")) },
		"the namespace forbids it": func(s staleEnv) {
			s.Put(fixture.Object(fixture.Namespace, "shop", fixture.Label(v1alpha1.ModeKey, "enforce"), fixture.Annotation(v1alpha1.ReleaseFinalizersKey, "false")))
		},
		"the CRD now protects it": func(s staleEnv) { s.Define(fixture.Enforced(fixture.Memcached, "protect-finalizers=*")) },
	} {
		s := newEnv(t, stuck)
		meanwhile(s)
		s.step()
		if slices.ContainsFunc(s.Writes(), func(w fixture.Write) bool { return w.What == patchOwner && !strings.Contains(w.Body, theirs) }) {
			t.Errorf("%s: released all the same", name)
		}
	}
}

func TestDependentStaysWhileAnotherOwnerLivesOrMay(t *testing.T) {
	watched, unwatched := fixture.Object(fixture.Memcached, "shop/other"), fixture.Object(fixture.Dashboard, "shop/other")
	for name, c := range map[string]struct {
		other     *object.Meta
		meanwhile func(staleEnv)
		deleted   bool
	}{
		"a watched owner":          {watched, func(staleEnv) {}, false},
		"an unwatched owner":       {unwatched, func(staleEnv) {}, false},
		"one that cannot be read":  {unwatched, func(s staleEnv) { s.Fail("GET dashboards/other") }, false},
		"one of an unknown kind":   {fixture.Object(fixture.Region, "other"), func(staleEnv) {}, false},
		"one that has gone":        {unwatched, func(s staleEnv) { s.Remove(unwatched) }, true},
		"one that is a newer twin": {unwatched, func(s staleEnv) { s.Put(fixture.With(unwatched, fixture.UID("reborn"))) }, true},
	} {
		s := newEnv(t, dying, c.other, fixture.With(child, fixture.References(living.AsOwner(), c.other.AsOwner())))
		if c.meanwhile(s); slices.Contains(s.step(), deleteChild) != c.deleted {
			t.Errorf("%s: writes %+v", name, s.Writes())
		}
	}
}

func TestReleaseIsStoredFirstOrDoesNotHappen(t *testing.T) {
	s := newEnv(t, stuck, child)
	got := s.step()
	if len(got) < 4 || got[0] != "POST cleanups" || got[1] != "POST secrets" || got[3] != patchOwner || slices.Contains(got, deleteChild) {
		t.Fatalf("writes %q", got)
	}
	first, record, release := s.Writes()[0].Body, s.Writes()[2].Body, s.Writes()[3].Body
	if strings.Contains(first, `"Releasing"`) || !strings.Contains(record, `"Releasing"`) || !strings.Contains(record, `"manifestSecret"`) ||
		!strings.Contains(release, `"finalizers":["`+ours+`"]`) {
		t.Errorf("first record %s\nrecord %s\nrelease %s", first, record, release)
	}

	s = newEnv(t, stuck, child)
	if s.Fail("POST secrets"); !slices.Equal(s.step(), []string{"POST cleanups"}) {
		t.Errorf("without a manifest: %+v", s.Writes())
	}

	s = newEnv(t, stuck, child)
	if s.Fail("POST cleanups"); len(s.step()) > 0 {
		t.Errorf("without a record: %+v", s.Writes())
	}
}

func TestFailingLookUpForADependentDoesNotTrapItsOwner(t *testing.T) {
	shared := fixture.Object(fixture.ConfigMap, "depot/conf", fixture.Created(longAgo.Add(time.Minute)),
		fixture.Annotation(config.SDKType, "Memcached.cache.example.com"), fixture.Annotation(config.SDKResource, "shop/cache"))
	s := newEnv(t, dying, shared)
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
		s := newEnv(t, witness, childByLabel())
		if got := s.step(); slices.Contains(got, deleteChild) != want || !want && len(got) > 0 {
			t.Errorf("sealed with %s: writes %q", seal, got)
		}
	}
}

func TestDependentIsNotReleasedOnTheWordOfACache(t *testing.T) {
	for setting, want := range map[string]bool{"": true, "protect-finalizers=*": false} {
		s := newEnv(t, fixture.With(dying, addedByOperator), fixture.With(child, fixture.Deleted(longAgo), fixture.Finalizers(theirs)))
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
		s := newTimedEnv(t, ticking{clocktesting.NewFakeClock(time.Now())}, deadline, onlyTheirs)
		s.Put(fixture.With(onlyTheirs, fixture.Annotation(v1alpha1.PausedKey, "true")))
		var writes []string
		for range 5 {
			writes = s.step()
		}
		if slices.Contains(writes, patchOwner) || s.runner.Summary(stuck.UID).Status.Phase == "" {
			t.Errorf("with a deadline of %v, a paused owner got %q", deadline, writes)
		}
	}
}

// overrun is a clock on which any wait has taken an hour.
type overrun struct{ clock.RealClock }

func (overrun) Since(time.Time) time.Duration { return time.Hour }

func TestDeletesThatUseUpTheTimeoutLeaveTimeForTheReleases(t *testing.T) {
	held := fixture.With(child, fixture.Deleted(longAgo), fixture.Finalizers(theirs))
	slow := fixture.Object(fixture.ConfigMap, "shop/slow", fixture.References(fixture.Controller(living)))
	s := newTimedEnv(t, overrun{}, 0, fixture.With(dying, addedByOperator), held, slow)
	if got := s.step(); !slices.Contains(got, "PATCH configmaps/conf") {
		t.Errorf("writes %q", got)
	}
}
