package store

import (
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// Owner returns an owner that is cached, that was seen going, or that went
// while nobody watched and left an open record or a witness.
func (c *Cache) Owner(uid types.UID) (link.Owner, bool) {
	if owner, _, found := c.Watched(uid); found {
		return c.withWitness(owner), true
	}
	owner, found := c.traced(uid)
	if !found || !c.HasSynced(owner.Resource.GroupKind()) {
		return link.Owner{}, false
	}
	// The first list may have come in since the first look.
	if listed, _, found := c.Watched(uid); found {
		return c.withWitness(listed), true
	}
	record, recorded := c.records.get(string(uid))
	gone := link.Owner{Meta: owner, Witnessed: !recorded || !record.Spec.OwnerRead}.AsGone(c.clock.Now())
	return c.withWitness(gone), true
}

// withWitness adds an orphan request that only a gone owner's witness shows, so that no namesake adopts the orphans.
func (c *Cache) withWitness(owner link.Owner) link.Owner {
	if !owner.Gone {
		return owner
	}
	if witness := (link.Witness{Meta: c.Witness(owner.Meta)}); witness.Sealed() {
		_, attached := witness.ReferenceTo(owner.UID)
		owner.Orphaning = owner.Orphaning || !attached
	}
	return owner
}

// traced returns the owner that a record or a witness names, which may still exist.
func (c *Cache) traced(uid types.UID) (*object.Meta, bool) {
	if record, found := c.records.get(string(uid)); found && isOpen(record) {
		if p := c.current.Load().Named(record.Spec.CRD); p != nil {
			id := record.Spec.Owner
			return &object.Meta{
				Resource:  p.Resource,
				Namespace: id.Namespace,
				Name:      id.Name,
				UID:       uid,
				Deleted:   record.Spec.DeletedAt.Time,
			}, true
		}
	}
	for _, witness := range c.witnessesOf(uid) {
		owner, placed := link.WitnessedOwner(witness, c.current.Load())
		if placed && (link.Witness{Meta: witness}).Sealed() {
			return owner, true
		}
	}
	return nil, false
}

// Known lists the UID of every owner of a kind that is cached, or has an open record or a witness.
func (c *Cache) Known(p *config.Policy) []types.UID {
	var uids []types.UID
	c.OfKind(p.Resource.GroupKind(), func(m *object.Meta) bool {
		uids = append(uids, m.UID)
		return true
	})
	for _, record := range c.records.all() {
		if record.Spec.CRD == p.Name() && isOpen(record) {
			uids = append(uids, record.Spec.Owner.UID)
		}
	}
	for _, witness := range c.witnesses.all() {
		owner, placed := link.WitnessedOwner(witness, c.current.Load())
		if placed && owner.Resource.String() == p.Name() {
			uids = append(uids, owner.UID)
		}
	}
	return uids
}

// OwnersSynced reports whether Owner has all that it needs to know the owners of an
// object's links. Until then, an owner that orphaned the object is as unknown as one from a backup.
func (c *Cache) OwnersSynced(m *object.Meta) bool {
	return !slices.ContainsFunc(link.Of(m), func(l link.Link) bool {
		p := c.current.Load().KindByDigest(l.Kind)
		optedIn := p != nil && p.Mode > config.Off && !p.Gone
		return optedIn && (!c.HasSynced(p.Resource.GroupKind()) || !c.RecordsAndWitnessesSynced())
	})
}

// RecordsAndWitnessesSynced reports whether the records and the witnesses have been read, or never will be.
func (c *Cache) RecordsAndWitnessesSynced() bool {
	for _, state := range []func() (bool, error){c.records.state, c.witnesses.state} {
		if synced, err := state(); !synced && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
			return false
		}
	}
	return true
}

// CachedOwners returns what the caches hold of an object's owners.
func (c *Cache) CachedOwners(wanted link.Lookups, policies *config.Set) link.Owners {
	var owners link.Owners
	seen := sets.New[types.UID]()
	add := func(found ...link.Owner) {
		for _, owner := range found {
			if owner.Meta != nil && !seen.Has(owner.UID) {
				seen.Insert(owner.UID)
				owners = append(owners, c.withWitness(owner))
			}
		}
	}
	for _, hint := range wanted.Hints {
		add(c.Named(hint.Owner.Kind, hint.Owner.Digest())...)
	}
	for _, l := range wanted.Links {
		owner, _ := c.Owner(l.Owner)
		add(owner)
		if p := policies.KindByDigest(l.Kind); p != nil {
			add(c.Named(p.Resource.GroupKind(), l.Key)...)
		}
	}
	for _, ref := range wanted.References {
		owner, _, _ := c.Watched(ref.UID)
		add(owner)
	}
	for _, key := range wanted.StatefulSets {
		add(link.Owner{Meta: c.At(key)})
	}
	return owners
}

// Unfinished returns the names of the CRDs that have an open record or a witness,
// each with the summary of such a record if there is one.
func (c *Cache) Unfinished() map[string]*v1alpha1.Cleanup {
	crds := map[string]*v1alpha1.Cleanup{}
	for _, witness := range c.witnesses.all() {
		if owner, ok := link.WitnessedOwner(witness, c.current.Load()); ok {
			crds[owner.Resource.String()] = nil
		}
	}
	for _, record := range c.records.all() {
		if isOpen(record) && record.Spec.CRD != "" {
			crds[record.Spec.CRD] = record
		}
	}
	return crds
}
