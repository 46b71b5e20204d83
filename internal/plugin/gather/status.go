package gather

import (
	"context"
	"slices"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/plugin/explain"
	"sexton.dev/sexton/internal/record"
)

// Status gathers how Sexton and its kinds stand, in the whole cluster.
func (s *Session) Status(ctx context.Context) (*explain.Overview, error) {
	o := &explain.Overview{}
	var listings []listing
	for _, p := range s.policies.All() {
		if p.Mode > config.Off || len(p.Errors) > 0 {
			o.Kinds = append(o.Kinds, &explain.KindOverview{Policy: p})
			listings = append(listings, listing{Resource: p.Resource, Namespace: s.namespace, Wide: true})
		}
	}
	s.missAll(s.load(ctx, func(*object.Meta) bool { return true }, listings...))
	for _, k := range o.Kinds {
		k.Owners = sorted(s.Reader.Cache.Objects(func(m *object.Meta) bool { return is(m, k.Resource) }))
		k.Operator = s.operatorOf(ctx, k)
	}

	o.Alive = sorted(s.Reader.Cache.Objects(alive))
	s.EachRecord(ctx, func(cleanup *v1alpha1.Cleanup) { o.Cleanups = append(o.Cleanups, record.WithoutManifest(*cleanup)) })
	for _, cleanup := range o.Cleanups {
		// A release by hand needs no opt-in, so its kind may not have been listed.
		if p := s.policies.Named(cleanup.Spec.CRD); record.Unresolved(cleanup) && p != nil && p.Mode == config.Off && len(p.Errors) == 0 {
			if m, _ := s.current(ctx, cleanup.Spec.Owner); m != nil && m.RestoredFrom() == cleanup.Name && alive(m) {
				o.Alive = append(o.Alive, m)
			}
		}
	}
	o.Background = s.Background()
	return o, ctx.Err()
}

func alive(m *object.Meta) bool { return m.RestoredFrom() != "" && !m.Terminating() }

// operatorOf judges a kind's operator as it would be for one of its owners.
func (s *Session) operatorOf(ctx context.Context, k *explain.KindOverview) *operator.Health {
	owner, finalizer := &object.Meta{Resource: k.Resource}, ""
	if i := slices.IndexFunc(k.Owners, func(m *object.Meta) bool { return len(config.OperatorFinalizers(m)) > 0 }); i >= 0 {
		owner, finalizer = k.Owners[i], config.OperatorFinalizers(k.Owners[i])[0]
	} else if len(k.Operators) == 0 {
		return nil
	} else if len(k.Owners) > 0 {
		owner = k.Owners[0]
	}
	doubted := &deletion.Snapshot{Operators: map[string]operator.Facts{finalizer: s.Reader.Operators.Find(ctx, owner, k.Policy, finalizer, kube.Cached)}}
	doubted.Owner.Meta = owner
	s.doubtOperators(doubted)
	return new(doubted.Operators[finalizer].Judge(s.Clock.Now()))
}
