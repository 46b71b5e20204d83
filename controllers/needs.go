package controllers

import (
	"slices"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

// queueNeeds queues one version of an object if it is or was needed, and whatever it needs itself.
func (c *Controllers) queueNeeds(m *object.Meta, policies *policy.Set) {
	if m.HasFinalizer(v1alpha1.NeededFinalizer) || len(policies.Needing(m.Resource.GroupKind())) > 0 {
		c.needs.Add(m.Key())
	}
	for _, needed := range c.cache.NeededBy(m) {
		c.needs.Add(needed.Key())
	}
}

// revisitNeeds queues what a change in the settings of some kind may have made needed, or unneeded.
func (c *Controllers) revisitNeeds(policies *policy.Set) {
	for _, m := range c.cache.Objects(func(m *object.Meta) bool {
		p := policies.Kind(m.Resource.GroupKind())
		return m.HasFinalizer(v1alpha1.NeededFinalizer) || p != nil && len(p.Needs) > 0
	}) {
		c.queueNeeds(m, policies)
	}
	for _, resource := range policy.BuiltinNeeds {
		c.queueStray(stray{neededIn: *resource})
	}
}

// watched reports whether some kind has every object of a built-in resource watched, which then needs no sweep.
func watched(resource *object.Resource, policies *policy.Set) bool {
	kind := resource.GroupKind()
	return len(policies.Needing(kind)) > 0 || slices.ContainsFunc(policies.Active(), func(p *policy.Policy) bool { return !p.Gone && p.Covers(kind) })
}
