package controllers

import (
	"maps"
	"slices"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

// accounts is a set that nothing changes once it is stored.
type accounts map[policy.Account]bool

// guardedOperators lists the accounts that are declared, or noted on a cached owner.
// Until it has, every noted one counts as new, so none is missed.
func (c *Controllers) guardedOperators(policies *policy.Set) []policy.Account {
	c.guarded.Store(nil)
	found := accounts{}
	for _, p := range policies.Guarded() {
		for _, account := range p.Operators {
			found[account] = true
		}
		c.cache.OfKind(p.Resource.GroupKind(), func(owner *object.Meta) bool {
			for _, account := range plan.OperatorsOf(owner, p) {
				found[account] = true
			}
			return true
		})
	}
	c.guarded.Store(&found)
	return slices.Collect(maps.Keys(found))
}

// guardNewOperators widens the guard's scope when an owner names an account that is not in it.
// The scope narrows only when it is next made, since an account too many costs no more than a call.
func (c *Controllers) guardNewOperators(owner *object.Meta) {
	p := c.settings.Policies().Kind(owner.Resource.GroupKind())
	if p == nil || p.Mode == policy.Off || p.GuardOperator == policy.GuardOff || owner.Annotations[v1alpha1.AddedByKey] == "" {
		return
	}
	known := c.guarded.Load()
	if slices.ContainsFunc(plan.OperatorsOf(owner, p), func(account policy.Account) bool { return known == nil || !(*known)[account] }) {
		c.registration.Add(struct{}{})
	}
}
