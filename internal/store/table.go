package store

import (
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// A table is the part of the store that one feed fills. The store's lock guards it.
type table struct {
	store   *Tables
	objects map[object.Digest]*object.Meta
	shelf   shelf
	// owners is true if its kind is served, so that deletions are remembered.
	owners bool
	// finalizerUse only grows, so that one owner's coming and going does not change all the others.
	finalizerUse link.FinalizerUse

	listed       bool
	err          error
	failingSince time.Time
	// onError is told of the first error of each sort in a row, and of nil when they end.
	onError func(error)
}

// A change is reported once the lock is released.
type change struct{ before, after *object.Meta }

// table returns a kind's table, which it makes if need be.
func (s *Tables) table(kind schema.GroupKind, owners bool) *table {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.tables[kind]
	if t == nil {
		t = &table{store: s, objects: map[object.Digest]*object.Meta{}}
		t.shelf = shelf{objects: map[object.Digest]object.Packed{}, index: newIndex[object.Digest]()}
		s.tables[kind] = t
	}
	t.owners = owners
	return t
}

// drop forgets a kind. Its objects were not deleted, so nobody is told.
func (s *Tables) drop(kind schema.GroupKind) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, m := range s.tables[kind].objects {
		s.tables[kind].forget(key, m)
	}
	delete(s.tables, kind)
}

// restart prepares the table for a new feed.
func (t *table) restart(onError func(error)) {
	t.store.mu.Lock()
	defer t.store.mu.Unlock()
	t.listed, t.err, t.failingSince, t.onError = false, nil, time.Time{}, onError
	t.finalizerUse = link.NoFinalizers
}

func (t *table) update(apply func() []change) {
	t.store.mu.Lock()
	changes := apply()
	t.store.mu.Unlock()
	for _, c := range changes {
		t.store.changed(c.before, c.after)
	}
}

func (t *table) Put(m *object.Meta) {
	t.update(func() []change { return t.insert(nil, m, true) })
}

func (t *table) remove(m *object.Meta) {
	t.update(func() []change {
		key := m.Key().Digest()
		last := t.objects[key]
		if last == nil || last.UID != m.UID {
			return nil
		}
		// Orphaning takes a finalizer, so an owner that goes in one step was not orphaned.
		if t.owners && !last.Terminating() && !m.HasFinalizer(metav1.FinalizerOrphanDependents) {
			t.store.seen[last.UID] = v1alpha1.PropagationCascade
		}
		return []change{t.went(key, last, true)}
	})
}

func (t *table) list() (func(*object.Meta), func()) { return atOnce(t.replace) }

func (t *table) replace(items []*object.Meta) {
	t.update(func() (changes []change) {
		for _, m := range t.objects {
			// In the gap before this list, a second DELETE may have asked to orphan.
			if t.store.seen[m.UID] == v1alpha1.PropagationCascade {
				delete(t.store.seen, m.UID)
			}
		}
		listed := make(map[*object.Meta]bool, len(items))
		for _, m := range items {
			listed[m], changes = true, t.insert(changes, m, false)
		}
		for key, m := range t.objects {
			if !listed[m] {
				changes = append(changes, t.went(key, m, false))
			}
		}
		t.listed = true
		return changes
	})
}

// vanish empties the table of a kind whose CRD has gone. If its finalizer was
// forced, objects that were living, or held by an operator, come back with the next install.
func (t *table) vanish() {
	t.update(func() (changes []change) {
		for key, m := range t.objects {
			if m.Terminating() && len(config.OperatorFinalizers(m)) == 0 {
				changes = append(changes, t.went(key, m, false))
			} else {
				t.forget(key, m)
			}
		}
		t.listed = true
		return changes
	})
}

