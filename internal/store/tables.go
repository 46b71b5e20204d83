package store

import (
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// Tables hold the trimmed metadata of owners, and of the other objects that show some evidence.
type Tables struct {
	// changed is called outside the lock.
	changed func(before, after *object.Meta)
	clock   clock.PassiveClock
	// records has the summary of each Cleanup, by its owner's UID.
	records *keyedStore[*v1alpha1.Cleanup]

	mu     sync.RWMutex
	tables map[schema.GroupKind]*table
	// byUID has the objects of all tables, indexed by what they point at.
	byUID       indexer[*object.Meta]
	policies    *config.Set
	fingerprint string
	// seen is the propagation that the watch showed for terminating owners.
	seen       map[types.UID]v1alpha1.Propagation
	departures departures

	// namedKinds are the custom kinds that the stored objects have named.
	namedKinds sets.Set[schema.GroupKind]
	// syncChanged is raised when namedKinds grows, or the result of RecordsAndWitnessesSynced may have changed.
	syncChanged signal

	// awaited remembers what would make a skipped object matter. Nothing else is kept of such an object.
	awaited bloomFilter
	// relistedFor has the owners whose open record has already been reason to look for dependents.
	relistedFor sets.Set[types.UID]
	// relisting has the tables with a relist request that has yet to be answered.
	relisting sets.Set[*table]
	// unshown has the version that each watch has reached, until the metrics may show that version.
	unshown map[string]float64
}

func newTables(
	changed func(before, after *object.Meta), records *keyedStore[*v1alpha1.Cleanup], clock clock.PassiveClock,
) *Tables {
	return &Tables{
		changed:     changed,
		clock:       clock,
		records:     records,
		tables:      map[schema.GroupKind]*table{},
		seen:        map[types.UID]v1alpha1.Propagation{},
		departures:  newDepartures(clock),
		namedKinds:  sets.New[schema.GroupKind](),
		syncChanged: newSignal(),
		relistedFor: sets.New[types.UID](),
		relisting:   sets.New[*table](),
		unshown:     map[string]float64{},
	}
}

// use puts new settings in force. namespaces are those that differ from the last settings.
func (s *Tables) use(policies *config.Set, namespaces ...string) {
	fingerprint := policies.Fingerprint()
	s.mu.Lock()
	defer s.mu.Unlock()
	previous := s.policies
	kindsChanged := fingerprint != s.fingerprint
	s.policies = policies
	s.fingerprint = fingerprint
	if previous == nil {
		s.reindex()
		return
	}

	// Any new CRD may be one that a spec has named all along.
	if kindsChanged || !slices.Equal(previous.All(), policies.All()) {
		s.reindex()
	}
	if kindsChanged {
		s.relistForSettings(previous)
	}
	optedOut := false
	for _, name := range namespaces {
		was, is := previous.Namespace(name).Mode > config.Off, policies.Namespace(name).Mode > config.Off
		if is && !was {
			s.relistForOptIn(name)
		}
		optedOut = optedOut || was && !is
	}
	if kindsChanged || optedOut {
		s.evict()
	}
}

// evict forgets the objects that the settings no longer concern. None has changed, so nobody is told.
func (s *Tables) evict() {
	for _, t := range s.tables {
		for _, m := range t.objects {
			if !t.admit(m) {
				t.forget(m)
			}
		}
	}
}

// Object returns a cached object.
func (s *Tables) Object(uid types.UID) (*object.Meta, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.byUID.get(string(uid))
}

// At returns the object that has a key, or nil if none is cached.
func (s *Tables) At(key object.Key) *object.Meta {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if t := s.tables[key.Kind]; t != nil {
		return t.objects[key.Digest()]
	}
	return nil
}

// Objects returns the cached objects that match. match runs under the lock.
func (s *Tables) Objects(match func(*object.Meta) bool) []*object.Meta {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var found []*object.Meta
	for _, m := range s.byUID.all() {
		if match(m) {
			found = append(found, m)
		}
	}
	return found
}

// OfKind visits a kind's cached objects under the lock, until visit returns false.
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

// NotSynced lists the resources of which the cache may lack an object, and that are still worth waiting for.
func (s *Tables) NotSynced(resources []*object.Resource) []string {
	return s.notSynced(resources, func(relistRequest) bool { return true })
}

// NotSyncedFor is NotSynced for one owner's dependents, so that no other kind's or namespace's relist delays it.
func (s *Tables) NotSyncedFor(owner *object.Meta, resources []*object.Resource) []string {
	return s.notSynced(resources, func(r relistRequest) bool {
		return r.concerns(owner.Resource.GroupKind(), owner.Namespace)
	})
}

func (s *Tables) notSynced(resources []*object.Resource, counts func(relistRequest) bool) []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var names []string
	for _, resource := range resources {
		t := s.tables[resource.GroupKind()]
		if t == nil || (!t.synced || t.awaitsRelist(counts)) && !t.keepsFailing() {
			names = append(names, resource.String())
		}
	}
	slices.Sort(names)
	return names
}

// HasSynced reports whether a kind's owners have been read.
func (s *Tables) HasSynced(kind schema.GroupKind) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	t := s.tables[kind]
	return t != nil && t.owners && t.synced
}

// Forbidden reports whether Sexton lacks the right to watch a kind.
func (s *Tables) Forbidden(kind schema.GroupKind) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	t := s.tables[kind]
	return t != nil && apierrors.IsForbidden(t.err)
}

// FinalizerUse is what a kind's owners have shown since their watch began.
// Until they are listed, any may have a finalizer.
func (s *Tables) FinalizerUse(kind schema.GroupKind) link.FinalizerUse {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if t := s.tables[kind]; t != nil && t.synced {
		return t.finalizerUse
	}
	return link.SomeFinalizers
}
