package engine

import (
	"cmp"
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
)

// Needed gives an object the finalizer sexton.dev/needed, or takes it back, and says when it is due again.
func (e *Engine) Needed(ctx context.Context, key object.Key) (time.Duration, error) {
	m := e.world.At(key)
	if m == nil {
		e.noteHold(key, nil)
		return 0, nil
	}
	need := e.world.Demand(m, e.world.Policies())
	replan := func() plan.NeedPlan { return plan.KeepNeeded(need, e.deadWebhooks(), e.Clock.Now()) }
	if len(replan().Steps) > 0 {
		policies, err := e.world.PoliciesFor(ctx, m.Namespace)
		if err != nil {
			return 0, err
		}
		need = e.world.Demand(m, policies)
	}

	next := replan()
	if e.noteHold(key, next.Hold); next.Hold != nil {
		e.Say(ctx, next.Hold.Notice())
	}
	var o outcome
	if steps := func() plan.Sequence { return replan().Steps }; len(plan.All[plan.MarkNeeded](next.Steps)) > 0 {
		o = e.paced(ctx, "needed "+string(m.UID), steps)
	} else {
		o = e.carryOut(ctx, steps)
	}
	return cmp.Or(o.wait, e.until(next.Wake)), o.err
}

// AuditNeeded tells of the hold that would have kept an object that has just gone. It reads only the caches.
func (e *Engine) AuditNeeded(ctx context.Context, gone *object.Meta) {
	if policies := e.world.Policies(); len(policies.Needing(gone.Resource.GroupKind())) > 0 {
		e.Say(ctx, e.world.Demand(gone, policies).Audit(e.Clock.Now())...)
	}
}

// StrayNeeded takes sexton.dev/needed off the objects of a resource that no kind needs.
func (e *Engine) StrayNeeded(ctx context.Context, resource *object.Resource) (Swept, error) {
	return e.Sweep(ctx, resource, metav1.ListOptions{}, e.abandoned)
}

func (e *Engine) noteHold(key object.Key, hold *plan.NeededHold) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if delete(e.needed, key); hold != nil {
		e.needed[key] = *hold
	}
}

// NeededHolds lists the holds on deleted objects that are in force.
func (e *Engine) NeededHolds() (holds []plan.NeededHold) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for key, hold := range e.needed {
		// Nothing announces the end of a watch.
		if e.world.At(key) != nil {
			holds = append(holds, hold)
		}
	}
	return holds
}
