package store

import (
	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// A shelf is the part of a table that holds packed objects, which most of a cluster's are. Sexton
// has nothing to do for one until an owner claims or needs it, so it is found by its key and its claims only.
type shelf struct {
	objects map[object.Digest]object.Packed
	index   index[object.Digest]
}

// An item is an object on its way from a watch: packed if it may be, and otherwise whole.
type item struct {
	whole  *object.Meta
	packed object.Packed
}

// itemOf leaves whole what is looked up by UID or searched for: owners, and whatever has a link or a mark.
func itemOf(m *object.Meta, policies *config.Set) item {
	_, paused := config.PauseMark(m)
	if len(m.References) == 0 && policies.Kind(m.Resource.GroupKind()) == nil && !paused && !link.Marked(m) {
		if packed, ok := object.Pack(m); ok {
			return item{packed: packed}
		}
	}
	return item{whole: m}
}

func (i item) meta() *object.Meta {
	if i.whole != nil {
		return i.whole
	}
	return i.packed.Unpack()
}

// shelving is the sink of a watch, which deals out its items between a table and that table's shelf.
type shelving struct{ *table }

func (s shelving) Put(i item) {
	if i.whole != nil {
		s.table.Put(i.whole)
		return
	}
	m := i.meta()
	s.update(func() []change { return s.shelve(m, i.packed) })
}

func (s shelving) remove(i item) {
	m := i.meta()
	s.table.remove(m)
	s.update(func() []change { return s.unshelve(m.Key().Digest()) })
}

// list shelves each packed object as it comes, so that a list costs no more memory than the shelf.
func (s shelving) list() (add func(item), done func()) {
	s.store.mu.RLock()
	unlisted := sets.KeySet(s.shelf.objects)
	s.store.mu.RUnlock()
	addWhole, replaceWhole := s.table.list()
	add = func(i item) {
		m := i.meta()
		if unlisted.Delete(m.Key().Digest()); i.whole != nil {
			addWhole(m)
		} else {
			s.update(func() []change { return s.shelve(m, i.packed) })
		}
	}
	return add, func() {
		for key := range unlisted {
			s.update(func() []change { return s.unshelve(key) })
		}
		replaceWhole()
	}
}

func (t *table) shelve(m *object.Meta, packed object.Packed) (changes []change) {
	key := m.Key().Digest()
	if t.shelf.objects[key] == packed {
		return nil
	}
	changes, before := t.displace(nil, key, m)
	t.shelf.objects[key] = packed
	t.shelf.index.add(key, m, t.store.indexed)
	return append(changes, change{before, m})
}

// unshelve forgets an object that went, if it is on the shelf.
func (t *table) unshelve(key object.Digest) []change {
	if m := t.shelf.take(key, t.store.indexed); m != nil {
		return []change{{before: m}}
	}
	return nil
}

func (s *shelf) take(key object.Digest, indexed *config.Set) *object.Meta {
	m := s.get(key)
	if m != nil {
		delete(s.objects, key)
		s.index.remove(key, m, indexed)
	}
	return m
}

func (s *shelf) get(key object.Digest) *object.Meta {
	if packed, found := s.objects[key]; found {
		return packed.Unpack()
	}
	return nil
}

func (s *shelf) indexBy(policies *config.Set) {
	s.index = newIndex[object.Digest]()
	for key, packed := range s.objects {
		s.index.add(key, packed.Unpack(), policies)
	}
}

// Shelved returns the packed objects of some namespaces, which Objects leaves out.
func (s *Tables) Shelved(namespaces sets.Set[string]) (found []*object.Meta) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, t := range s.tables {
		for _, packed := range t.shelf.objects {
			if namespaces.Has(packed.Namespace()) {
				found = append(found, packed.Unpack())
			}
		}
	}
	return found
}
