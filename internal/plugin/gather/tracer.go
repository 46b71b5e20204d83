package gather

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/explain"
)

// A tracer follows what each object waits for, and visits none twice.
type tracer struct {
	*Session
	*prober
	testimony
	forecasts map[types.UID]*deletion.Forecast
	traced    map[types.UID]bool
	// needed are the objects met so far that have sexton.dev/needed.
	needed []*object.Meta
	// vanished is true if the subject is a namespace that was forced away, which explains every refusal.
	vanished bool
}

func (t *tracer) chain(ctx context.Context, m *object.Meta) (c *explain.Chain, err error) {
	t.traced[m.UID] = true
	c = &explain.Chain{Meta: m}
	if !t.vanished {
		c.Refusals = t.refusals(ctx, m)
	}
	if !m.Terminating() {
		return c, nil
	}
	if m.HasFinalizer(v1alpha1.NeededFinalizer) {
		t.needed = append(t.needed, m)
	}
	t.hear(ctx, c)
	if c.Forecast, err = t.forecastOf(ctx, link.Owner{Meta: m}); err != nil {
		return nil, err
	}
	if c.Forecast == nil {
		c.With, err = t.ownersDeletion(ctx, m)
		if err != nil {
			return nil, err
		}
		if c.Unowned, err = t.unownedForecast(ctx, m); err != nil {
			return nil, err
		}
	} else if unread := unreadStakes(c.Forecast); len(unread) > 0 {
		c.Refusals = append(c.Refusals, unread...)
	} else if blocker := t.records[m.UID].Blocker; blocker != nil && len(c.Refusals) == 0 && !t.vanished &&
		(t.untried || blocker.Reason == v1alpha1.BlockedForbidden || slices.ContainsFunc(c.Forecast.Kept, deletion.Stake.Endangered)) {
		// A dry run is made with the user's rights, and the controller's may differ. Nor does it try a detach.
		c.Refusals = []*explain.Refusal{{Blocker: *blocker}}
	}
	for _, awaited := range t.awaited(c) {
		if t.traced[awaited.UID] {
			continue
		}
		dependent, err := t.chain(ctx, awaited)
		if err != nil {
			return nil, err
		}
		c.Dependents = append(c.Dependents, dependent)
	}
	return c, nil
}

// forecastOf returns nil for an object that is not a terminating owner.
func (t *tracer) forecastOf(ctx context.Context, owner link.Owner) (o *deletion.Forecast, err error) {
	m := owner.Meta
	if o = t.forecasts[m.UID]; o == nil && m.Terminating() && t.ownable(m) {
		t.knowNamespace(ctx, m.Namespace)
		o, err = t.forecast(ctx, m, supposition{gone: owner.Gone, stakes: true})
		t.forecasts[m.UID] = o
	}
	return o, err
}

// ownersDeletion finds the deletion that has an object for a dependent, if there is one.
func (t *tracer) ownersDeletion(ctx context.Context, m *object.Meta) (o *deletion.Forecast, err error) {
	for _, uid := range link.OwnersOf(m) {
		if owner, found := t.Reader.Cache.Owner(uid); found && o == nil && err == nil {
			o, err = t.forecastOf(ctx, owner)
		}
	}
	return o, err
}

// awaited lists the dependents for which the garbage collector or Sexton holds an object.
func (t *tracer) awaited(c *explain.Chain) (awaited []*object.Meta) {
	if c.HasFinalizer(metav1.FinalizerDeleteDependents) {
		for _, m := range t.Reader.Cache.Candidates(c.Meta) {
			if ref, found := m.ReferenceTo(c.UID); found && ref.BlockOwnerDeletion != nil && *ref.BlockOwnerDeletion {
				awaited = append(awaited, m)
			}
		}
	}
	if c.Forecast != nil && c.HasFinalizer(v1alpha1.Finalizer) && len(c.Forecast.Snapshot.Holding()) == 0 {
		for _, d := range c.Forecast.Dependents {
			if d.Goes() {
				awaited = append(awaited, d.Meta)
			}
		}
	}
	return sorted(awaited)
}
