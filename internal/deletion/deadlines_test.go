package deletion_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/record"
	"sexton.dev/sexton/test/fixture"
)

// byDefault is a waiting deletion under no settings but the opt-in.
func byDefault(c operator.Candidate) *scenario {
	d := newDeletion(theirs).setOnly().operatedBy(c)
	d.at(0)
	return d
}

func TestByDefaultOnlyAnOperatorThatCannotWorkIsOverruled(t *testing.T) {
	byDefault(goneOperator).expectRelease(t, 2*time.Minute)
	byDefault(downOperator).expectRelease(t, 15*time.Minute)
	for _, operator := range []operator.Candidate{runningOperator, unknownOperator} {
		d := byDefault(operator)
		for _, c := range []struct {
			after time.Duration
			phase v1alpha1.Phase
		}{
			{time.Hour - time.Second, v1alpha1.PhaseWaiting},
			{time.Hour, v1alpha1.PhaseHeld},
			{year, v1alpha1.PhaseHeld},
		} {
			p := d.at(c.after)
			overdue := deletion.Overdue(p.Status, start.Add(c.after))
			if p.Acts() || p.Status.Phase != c.phase || overdue != (c.phase == v1alpha1.PhaseHeld) {
				t.Errorf("after %s: overdue %t, %+v", c.after, overdue, p.Status)
			}
		}
	}
}

func TestDeletedNamespaceGivesARunningOperatorAFullHour(t *testing.T) {
	d := byDefault(runningOperator)
	d.at(year)
	d.Namespace.Deleted = start.Add(year)
	d.expectRelease(t, year+time.Hour)
}

func TestProtectedOwnerIsReleasedOnlyByAPersonWhoIgnoresThat(t *testing.T) {
	d := waiting(goneOperator).change(func(m *object.Meta) { m.Protected = true })
	d.Namespace.Deleted = start
	for _, forced := range []bool{false, true} {
		d.Forced = forced
		if p := d.at(year); p.Acts() || p.Status.Phase != v1alpha1.PhaseHeld {
			t.Errorf("forced %t: %+v", forced, p.Status)
		}
	}
	d.IgnorePause = true
	if p := d.at(year); p.Status.Totals.Released != 1 {
		t.Errorf("not released: %+v", p.Status)
	}
}

func TestAnnouncedReleaseCountsOnlyIfItMayHaveHappened(t *testing.T) {
	announced := func() *scenario {
		d := byDefault(runningOperator)
		d.Forced = true
		d.Previous = deletion.Decide(&d.Snapshot, start).Status
		d.Forced = false
		return d
	}
	optOut := func(d *scenario) *scenario { return d.setOnly("mode=off") }
	for name, c := range map[string]struct {
		d    *scenario
		want bool
	}{
		"the command died":           {announced(), false},
		"then the opt-in ended":      {optOut(announced()), false},
		"the finalizer has come off": {announced().change(fixture.Finalizers(ours)), true},
		"and the opt-in ended":       {optOut(announced().change(fixture.Finalizers(ours))), true},
	} {
		if status := c.d.at(2 * time.Minute).Status; record.Forced(status) != c.want {
			t.Errorf("%s: %+v", name, status)
		}
	}
}

func TestSextonsFinalizerIsIdleUnlessKubernetesWouldGoWrong(t *testing.T) {
	linked := referenced("conf")
	linked.Linked = true
	byLabel := linked
	byLabel.Referenced = false
	byLabel.Followed = false
	kept := linked
	kept.Against = v1alpha1.ReasonKeepMark
	held := func() *scenario { return newDeletion(theirs) }
	unread := held()
	crdGoing := held()
	unread.NotSynced = []string{"secrets"}
	crdGoing.Policy.Deleted = start

	for name, c := range map[string]struct {
		d    *scenario
		idle bool
	}{
		"no dependents":                 {held(), true},
		"references":                    {held().with(linked, referenced("own")), true},
		"a pause, once it is by label":  {held().change(pausedMark).with(byLabel), true},
		"a pause, and a reference link": {held().change(pausedMark).with(linked), false},
		"a label link":                  {held().with(byLabel), false},
		"a kept object's reference":     {held().with(kept), false},
		"dependents not yet read":       {unread, false},
		"the CRD's deletion":            {crdGoing, false},
		"inject-finalizer true":         {held().set("inject-finalizer=true"), false},
		"no operator's finalizer":       {newDeletion(), false},
	} {
		if got := c.d.FinalizerIsIdle(); got != c.idle {
			t.Errorf("%s: idle is %t", name, got)
		}
	}
}

