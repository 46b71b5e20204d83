package engine

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/blocker"
	"sexton.dev/sexton/internal/cache"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/observe"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
	"sexton.dev/sexton/internal/settings"
)

// world is all that the engine reads.
type world interface {
	// What the watches have shown.
	Policies() *policy.Set
	Object(uid types.UID) (*object.Meta, bool)
	At(key object.Key) *object.Meta
	Owner(uid types.UID) (link.Owner, bool)
	CachedOwners(wanted link.Lookups, policies *policy.Set) link.Owners
	Recalls(m *object.Meta) bool
	Heading(owner types.UID) (*v1alpha1.Cleanup, bool)
	Headings() []*v1alpha1.Cleanup
	RecordsListed() bool
	StrayWitnesses() []*object.Meta

	// Snapshots.
	Snapshot(ctx context.Context, q observe.Question, fresh cache.Freshness) (*plan.Snapshot, error)
	Living(ctx context.Context, owner *object.Meta, fresh cache.Freshness) (plan.Living, error)
	Teardown(ctx context.Context, policies *policy.Set, namespace string, fresh cache.Freshness) (plan.Teardown, error)
	Demand(m *object.Meta, policies *policy.Set) plan.Demand

	// Live reads.
	Get(ctx context.Context, resource *object.Resource, namespace, name string) (*object.Meta, error)
	Each(ctx context.Context, resource *object.Resource, namespace string, selection metav1.ListOptions, visit func(*object.Meta) error) error
	PoliciesFor(ctx context.Context, namespace string) (*policy.Set, error)
	LiveOwners(ctx context.Context, m *object.Meta, wanted link.Lookups, policies *policy.Set) (link.Owners, error)
	Record(ctx context.Context, owner *object.Meta) (*v1alpha1.Cleanup, error)

	Find(ctx context.Context, owner *object.Meta, p *policy.Policy, finalizer string, fresh cache.Freshness) plan.Operator
	Diagnose(ctx context.Context, err error, verb string, m *object.Meta) blocker.Diagnosis
	ExpectRelease(m *object.Meta, finalizer string)
}

func worldOf(o *observe.Observer) world {
	return struct {
		*observe.Observer
		*observe.Reader
		*observe.Teardowns
		*settings.Settings
		*cache.Cache
		*blocker.Diagnoser
		*operator.Finder
	}{o, o.Reader, o.Teardowns, o.Settings, o.Cache, o.Blockers, o.Operators}
}
