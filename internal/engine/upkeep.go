package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-logr/logr"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cache"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/observe"
	"sexton.dev/sexton/internal/plan"
)

// keep gives a living owner the finalizer and the witness that it should have.
func (e *Engine) keep(ctx context.Context, owner *object.Meta, since time.Time) (time.Duration, error) {
	living, err := e.world.Living(ctx, owner, cache.Cached)
	witness := func() plan.Sequence { return plan.KeepWitness(living) }
	finalizer := func() plan.Sequence { return plan.KeepFinalizer(living, e.deadWebhooks(), e.Clock.Now()) }
	if err != nil || len(witness())+len(finalizer()) == 0 {
		if living.Unread && living.Witness.Meta != nil {
			return awaitEvent, err
		}
		return 0, err
	}
	if living, err = e.world.Living(ctx, owner, cache.Live); errors.Is(err, observe.ErrBehind) {
		return awaitEvent, nil
	} else if err != nil {
		return 0, err
	}

	holds := len(plan.All[plan.Hold](finalizer())) > 0
	const settling, recent = 3 * time.Second, 10 * time.Second
	key := fmt.Sprint(owner.UID, holds)
	first := e.pace.Get(key) == 0
	witnessed, held := e.carryOut(ctx, witness), e.paced(ctx, key, finalizer)
	if holds && first && held.done && owner.Created.After(since.Add(settling)) && e.Clock.Since(owner.Created) < recent {
		metrics.WebhookMissed.WithLabelValues(living.Policy.Name()).Inc()
	}
	return max(witnessed.wait, held.wait), cmp.Or(held.err, witnessed.err)
}

// Dependent gives a stored object the links that it should have.
func (e *Engine) Dependent(ctx context.Context, key object.Key) (time.Duration, error) {
	m := e.world.At(key)
	if m == nil {
		return 0, nil
	}
	recalled := e.world.Recalls(m) // Asked first, so that it holds for the owners that are found next.
	in := link.Input{Object: m, Policies: e.world.Policies()}
	e.sayMistake(ctx, m)
	in.Owners = e.world.CachedOwners(link.Wanted(m, nil, in.Policies), in.Policies)
	verdict := link.Decide(in)

	if !verdict.Edit.Empty() || slices.ContainsFunc(verdict.Reports, func(r link.Report) bool { return r.Reason == v1alpha1.ReasonOwnerUnknown }) {
		var err error
		if in.Policies, err = e.world.PoliciesFor(ctx, m.Namespace); err != nil {
			return 0, err
		}
		if in.Owners, err = e.world.LiveOwners(ctx, m, link.Wanted(m, nil, in.Policies), in.Policies); err != nil {
			return 0, err
		}
		verdict = link.Decide(in)
	}
	if verdict.Linked && !recalled {
		return awaitEvent, nil
	}
	for _, report := range verdict.Reports {
		if e.Say(ctx, plan.NoticeOfReport(m, report)) && report.Reason != "" {
			metrics.NotLinked.WithLabelValues(string(report.Reason)).Inc()
		}
	}

	relink := func() plan.Sequence { return plan.Relink(m, verdict, in.Policies, e.deadWebhooks(), e.Clock.Now()) }
	if !verdict.Linked {
		o := e.carryOut(ctx, relink)
		return o.wait, o.err
	}
	o := e.paced(ctx, string(m.UID), relink)
	if o.done && len(plan.All[plan.Prompt](relink())) > 0 {
		return awaitEvent, nil // A webhook that is not reached, or has yet to get its rules, fails open.
	} else if o.done {
		metrics.Links.WithLabelValues("controller").Inc()
		logr.FromContextOrDiscard(ctx).V(1).Info("Linked", "resource", m.Resource.String(), "namespace", m.Namespace, "name", m.Name)
	}
	return o.wait, o.err
}

// sayMistake tells of a key that does nothing on an owner or a dependent.
func (e *Engine) sayMistake(ctx context.Context, m *object.Meta) {
	if mistake := link.Mistake(m, e.world.Policies(), e.world.CachedOwners); mistake != "" {
		e.Say(ctx, plan.Tell(m, plan.BadSettings, mistake))
	}
}

// paced is carryOut for a write that somebody may keep undoing. Each that goes through makes the next wait longer.
func (e *Engine) paced(ctx context.Context, key string, replan func() plan.Sequence) outcome {
	switch {
	case len(replan()) == 0:
		return outcome{}
	case e.pace.IsInBackOffSinceUpdate(key, e.Clock.Now()):
		return outcome{wait: e.pace.Get(key)}
	}
	o := e.carryOut(ctx, replan)
	if o.done {
		e.pace.Next(key, e.Clock.Now())
	}
	return o
}