func TestLooksAtTheOperatorThinOutWithTheBacklogButMissNoDeadline(t *testing.T) {
	const shortDeadline = "release-after-gone=20s"
	for name, c := range map[string]struct {
		backlog int
		setting string
		elapsed time.Duration
		want    time.Duration
	}{
		"alone":                       {1, "mode=enforce", time.Minute, 10 * time.Second},
		"a thousand":                  {1_000, "mode=enforce", time.Minute, 10 * time.Second},
		"five thousand":               {5_000, "mode=enforce", time.Minute, 30 * time.Second},
		"ten thousand":                {10_000, "mode=enforce", time.Minute, time.Minute},
		"a million":                   {1_000_000, "mode=enforce", time.Minute, time.Minute},
		"a short deadline, alone":     {1, shortDeadline, time.Minute, 5 * time.Second},
		"a short deadline, in many":   {10_000, shortDeadline, time.Minute, 10 * time.Second},
		"just before the record":      {10_000, "mode=enforce", 20 * time.Second, 10 * time.Second},
		"just before its own release": {10_000, "mode=enforce", time.Hour - 3*time.Second, 3 * time.Second},
	} {
		d := waiting(runningOperator, c.setting)
		d.Backlog = c.backlog
		if got := d.at(c.elapsed).Wake.Sub(start.Add(c.elapsed)); got != c.want {
			t.Errorf("%s: the next plan is after %v, want %v", name, got, c.want)
		}
	}
}

func limitedDeletion() *scenario {
	return newDeletion(theirs).set("release-after=0s", "release-limit=2/1h").operatedBy(goneOperator)
}

func TestLimitHasRoomOnceEnoughOthersHaveStoppedCounting(t *testing.T) {
	counted := deletion.Counted{
		"old": start,
		"a":   start.Add(time.Minute),
		"b":   start.Add(2 * time.Minute),
		"c":   start.Add(3 * time.Minute),
	}
	for count, want := range map[int]time.Time{1: counted["c"], 3: counted["a"], 4: {}} {
		if got := counted.RoomAt("new", config.Limit{Count: count, Period: time.Hour}, start); !got.Equal(want) {
			t.Errorf("a limit of %d has room at %v, want %v", count, got, want)
		}
	}
	if got := counted.RoomAt("a", config.Limit{Count: 3, Period: time.Hour}, start); !got.IsZero() {
		t.Errorf("an owner's second finalizer waits for its first until %v", got)
	}
}

func TestReleaseWaitsForTheLimitAndThenCountsTowardIt(t *testing.T) {
	d := limitedDeletion()
	d.RoomAt = start.Add(time.Minute)
	s := d.at(2 * time.Second)
	if len(s.Releases) > 0 || !s.Status.OverLimit || !strings.Contains(s.Status.Message, v1alpha1.ReleaseLimitKey) {
		t.Fatalf("with no room: %+v", s.Status)
	}
	s = d.at(time.Minute)
	if len(s.Releases) != 1 || s.Status.OverLimit || !s.Status.CountsUntil.Time.Equal(start.Add(61*time.Minute)) {
		t.Errorf("with room: %+v", s.Status)
	}
}

func TestRefusedReleaseAndAPersonsDoNotCount(t *testing.T) {
	if s := limitedDeletion().attempt(2*time.Second, denied); len(s.Releases) != 1 || s.Status.CountsUntil != nil {
		t.Errorf("refused: %+v", s.Status)
	}
	lost := bypass.Outcome{Err: errors.New("no reply")}
	if s := limitedDeletion().attempt(2*time.Second, lost); s.Status.CountsUntil == nil {
		t.Errorf("a release that may have happened: %+v", s.Status)
	}
	d := limitedDeletion()
	d.Forced = true
	d.RoomAt = start.Add(time.Hour)
	if s := d.at(2 * time.Second); len(s.Releases) != 1 || s.Status.CountsUntil != nil {
		t.Errorf("a person's: %+v", s.Status)
	}
}
