package deletion_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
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
	until := func(minutes int) time.Time { return start.Add(time.Duration(minutes) * time.Minute) }
	counted := deletion.Counted{
		"old": {Namespace: "shop", Until: start},
		"a":   {Namespace: "shop", Until: until(1)},
		"b":   {Namespace: "shop", Until: until(2)},
		"c":   {Namespace: "depot", Until: until(3)},
	}
	for name, c := range map[string]struct {
		owner, namespace, limit string
		shared                  bool
		want                    time.Time
	}{
		"all have to end":                {"new", "shop", "1/1h", false, until(3)},
		"one has to end":                 {"new", "shop", "3/1h", false, until(1)},
		"one is left":                    {"new", "shop", "4/1h", false, time.Time{}},
		"an owner's second finalizer":    {"a", "shop", "3/1h", true, time.Time{}},
		"the last is kept for others":    {"new", "shop", "4/1h", true, until(1)},
		"also from one that had one":     {"new", "depot", "4/1h", true, until(1)},
		"and goes to one that had none":  {"new", "third", "4/1h", true, time.Time{}},
		"nobody gets past the limit":     {"new", "third", "3/1h", true, until(1)},
		"half of what the others leave":  {"new", "shop", "6/1h", true, time.Time{}},
		"and no more than half, rounded": {"new", "shop", "5/1h", true, until(1)},
	} {
		d := newDeletion(theirs).set("release-limit=" + c.limit)
		d.Owner.Meta = fixture.Object(fixture.Memcached, c.namespace+"/cache", fixture.UID(types.UID(c.owner)))
		d.SharesLimit = c.shared
		if got := counted.RoomAt(&d.Snapshot, start); !got.Equal(c.want) {
			t.Errorf("%s: room at %v, want %v", name, got, c.want)
		}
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
