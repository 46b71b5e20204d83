package controllers

import (
	"cmp"
	"context"
	"slices"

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
	if k := c.kinds.get(m.Resource.GroupKind()); k != nil {
		k.Add(m.UID)
		// The rule links a stored object only once the operator's field manager is known.
		if before == nil || after != nil && !slices.Equal(link.OperatorManagers(before), link.OperatorManagers(after)) {
			c.relink(m)
		}
	}

	if after != nil {
		c.guardNewOperators(after)
	}

	policies := c.settings.Policies()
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
