package plan

import (
	"slices"
	"time"

	"sexton.dev/sexton/internal/policy"
)

// Setback is what the failures of a deletion's last plans leave to the next.
type Setback struct {
	// Failures counts the plans in a row that had one.
	Failures int
	// RetryAt ends the back-off, as does a change of the situation.
	RetryAt   time.Time
	situation situation

	// unrecorded is true if storing the record failed, and probeRefused if a dead webhook refused a Probe.
	unrecorded, probeRefused bool
}

type situation struct {
	gone, paused bool
	finalizers   int
	mode         policy.Mode
	settings     string
}

func (s *Snapshot) situation() situation {
	return situation{s.Owner.Gone, s.Paused(), len(s.Owner.Finalizers), s.Mode, s.Policy.Fingerprint()}
}

func (s *Snapshot) backingOff(now time.Time) bool {
	return now.Before(s.Setback.RetryAt) && s.situation() == s.Setback.situation
}

const (
	firstBackoff, longestBackoff = 100 * time.Millisecond, time.Minute
	// PassingBackoff is the longest wait after a failure that passes by itself: a conflict, or a dead
	// webhook that can be bypassed. It is shorter than an exemption, which takes a moment to have effect.
	PassingBackoff = time.Second
	// bypassTries is how often a bypass may fail before its webhook is reported as a blocker.
	bypassTries = 10
)

// passing reports whether a write that failed will probably go through in a moment.
func (d DeadWebhooks) passing(result Result, p *policy.Policy, now time.Time) bool {
	return result.Stale || slices.ContainsFunc(result.Webhooks, func(w Webhook) bool { return p != nil && w.Bypassable(p, d.Forced, now) })
}

// passing also knows that no bypass helps a Probe, unless a DeleteOwner may follow it.
func (s *Snapshot) passing(result Result, now time.Time) bool {
	_, probed := result.Write.(Probe)
	return s.Dead.passing(result, s.Policy, now) && (!probed || s.mayDeleteOwner())
}

// setback follows a plan that had these results.
func (s *Snapshot) setback(p *Plan, results []Result, now time.Time) Setback {
	next := Setback{probeRefused: s.Setback.probeRefused}
	lasting, failed := s.unreadable() != nil, s.unreadable() != nil
	for _, result := range results {
		if !result.Failed() {
			continue
		}
		failed, lasting = true, lasting || !s.passing(result, now)
		switch result.Write.(type) {
		case Record:
			next.unrecorded = true
		case Probe:
			next.probeRefused = len(result.Webhooks) > 0
		}
	}
	switch {
	case !failed && s.backingOff(now):
		return s.Setback
	case !failed:
		return Setback{}
	}

	if next.situation = s.situation(); next.situation == s.Setback.situation {
		next.Failures = s.Setback.Failures
	}
	longest := PassingBackoff
	if lasting {
		longest = longestBackoff
	}
	next.RetryAt = sooner(now.Add(min(firstBackoff<<min(next.Failures, 10), longest)), LetGoBy(p.Status, s.Policy), now)
	next.Failures++
	return next
}
