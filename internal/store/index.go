package store

import (
	"cmp"
	"slices"
	"strconv"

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

func indexValues(m *object.Meta, policies *config.Set) []string {
	var values []string
	for _, ref := range m.References {
		values = append(values, ownerUID(ref.UID))
	}
	for _, l := range link.Of(m) {
		values = append(values, ownerUID(l.Owner), ownerKey(l.Key))
	}
	for _, needed := range neededBy(m, policies) {
		values = append(values, neededKey(needed))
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

func neededBy(m *object.Meta, policies *config.Set) []object.Key {
	if p := policies.Kind(m.Resource.GroupKind()); p != nil && p.Mode > config.Off {
		return p.NeededBy(m)
	}
	return nil
}

// reindex builds the index again for the present settings. It needs the lock.
func (s *Tables) reindex() {
	policies := s.policies
	s.byUID = newIndexer(func(m *object.Meta) []string { return indexValues(m, policies) })
	for _, t := range s.tables {
		for _, m := range t.objects {
			s.byUID.items.Add(string(m.UID), m)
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

// Needing returns the cached owners whose needs name an object, by name.
func (s *Tables) Needing(key object.Key) []*object.Meta {
	s.mu.RLock()
	defer s.mu.RUnlock()
	owners := s.byUID.byIndex(neededKey(key))
	slices.SortFunc(owners, func(a, b *object.Meta) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.UID, b.UID))
	})
	return owners
}

// NeededBy returns the cached objects that an owner's needs name.
func (c *Cache) NeededBy(owner *object.Meta) []*object.Meta {
	var needed []*object.Meta
	for _, key := range neededBy(owner, c.current.Load()) {
		if m := c.At(key); m != nil {
			needed = append(needed, m)
		}
	}
	return needed
}
