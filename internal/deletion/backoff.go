package deletion

import (
	"time"

	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
)

// Backoff is what the failures of a deletion's last plans leave to the next. The queue's rate limiter cannot
// stand in: it does not hold back a request that a watch adds, and knows nothing of collect-timeout.
type Backoff struct {
	// Failures counts the plans in a row that had one.
	Failures int
	// RetryAt ends the back-off, as does a change of the situation.
	RetryAt   time.Time
	situation situation

	// unrecorded is true if storing the record failed.
	unrecorded bool
	// dryRunRefused is true if a dead webhook refused a DryRun.
	dryRunRefused bool
}

// A situation is what, if it changes, makes a failed write worth trying again at once.
type situation struct {
	gone, paused bool
	finalizers   int
	mode         config.Mode
	settings     string
}

func (s *Snapshot) situation() situation {
	return situation{s.Owner.Gone, s.Paused(), len(s.Owner.Finalizers), s.Mode, s.Policy.Fingerprint()}
}

func (s *Snapshot) backingOff(now time.Time) bool {
	return now.Before(s.Backoff.RetryAt) && s.situation() == s.Backoff.situation
}

const (
	firstBackoff   = 100 * time.Millisecond
	longestBackoff = time.Minute
	// bypassTries is how often a bypass may fail before its webhook is reported as a blocker.
	bypassTries = 10
)

// transient reports whether a write that failed will probably go through in a moment.
// No bypass helps a DryRun, unless a DeleteOwner may follow it.
func (s *Snapshot) transient(result Result, now time.Time) bool {
	_, dryRun := result.Write.(DryRun)
	return s.DeadWebhooks.Transient(result.Outcome, s.Policy, now) && (!dryRun || s.mayDeleteOwner())
}

// nextBackoff follows a plan that had these results.
func (s *Snapshot) nextBackoff(p *Plan, results []Result, now time.Time) Backoff {
	next := Backoff{dryRunRefused: s.Backoff.dryRunRefused}
	failed := s.unreadable() != nil
	permanent := failed
	for _, result := range results {
		if !result.Failed() {
			continue
		}
		failed = true
		permanent = permanent || !s.transient(result, now)
		switch result.Write.(type) {
		case StoreRecord:
			next.unrecorded = true
		case DryRun:
			next.dryRunRefused = len(result.Webhooks) > 0
		}
	}
	switch {
	case !failed && s.backingOff(now):
		return s.Backoff
	case !failed:
		return Backoff{}
	}

	next.situation = s.situation()
	if next.situation == s.Backoff.situation {
		next.Failures = s.Backoff.Failures
	}
	longest := bypass.TransientBackoff
	if permanent {
		longest = longestBackoff
	}
	wait := min(firstBackoff<<min(next.Failures, 10), longest)
	next.RetryAt = sooner(now.Add(wait), RemoveFinalizerBy(p.Status, s.Policy), now)
	next.Failures++
	return next
}
