package controllers

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

// objectChanged queues whatever a change to one object bears on. It runs for
// every event of every watch, so it reads nothing but the caches.
func (c *Controllers) objectChanged(before, after *object.Meta) {
	m := cmp.Or(after, before)
	policies := c.settings.Policies()
	if k := c.kinds.get(m.Resource.GroupKind()); k != nil {
		k.Add(m.UID)
		if before == nil || after != nil && changesLinks(before, after, policies) {
			c.relink(m)
		}
		c.makeWay(k, m.Resource.GroupKind())
	}

	if after != nil {
		c.guardNewOperators(after)
	}

	for _, version := range []*object.Meta{before, after} {
		if version == nil {
			continue
		}
		c.queueNeeds(version, policies)
		wanted := link.Wanted(version, nil, policies)
		owners := c.cache.CachedOwners(wanted, policies)
		// A living owner cares only about whether it needs a witness.
		byLabel := slices.ContainsFunc(wanted.Links, func(l link.Link) bool { return l.Form == link.ByLabel })
		for _, owner := range owners {
			if k := c.kinds.get(owner.Resource.GroupKind()); k != nil && (owner.Terminating() || byLabel) {
				k.Add(owner.UID)
			}
		}
		_, mistaken := policy.MistakeOn(version)
		if version == after && (len(owners) > 0 || link.Marked(after) || mistaken) {
			c.links.Add(after.Key())
		}
	}
}

// changesLinks reports whether a change to an owner bears on its dependents' links. The rule
// links a stored object only once the operator's field manager is known, and a pause rules out references.
func changesLinks(before, after *object.Meta, policies *policy.Set) bool {
	p := policies.Kind(after.Resource.GroupKind())
	_, wasPaused := p.PauseMark(before)
	_, paused := p.PauseMark(after)
	return paused != wasPaused || !slices.Equal(link.OperatorManagers(before), link.OperatorManagers(after))
}

// makeWay queues all owners of a kind whose operator has just shown that it may pass over those with Sexton's finalizer.
func (c *Controllers) makeWay(k *kind, gk schema.GroupKind) {
	addedFirst := c.cache.FinalizerUse(gk) == link.AddedFirst
	if known := k.makingWay.Swap(addedFirst); addedFirst && !known {
		c.cache.OfKind(gk, func(owner *object.Meta) bool {
			k.Add(owner.UID)
			return true
		})
	}
}

func (c *Controllers) relink(owner *object.Meta) {
	for _, m := range c.cache.Candidates(owner) {
		c.links.Add(m.Key())
	}
}

// rouse queues the resting deletions whose operator has changed, which no watch would tell.
func (c *Controllers) rouse(ctx context.Context) {
	c.every(ctx, plan.RestPoll, func(ctx context.Context) {
		for _, uid := range c.engine.Rouse(ctx) {
			c.ownerTouched(uid)
		}
	})
}

// ownerTouched queues the owner of a witness or a record that changed.
func (c *Controllers) ownerTouched(uid types.UID) {
	if owner, found := c.cache.Owner(uid); found {
		if k := c.kinds.get(owner.Resource.GroupKind()); k != nil {
			k.Add(uid)
		}
	}
}
