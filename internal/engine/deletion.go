package engine

import (
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

// A deletion is what the Engine remembers between steps. Losing it changes
// only the timing, because whatever a release rests on is in the record.
type deletion struct {
	status v1alpha1.CleanupStatus
	// stored is the record as last read or written, without its manifest. doubted says that it must be read again.
	stored  *v1alpha1.Cleanup
	doubted bool
	// watched is the record's version when the cache was last asked.
	watched string
	// edited is the cached version of the owner when Sexton last wrote to it.
	edited string

	// After a failure, nothing is tried until retryAt, unless the situation changes.
	failures  int
	retryAt   time.Time
	situation situation

	// summary is the only field that other goroutines read, under the lock of cases.
	summary Summary
}

type situation struct {
	gone, paused bool
	finalizers   int
	stance       policy.Stance
	settings     string
}

func situationOf(s *plan.Snapshot) situation {
	return situation{s.Owner.Gone, s.Paused(), len(s.Owner.Finalizers), s.Stance, s.Policy.Fingerprint()}
}

const longestBackoff = time.Minute

// backOff returns how long to wait after one more failure.
func (d *deletion) backOff(s *plan.Snapshot, now time.Time) time.Duration {
	if current := situationOf(s); current != d.situation {
		d.failures, d.situation = 0, current
	}
	d.retryAt = now.Add(min(100*time.Millisecond<<min(d.failures, 10), longestBackoff))
	d.failures++
	if letGoBy := plan.LetGoBy(d.status, s.Policy); letGoBy.After(now) && letGoBy.Before(d.retryAt) {
		d.retryAt = letGoBy
	}
	return d.retryAt.Sub(now)
}

func (d *deletion) backingOff(s *plan.Snapshot, now time.Time) bool {
	return now.Before(d.retryAt) && situationOf(s) == d.situation
}
