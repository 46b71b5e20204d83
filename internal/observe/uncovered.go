package observe

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/internal/cache"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

// oftenUncovered are the resources that operators commonly clean up, and that settings cover only by name.
var oftenUncovered = []*object.Resource{
	cluster.Claims, cluster.Secrets,
	{Group: policy.RBACGroup, Version: "v1", Plural: "clusterroles", Kind: "ClusterRole"},
	{Group: policy.RBACGroup, Version: "v1", Plural: "clusterrolebindings", Kind: "ClusterRoleBinding"},
}

type listing struct {
	resource  object.Resource
	namespace string
}

// readUncovered finds what a release would leave of an owner's. It only informs
// the record, so it is bounded, and a list that fails holds nothing up.
func (o *Observer) readUncovered(ctx context.Context, s *plan.Snapshot, policies *policy.Set) (found []plan.Leftover) {
	const patience, oldest = 3 * time.Second, 30 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	// Any list from after the deletion began will do, so a backlog shares one. That time is in whole seconds.
	maxAge := min(max(o.Reader.clock.Since(s.Owner.Deleted)-time.Second, cache.Moment), oldest)
	for _, resource := range oftenUncovered {
		where := listing{resource: *resource}
		if resource.Namespaced {
			if where.namespace = s.Owner.Namespace; !s.Namespace.Deleted.IsZero() {
				continue // They go with the namespace.
			}
		}
		objects, _ := o.uncovered.Get(ctx, where, maxAge, func(ctx context.Context) ([]*object.Meta, error) {
			return o.listUncovered(ctx, where, policies), nil
		})
		for _, m := range objects {
			if evidence, left := link.LeftBy(m, s.Owner, policies, o.Cache.CachedOwners); left {
				found = append(found, plan.Leftover{Meta: m, Evidence: evidence})
			}
		}
	}
	return found
}

// listUncovered returns what it could read, so that a failure too is remembered, and not repeated for each owner.
func (o *Observer) listUncovered(ctx context.Context, where listing, policies *policy.Set) (objects []*object.Meta) {
	const most = 5000
	seen := 0
	_ = o.Reader.Each(ctx, &where.resource, where.namespace, metav1.ListOptions{}, func(m *object.Meta) error {
		if len(m.References) > 0 || len(link.Uncovered(m, policies)) > 0 {
			objects = append(objects, m)
		}
		if seen++; seen == most {
			return cluster.ErrEnough
		}
		return nil
	})
	return objects
}
