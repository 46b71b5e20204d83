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

	// unrecorded is true if storing the record failed, and probeRefused if a dead webhook refused a Probe.
	unrecorded, dryRunRefused bool
}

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
	firstBackoff, longestBackoff = 100 * time.Millisecond, time.Minute
	// bypassTries is how often a bypass may fail before its webhook is reported as a blocker.
	bypassTries = 10
)

// transient also knows that no bypass helps a Probe, unless a DeleteOwner may follow it.
func (s *Snapshot) transient(result Result, now time.Time) bool {
	_, probed := result.Write.(DryRun)
	return s.DeadWebhooks.Transient(result.Outcome, s.Policy, now) && (!probed || s.mayDeleteOwner())
}

// nextBackoff follows a plan that had these results.
func (s *Snapshot) nextBackoff(p *Plan, results []Result, now time.Time) Backoff {
	next := Backoff{dryRunRefused: s.Backoff.dryRunRefused}
	lasting, failed := s.unreadable() != nil, s.unreadable() != nil
	for _, result := range results {
		if !result.Failed() {
			continue
		}
		failed, lasting = true, lasting || !s.transient(result, now)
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

	if next.situation = s.situation(); next.situation == s.Backoff.situation {
		next.Failures = s.Backoff.Failures
	}
	longest := bypass.TransientBackoff
	if lasting {
		longest = longestBackoff
	}
	next.RetryAt = sooner(now.Add(min(firstBackoff<<min(next.Failures, 10), longest)), RemoveFinalizerBy(p.Status, s.Policy), now)
	next.Failures++
	return next
}
