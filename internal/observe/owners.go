package observe

import (
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

// Owner returns an owner that is cached, that was seen going, or that went
// while nobody watched and left an open record or a witness.
func (o *Observer) Owner(uid types.UID) (link.Owner, bool) {
	if owner, _, found := o.objects.owner(uid); found {
		return owner, true
	}
	owner, found := o.traced(uid)
	if !found || !o.objects.listed(owner.Resource.GroupKind()) {
		return link.Owner{}, false
	}
	// A record has the owner's manifest only if Sexton read the owner itself.
	record, recorded := o.records.get(uid)
	return link.Owner{Meta: deletedBy(owner, time.Now()), Gone: true, Witnessed: !recorded || record.Spec.Manifest == nil}, true
}

// traced returns the owner that a record or a witness names, which may still exist.
func (o *Observer) traced(uid types.UID) (*object.Meta, bool) {
	if record, found := o.records.get(uid); found && open(record) {
		if p := o.Policies().Named(record.Spec.CRD); p != nil {
			id := record.Spec.Owner
			return &object.Meta{Resource: p.Resource, Namespace: id.Namespace, Name: id.Name, UID: uid, Deleted: record.Spec.DeletedAt.Time}, true
		}
	}
	for _, witness := range o.witnesses.of(uid) {
		if owner, placed := o.witnessedOwner(witness); placed && (plan.Witness{Meta: witness}).Sealed() {
			return owner, true
		}
	}
	return nil, false
}

// Known lists the UID of every owner of a kind that Owner may return.
func (o *Observer) Known(p *policy.Policy) []types.UID {
	var uids []types.UID
	o.objects.ofKind(p.Resource.GroupKind(), func(m *object.Meta) bool {
		uids = append(uids, m.UID)
		return true
	})
	for _, record := range o.records.values() {
		if record.Spec.CRD == p.Name() && open(record) {
			uids = append(uids, record.Spec.Owner.UID)
		}
	}
	for _, witness := range o.witnesses.values() {
		if owner, ok := o.witnessedOwner(witness); ok && owner.Resource.String() == p.Name() {
			uids = append(uids, owner.UID)
		}
	}
	return uids
}

// Listed reports whether a kind's owners have been read.
func (o *Observer) Listed(p *policy.Policy) bool { return o.objects.listed(p.Resource.GroupKind()) }

// Recalls reports whether Owner has all that it needs to know the owners of an
// object's links. Until then, one that orphaned the object is as unknown as one from a backup.
func (o *Observer) Recalls(m *object.Meta) bool {
	return !slices.ContainsFunc(link.Of(m), func(l link.Link) bool {
		p := o.Policies().Digested(l.Kind)
		return p != nil && p.Stance > policy.Off && !p.Gone && (!o.Listed(p) || !o.tracesListed())
	})
}

// tracesListed reports whether the records and the witnesses have been read, or never will be.
func (o *Observer) tracesListed() bool {
	for _, state := range []func() (bool, error){o.records.state, o.witnesses.state} {
		if listed, err := state(); !listed && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
			return false
		}
	}
	return true
}

// CachedOwners returns what the caches hold of an object's owners.
func (o *Observer) CachedOwners(wanted link.Lookups, policies *policy.Set) link.Owners {
	var owners link.Owners
	add := func(found ...link.Owner) {
		for _, owner := range found {
			if owner.Meta != nil && !slices.ContainsFunc(owners, func(other link.Owner) bool { return other.UID == owner.UID }) {
				owners = append(owners, owner)
			}
		}
	}
	for _, claim := range wanted.Claims {
		add(o.objects.named(claim.Owner.Kind, claim.Owner.Digest())...)
	}
	for _, l := range wanted.Links {
		owner, _ := o.Owner(l.Owner)
		add(owner)
		if p := policies.Digested(l.Kind); p != nil {
			add(o.objects.named(p.Resource.GroupKind(), l.Key)...)
		}
	}
	for _, ref := range wanted.References {
		owner, _, _ := o.objects.owner(ref.UID)
		add(owner)
	}
	for _, key := range wanted.Sets {
		add(link.Owner{Meta: o.objects.withKey(key)})
	}
	return owners
}
