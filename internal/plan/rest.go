package plan

import (
	"time"

	"sexton.dev/sexton/api/v1alpha1"
)

// RestPoll is the longest PollInterval, which is that of any deadline that is worth resting for.
const RestPoll = 10 * time.Second

// Sighting is all that a waiting deletion's plan takes from an Operator. While it stays the same, so does the plan.
type Sighting struct {
	Health
	finished time.Time
}

// Sighting sums the operator up.
func (o Operator) Sighting(now time.Time) Sighting { return Sighting{o.Judge(now), o.Finished} }

// Rest reports whether a deletion does nothing but wait for its operators. It then needs no
// further plan before until, unless its objects, its settings or a Sighting change.
func (p *Plan) Rest(s *Snapshot, progress Progress, now time.Time) (until time.Time, rests bool) {
	status := progress.Status
	waits := status.Phase == v1alpha1.PhaseWaiting || status.Phase == v1alpha1.PhaseHeld
	// Nothing announces room in a release-limit, a change to an unowned object, or that an owner is hidden with its CRD.
	polled := s.Forced || s.Policy.Derived || s.Policy.Gone || s.Limited() && !s.RoomAt.IsZero() || PollInterval(s.Policy) < RestPoll
	young := now.Sub(s.Owner.Deleted) < recordAfter
	if !waits || polled || young || !s.operatorFirst() || len(s.Operators) == 0 || progress.Setback.Failures > 0 {
		return time.Time{}, false
	}
	for range p.Steps.Writes() {
		return time.Time{}, false
	}
	for _, entry := range status.Finalizers {
		// A write to the owner counts as a sign of life, and stops counting without any event.
		if operator, asked := s.Operators[entry.Name]; asked && entry.OperatorState != operator.Judge(now).State {
			return time.Time{}, false
		}
	}
	return sooner(sooner(now.Add(remindEvery), p.unpolled, now), progress.Countdown.reviewAt(now), now), true
}
