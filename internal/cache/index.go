package cache

import (
	"hash/maphash"
	"iter"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

// An index finds the objects that point at an owner, by its UID or its key.
// A collision only adds a candidate, whose evidence is weighed like any other's.
type index map[object.Digest]bucket

// Most buckets hold one object, and that should not cost a map.
type bucket struct {
	one  *object.Meta
	many map[*object.Meta]struct{}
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

func pointers(m *object.Meta, policies *policy.Set) iter.Seq[object.Digest] {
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
		for _, claim := range link.Claims(m, policies) {
			if claim.Evidence == v1alpha1.EvidenceRule {
				claim.Owner = ofAnyKind(claim.Owner)
			}
			if !yield(claim.Owner.Digest()) {
				return
			}
		}
	}
}

func (x index) add(m *object.Meta, policies *policy.Set) {
	for digest := range pointers(m, policies) {
		switch b := x[digest]; {
		case b.one == m:
		case b.one == nil && b.many == nil:
			x[digest] = bucket{one: m}
		case b.many == nil:
			x[digest] = bucket{many: map[*object.Meta]struct{}{b.one: {}, m: {}}}
		default:
			b.many[m] = struct{}{}
		}
	}
}

func (x index) remove(m *object.Meta, policies *policy.Set) {
	for digest := range pointers(m, policies) {
		b := x[digest]
		if delete(b.many, m); b.one == m || b.one == nil && len(b.many) == 0 {
			delete(x, digest)
		}
	}
}

func (x index) pointingAt(owner *object.Meta, policies *policy.Set) []*object.Meta {
	var found []*object.Meta
	seen, key := map[*object.Meta]bool{}, owner.Key()
	for _, m := range slices.Concat(x[uidDigest(owner.UID)].all(), x[key.Digest()].all()) {
		if !seen[m] {
			seen[m], found = true, append(found, m)
		}
	}
	for _, m := range x[ofAnyKind(key).Digest()].all() {
		if !seen[m] && slices.ContainsFunc(link.Claims(m, policies), func(c link.Claim) bool { return c.Owner == key }) {
			found = append(found, m)
		}
	}
	return found
}

func (b bucket) all() []*object.Meta {
	if b.one != nil {
		return []*object.Meta{b.one}
	}
	return slices.Collect(maps.Keys(b.many))
}
