package config

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/internal/object"
)

// Reach lists the resources that may hold a kind's dependents. Once the CRD
// has gone the garbage collector can follow no reference to it, so from the
// start of its deletion until it is swept, that is every resource.
func (s *Set) Reach(p *Policy, swept bool) []*object.Resource {
	resources := p.Dependents()
	if !p.Deleted.IsZero() && p.CollectDependents && !swept {
		for _, resource := range s.Sweepable() {
			// A kind that came after the deletion began holds nothing of its owners'.
			if custom := s.Kind(resource.GroupKind()); !p.FollowsReferences(resource.GroupKind()) && (custom == nil || !custom.Created.After(p.Deleted)) {
				resources = append(resources, resource)
			}
		}
	}
	return slices.DeleteFunc(resources, func(resource *object.Resource) bool { return s.Gone(resource.GroupKind()) })
}

// Sweepable lists every resource that could hold a dependent.
func (s *Set) Sweepable() []*object.Resource {
	var resources []*object.Resource
	for _, listed := range s.catalog {
		kind := listed.Resource.GroupKind()
		event := kind.Kind == "Event" && (kind.Group == "" || kind.Group == "events.k8s.io")
		if Collectable(kind) && !event && !s.Gone(kind) {
			resources = append(resources, listed.Resource)
		}
	}
	return resources
}

// Gone reports whether a kind is custom, and its CRD has been deleted.
func (s *Set) Gone(kind schema.GroupKind) bool {
	custom := s.Kind(kind)
	return custom != nil && custom.Gone
}
