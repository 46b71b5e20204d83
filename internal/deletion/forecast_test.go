package deletion_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/test/fixture"
)

// ending is what a deletion came to, and when.
type ending struct {
	deleted  map[types.UID]time.Duration
	released map[string]time.Duration
	detached bool
}

// playOut plans only when a write or the plan's own alarm calls for it, and makes every write.
func (d *scenario) playOut(t *rapid.T) ending {
	end := ending{deleted: map[types.UID]time.Duration{}, released: map[string]time.Duration{}}
	// Nothing changes by itself, so only the looks at the operator that are near a deadline are worth the time.
	for plans, elapsed := 0, time.Duration(0); ; plans++ {
		s := d.at(elapsed)
		if plans > 500 {
			t.Fatalf("after %v it has not come to rest: %+v", elapsed, s)
		}
		for _, write := range s.Writes {
			d.make(write, elapsed, &end)
		}
		if len(s.Writes) > len(deletion.All[deletion.DryRun](s.Writes)) {
			elapsed += time.Nanosecond
			continue
		}
		due := nextDeadline(s.Status, start.Add(elapsed))
		if s.Wake.IsZero() || due.IsZero() && (d.Owner.Gone || !d.Owner.HasFinalizer(ours) || d.operatorHolds()) {
			break
		}
		elapsed = max(s.Wake.Sub(start), elapsed+time.Millisecond)
		if !due.IsZero() && d.operatorHolds() {
			elapsed = max(elapsed, due.Sub(start)-20*time.Second)
		}
	}
	return end
}

func nextDeadline(status v1alpha1.CleanupStatus, now time.Time) (next time.Time) {
	for _, f := range status.Finalizers {
		// A dependent's finalizer may get a moment more than its owner's.
		ahead := f.ReleaseAt != nil && f.ReleaseAt.Add(time.Minute).After(now)
		if ahead && (next.IsZero() || f.ReleaseAt.Time.Before(next)) {
			next = f.ReleaseAt.Time
		}
	}
	return next
}

// make changes the snapshot as the API server would.
func (d *scenario) make(write deletion.Write, elapsed time.Duration, end *ending) {
	m := write.Target()
	i := slices.IndexFunc(d.Dependents, func(x deletion.Dependent) bool { return x.UID == m.UID })
	switch write := write.(type) {
	case deletion.Detach:
		end.detached = true
		d.Stakes = nil
	case deletion.RemoveFinalizer:
		d.change(fixture.Finalizers(m.FinalizersWithout(ours)...))
		d.Owner.Gone = len(d.Owner.Finalizers) == 0
	case deletion.Unlink:
		d.Dependents = slices.Delete(slices.Clone(d.Dependents), i, i+1)
	case deletion.Delete:
		end.deleted[m.UID] = elapsed
		d.Dependents = slices.Delete(slices.Clone(d.Dependents), i, i+1)
	case deletion.Release:
		end.released[string(m.UID)+" "+write.Finalizer] = elapsed
		if without := fixture.Finalizers(m.FinalizersWithout(write.Finalizer)...); i < 0 {
			d.change(without)
		} else {
			d.Dependents = slices.Clone(d.Dependents)
			d.Dependents[i].Meta = fixture.With(m, without)
		}
	}
}

func hasReasonToStay(d deletion.Dependent) bool {
	return d.Against != "" || d.OtherOwner != "" || d.LookupFailed || d.Mode != config.Enforce
}

func TestWhatMayBeReleasedOrCollectedIsByItsDeadline(t *testing.T) {
	deadlines := []time.Duration{2 * time.Minute, 15 * time.Minute, time.Hour, time.Hour}
	operators := []operator.Candidate{goneOperator, downOperator, runningOperator, unknownOperator}
	fixture.Check(t, func(t *rapid.T) {
		state := rapid.IntRange(0, 3).Draw(t, "operator")
		d := drawDeletion(t).operatedBy(operators[state])
		owner := d.Owner.Meta
		dependents := d.Dependents
		deadline := time.Duration(0)
		cascades := d.Seen == v1alpha1.PropagationCascade && !owner.HasFinalizer("orphan")
		collects := cascades && !owner.HasFinalizer(guarded)

		end := d.playOut(t)

		if owner.HasFinalizer(theirs) {
			deadline = deadlines[state]
			at, released := end.released[string(owner.UID)+" "+theirs]
			if !released || at.Round(time.Millisecond) != deadline {
				t.Fatalf("want a release after %v, got %+v", deadline, end)
			}
		}
		for _, x := range dependents {
			if !collects || hasReasonToStay(x) {
				continue
			}
			at, deleted := end.deleted[x.UID]
			if !x.Terminating() && (!deleted || at.Round(time.Millisecond) > deadline) {
				t.Fatalf("want %s deleted after %v, got %+v", x, deadline, end)
			}
			at, released := end.released[string(x.UID)+" "+theirs]
			if x.Terminating() && owner.HasFinalizer(theirs) && (!released || at.Round(time.Millisecond) > deadline) {
				t.Fatalf("want %s released after %v, got %+v", x, deadline, end)
			}
		}
		if !owner.HasFinalizer(guarded) && d.Owner.HasFinalizer(ours) {
			t.Fatalf("Sexton's finalizer has stayed: %+v", d.Previous)
		}
	})
}

func TestForecastIsWhatThePlannerThenDoes(t *testing.T) {
	fixture.Check(t, func(t *rapid.T) {
		d := drawDeletion(t)
		drawEvent(t, d)
		d.NotSynced = nil
		forecast := deletion.NewForecast(&d.Snapshot, start)
		var foreseen []string
		for _, name := range forecast.Releasable {
			foreseen = append(foreseen, string(memcached.UID)+" "+name)
		}
		for _, x := range forecast.Dependents {
			if forecast.Held || d.Mode != config.Enforce {
				break
			}
			if x.Goes() && !x.Terminating() {
				foreseen = append(foreseen, string(x.UID))
			}
			for _, name := range x.Releasable {
				foreseen = append(foreseen, string(x.UID)+" "+name)
			}
		}

		end := d.playOut(t)

		happened := slices.Collect(maps.Keys(end.released))
		for uid := range end.deleted {
			happened = append(happened, string(uid))
		}
		slices.Sort(foreseen)
		slices.Sort(happened)
		if diff := cmp.Diff(foreseen, happened); diff != "" || end.detached != (len(forecast.Kept) > 0) {
			t.Fatalf("detached %t, foreseen %v (-foreseen +happened):\n%s", end.detached, forecast.Kept, diff)
		}
	})
}
