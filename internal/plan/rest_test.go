package plan_test

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/test/fixture"
)

// rest plans until nothing is left to write, and says how long the deletion may then be left alone.
func (d *deletion) rest(elapsed time.Duration) (until time.Duration, rests bool) {
	for range 2 {
		d.Countdown = d.at(elapsed).Countdown
	}
	now := start.Add(elapsed)
	p := plan.For(&d.Snapshot, now)
	at, rests := p.Rest(&d.Snapshot, p.Settle(&d.Snapshot, nil, now), now)
	return at.Sub(start), rests
}

func TestOnlyALongWaitForAnOperatorRests(t *testing.T) {
	crdGone := waiting(downOperator)
	crdGone.Policy.Gone = true
	justWrote := fixture.Managed(object.Manager{Name: "memcached-operator", Finalizers: []string{theirs}, Wrote: start.Add(55 * time.Second)})
	for name, c := range map[string]struct {
		deletion *deletion
		at       time.Duration
		rests    bool
	}{
		"an operator that is down": {waiting(downOperator), time.Minute, true},
		"a paused owner":           {waiting(goneOperator).change(pausedMark), time.Minute, true},
		"a CRD that has gone":      {crdGone, time.Minute, false},
		"a young deletion":         {waiting(runningOperator), time.Second, false},
		"a short deadline":         {waiting(runningOperator).set("release-after-gone=5s"), time.Minute, false},
		"a fresh write":            {waiting(downOperator).change(justWrote), time.Minute, false},
		"no operator's finalizer":  {newDeletion(), time.Minute, false},
	} {
		if _, rests := c.deletion.rest(c.at); rests != c.rests {
			t.Errorf("%s: rests is %t", name, rests)
		}
	}
}

func TestRestingDeletionMissesNothing(t *testing.T) {
	fixture.Check(t, func(t *rapid.T) {
		d := waiting(fixture.OneOf(t, "operator", runningOperator, downOperator, goneOperator, unknownOperator))
		d.set("release-after="+fixture.OneOf(t, "deadline", "50s", "10m", "3h", "never"), "mode="+fixture.OneOf(t, "mode", "enforce", "audit"))
		d.Countdown = d.at(0).Countdown
		from := time.Duration(rapid.Int64Range(int64(30*time.Second), int64(time.Hour)).Draw(t, "from"))
		until, rests := d.rest(from)
		if !rests || until == from {
			return
		}
		before := d.Stored
		polled := d.at(time.Duration(rapid.Int64Range(int64(from), int64(until)-1).Draw(t, "poll")))
		if polled.Acts() || plan.Outdated(before.Status, polled.Status, d.Policy) || polled.Countdown != d.Countdown {
			t.Fatalf("resting from %v until %v would have missed %+v", from, until, polled)
		}
	})
}
