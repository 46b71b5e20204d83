package deletion_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	clocktesting "k8s.io/utils/clock/testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/record"
	"sexton.dev/sexton/test/fixture"
)

func finalizerNames(count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprint("example.com/step-", i)
	}
	return names
}

func TestOwnerIsHeldWhileItHasTooManyFinalizersAndItsRecordStaysSmall(t *testing.T) {
	names := finalizerNames(10 * config.MaxFinalizers)
	d := newDeletion(names...).set("release-after=0s").operatedBy(goneOperator).with(labelled("conf"))
	d.Forced = true
	if forecast := deletion.NewForecast(&d.Snapshot, start); !forecast.Held || len(forecast.Dependents) != 1 {
		t.Errorf("the forecast releases %q, and has the dependents %+v", forecast.Releasable, forecast.Dependents)
	}

	// Its operator takes them off from the front, so each of them is among the first for a while.
	for ; len(names) > config.MaxFinalizers; names = names[config.MaxFinalizers/2:] {
		s := d.change(fixture.Finalizers(names...)).at(time.Second)
		if !s.isHeld() || !s.Record || !strings.Contains(s.Status.Message, "more than 64 finalizers") {
			t.Fatalf("with %d finalizers: writes %+v: %s", len(names), s.Writes, s.Status.Message)
		}
		if entries := len(s.Stored.Status.Finalizers); entries > 2*config.MaxFinalizers {
			t.Fatalf("with %d finalizers, the record has %d entries", len(names), entries)
		}
	}

	if s := d.change(fixture.Finalizers(names...)).at(time.Second); len(s.Releases) != 1 {
		t.Errorf("with %d finalizers: %s", len(names), s.Status.Message)
	}
}

func TestDependentWithTooManyFinalizersIsNotReleased(t *testing.T) {
	held := heldSince(0)
	held.Meta = fixture.With(held.Meta, fixture.Finalizers(append(finalizerNames(config.MaxFinalizers), theirs)...))
	d := newDeletion(theirs).set("release-after=0s").operatedBy(goneOperator).with(held)
	d.at(0)

	if s := d.change(fixture.Finalizers(ours)).at(time.Hour); len(s.Releases) > 0 {
		t.Errorf("releases %+v", s.Releases)
	}
}

func TestFinalizerThatMovesPastTheLimitDoesNotCountAsRemoved(t *testing.T) {
	names := finalizerNames(2 * config.MaxFinalizers)
	first := names[0]
	d := newDeletion(names...)
	d.at(0)

	slices.Reverse(names)
	s := d.change(fixture.Finalizers(names...)).at(time.Second)

	if entry := record.EntryOf(s.Status, first); entry.State != v1alpha1.FinalizerHeld {
		t.Errorf("the record has %+v", entry)
	}
}

func TestNamespacesTakeTurnsAtTheRateOfReleases(t *testing.T) {
	const perSecond = 10
	var crowd []*object.Meta
	for i := range 3 * perSecond {
		at := fmt.Sprint("depot/other-", i)
		other := fixture.Object(fixture.Memcached, at, fixture.Deleted(longAgo), fixture.Finalizers(theirs))
		crowd = append(crowd, other)
	}
	now := clocktesting.NewFakeClock(time.Now())
	s := newTimedEnv(t, now, 0, append(crowd, stuck)...)

	// The crowd is always first to ask.
	for range 2 {
		for _, owner := range append(crowd, stuck) {
			s.Fail("PATCH memcacheds/" + owner.Name) // It may have happened, so it counts.
			s.stepOf(owner.UID)
		}
		now.Step(time.Second)
	}

	announcesNothing := func(w fixture.Write) bool { return !strings.Contains(w.Body, `"Releasing"`) }
	releases := slices.DeleteFunc(s.Writes(), announcesNothing)
	last := releases[len(releases)-1].What
	if len(releases) != 2*perSecond || last != "PATCH cleanups/"+record.Name(stuck) {
		t.Errorf("%d releases in two seconds, of which the last is announced by %s", len(releases), last)
	}
}

func TestDeletionThatOnlyWaitsGoesWithoutARecordUntilItsRelease(t *testing.T) {
	d := newDeletion(theirs).operatedBy(goneOperator)
	d.RecordRoom = record.RoomForWrites
	d.at(0)

	s := d.at(time.Minute)

	told := slices.ContainsFunc(s.Events, func(e kube.Event) bool { return e.Reason == kube.NotRecorded })
	if s.Record || !told {
		t.Errorf("record %t, Events %+v", s.Record, s.Events)
	}
	if due := d.expectRelease(t, 2*time.Minute); !due.Record {
		t.Error("the release has no record")
	}
}

func TestWithNoRoomForARecordNothingIsReleasedButSextonLetsGo(t *testing.T) {
	d := newDeletion(theirs).operatedBy(goneOperator).with(heldSince(0))
	d.RecordRoom = record.NoRoom
	d.at(0)
	if s := d.at(time.Hour); !s.isHeld() || s.Record || !strings.Contains(s.Status.Message, "--max-records") {
		t.Errorf("writes %+v, record %t: %s", s.Writes, s.Record, s.Status.Message)
	}

	// The deadline has not begun again.
	roomy := *d
	roomy.RecordRoom = record.RoomForWrites
	if s := roomy.at(time.Hour + time.Second); len(s.Releases) != 1 {
		t.Errorf("with room: %s", s.Status.Message)
	}

	d.change(fixture.Finalizers(ours)).at(2 * time.Hour)
	if s := d.at(3 * time.Hour); !s.FinalizerOff || len(s.Releases) > 0 || s.Record {
		t.Errorf("after collect-timeout: writes %+v, record %t", s.Writes, s.Record)
	}
}
