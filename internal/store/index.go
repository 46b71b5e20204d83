package store

import (
	"hash/maphash"
	"iter"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// An index finds the objects that point at an owner, by its UID or its key.
// A collision only adds a candidate, whose evidence is weighed like any other's.
type index[H comparable] struct {
	// Most digests have one object, and that should not cost a set.
	one  map[object.Digest]H
	many map[object.Digest]sets.Set[H]
}

func newIndex[H comparable]() index[H] {
	return index[H]{one: map[object.Digest]H{}, many: map[object.Digest]sets.Set[H]{}}
}

var uidSeed = maphash.MakeSeed()

func uidDigest(uid types.UID) object.Digest {
	return object.Digest(maphash.String(uidSeed, string(uid)))
}

// ofAnyKind is the key under which a rule's claim is indexed. A pattern such as
// {name}-* matches most names, and an object must not cost an entry for each kind that has one.
func ofAnyKind(owner object.Key) object.Key {
	return object.Key{Namespace: owner.Namespace, Name: owner.Name}
}

func pointers(m *object.Meta, policies *config.Set) iter.Seq[object.Digest] {
	return func(yield func(object.Digest) bool) {
		for _, ref := range m.References {
			if !yield(uidDigest(ref.UID)) {
				return
			}
		}
		for _, l := range link.Of(m) {
			if !yield(uidDigest(l.Owner)) || !yield(l.Key) {
				return
			}
		}
		for _, needed := range neededBy(m, policies) {
			if !yield(needDigest(needed)) {
				return
			}
		}
		for _, claim := range link.OwnerHints(m, policies) {
			if claim.Evidence == v1alpha1.EvidenceRule {
				claim.Owner = ofAnyKind(claim.Owner)
			}
			if !yield(claim.Owner.Digest()) {
				return
			}
		}
	}
}

// add enters an object under a handle, by which the caller finds it again.
func (x index[H]) add(handle H, m *object.Meta, policies *config.Set) {
	for digest := range pointers(m, policies) {
		if many := x.many[digest]; many != nil {
			many.Insert(handle)
		} else if other, taken := x.one[digest]; taken && other != handle {
			x.many[digest] = sets.New(other, handle)
			delete(x.one, digest)
		} else {
			x.one[digest] = handle
		}
	}
}

func (x index[H]) remove(handle H, m *object.Meta, policies *config.Set) {
	for digest := range pointers(m, policies) {
		if x.one[digest] == handle {
			delete(x.one, digest)
		}
		if x.many[digest].Delete(handle).Len() == 0 {
			delete(x.many, digest)
		}
	}
}

func (x index[H]) at(digest object.Digest) []H {
	if handle, found := x.one[digest]; found {
		return []H{handle}
	}
	return x.many[digest].UnsortedList()
}

// pointingAt finds an owner's candidates. get turns a handle into its object.
func (x index[H]) pointingAt(owner *object.Meta, policies *config.Set, get func(H) *object.Meta) (found []*object.Meta) {
	if len(x.one)+len(x.many) == 0 {
		return nil
	}
	seen, key := sets.New[H](), owner.Key()
	for _, handle := range slices.Concat(x.at(uidDigest(owner.UID)), x.at(key.Digest())) {
		if !seen.Has(handle) {
			seen.Insert(handle)
			found = append(found, get(handle))
		}
	}
	for _, handle := range x.at(ofAnyKind(key).Digest()) {
		if m := get(handle); !seen.Has(handle) && slices.ContainsFunc(link.OwnerHints(m, policies), func(c link.OwnerHint) bool { return c.Owner == key }) {
			found = append(found, m)
		}
	}
	return found
}
