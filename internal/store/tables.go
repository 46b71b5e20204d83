package store

import (
	"cmp"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// The Tables holds the trimmed metadata of owners and of possible dependents.
type Tables struct {
	// changed is called outside the lock.
	changed func(before, after *object.Meta)

	clock clock.PassiveClock

	mu     sync.RWMutex
	tables map[schema.GroupKind]*table
	byUID  map[types.UID]*object.Meta
	// index is built by the claims that indexed yields.
	index       index[*object.Meta]
	indexed     *config.Set
	fingerprint string
	// current are the latest settings, which may differ from indexed in what yields no claim.
	current *config.Set
	// seen is the propagation that the watch showed for terminating owners.
	seen map[types.UID]v1alpha1.Propagation
	went departures
}

func newTables(changed func(before, after *object.Meta), clock clock.PassiveClock) *Tables {
	return &Tables{
		changed: changed, clock: clock, tables: map[schema.GroupKind]*table{}, byUID: map[types.UID]*object.Meta{},
		index: newIndex[*object.Meta](), seen: map[types.UID]v1alpha1.Propagation{},
		went: departures{clock: clock, byUID: map[types.UID]*departure{}, byKey: map[object.Digest]*departure{}},
	}
}

// indexBy builds the index again if the policies would yield other claims.
func (s *Tables) indexBy(policies *config.Set) {
	fingerprint := policies.Fingerprint()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current = policies; s.indexed != nil && fingerprint == s.fingerprint {
		return
	}
	s.index, s.indexed, s.fingerprint = newIndex[*object.Meta](), policies, fingerprint
	for _, m := range s.byUID {
		s.index.add(m, m, policies)
	}
	for _, t := range s.tables {
		t.shelf.indexBy(policies)
	}
}

// Object returns a cached object, unless it is on a shelf.
func (s *Tables) Object(uid types.UID) (*object.Meta, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	m, found := s.byUID[uid]
	return m, found
}

// At returns the object that has a key, or nil if none is cached.
func (s *Tables) At(key object.Key) *object.Meta {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if t, digest := s.tables[key.Kind], key.Digest(); t != nil {
		return cmp.Or(t.objects[digest], t.shelf.get(digest))
	}
	return nil
}

// Objects returns the whole objects that match. match runs under the lock.
func (s *Tables) Objects(match func(*object.Meta) bool) []*object.Meta {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var found []*object.Meta
	for _, m := range s.byUID {
		if match(m) {
			found = append(found, m)
		}
	}
	return found
}

// OfKind visits a kind's whole objects under the lock, until visit returns false.
func (s *Tables) OfKind(kind schema.GroupKind, visit func(*object.Meta) bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if t := s.tables[kind]; t != nil {
		for _, m := range t.objects {
			if !visit(m) {
				return
			}
		}
	}
}

// Candidates returns the cached objects that may be an owner's dependents.
func (s *Tables) Candidates(owner *object.Meta) []*object.Meta {
	s.mu.RLock()
	defer s.mu.RUnlock()
	found := s.index.pointingAt(owner, s.indexed, func(m *object.Meta) *object.Meta { return m })
	for _, t := range s.tables {
		found = append(found, t.shelf.index.pointingAt(owner, s.indexed, t.shelf.get)...)
	}
	return found
}

// Watched returns an owner that exists or has just gone, with the propagation that was seen.
func (s *Tables) Watched(uid types.UID) (link.Owner, v1alpha1.Propagation, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if m, found := s.byUID[uid]; found && s.tables[m.Resource.GroupKind()].owners {
		return asOwner(m, s.seen[uid]), s.seen[uid], true
	}
	if d, found := s.went.withUID(uid); found {
		return d.Owner, d.seen, true
	}
	return link.Owner{}, "", false
}

// Named returns the owner that has a key, and the one that had it a moment ago, as far as they exist.
func (s *Tables) Named(kind schema.GroupKind, key object.Digest) link.Owners {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var owners link.Owners
	if t := s.tables[kind]; t != nil && t.owners && t.objects[key] != nil {
		m := t.objects[key]
		owners = append(owners, asOwner(m, s.seen[m.UID]))
	}
	if d, found := s.went.justNow(key); found {
		owners = append(owners, d.Owner)
	}
	return owners
}

func asOwner(m *object.Meta, seen v1alpha1.Propagation) link.Owner {
	return link.Owner{Meta: m, Orphaning: seen == v1alpha1.PropagationOrphan || config.Orphaning(m)}
}

// AsOwner is an object that was read live, with what the watch has shown of its deletion.
func (s *Tables) AsOwner(m *object.Meta) link.Owner {
	_, seen, _ := s.Watched(m.UID)
	return asOwner(m, seen)
}
