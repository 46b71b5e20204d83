package observe

import (
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

// Demand assembles what plan needs of an object that needs may name.
func (o *Observer) Demand(m *object.Meta, policies *policy.Set) plan.Demand {
	n := plan.Demand{Object: m, Policies: policies}
	// Asked first, so that it holds for the owners that are found next.
	for _, p := range policies.Needing(m.Resource.GroupKind()) {
		if policies.Mode(p, m.Namespace) >= policy.Misconfigured && len(o.Cache.Unread([]*object.Resource{p.Resource})) > 0 {
			n.Unread = append(n.Unread, p.In(policies.Namespace(m.Namespace)))
		}
	}
	n.Owners = o.Cache.Needing(m.Key())
	return n
}
