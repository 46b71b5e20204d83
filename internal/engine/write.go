package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/act"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

// A bypass is the permission to get a write past a kind's dead webhooks.
type bypass struct {
	policy *policy.Policy
	// about is what the Event is about. record, if set, must succeed first.
	about  *object.Meta
	record func(context.Context, plan.Webhook) error
}

// attempt makes one write, and says how it went. b may be nil.
func (e *Engine) attempt(ctx context.Context, verb string, m *object.Meta, b *bypass, write func() error) plan.Result {
	// An exemption that another write asked for lets this one pass too.
	for _, webhook := range e.actor.Exemptions(m.Resource) {
		if err := e.ownUp(ctx, b, webhook); err != nil {
			return plan.Result{Err: err, Refused: true}
		}
	}
	// Several webhooks may be dead, and the API server takes a moment to see each exemption.
	const tries = 20
	for try := 1; ; try++ {
		err := write()
		if err == nil {
			return plan.Result{}
		}
		diagnosis := e.observer.Diagnose(ctx, err, verb, m)
		webhooks := slices.DeleteFunc(diagnosis.Webhooks, func(w plan.Webhook) bool {
			return b == nil || !w.Bypassable(b.policy, e.options.Forced, time.Now())
		})
		if len(webhooks) == 0 || try == tries {
			return resultOf(err, verb, m, diagnosis.Blocker)
		}
		for _, webhook := range webhooks {
			if err = e.ownUp(ctx, b, webhook); err == nil {
				var done func()
				done, err = e.actor.Exempt(ctx, webhook, m.Resource)
				defer done() // Each must last until the write has passed them all.
			}
			if err != nil {
				return plan.Result{Err: err, Refused: true, Blocker: diagnosis.Blocker}
			}
		}
		select {
		case <-ctx.Done():
		case <-time.After(time.Duration(try) * 30 * time.Millisecond):
		}
	}
}

// ownUp records and announces that a write is about to pass a webhook.
func (e *Engine) ownUp(ctx context.Context, b *bypass, webhook plan.Webhook) error {
	if b == nil || !slices.Contains(webhook.Groups, b.policy.Resource.Group) {
		return nil
	}
	if b.record != nil {
		if err := b.record(ctx, webhook); err != nil {
			return err
		}
	}
	e.Say(ctx, b.about, act.Bypassed, fmt.Sprintf("Webhook %s of %s %s has no backend, so Sexton exempts its own writes from it for a moment.",
		webhook.Name, webhook.Configuration.Kind, webhook.Object))
	return nil
}

func resultOf(err error, verb string, m *object.Meta, blocker *v1alpha1.Blocker) plan.Result {
	result := plan.Result{
		Err:     fmt.Errorf("%s %s: %w", verb, m, err),
		Blocker: blocker,
		Stale:   blocker == nil && apierrors.IsConflict(err),
		Absent:  cluster.IsAbsent(err, m.Name) && !cluster.IsEscalation(err),
	}
	result.Refused = blocker != nil || result.Stale || result.Absent || apierrors.IsTooManyRequests(err)
	if blocker != nil {
		metrics.Refused.WithLabelValues(string(blocker.Reason)).Inc()
	}
	return result
}

// editLinks edits an object's links. Sexton never holds escalate or bind, so
// on an RBAC object it may have to settle for the references alone. Labels that
// stay behind there are reported, and count for nothing without them.
func (e *Engine) editLinks(ctx context.Context, m *object.Meta, edit object.Edit, b *bypass) plan.Result {
	version := string(m.UID) + "/" + m.ResourceVersion
	if _, refused := e.unwritable.Get(version); !refused {
		result := e.attempt(ctx, "patch", m, b, func() error { return e.actor.Edit(ctx, m, edit) })
		if m.Resource.Group != policy.RBACGroup || !cluster.IsEscalation(result.Err) {
			return result
		}
		e.unwritable.Add(version, nil)
		e.Say(ctx, m, act.WriteRefused, fmt.Sprintf("Sexton may not change the labels of %s, which grants rights that it does not hold. To change them yourself: %s", m, m.Command("edit")))
	}
	if bare, possible := link.Barely(m, edit); possible {
		return e.attempt(ctx, "patch", m, b, func() error { return e.actor.Edit(ctx, m, bare) })
	}
	return plan.Result{}
}

// outcome turns the result of a write outside a deletion into the answer of a reconciler, and reports a refusal.
func (e *Engine) outcome(ctx context.Context, m *object.Meta, result plan.Result) (time.Duration, error) {
	if b := result.Blocker; b != nil {
		e.Say(ctx, m, act.WriteRefused, fmt.Sprintf("A write to %s is blocked by %s (%s): %s. To fix it: %s", m, b.Name, b.Reason, b.Message, b.Fix))
	}
	switch {
	case result.Stale:
		return awaitEvent, nil
	case result.Absent || errors.Is(result.Err, context.Canceled):
		return 0, nil
	}
	return 0, result.Err
}