// insert stores m. watched says that no version of it was missed.
func (t *table) insert(changes []change, m *object.Meta, watched bool) []change {
	s, key := t.store, m.Key().Digest()
	changes, before := t.displace(changes, key, m)
	t.objects[key], s.byUID[m.UID] = m, m
	s.index.add(m, m, s.indexed)
	t.finalizerUse = max(t.finalizerUse, link.FinalizerUseOf(m))

	if t.owners && m.Terminating() {
		if m.HasFinalizer(metav1.FinalizerOrphanDependents) {
			s.seen[m.UID] = v1alpha1.PropagationOrphan
		} else if watched && before != nil && !before.Terminating() {
			s.seen[m.UID] = v1alpha1.PropagationCascade
		}
	}
	return append(changes, change{before, m})
}

// displace makes room for m, and returns its last version if there is one. A namesake has gone.
func (t *table) displace(changes []change, key object.Digest, m *object.Meta) ([]change, *object.Meta) {
	before := t.objects[key]
	switch {
	case before == nil:
		if before = t.shelf.take(key, t.store.indexed); before != nil && before.UID != m.UID {
			return append(changes, change{before: before}), nil
		}
	case before.UID != m.UID:
		return append(changes, t.went(key, before, false)), nil
	default:
		t.take(key, before)
	}
	return changes, before
}

// went forgets an object that went. watched says that m is known to be its last version.
func (t *table) went(key object.Digest, m *object.Meta, watched bool) change {
	if last := *m; t.owners {
		if !watched {
			last.FalseKeepIf = ""
		}
		t.store.went.add(&last, t.store.seen[m.UID], t.store.current)
	}
	t.forget(key, m)
	return change{before: m}
}

func (t *table) forget(key object.Digest, m *object.Meta) {
	t.take(key, m)
	delete(t.store.seen, m.UID)
}

func (t *table) take(key object.Digest, m *object.Meta) {
	t.store.index.remove(m, m, t.store.indexed)
	delete(t.objects, key)
	delete(t.store.byUID, m.UID)
}

func (t *table) failed(err error) { //nolint:unused // Called through the generic sink.
	t.store.mu.Lock()
	turned := (err == nil) != (t.err == nil) || apierrors.ReasonForError(err) != apierrors.ReasonForError(t.err) || apierrors.IsNotFound(err)
	if t.err == nil {
		t.failingSince = t.store.clock.Now()
	}
	t.err = err
	onError := t.onError
	t.store.mu.Unlock()
	if turned && onError != nil {
		onError(err)
	}
}

// NotSynced lists the resources that are still worth waiting for.
func (s *Tables) NotSynced(resources []*object.Resource) []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var names []string
	for _, resource := range resources {
		if t := s.tables[resource.GroupKind()]; t == nil || !t.listed && !t.hopeless() {
			names = append(names, resource.String())
		}
	}
	slices.Sort(names)
	return names
}

// hopeless reports whether the API server keeps refusing this one resource, which must not hold up the rest.
func (t *table) hopeless() bool {
	const patience = 3 * time.Second
	return apierrors.IsForbidden(t.err) || apierrors.IsMethodNotSupported(t.err) || t.store.clock.Since(t.failingSince) > patience &&
		(apierrors.IsNotFound(t.err) || apierrors.IsServiceUnavailable(t.err) || apierrors.IsInternalError(t.err) ||
			apierrors.IsStoreReadError(t.err) || kube.IsConversionFailure(t.err))
}

// Forbidden reports whether Sexton lacks the right to watch a kind.
func (s *Tables) Forbidden(kind schema.GroupKind) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	t := s.tables[kind]
	return t != nil && apierrors.IsForbidden(t.err)
}

// FinalizerUse is what a kind's owners have shown since its watch began. Until they are listed, any may have a finalizer.
func (s *Tables) FinalizerUse(kind schema.GroupKind) link.FinalizerUse {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if t := s.tables[kind]; t != nil && t.listed {
		return t.finalizerUse
	}
	return link.SomeFinalizers
}

// HasSynced reports whether a kind's owners have been read.
func (s *Tables) HasSynced(kind schema.GroupKind) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	t := s.tables[kind]
	return t != nil && t.owners && t.listed
}
