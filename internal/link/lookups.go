package link

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// Owner is a custom resource that some evidence points at.
type Owner struct {
	*object.Meta
	// Gone is true of an owner that Sexton saw being deleted. Its Deleted is always set.
	Gone bool
	// GoneAt is when Sexton saw it go, if it did.
	GoneAt time.Time
	// Orphaning is true if its deletion asked that the dependents stay.
	Orphaning bool
	// Settings are those under which Sexton saw it go, if it did.
	Settings *config.Set
	// Witnessed is true if the owner is known only from its witness, which anybody who may create a Lease can forge.
	Witnessed bool
}

// mayAdopt reports whether a name is enough to tie an object to the owner. An owner that was restored from its record
// is only there to be deleted. An object that is older, or that comes from a backup, may be what the first
// deletion kept.
func (o Owner) mayAdopt(m *object.Meta) bool {
	if o.RestoredFrom() == "" {
		return true
	}
	younger := m.Created.IsZero() || m.Created.After(o.Created)
	return younger && !Marked(m)
}

// Owners is what was found for an object's evidence. For a PersistentVolumeClaim
// that includes the StatefulSets that it may belong to instead.
type Owners []Owner

func (owners Owners) find(match func(Owner) bool) (Owner, bool) {
	if i := slices.IndexFunc(owners, match); i >= 0 {
		return owners[i], true
	}
	return Owner{}, false
}

func (owners Owners) withUID(uid types.UID) (Owner, bool) {
	return owners.find(func(o Owner) bool { return o.UID == uid })
}

// present finds the owner that has a key now.
func (owners Owners) present(key object.Digest) (Owner, bool) {
	return owners.find(func(o Owner) bool { return !o.Gone && o.Key().Digest() == key })
}

// Has reports whether one of the owners has a UID.
func (owners Owners) Has(uid types.UID) bool {
	_, found := owners.withUID(uid)
	return found
}

// AsGone is the owner once it is known to have gone. An owner that went in one step never had a deletion time,
// so at stands in for that.
func (o Owner) AsGone(at time.Time) Owner {
	o.Gone = true
	if !o.Terminating() {
		deleted := *o.Meta
		deleted.Deleted = at
		o.Meta = &deleted
	}
	return o
}

// Lookups are the owners that a decision about one object depends on.
type Lookups struct {
	Hints      []OwnerHint
	Links      []Link
	References []metav1.OwnerReference
	// StatefulSets are the StatefulSets whose PersistentVolumeClaim the object may be.
	StatefulSets []object.Key
}

// LookupsFor lists what must be looked up for Decide. write is nil for a stored object.
func LookupsFor(m *object.Meta, write *Write, policies *config.Set) Lookups {
	if write != nil && write.KeepsEvidence(m) {
		return Lookups{}
	}
	wanted := Lookups{Links: Of(m), References: m.References}
	if write != nil && write.Old != nil {
		wanted.Links = Of(write.Old)
	}
	_, kept := config.KeepMark(m)
	referencedOnly := referencesOptedIn(m.References, nil, policies) && len(linkLabels(m)) == 0
	if len(wanted.Links) == 0 && (kept || referencedOnly) {
		return wanted
	}
	wanted.Hints = OwnerHints(m, policies)
	if write != nil {
		// Another operator's rule may match too, and its kind may be slow or broken.
		wanted.Hints = slices.DeleteFunc(wanted.Hints, func(hint OwnerHint) bool {
			linked := slices.ContainsFunc(wanted.Links, func(l Link) bool { return l.Key == hint.Owner.Digest() })
			return hint.Evidence == v1alpha1.EvidenceRule && !linked && !write.createdByOperator(m, hint.Policy)
		})
	}
	wanted.StatefulSets = StatefulSetsOf(m, wanted.Hints)
	return wanted
}

// CandidateKinds lists the opted-in kinds that a reference may be meant for, although
// part of it is wrong.
func CandidateKinds(ref metav1.OwnerReference, policies *config.Set) []*config.Policy {
	kind := KindOf(ref)
	if p := policies.Kind(kind); p != nil {
		if p.Mode == config.Off || p.Gone {
			return nil
		}
		return []*config.Policy{p}
	}
	var suspects []*config.Policy
	for _, p := range policies.Active() {
		if !p.Gone && (p.Resource.Group == kind.Group || namesKind(p.Resource, ref.Kind)) {
			suspects = append(suspects, p)
		}
	}
	return suspects
}

// OtherOwners lists the other owners to which an object may belong instead of this one.
// There are none for an object that references the owner, or that has any link.
func OtherOwners(m *object.Meta, owner types.UID, policies *config.Set) Lookups {
	if _, referenced := m.ReferenceTo(owner); referenced || len(Of(m)) > 0 {
		return Lookups{}
	}
	hints := OwnerHints(m, policies)
	return Lookups{Hints: hints, StatefulSets: StatefulSetsOf(m, hints)}
}

// Unconfirmed lists the owners that must be read live before a write. A cached
// UID may belong to a deleted namesake, and the garbage collector deletes a
// dependent with a stale reference at once. Only a correct reference needs no read.
func Unconfirmed(m *object.Meta, wanted Lookups, cached Owners, policies *config.Set) map[object.Key]bool {
	keys := map[object.Key]bool{}
	for _, key := range wanted.StatefulSets {
		keys[key] = true
	}
	for _, hint := range wanted.Hints {
		keys[hint.Owner] = true
	}
	for _, owner := range cached {
		ref, referenced := m.ReferenceTo(owner.UID)
		p := policies.Kind(owner.Resource.GroupKind())
		correct := referenced && followable(m, ref, owner.Meta, p)
		if !owner.Gone && !correct {
			keys[owner.Key()] = true
		}
	}
	return keys
}
