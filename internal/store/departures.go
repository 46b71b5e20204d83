package store

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

const (
	// RememberedFor is how long an owner that went is still known, for dependents that a lagging watch brings late.
	RememberedFor = 5 * time.Minute
	// An operator that creates a child within justWent of its owner's end has not noticed that end yet.
	justWent = 30 * time.Second
)

// A departure is an owner that was seen going, with the propagation that was seen.
type departure struct {
	link.Owner
	seen v1alpha1.Propagation
}

// departures remembers the owners that went within RememberedFor.
type departures struct {
	clock       clock.PassiveClock
	byUID       map[types.UID]*departure
	byKey       map[object.Digest]*departure
	oldestFirst []*departure
}

func newDepartures(clock clock.PassiveClock) departures {
	return departures{clock: clock, byUID: map[types.UID]*departure{}, byKey: map[object.Digest]*departure{}}
}

func (r *departures) add(last *object.Meta, seen v1alpha1.Propagation, settings *config.Set) {
	r.prune()
	now := r.clock.Now()
	d := &departure{Owner: asOwner(last, seen).AsGone(now), seen: seen}
	d.GoneAt = now
	d.Settings = settings
	r.byUID[last.UID] = d
	r.byKey[last.Key().Digest()] = d
	r.oldestFirst = append(r.oldestFirst, d)
}

func (r *departures) prune() {
	for len(r.oldestFirst) > 0 && r.clock.Since(r.oldestFirst[0].GoneAt) > RememberedFor {
		d := r.oldestFirst[0]
		r.oldestFirst[0] = nil
		r.oldestFirst = r.oldestFirst[1:]
		if r.byUID[d.UID] == d {
			delete(r.byUID, d.UID)
		}
		if key := d.Key().Digest(); r.byKey[key] == d {
			delete(r.byKey, key)
		}
	}
}

// Watched returns an owner that exists or has just gone, with the propagation that was seen.
func (s *Tables) Watched(uid types.UID) (link.Owner, v1alpha1.Propagation, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.watched(uid)
}

func (s *Tables) watched(uid types.UID) (link.Owner, v1alpha1.Propagation, bool) {
	if m, found := s.byUID.get(string(uid)); found && s.tables[m.Resource.GroupKind()].owners {
		return asOwner(m, s.seen[uid]), s.seen[uid], true
	}
	if d, found := s.departures.byUID[uid]; found && s.clock.Since(d.GoneAt) <= RememberedFor {
		return d.Owner, d.seen, true
	}
	return link.Owner{}, "", false
}

// Named returns the owner that has a key, and the one that had the key a moment ago, as far as they exist.
func (s *Tables) Named(kind schema.GroupKind, key object.Digest) link.Owners {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var owners link.Owners
	if t := s.tables[kind]; t != nil && t.owners && t.objects[key] != nil {
		m := t.objects[key]
		owners = append(owners, asOwner(m, s.seen[m.UID]))
	}
	if d, found := s.departures.byKey[key]; found && s.clock.Since(d.GoneAt) <= justWent {
		owners = append(owners, d.Owner)
	}
	return owners
}

// AsOwner is an object that was read live, with what the watch has shown of its deletion.
func (s *Tables) AsOwner(m *object.Meta) link.Owner {
	_, seen, _ := s.Watched(m.UID)
	return asOwner(m, seen)
}

func asOwner(m *object.Meta, seen v1alpha1.Propagation) link.Owner {
	return link.Owner{Meta: m, Orphaning: seen == v1alpha1.PropagationOrphan || config.Orphaning(m)}
}
