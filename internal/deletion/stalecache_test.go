package deletion_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	clocktesting "k8s.io/utils/clock/testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

func TestNothingIsDeletedOnTheWordOfACache(t *testing.T) {
	for name, meanwhile := range map[string]func(staleEnv){
		"paused":     func(s staleEnv) { s.Put(fixture.With(dying, newer, pausedMark)) },
		"orphaned":   func(s staleEnv) { s.Put(fixture.With(dying, newer, fixture.Finalizers(ours, "orphan"))) },
		"replaced":   func(s staleEnv) { s.Put(fixture.With(living, fixture.UID("reborn"))) },
		"unreadable": func(s staleEnv) { s.Fail("GET memcacheds/cache") },
	} {
		s := newEnv(t, dying, child)
		meanwhile(s)
		if slices.Contains(s.step(), deleteChild) {
			t.Errorf("%s: the dependent was deleted", name)
		}
	}
}

func TestWhatKubernetesWouldLeaveIsNotDeletedUnderCachedSettings(t *testing.T) {
	enforcing := fixture.Label(v1alpha1.ModeKey, "enforce")
	for name, c := range map[string]struct {
		meanwhile func(staleEnv)
		deleted   bool
	}{
		"nothing has changed":         {func(staleEnv) {}, true},
		"its namespace is unreadable": {meanwhile: func(s staleEnv) { s.Fail("GET namespaces/depot") }},
		"its namespace opted out": {meanwhile: func(s staleEnv) {
			s.Put(fixture.Object(fixture.Namespace, "depot"))
		}},
		"the kind opted out": {meanwhile: func(s staleEnv) {
			s.Define(fixture.Definition(fixture.Memcached))
		}},
		"the kind has gone": {meanwhile: func(s staleEnv) {
			s.Remove(fixture.Object(kube.CRDs, fixture.Memcached.String()))
		}},
		"the kind was paused": {meanwhile: func(s staleEnv) {
			s.Define(fixture.Enforced(fixture.Memcached, "paused=true"))
		}},
		"everything was paused": {meanwhile: func(s staleEnv) {
			s.Define(fixture.Definition(kube.Records, "paused=true"))
		}},
		"the owner's namespace opted out": {meanwhile: func(s staleEnv) {
			s.Put(fixture.Object(fixture.Namespace, "shop"))
		}},
		"the owner's namespace was paused": {meanwhile: func(s staleEnv) {
			s.Put(fixture.Object(fixture.Namespace, "shop", enforcing, pausedMark))
		}},
	} {
		s := newEnv(t, dying, witnessSealedWith("its-own"), childByLabel())
		c.meanwhile(s)
		if got := s.step(); slices.Contains(got, deleteChild) != c.deleted {
			t.Errorf("%s: writes %q", name, got)
		}
	}
}

// Kubernetes cannot look up the owners of a kind that has gone, so it may never follow the reference.
func TestDependentIsNotDeletedUnderCachedSettingsWhileTheCRDGoes(t *testing.T) {
	for _, paused := range []bool{false, true} {
		s := newEnv(t, dying, child)
		definition := fixture.Enforced(fixture.Memcached)
		definition.Deleted = longAgo
		s.load(definition)
		if paused {
			s.Define(fixture.Enforced(fixture.Memcached, "paused=true"))
		}
		if got := s.step(); slices.Contains(got, deleteChild) == paused {
			t.Errorf("paused %t: writes %q", paused, got)
		}
	}
}

func TestDependentOfAClusterScopedOwnerIsNotDeletedInANamespaceThatHasJustOptedOut(t *testing.T) {
	region := fixture.Object(fixture.Region, "north", fixture.Created(longAgo), fixture.Finalizers(ours))
	definition := fixture.Enforced(fixture.Region)
	named := fixture.Object(fixture.ConfigMap, "depot/conf",
		fixture.Created(longAgo), fixture.Annotation(v1alpha1.OwnerKey, region.Key().String()))
	policies := fixture.Cluster(config.Options{}, definition)
	verdict := link.Decide(link.Input{Object: named, Policies: policies, Owners: link.Owners{{Meta: region}}})
	linked := fixture.With(named, fixture.Edited(verdict.Edit))
	if _, referenced := linked.ReferenceTo(region.UID); !referenced {
		t.Fatalf("Sexton added no reference: %+v", verdict)
	}

	for _, optedOut := range []bool{false, true} {
		s := newEnv(t, fixture.With(region, fixture.Deleted(longAgo)), linked)
		s.load(definition)
		s.fill(fixture.Region, fixture.ConfigMap)
		if optedOut {
			s.Put(fixture.Object(fixture.Namespace, "depot"))
		}
		s.stepOf(region.UID)
		if got := s.writes(); slices.Contains(got, deleteChild) == optedOut {
			t.Errorf("opted out %t: writes %q", optedOut, got)
		}
	}
}

