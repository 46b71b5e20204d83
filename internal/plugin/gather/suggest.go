package gather

import (
	"context"
	"fmt"
	"slices"

	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/explain"
)

// Suggest gathers a kind's objects in every namespace, their neighbours, and who may update them.
func (s *Session) Suggest(ctx context.Context, kind string) (*explain.Sample, error) {
	resource, err := s.Resource(kind)
	if err != nil {
		return nil, err
	}
	p := s.policies.Kind(resource.GroupKind())
	if p == nil {
		return nil, fmt.Errorf("%s is built in, and only a CRD has settings", resource)
	}
	sample := &explain.Sample{Policy: p}
	all := func(*object.Meta) bool { return true }
	gaps := s.load(ctx, all, listing{Resource: resource, Namespace: s.namespace, Wide: true})
	if len(gaps) > 0 && !gaps[0].Elsewhere {
		return nil, fmt.Errorf("listing %s: %w", resource, gaps[0].Err)
	}
	s.missAll(gaps)
	sample.Owners = sorted(s.Observer.Cache.Objects(all))

	homes := map[string]bool{}
	// With no owner at all, an account that may update the kind everywhere can still be found.
	for _, owner := range append(slices.Clone(sample.Owners), &object.Meta{Resource: resource}) {
		if !homes[owner.Namespace] {
			homes[owner.Namespace] = true
			s.knowNamespace(ctx, owner.Namespace)
			updaters, err := s.updaters(ctx, owner)
			s.miss("the cluster's roles", err)
			sample.Updaters = append(sample.Updaters, updaters...)
		}
	}

	var listings []listing
	for _, r := range s.policies.Sweepable() {
		if kind := r.GroupKind(); kind != resource.GroupKind() && (p.Covers(kind) || slices.Contains(dataKinds, kind)) {
			listings = append(listings, listing{Resource: r, Namespace: s.namespace, Wide: true})
		}
	}
	s.missAll(s.load(ctx, func(m *object.Meta) bool { return homes[m.Namespace] || !resource.Namespaced }, listings...))
	sample.Neighbours = sorted(s.Observer.Cache.Objects(func(m *object.Meta) bool { return !is(m, resource) }))
	sample.SpecTexts = s.specTexts(ctx, sample)
	sample.Background = s.Background()
	return sample, ctx.Err()
}
