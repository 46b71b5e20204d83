package gather

import (
	"context"
	"slices"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cache"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/plugin/explain"
	"sexton.dev/sexton/internal/policy"
)

// Status gathers how Sexton and its kinds stand, in the whole cluster.
func (s *Session) Status(ctx context.Context) (*explain.Overview, error) {
	o := &explain.Overview{}
	var listings []listing
	for _, p := range s.policies.All() {
		if p.Mode > policy.Off || len(p.Errors) > 0 {
			o.Kinds = append(o.Kinds, &explain.KindOverview{Policy: p})
			listings = append(listings, listing{Resource: p.Resource, Namespace: s.namespace, Wide: true})
		}
	}
	s.missAll(s.load(ctx, func(*object.Meta) bool { return true }, listings...))
	for _, k := range o.Kinds {
		k.Owners = sorted(s.Observer.Cache.Objects(func(m *object.Meta) bool { return is(m, k.Resource) }))
		k.Operator = s.operatorOf(ctx, k)
	}

	o.Alive = sorted(s.Observer.Cache.Objects(alive))
	s.EachRecord(ctx, func(record *v1alpha1.Cleanup) { o.Cleanups = append(o.Cleanups, plan.Slim(*record)) })
	for _, record := range o.Cleanups {
		// A release by hand needs no opt-in, so its kind may not have been listed.
		if p := s.policies.Named(record.Spec.CRD); plan.Unresolved(record) && p != nil && p.Mode == policy.Off && len(p.Errors) == 0 {
			if m, _ := s.current(ctx, record.Spec.Owner); m != nil && m.RestoredFrom() == record.Name && alive(m) {
				o.Alive = append(o.Alive, m)
			}
		}
	}
	o.Background = s.Background()
	return o, ctx.Err()
}

func alive(m *object.Meta) bool { return m.RestoredFrom() != "" && !m.Terminating() }

// operatorOf judges a kind's operator as it would be for one of its owners.
func (s *Session) operatorOf(ctx context.Context, k *explain.KindOverview) *plan.Health {
	owner, finalizer := &object.Meta{Resource: k.Resource}, ""
	if i := slices.IndexFunc(k.Owners, func(m *object.Meta) bool { return len(policy.OperatorFinalizers(m)) > 0 }); i >= 0 {
		owner, finalizer = k.Owners[i], policy.OperatorFinalizers(k.Owners[i])[0]
	} else if len(k.Operators) == 0 {
		return nil
	} else if len(k.Owners) > 0 {
		owner = k.Owners[0]
	}
	doubted := &plan.Snapshot{Operators: map[string]plan.Operator{finalizer: s.Observer.Operators.Find(ctx, owner, k.Policy, finalizer, cache.Cached)}}
	doubted.Owner.Meta = owner
	s.doubtOperators(doubted)
	return new(doubted.Operators[finalizer].Judge(s.Clock.Now()))
}
