package store

import (
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// The index finds an object by what the object points at. These are the index values.

func ownerUID(uid types.UID) string { return string(uid) }

func ownerKey(key object.Digest) string { return "key/" + strconv.FormatUint(uint64(key), 16) }

// ownerName is for a rule's hint, and leaves the kind out. A pattern such as {name}-*
// matches most names, and an object must not cost an entry for each kind that has one.
func ownerName(namespace, name string) string { return "name/" + namespace + "/" + name }

func neededKey(key object.Key) string { return "needs/" + key.String() }

// namedFromOutside finds the objects that name something in a namespace other than their own.
func namedFromOutside(namespace string) string { return "into/" + namespace }

func finalizedIn(namespace string) string { return "finalized/" + namespace }

func notingAccountIn(namespace string) string { return "noted/" + namespace }

func indexValues(m *object.Meta, policies *config.Set) []string {
	var values []string
	for _, ref := range m.References {
		values = append(values, ownerUID(ref.UID))
	}
	for _, l := range link.Of(m) {
		values = append(values, ownerUID(l.Owner), ownerKey(l.Key))
	}
	for _, named := range policies.NamedBy(m) {
		values = append(values, neededKey(named))
		if named.Namespace != m.Namespace {
			values = append(values, namedFromOutside(named.Namespace))
		}
	}
	if policies.Kind(m.Resource.GroupKind()) != nil && len(config.OperatorFinalizers(m)) > 0 {
		values = append(values, finalizedIn(m.Namespace))
		for _, account := range link.NotedAccounts(m) {
			values = append(values, notingAccountIn(account.Namespace))
		}
	}
	for _, hint := range link.OwnerHints(m, policies) {
		if hint.Evidence == v1alpha1.EvidenceRule {
			values = append(values, ownerName(hint.Owner.Namespace, hint.Owner.Name))
		} else {
			values = append(values, ownerKey(hint.Owner.Digest()))
		}
	}
	return values
}

// reindex builds the index again for the present settings. It needs the lock.
func (s *Tables) reindex() {
	policies := s.policies
	s.namedKinds.Clear()
	s.byUID = newIndexer(func(m *object.Meta) []string { return indexValues(m, policies) })
	for _, t := range s.tables {
		for _, m := range t.objects {
			s.byUID.items.Add(string(m.UID), m)
			s.noteNamedKinds(m)
		}
	}
}

// Candidates returns the cached objects that may be an owner's dependents.
func (s *Tables) Candidates(owner *object.Meta) []*object.Meta {
	s.mu.RLock()
	defer s.mu.RUnlock()
	key := owner.Key()
	namesOwner := func(hint link.OwnerHint) bool { return hint.Owner == key }

	found := sets.New(s.byUID.byIndex(ownerUID(owner.UID))...)
	found.Insert(s.byUID.byIndex(ownerKey(key.Digest()))...)
	for _, m := range s.byUID.byIndex(ownerName(owner.Namespace, owner.Name)) {
		if !found.Has(m) && slices.ContainsFunc(link.OwnerHints(m, s.policies), namesOwner) {
			found.Insert(m)
		}
	}
	return found.UnsortedList()
}

// Naming returns the cached objects that name an object.
func (s *Tables) Naming(key object.Key) []*object.Meta { return s.indexed(neededKey(key)) }

// NamingFromOutside returns the cached objects that name something in a namespace, and are not in it.
func (s *Tables) NamingFromOutside(namespace string) []*object.Meta {
	return s.indexed(namedFromOutside(namespace))
}

// FinalizedIn returns a namespace's cached custom resources that have somebody else's finalizer.
func (s *Tables) FinalizedIn(namespace string) []*object.Meta {
	return s.indexed(finalizedIn(namespace))
}

// NotingAccountIn returns the cached owners to which an account of a namespace has added a finalizer.
func (s *Tables) NotingAccountIn(namespace string) []*object.Meta {
	return s.indexed(notingAccountIn(namespace))
}

func (s *Tables) indexed(value string) []*object.Meta {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.byUID.byIndex(value)
}

// noteNamedKinds has the custom kinds watched that an object names, since those name others in turn.
// The set shrinks only with new settings, so that no watch comes and goes with one owner.
// It needs the lock.
func (s *Tables) noteNamedKinds(m *object.Meta) {
	for _, key := range s.policies.NamedBy(m) {
		if s.policies.Kind(key.Kind) != nil && !s.namedKinds.Has(key.Kind) {
			s.namedKinds.Insert(key.Kind)
			s.syncChanged.raise()
		}
	}
}

// NamedKindsSynced reports whether the custom resources that stored objects name have been read, or cannot be.
func (s *Tables) NamedKindsSynced() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for kind := range s.namedKinds {
		if s.policies.Gone(kind) {
			continue // It is not watched.
		}
		t := s.tables[kind]
		if t == nil || !t.owners && !t.mentioned {
			return false
		}
		if (!t.synced || s.relisting.Has(t)) && !t.keepsFailing() {
			return false
		}
	}
	return true
}

func (s *Tables) namedKindsSoFar() []schema.GroupKind {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.namedKinds.UnsortedList()
}