func TestNothingIsReleasedOnTheWordOfACache(t *testing.T) {
	for name, meanwhile := range map[string]func(staleEnv){
		"the owner was paused":    func(s staleEnv) { s.Put(fixture.With(stuck, newer, pausedMark)) },
		"the namespace opted out": func(s staleEnv) { s.Put(fixture.Object(fixture.Namespace, "shop")) },
		"the namespace forbids it": func(s staleEnv) {
			s.Put(fixture.Object(fixture.Namespace, "shop",
				fixture.Label(v1alpha1.ModeKey, "enforce"), fixture.Annotation(v1alpha1.ReleaseFinalizersKey, "false")))
		},
		"the CRD now protects it": func(s staleEnv) {
			s.Define(fixture.Enforced(fixture.Memcached, "protect-finalizers=*"))
		},
	} {
		s := newEnv(t, stuck)
		meanwhile(s)
		s.step()
		isRelease := func(w fixture.Write) bool { return w.What == patchOwner && !strings.Contains(w.Body, theirs) }
		if slices.ContainsFunc(s.Writes(), isRelease) {
			t.Errorf("%s: released all the same", name)
		}
	}
}

func TestDependentStaysWhileAnotherOwnerLivesOrMay(t *testing.T) {
	watched := fixture.Object(fixture.Memcached, "shop/other")
	unwatched := fixture.Object(fixture.Dashboard, "shop/other")
	reborn := fixture.With(unwatched, fixture.UID("reborn"))
	for name, c := range map[string]struct {
		other     *object.Meta
		meanwhile func(staleEnv)
		deleted   bool
	}{
		"a watched owner":         {watched, func(staleEnv) {}, false},
		"an unwatched owner":      {unwatched, func(staleEnv) {}, false},
		"one that cannot be read": {unwatched, func(s staleEnv) { s.Fail("GET dashboards/other") }, false},
		"one of an unknown kind":  {fixture.Object(fixture.Region, "other"), func(staleEnv) {}, false},
		"one that has gone":       {unwatched, func(s staleEnv) { s.Remove(unwatched) }, true},
		"one that has a namesake": {unwatched, func(s staleEnv) { s.Put(reborn) }, true},
	} {
		s := newEnv(t, dying, c.other, fixture.With(child, fixture.References(living.AsOwner(), c.other.AsOwner())))
		c.meanwhile(s)
		if slices.Contains(s.step(), deleteChild) != c.deleted {
			t.Errorf("%s: writes %+v", name, s.Writes())
		}
	}
}

func TestOnlyASealedWitnessVouchesForAnOwnerThatWentUnseen(t *testing.T) {
	for seal, want := range map[string]bool{"its-own": true, "the-originals": false} {
		witness := fixture.With(witnessSealedWith(seal), fixture.Deleted(longAgo.Add(time.Minute)))
		s := newEnv(t, witness, childByLabel())
		if got := s.step(); slices.Contains(got, deleteChild) != want || !want && len(got) > 0 {
			t.Errorf("sealed with %s: writes %q", seal, got)
		}
	}
}

func TestDependentIsNotReleasedOnTheWordOfACache(t *testing.T) {
	for setting, want := range map[string]bool{"": true, "protect-finalizers=*": false} {
		held := fixture.With(child, fixture.Deleted(longAgo), fixture.Finalizers(theirs))
		s := newEnv(t, fixture.With(dying, addedByOperator), held)
		if setting != "" {
			s.Define(fixture.Enforced(fixture.Memcached, setting))
		}
		if got := s.step(); slices.Contains(got, "PATCH configmaps/conf") != want {
			t.Errorf("%q: writes %q", setting, got)
		}
	}
}

func TestDependentIsNotReleasedInANamespaceThatHasJustBeenPaused(t *testing.T) {
	held := fixture.With(childByLabel(), fixture.Deleted(longAgo), fixture.Finalizers(theirs))
	enforcing := fixture.Label(v1alpha1.ModeKey, "enforce")
	for _, paused := range []bool{false, true} {
		s := newEnv(t, fixture.With(dying, addedByOperator), witnessSealedWith("its-own"), held)
		if paused {
			s.Put(fixture.Object(fixture.Namespace, held.Namespace, enforcing, pausedMark))
		}
		if got := s.step(); slices.Contains(got, "PATCH configmaps/conf") == paused {
			t.Errorf("paused %t: writes %q", paused, got)
		}
	}
}

func TestDependentOfAKindThatHasJustBeenPausedIsNotReleased(t *testing.T) {
	held := fixture.Object(fixture.Dashboard, "shop/board",
		fixture.References(fixture.Controller(living)), fixture.Deleted(longAgo), fixture.Finalizers(theirs))
	for _, paused := range []bool{false, true} {
		s := newEnv(t, fixture.With(dying, addedByOperator), held)
		s.configure("release-after=0s", "extra-dependents="+held.Resource.String())
		s.fill(held.Resource)
		if paused {
			s.Define(fixture.Definition(held.Resource, "paused=true"))
		}
		if got := s.step(); slices.Contains(got, "PATCH dashboards/board") == paused {
			t.Errorf("paused %t: writes %q", paused, got)
		}
	}
}

func TestBuiltInObjectIsNotReleasedWhileItsOwnersWitnessCannotBeRead(t *testing.T) {
	held := fixture.With(child, fixture.Deleted(longAgo), fixture.Finalizers(theirs))
	for _, readable := range []bool{true, false} {
		s := newEnv(t, stuck, held)
		s.configure("operator=ops/manager", "operator-finalizers="+theirs, "release-after-gone=0s")
		if !readable {
			s.Fail("GET leases/sexton-" + string(living.UID))
		}
		if _, err := s.runner.StepBuiltIn(t.Context(), held, longAgo); err != nil {
			t.Fatal(err)
		}
		if got := s.writes(); slices.Contains(got, "PATCH configmaps/conf") != readable {
			t.Errorf("readable %t: writes %q", readable, got)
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
