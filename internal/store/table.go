package store

import (
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// A table holds the objects of one kind, and is the sink of their reflector. The lock of Tables guards it.
type table struct {
	tables *Tables
	kind   schema.GroupKind
	role
	objects map[object.Digest]*object.Meta
	// finalizerUse only grows, so that one owner's coming and going does not change all the others.
	finalizerUse link.FinalizerUse

	synced       bool
	err          error
	failingSince time.Time
	// onError is told of the first error of each sort in a row, and of nil when the errors end.
	onError func(error)

	// requests are those that no list has begun to answer.
	requests  sets.Set[relistRequest]
	listing   *listing
	relistDue signal
}

// A role says what a table holds.
type role struct {
	// owners is true if the kind is served, so that deletions are remembered.
	owners bool
	// selective is true if the table holds only objects with evidence.
	selective bool
	// narrow is true if, of those, it holds only objects that reference a custom resource.
	narrow bool
	// mentioned is true if it also holds the objects that a stored one names.
	mentioned bool
}

// A change is reported once the lock is released.
type change struct{ before, after *object.Meta }

// table returns a kind's table, which it makes if need be. It needs the lock.
func (s *Tables) table(kind schema.GroupKind) *table {
	if s.tables[kind] == nil {
		s.tables[kind] = &table{
			tables:    s,
			kind:      kind,
			objects:   map[object.Digest]*object.Meta{},
			requests:  sets.New[relistRequest](),
			relistDue: newSignal(),
		}
	}
	return s.tables[kind]
}

// tableToFill returns a table that holds whatever a single list gives it.
func (s *Tables) tableToFill(kind schema.GroupKind, owners bool) *table {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.table(kind)
	t.role = role{owners: owners}
	return t
}

// tableToWatch prepares a table for a new watch.
func (s *Tables) tableToWatch(kind schema.GroupKind, role role, onError func(*table, error)) *table {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.table(kind)
	t.role = role
	t.finalizerUse = link.NoFinalizers
	t.synced = false
	t.err = nil
	t.onError = func(err error) { onError(t, err) }
	return t
}

// drop forgets a kind. Its objects were not deleted, so nobody is told.
func (s *Tables) drop(kind schema.GroupKind) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.tables[kind]
	for _, m := range t.objects {
		t.forget(m)
	}
	delete(s.tables, kind)
	s.relisting.Delete(t)
	s.showVersions()
}

// update calls apply under the lock, and then tells the listener.
func (t *table) update(apply func() []change) {
	locked := func() []change {
		t.tables.mu.Lock()
		defer t.tables.mu.Unlock()
		return apply()
	}
	for _, c := range locked() {
		t.tables.changed(c.before, c.after)
	}
}

func (t *table) put(m *object.Meta) {
	t.update(func() []change {
		held := t.noteEvent(m)
		if t.selective && held != nil && isOlder(m.ResourceVersion, held.ResourceVersion) {
			return nil // A relist has been ahead of the watch.
		}
		return t.insert(m, true)
	})
}

func (t *table) remove(m *object.Meta) {
	t.update(func() []change {
		last := t.noteEvent(m)
		if last == nil || last.UID != m.UID {
			return nil
		}
		// Orphaning takes a finalizer, so an owner that goes in one step was not orphaned.
		if t.owners && !last.Terminating() && !m.HasFinalizer(metav1.FinalizerOrphanDependents) {
			t.tables.seen[last.UID] = v1alpha1.PropagationCascade
		}
		return []change{t.went(last, true)}
	})
}

// noteEvent tells a running relist of a watch event, and returns what the table holds under the object's name.
func (t *table) noteEvent(m *object.Meta) *object.Meta {
	key := m.Key().Digest()
	if t.listing != nil && t.listing.watched != nil {
		t.listing.watched.Insert(key)
	}
	return t.objects[key]
}

func (t *table) beginList() (accept func(*object.Meta) bool) {
	t.tables.mu.Lock()
	defer t.tables.mu.Unlock()
	t.takeRequests()
	return func(m *object.Meta) bool {
		t.tables.mu.Lock()
		defer t.tables.mu.Unlock()
		// An object that is held must reach replace, or the loss of its evidence would look like its deletion.
		return t.admit(m) || t.objects[m.Key().Digest()] != nil
	}
}

