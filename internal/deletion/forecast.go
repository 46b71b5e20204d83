package deletion

import (
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
)

// Forecast is the whole of a deletion, where a Plan is its next step.
type Forecast struct {
	// Snapshot is what it rests on, and Status that of the next plan.
	Snapshot *Snapshot
	Status   v1alpha1.CleanupStatus
	// Releasable lists the finalizers on the owner that only time keeps there.
	Releasable []string
	// Held is true if another one stays even then, and so nothing is collected.
	Held       bool
	Dependents []Prospect
	// Kept is the data that the releases leave behind.
	Kept []Stake
}

// Prospect is what becomes of a dependent once no operator's finalizer holds its owner.
type Prospect struct {
	Dependent
	Fate
	// Releasable are those of its finalizers that go by the owner's deadlines. Sexton leaves the Foreign ones.
	Releasable, Foreign []string
}

// Goes reports whether the dependent is deleted, or already is being.
func (p Prospect) Goes() bool { return p.Outcome == "" || p.Reason == v1alpha1.ReasonFinalizer }

// NewForecast tells how a deletion ends, by having the planner play it through with every deadline passed.
// The snapshot must have the dependents' other owners, although an operator's finalizer holds the owner.
func NewForecast(s *Snapshot, now time.Time) Forecast {
	f := Forecast{Snapshot: s, Status: Decide(s, now).Status}
	r := &simulation{Snapshot: *s, now: now, released: map[types.UID][]string{}}
	r.Owner.Meta, r.Dependents = new(*s.Owner.Meta), slices.Clone(s.Dependents)
	// What only stands in the way for now is no part of the end.
	r.Forced, r.Allowance, r.Backoff, r.Namespace.Gone = true, math.MaxInt, Backoff{}, false
	r.StakesUnread = nil

	for r.waitsForOperator() {
		if !r.releaseNext() {
			break
		}
	}
	f.Releasable, f.Held = r.released[s.Owner.UID], r.waitsForOperator()
	r.Owner.Finalizers = slices.DeleteFunc(slices.Clone(r.Owner.Finalizers), func(name string) bool { return slices.Contains(r.Holding(), name) })

	first := &planner{Snapshot: &r.Snapshot, now: now, fates: map[types.UID]Fate{}}
	first.plan()
	for i, d := range s.Dependents {
		fate, decided := first.fates[d.UID]
		if prospect := (Prospect{Dependent: d, Fate: fate}); decided {
			f.Dependents = append(f.Dependents, prospect)
			if prospect.Goes() && len(d.Finalizers) > 0 {
				r.Dependents[i].Meta = new(*d.Meta)
				r.Dependents[i].Deleted = now
			}
		}
	}
	for r.releaseNext() {
	}
	for i := range f.Dependents {
		d := &f.Dependents[i]
		d.Releasable = r.released[d.UID]
		d.Foreign = slices.DeleteFunc(config.OperatorFinalizers(d.Meta), func(name string) bool { return slices.Contains(d.Releasable, name) })
	}
	f.Kept = s.keptBy(r.releases)
	return f
}

// A simulation is a snapshot on which releases are made in thought. It has its own copy of each object that they change.
type simulation struct {
	Snapshot
	now      time.Time
	released map[types.UID][]string
	releases []Release
}

// releaseNext makes the releases of the next plan, and reports whether it had any.
func (r *simulation) releaseNext() bool {
	next := Decide(&r.Snapshot, r.now)
	releases := All[Release](next.releases)
	r.releases = append(r.releases, releases...)
	for _, release := range releases {
		release.Object.Finalizers = release.Object.FinalizersWithout(release.Finalizer)
		r.released[release.Object.UID] = append(r.released[release.Object.UID], release.Finalizer)
	}
	r.Previous.Finalizers = next.Status.Finalizers
	return len(releases) > 0
}
