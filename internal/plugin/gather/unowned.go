package gather

import (
	"context"
	"fmt"
	"slices"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/explain"
)

// unownedForecast returns nil unless an object is a built-in one that a release could take by itself.
func (s *Session) unownedForecast(ctx context.Context, m *object.Meta) (*deletion.Forecast, error) {
	if !s.policies.IsBuiltIn(m) {
		return nil, nil // Most objects have none.
	}
	s.knowNamespace(ctx, m.Namespace)
	return s.forecast(ctx, m, supposition{stakes: true})
}

// addUnowned foresees the release of a family's built-in members, and drops
// those whose finalizers go with an owner's, and so on that owner's record.
func (s *Session) addUnowned(ctx context.Context, f *explain.Family) error {
	f.Members = slices.DeleteFunc(slices.Clone(f.Members), func(m *object.Meta) bool { return s.policies.IsBuiltIn(m) && releasedWithOwner(f, m) })
	for _, m := range f.Members {
		o, err := s.unownedForecast(ctx, m)
		if err != nil {
			return err
		}
		if o == nil {
			continue
		}
		if errs := o.Snapshot.Policy.Errors; len(errs) > 0 {
			return fmt.Errorf("refusing to release, because a kind that owns %s, or claims its finalizer, has bad settings: %w", m, errs[0])
		}
		f.Forecasts[m.UID] = o
	}
	return nil
}

func releasedWithOwner(f *explain.Family, m *object.Meta) bool {
	foreign := func(name string) bool { return !config.KubernetesFinalizer(name) }
	return slices.ContainsFunc(f.Members, func(owner *object.Meta) bool {
		o := f.Forecasts[owner.UID]
		return o != nil && !o.Held && slices.ContainsFunc(o.Dependents, func(d deletion.Prospect) bool {
			return d.UID == m.UID && d.Goes() && !slices.ContainsFunc(d.Foreign, foreign)
		})
	})
}
