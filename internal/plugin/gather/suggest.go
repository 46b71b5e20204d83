package gather

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/explain"
)

// Kinds finds the kind that has a name, or else those in and under the API group of that name, which it then returns too.
// The empty name stands for all.
func (s *Session) Kinds(name string) (kinds []*config.Policy, group string, err error) {
	group = strings.TrimPrefix(strings.ToLower(name), "*.")
	for _, p := range s.policies.All() {
		if (name == "" || strings.HasSuffix(p.Name(), "."+group)) && config.Collectable(p.Resource.GroupKind()) {
			kinds = append(kinds, p)
		}
	}
	resource, err := s.Resource(name)
	switch {
	case name != "" && err == nil && s.policies.Kind(resource.GroupKind()) != nil:
		return []*config.Policy{s.policies.Kind(resource.GroupKind())}, "", nil
	case name == "" || len(kinds) > 0 && strings.Contains(group, "."):
		return kinds, group, nil
	case err == nil:
		return nil, "", fmt.Errorf("%s is built in, and only a CRD has settings", resource)
	}
	return nil, "", fmt.Errorf("%w, and no CRD in such an API group", err)
}

// Suggest gathers, for each of some kinds, its objects in every namespace, their neighbours, and who may update them.
// Of several kinds, one that cannot be listed is left out.
func (s *Session) Suggest(ctx context.Context, kinds []*config.Policy) ([]*explain.Sample, error) {
	var listings []listing
	for _, p := range kinds {
		listings = append(listings, listing{Resource: p.Resource, Namespace: s.namespace, Wide: true})
	}
	all := func(*object.Meta) bool { return true }
	gaps := s.load(ctx, all, listings...)
	if len(kinds) == 1 && len(gaps) > 0 && !gaps[0].Elsewhere {
		return nil, fmt.Errorf("listing %s: %w", kinds[0].Resource, gaps[0].Err)
	}
	s.missAll(gaps)

	var samples []*explain.Sample
	for _, p := range kinds {
		if !slices.ContainsFunc(gaps, func(g gap) bool { return g.Resource == p.Resource && !g.Elsewhere }) {
			samples = append(samples, s.sample(ctx, p))
		}
	}
	s.addNeighbours(ctx, samples, kinds)
	for _, sample := range samples {
		sample.SpecTexts = s.specTexts(ctx, sample)
		sample.Background = s.Background()
	}
	return samples, ctx.Err()
}

func (s *Session) sample(ctx context.Context, p *config.Policy) *explain.Sample {
	sample := &explain.Sample{Policy: p, Owners: sorted(s.Reader.Cache.Objects(func(m *object.Meta) bool { return is(m, p.Resource) }))}
	asked := map[string]bool{}
	// With no owner at all, an account that may update the kind everywhere can still be found.
	for _, owner := range append(slices.Clone(sample.Owners), &object.Meta{Resource: p.Resource}) {
		if !asked[owner.Namespace] {
			asked[owner.Namespace] = true
			s.knowNamespace(ctx, owner.Namespace)
			updaters, err := s.updaters(ctx, owner)
			s.miss("the cluster's roles", err)
			sample.Updaters = append(sample.Updaters, updaters...)
		}
	}
	return sample
}

// addNeighbours lists each resource once, however many kinds there are. The loaded ones are in the cache already.
func (s *Session) addNeighbours(ctx context.Context, samples []*explain.Sample, loaded []*config.Policy) {
	concerns := func(sample *explain.Sample, r *object.Resource) bool {
		kind := r.GroupKind()
		return kind != sample.Policy.Resource.GroupKind() && (sample.Policy.Covers(kind) || slices.Contains(dataKinds, kind))
	}
	var listings []listing
	for _, r := range s.policies.Sweepable() {
		if slices.ContainsFunc(samples, func(sample *explain.Sample) bool { return concerns(sample, r) }) &&
			!slices.Contains(loaded, s.policies.Kind(r.GroupKind())) {
			listings = append(listings, listing{Resource: r, Namespace: s.namespace, Wide: true})
		}
	}
	s.missAll(s.load(ctx, besideOwners(samples...), listings...))
	for _, sample := range samples {
		beside := besideOwners(sample)
		sample.Neighbours = sorted(s.Reader.Cache.Objects(func(m *object.Meta) bool { return beside(m) && concerns(sample, m.Resource) }))
	}
}

// besideOwners accepts the objects that lie where the samples' owners can have dependents.
func besideOwners(samples ...*explain.Sample) func(*object.Meta) bool {
	homes, anywhere := map[string]bool{"": true}, false
	for _, sample := range samples {
		anywhere = anywhere || !sample.Policy.Resource.Namespaced
		for _, owner := range sample.Owners {
			homes[owner.Namespace] = true
		}
	}
	return func(m *object.Meta) bool { return anywhere || homes[m.Namespace] }
}
