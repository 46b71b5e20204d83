package plan

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/policy"
)

// Counted says until when each released owner of a kind counts toward its release-limit.
type Counted map[types.UID]time.Time

// CountedIn reads from records what counts toward the limit of one CRD's kind.
func CountedIn(records []*v1alpha1.Cleanup, crd string, now time.Time) Counted {
	counted := Counted{}
	for _, record := range records {
		if record.Spec.CRD == crd && counts(record, now) {
			counted[record.Spec.Owner.UID] = record.Status.CountsUntil.Time
		}
	}
	return counted
}

func counts(record *v1alpha1.Cleanup, now time.Time) bool {
	return record.Status.CountsUntil != nil && now.Before(record.Status.CountsUntil.Time)
}

// RoomAt is when a limit next has room for an owner. It is zero if it has now. Only the
// others are counted, so an owner whose release has begun goes on with all its finalizers.
func (c Counted) RoomAt(owner types.UID, limit policy.Limit, now time.Time) time.Time {
	var ends []time.Time
	for uid, until := range c {
		if uid != owner && now.Before(until) {
			ends = append(ends, until)
		}
	}
	if limit.Count == 0 || len(ends) < limit.Count {
		return time.Time{}
	}
	slices.SortFunc(ends, time.Time.Compare)
	return ends[len(ends)-limit.Count]
}

// Limited reports whether release-limit applies to the deletion. A person's release is neither limited nor counted.
func (s *Snapshot) Limited() bool {
	return s.Policy.ReleaseLimit.Count > 0 && s.Mode == policy.Enforce && !s.Forced
}

// limit puts a finalizer's release off until the kind's limit has room.
func (p *planner) limit(entry *v1alpha1.FinalizerStatus) {
	if !p.Limited() || entry.ReleaseAt == nil || !p.RoomAt.After(entry.ReleaseAt.Time) || !p.RoomAt.After(p.now) {
		return
	}
	p.Status.OverLimit = p.Status.OverLimit || p.due(entry)
	entry.ReleaseAt = stamp(p.RoomAt)
	entry.Reason = "at the earliest: " + v1alpha1.ReleaseLimitKey + " is " + p.Policy.ReleaseLimit.String() + ", and is used up"
}

// countReleases has the record that announces a release count toward the limit, so that no crash comes between the two.
func (p *planner) countReleases() {
	if p.Limited() && len(p.releases) > 0 {
		p.Status.CountsUntil = stamp(p.now.Add(p.Policy.ReleaseLimit.Period))
	}
}

// MayHaveReleased reports whether any release among some writes went through, or may have.
func MayHaveReleased(results []Result) bool {
	return slices.ContainsFunc(results, func(result Result) bool {
		_, releases := result.Write.(Release)
		return releases && !result.Refused
	})
}