func (t *table) replace(items []*object.Meta) {
	var ended *listing
	t.update(func() (changes []change) {
		for _, m := range t.objects {
			// In the gap before this list, a second DELETE may have asked to orphan.
			if t.tables.seen[m.UID] == v1alpha1.PropagationCascade {
				delete(t.tables.seen, m.UID)
			}
		}
		for _, m := range items {
			changes = append(changes, t.insert(m, false)...)
		}
		listed := sets.New(items...)
		for _, m := range t.objects {
			if !listed.Has(m) {
				changes = append(changes, t.went(m, false))
			}
		}
		t.synced = true
		ended = t.listing
		return changes
	})
	t.endListing(ended)
}

// vanish empties the table of a kind whose CRD has gone. If the CRD's finalizer was
// forced, objects that were living, or held by an operator, come back with the next install.
func (t *table) vanish() {
	t.update(func() (changes []change) {
		for _, m := range t.objects {
			if m.Terminating() && len(config.OperatorFinalizers(m)) == 0 {
				changes = append(changes, t.went(m, false))
			} else {
				t.forget(m)
			}
		}
		t.synced = true
		return changes
	})
}

// insert takes in a version of an object. watched says that no earlier version was missed.
func (t *table) insert(m *object.Meta, watched bool) (changes []change) {
	key := m.Key().Digest()
	before := t.objects[key]
	if before != nil && before.UID != m.UID {
		changes = append(changes, t.went(before, false))
		before = nil
	}

	admitted := t.admit(m)
	switch {
	case admitted:
		t.objects[key] = m
		t.tables.byUID.items.Update(string(m.UID), m)
		t.finalizerUse = max(t.finalizerUse, link.FinalizerUseOf(m))
		t.tables.noteNamedKinds(m)
	case before != nil:
		t.forget(before) // The listener still hears of a new version, and not of a deletion.
	default:
		return changes
	}
	if t.owners {
		t.ownerChanged(before, m, watched)
	} else if admitted {
		t.tables.relistForNeeds(before, m)
	}
	return append(changes, change{before, m})
}

func (t *table) ownerChanged(before, owner *object.Meta, watched bool) {
	s := t.tables
	switch {
	case !owner.Terminating():
	case owner.HasFinalizer(metav1.FinalizerOrphanDependents):
		s.seen[owner.UID] = v1alpha1.PropagationOrphan
	case watched && before != nil && !before.Terminating():
		s.seen[owner.UID] = v1alpha1.PropagationCascade
	}

	// Before the first list, the table may have held the object only as somebody's dependent.
	if before == nil || !t.synced {
		s.relistForOwner(owner)
		s.relistForNeeds(nil, owner)
	} else {
		s.relistForNeeds(before, owner)
	}
}

// went forgets an object that went. watched says that m is known to be its last version.
func (t *table) went(m *object.Meta, watched bool) change {
	if t.owners {
		last := *m
		if !watched {
			last.FalseKeepIf = ""
		}
		t.tables.departures.add(&last, t.tables.seen[m.UID], t.tables.policies)
	}
	t.forget(m)
	return change{before: m}
}

func (t *table) forget(m *object.Meta) {
	delete(t.objects, m.Key().Digest())
	delete(t.tables.seen, m.UID)
	t.tables.byUID.items.Delete(string(m.UID))
}

func (t *table) setError(err error) { //nolint:unused // Called through the generic sink.
	s := t.tables
	s.mu.Lock()
	isNews := isOtherFailure(t.err, err) || apierrors.IsNotFound(err)
	if t.err == nil {
		t.failingSince = s.clock.Now()
	}
	t.err = err
	onError := t.onError
	s.showVersions()
	s.mu.Unlock()
	if isNews && onError != nil {
		onError(err)
	}
}

// keepsFailing reports whether the API server keeps refusing this one resource, which must not hold up the rest.
func (t *table) keepsFailing() bool {
	const patience = 3 * time.Second
	if apierrors.IsForbidden(t.err) || apierrors.IsMethodNotSupported(t.err) {
		return true
	}
	broken := apierrors.IsNotFound(t.err) ||
		apierrors.IsServiceUnavailable(t.err) ||
		apierrors.IsInternalError(t.err) ||
		apierrors.IsStoreReadError(t.err) ||
		kube.IsConversionFailure(t.err)
	return broken && t.tables.clock.Since(t.failingSince) > patience
}
