package engine

import (
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plan"
)

// limits shares out each kind's release-limit among its workers. The records
// tell what earlier leaders released. What this one did, it knows before any watch does.
type limits struct {
	mu sync.Mutex
	// counted has both, by CRD.
	counted map[string]plan.Counted
	// own has the owners for which this process knows better than their record, each with how long the record may say otherwise.
	own map[types.UID]time.Time
}

// roomAt is when the kind's limit has room for the owner, as far as is known without the records.
func (e *Engine) roomAt(s *plan.Snapshot) time.Time {
	if !s.Limited() {
		return time.Time{}
	}
	e.limits.mu.Lock()
	defer e.limits.mu.Unlock()
	return e.limits.counted[s.Policy.Name()].RoomAt(s.Owner.UID, s.Policy.ReleaseLimit, e.Clock.Now())
}

// reserve counts a plan's releases toward the limit. If there is no room, it says when there will be.
func (e *Engine) reserve(s *plan.Snapshot, next plan.Plan, now time.Time) (roomAt time.Time) {
	if !s.Limited() || len(plan.All[plan.Release](next.Steps)) == 0 {
		return time.Time{}
	}
	if !e.world.RecordsListed() {
		return now.Add(s.Policy.ReleaseLimit.Period) // What cannot be counted may have used it up.
	}
	l, crd := &e.limits, s.Policy.Name()
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.own, func(_ types.UID, until time.Time) bool { return !now.Before(until) })
	counted := plan.CountedIn(e.world.Headings(), crd, now)
	for uid, until := range l.counted[crd] {
		if _, own := l.own[uid]; own {
			counted[uid] = until
		}
	}
	l.counted[crd] = counted
	if roomAt = counted.RoomAt(s.Owner.UID, s.Policy.ReleaseLimit, now); roomAt.IsZero() {
		counted[s.Owner.UID], l.own[s.Owner.UID] = next.Status.CountsUntil.Time, next.Status.CountsUntil.Time
	}
	return roomAt
}

// unreserve gives back the room of releases that did not happen: a blocked owner must not use up the others' share.
func (e *Engine) unreserve(s *plan.Snapshot, next plan.Plan, settled v1alpha1.CleanupStatus) {
	if next.Status.CountsUntil.Equal(settled.CountsUntil) {
		return
	}
	var until time.Time
	if settled.CountsUntil != nil {
		until = settled.CountsUntil.Time
	}
	e.limits.mu.Lock()
	defer e.limits.mu.Unlock()
	e.limits.counted[s.Policy.Name()][s.Owner.UID] = until
}
