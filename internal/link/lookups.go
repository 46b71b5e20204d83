package link

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// OtherOwners lists the owners that may have a better claim to an object than one owner has.
// An object that references the owner, or has any link, is past that question.
func OtherOwners(m *object.Meta, owner types.UID, policies *config.Set) Lookups {
	if _, referenced := m.ReferenceTo(owner); referenced || len(Of(m)) > 0 {
		return Lookups{}
	}
	claims := OwnerHints(m, policies)
	return Lookups{Hints: claims, Sets: SetsOf(m, claims)}
}

// Unconfirmed lists the owners that must be read live before a write. A cached
// UID may belong to a deleted namesake, and the garbage collector deletes a
// dependent with a stale reference at once. Only a correct reference needs no read.
func Unconfirmed(m *object.Meta, wanted Lookups, cached Owners, policies *config.Set) map[object.Key]bool {
	keys := map[object.Key]bool{}
	for _, key := range wanted.Sets {
		keys[key] = true
	}
	for _, claim := range wanted.Hints {
		keys[claim.Owner] = true
	}
	for _, owner := range cached {
		ref, referenced := m.ReferenceTo(owner.UID)
		correct := referenced && Legal(m, owner.Meta) && Wellformed(ref, owner.Meta, policies.Kind(owner.Resource.GroupKind()))
		if !owner.Gone && !correct {
			keys[owner.Key()] = true
		}
	}
	return keys
}

// OtherLink returns another owner to which only a link ties an object. It
// always counts: that owner's own sweep takes it off, and the last one deletes.
func OtherLink(m *object.Meta, owner types.UID) (types.UID, bool) {
	for _, l := range Of(m) {
		if _, referenced := m.ReferenceTo(l.Owner); l.Owner != owner && !referenced {
			return l.Owner, true
		}
	}
	return "", false
}

// LabelledFor reports whether an object has a link by label to an owner.
func LabelledFor(m *object.Meta, owner types.UID) bool {
	return slices.ContainsFunc(Of(m), func(l Link) bool { return l.Owner == owner && l.Form == ByLabel })
}

// Has reports whether one of the owners has a UID.
func (owners Owners) Has(uid types.UID) bool {
	_, found := owners.withUID(uid)
	return found
}

// AsGone is the owner once it is known to have gone. One that went in one step never had a deletion time, and gets at.
func (o Owner) AsGone(at time.Time) Owner {
	if o.Gone = true; !o.Terminating() {
		deleted := *o.Meta
		deleted.Deleted, o.Meta = at, &deleted
	}
	return o
}
