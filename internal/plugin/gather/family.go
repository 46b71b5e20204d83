package gather

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/explain"
)

// Preview gathers all that the deletion of a target would concern.
func (s *Session) Preview(ctx context.Context, target Target, cascade metav1.DeletionPropagation) (*explain.Family, error) {
	subject, err := s.find(ctx, target)
	if err != nil {
		return nil, err
	}
	v, err := s.survey(ctx, subject, true)
	if err != nil {
		return nil, err
	}
	if cascade == metav1.DeletePropagationOrphan && v.container() {
		return nil, fmt.Errorf("deleting a %s never orphans its objects", subject.Resource.Kind)
	}
	lost := s.lossOf(v, cascade)
	f, err := s.family(ctx, subject, v.members(), cascade, lost)
	if err != nil {
		return nil, err
	}
	err = s.strand(ctx, f, lost)
	f.Background = s.Background()
	return f, err
}

// Release gathers the terminating owners that a target stands for. It fails
// if any setting that guards them is bad or hidden.
func (s *Session) Release(ctx context.Context, target Target) (*explain.Family, error) {
	subject, err := s.find(ctx, target)
	if err != nil {
		return nil, err
	}
	if !subject.Terminating() {
		return nil, fmt.Errorf("%s is not being deleted, and release never begins a deletion", subject)
	}
	v, err := s.survey(ctx, subject, true)
	if err != nil {
		return nil, err
	}
	if s.unsure != nil {
		return nil, fmt.Errorf("refusing to release, because settings that may protect a finalizer cannot be read: %w", s.unsure)
	}
	owners := slices.DeleteFunc(slices.Clone(v.members()), func(m *object.Meta) bool {
		return !m.Terminating() || !s.ownable(m) && !s.policies.IsBuiltIn(m)
	})
	if len(owners) == 0 {
		return nil, s.noOwner(v)
	}
	for _, owner := range owners {
		if p := s.policies.Kind(owner.Resource.GroupKind()); p != nil && len(p.Errors) > 0 {
			return nil, fmt.Errorf("refusing to release, because CRD %s has bad settings: %w", p.Name(), p.Errors[0])
		}
		if problem := s.policies.Namespace(owner.Namespace).Problem; problem != "" {
			return nil, fmt.Errorf("refusing to release, because namespace %s has bad settings: %s", owner.Namespace, problem)
		}
	}
	f, err := s.family(ctx, subject, owners, metav1.DeletePropagationBackground, &loss{})
	if err != nil {
		return nil, err
	}
	return f, s.addUnowned(ctx, f)
}

func (s *Session) noOwner(v *survey) error {
	why := "only Kubernetes holds it, or its kind is never released"
	if slices.Contains(s.policies.Excluded(), v.home) {
		why = "Sexton never acts in " + v.home
	} else if v.container() {
		why = "nothing in it is terminating with an operator's finalizer"
	}
	return errors.New("nothing to release for " + v.subject.String() + ": " + why + ". See: " + v.subject.Command("sexton why"))
}

func (s *Session) family(ctx context.Context, subject *object.Meta, members []*object.Meta, cascade metav1.DeletionPropagation, lost *loss) (*explain.Family, error) {
	f := &explain.Family{
		Subject: subject, Members: members, Cascade: cascade, Deprived: map[types.UID][]string{}, First: map[types.UID]bool{},
		Forecasts: map[types.UID]*deletion.Forecast{}, Referrers: map[types.UID][]*object.Meta{}, Refusals: map[types.UID][]*explain.Refusal{},
	}
	s.order(ctx, f)
	isMember, prober := map[types.UID]bool{}, s.newProber()
	for _, m := range members {
		isMember[m.UID], f.Refusals[m.UID] = true, prober.refusals(ctx, m)
	}
	background := s.Background()
	for queue := slices.Clone(members); len(queue) > 0; queue = queue[1:] {
		m := queue[0]
		if _, visited := f.Referrers[m.UID]; visited {
			continue
		}
		f.Referrers[m.UID] = sorted(s.Reader.Cache.Candidates(m))
		queue = append(queue, f.Referrers[m.UID]...)
		if !s.ownable(m) || !isMember[m.UID] && (background.Sexton != explain.Present || !background.Enforces(m)) {
			continue
		}
		suppose := supposition{propagation: v1alpha1.PropagationCascade, along: func(other *object.Meta) bool { return isMember[other.UID] }}
		// In a deleted namespace everything goes anyway.
		suppose.stakes = !is(subject, kube.Namespaces)
		if !f.First[m.UID] {
			suppose.amend = func(snapshot *deletion.Snapshot) { f.Deprived[m.UID] = s.deprive(ctx, snapshot, lost) }
		}
		if cascade == metav1.DeletePropagationOrphan && isMember[m.UID] {
			suppose.propagation = v1alpha1.PropagationOrphan
		}
		var err error
		if f.Forecasts[m.UID], err = s.forecast(ctx, m, suppose); err != nil {
			return nil, err
		}
		f.Refusals[m.UID] = append(f.Refusals[m.UID], unreadStakes(f.Forecasts[m.UID])...)
	}
	f.Demands = s.demands(ctx, slices.Concat(append(slices.Collect(maps.Values(f.Referrers)), members)...))
	f.Unnamed, f.Background = s.unnamed(f.Forecasts), s.Background()
	return f, ctx.Err()
}

// dataKinds are those that a rule covers only by name, which a user should hear of before a deletion.
var dataKinds = []schema.GroupKind{{Kind: "Secret"}, {Kind: "PersistentVolumeClaim"}}

func (s *Session) unnamed(forecasts map[types.UID]*deletion.Forecast) []*object.Meta {
	going := map[object.Key]bool{}
	for _, o := range forecasts {
		going[o.Snapshot.Owner.Key()] = true
	}
	policies := s.Reader.Settings.Policies()
	return sorted(s.Reader.Cache.Objects(func(m *object.Meta) bool {
		kind := m.Resource.GroupKind()
		if !slices.Contains(dataKinds, kind) || m.Controlled() {
			return false
		}
		for _, p := range policies.Active() {
			if p.HasRule() && !p.RuleCovers(kind) && slices.ContainsFunc(link.RuleNames(&p.Settings, m), func(name string) bool {
				return going[object.Key{Kind: p.Resource.GroupKind(), Namespace: m.Namespace, Name: name}]
			}) {
				return true
			}
		}
		return false
	}))
}
