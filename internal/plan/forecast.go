package plan

import (
	"slices"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/policy"
)

// Forecast is the whole of a deletion, where a Plan is its next step.
type Forecast struct {
	// Status is that of the next plan.
	Status v1alpha1.CleanupStatus
	// Releasable lists the finalizers on the owner that only time keeps there.
	Releasable []string
	// Held is true if another one stays even then, and so nothing is collected.
	Held       bool
	Dependents []Prospect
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

// Foresee tells how a deletion ends. later is the snapshot of the same owner
// without the operators' finalizers, since only then are other owners looked up.
func Foresee(s, later *Snapshot, now time.Time) Forecast {
	f := Forecast{Status: For(s, now).Status}
	p := &planner{Snapshot: s, now: now}
	releasable := func(name string) bool {
		state, _ := p.hold(name)
		return state == "" && s.Stance == policy.Enforce
	}
	for _, name := range s.Holding() {
		if releasable(name) {
			f.Releasable = append(f.Releasable, name)
		} else {
			f.Held = true
		}
	}
	known := s.known()
	for _, d := range later.Dependents {
		prospect := Prospect{Dependent: d, Fate: later.FateOf(d)}
		for _, name := range policy.OperatorFinalizers(d.Meta) {
			if prospect.Goes() && s.answersFor(d, name) && slices.Contains(known, name) && releasable(name) {
				prospect.Releasable = append(prospect.Releasable, name)
			} else {
				prospect.Foreign = append(prospect.Foreign, name)
			}
		}
		f.Dependents = append(f.Dependents, prospect)
	}
	return f
}
