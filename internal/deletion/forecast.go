package deletion

import (
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/record"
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
	sim := newSimulation(s, now)
	for sim.waitsForOperator() {
		if !sim.releaseNext() {
			break
		}
	}
	f.Releasable = sim.released[s.Owner.UID]
	f.Held = sim.waitsForOperator()

	// The dependents' fates are those that they have once the operator has finished.
	if f.Held {
		sim.Owner.Finalizers = slices.DeleteFunc(slices.Clone(sim.Owner.Finalizers), config.OperatorFinalizer)
	}
	f.Dependents = sim.collect()
	for sim.releaseNext() {
	}
	for i := range f.Dependents {
		d := &f.Dependents[i]
		d.Releasable = sim.released[d.UID]
		d.Foreign = without(config.OperatorFinalizers(d.Meta), d.Releasable)
	}
	f.Kept = s.keptBy(sim.releases)
	return f
}

// without returns a copy of a list that lacks some names.
func without(names, unwanted []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(unwanted, name) })
}

// A simulation is a snapshot on which releases are made in thought.
// It has its own copy of each object that they change.
type simulation struct {
	Snapshot
	now      time.Time
	released map[types.UID][]string
	releases []Release
}

func newSimulation(s *Snapshot, now time.Time) *simulation {
	sim := &simulation{Snapshot: *s, now: now, released: map[types.UID][]string{}}
	sim.Owner.Meta = new(*s.Owner.Meta)
	sim.Dependents = slices.Clone(s.Dependents)

	// What only stands in the way for now is no part of the end.
	sim.Forced = true
	sim.Allowance = math.MaxInt
	sim.RecordRoom = record.RoomForAll
	sim.Backoff = Backoff{}
	sim.Namespace.Gone = false
	sim.StakesUnread = nil
	sim.NotSynced = nil
	return sim
}

// collect decides about each dependent, and leaves those terminating that go and have a finalizer.
func (sim *simulation) collect() []Prospect {
	p := &planner{Snapshot: &sim.Snapshot, now: sim.now, fates: map[types.UID]Fate{}}
	p.plan()
	var prospects []Prospect
	for i, d := range sim.Dependents {
		fate, decided := p.fates[d.UID]
		if !decided {
			continue
		}
		prospect := Prospect{Dependent: d, Fate: fate}
		prospects = append(prospects, prospect)
		if prospect.Goes() && len(d.Finalizers) > 0 {
			sim.Dependents[i].Meta = new(*d.Meta)
			sim.Dependents[i].Deleted = sim.now
		}
	}
	return prospects
}

// releaseNext makes the releases of the next plan, and reports whether it had any.
func (sim *simulation) releaseNext() bool {
	next := Decide(&sim.Snapshot, sim.now)
	releases := All[Release](next.releases)
	sim.releases = append(sim.releases, releases...)
	for _, release := range releases {
		release.Object.Finalizers = release.Object.FinalizersWithout(release.Finalizer)
		sim.released[release.Object.UID] = append(sim.released[release.Object.UID], release.Finalizer)
	}
	sim.Previous.Finalizers = next.Status.Finalizers
	return len(releases) > 0
}
