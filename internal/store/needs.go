package store

import (
	"cmp"
	"slices"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// needDigest is where the index has the owners that need an object, apart from that object's own dependents.
func needDigest(needed object.Key) object.Digest { return ^needed.Digest() }

func neededBy(m *object.Meta, policies *config.Set) []object.Key {
	if p := policies.Kind(m.Resource.GroupKind()); p != nil && p.Mode > config.Off {
		return p.NeededBy(m)
	}
	return nil
}

// Needing returns the cached owners whose needs name an object, by name.
func (s *Tables) Needing(key object.Key) []*object.Meta {
	s.mu.RLock()
	defer s.mu.RUnlock()
	owners := slices.DeleteFunc(s.index.at(needDigest(key)), func(m *object.Meta) bool { return !slices.Contains(neededBy(m, s.indexed), key) })
	slices.SortFunc(owners, func(a, b *object.Meta) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.UID, b.UID)) })
	return owners
}

// NeededBy returns the cached objects that an owner's needs name.
func (c *Cache) NeededBy(owner *object.Meta) (needed []*object.Meta) {
	for _, key := range neededBy(owner, c.policies.Load()) {
		if m := c.At(key); m != nil {
			needed = append(needed, m)
		}
	}
	return needed
}
