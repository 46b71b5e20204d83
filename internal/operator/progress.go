package operator

import (
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// Progress remembers when operators finished deletions, which tells a slow one from a stuck one.
type Progress struct {
	clock clock.PassiveClock

	mu sync.Mutex
	// finished has, for each finalizer, the deletions that no later one with an
	// earlier start supersedes, so both of their times ascend.
	finished map[finalizerOfKind][]finish
	nearby   map[finalizerInNamespace]time.Time
	// released are Sexton's own removals, which are no progress of an operator's.
	released map[releasedFinalizer]time.Time
	pruned   time.Time
}

type finish struct{ began, at time.Time }

type finalizerInNamespace struct {
	finalizerOfKind
	namespace string
}

type releasedFinalizer struct {
	object    types.UID
	finalizer string
}

const (
	maxFinishes = 1024
	// Every waiting owner takes progress into its own clocks well within this time.
	rememberProgress = 10 * time.Minute
)

func newProgress(clock clock.PassiveClock) *Progress {
	return &Progress{
		clock:    clock,
		finished: map[finalizerOfKind][]finish{},
		nearby:   map[finalizerInNamespace]time.Time{},
		released: map[releasedFinalizer]time.Time{},
	}
}

// ExpectRelease says that Sexton is about to remove a finalizer.
func (p *Progress) ExpectRelease(m *object.Meta, finalizer string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.released[releasedFinalizer{m.UID, finalizer}] = p.clock.Now()
}

// Note takes in a change that a watch showed. after is nil for an object that went.
func (p *Progress) Note(before, after *object.Meta) {
	if before == nil || !before.Terminating() {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.clock.Now()
	for _, name := range config.OperatorFinalizers(before) {
		_, bySexton := p.released[releasedFinalizer{before.UID, name}]
		if bySexton || after != nil && (after.HasFinalizer(name) || link.RemovedByHand(after, name)) {
			continue
		}
		key := finalizerOfKind{before.Resource.GroupKind(), name}
		finishes := slices.DeleteFunc(p.finished[key], func(f finish) bool { return !f.began.Before(before.Deleted) })
		finishes = append(finishes, finish{before.Deleted, now})
		p.finished[key] = finishes[max(0, len(finishes)-maxFinishes):]
		p.nearby[finalizerInNamespace{key, before.Namespace}] = now
	}
	if now.Sub(p.pruned) > rememberProgress {
		old := func(at time.Time) bool { return now.Sub(at) > rememberProgress }
		maps.DeleteFunc(p.finished, func(_ finalizerOfKind, f []finish) bool { return old(f[len(f)-1].at) })
		maps.DeleteFunc(p.nearby, func(_ finalizerInNamespace, at time.Time) bool { return old(at) })
		maps.DeleteFunc(p.released, func(_ releasedFinalizer, at time.Time) bool { return old(at) })
		p.pruned = now
	}
}

// of returns Facts that tell only of the operator's progress.
func (p *Progress) of(owner *object.Meta, finalizer string) Facts {
	p.mu.Lock()
	defer p.mu.Unlock()
	key := finalizerOfKind{owner.Resource.GroupKind(), finalizer}
	var facts Facts
	for _, f := range p.finished[key] {
		if !f.began.After(owner.Deleted) {
			facts.FinishedEarlier = f.at
		}
	}
	facts.FinishedNearby = p.nearby[finalizerInNamespace{key, owner.Namespace}]
	return facts
}
