package engine

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"sexton.dev/sexton/internal/cache"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
)

// keep gives a living owner the finalizer and the witness that it should have.
func (e *Engine) keep(ctx context.Context, owner *object.Meta, since time.Time) (time.Duration, error) {
	living, err := e.observer.Living(ctx, owner, cache.Cached)
	if err != nil || !plan.Keep(living).Acts() {
		if living.Unread && living.Witness.Meta != nil {
			return awaitEvent, err
		}
		return 0, err
	}
	if living, err = e.observer.Living(ctx, owner, cache.Live); err != nil {
		return 0, err
	}
	upkeep := plan.Keep(living)

	witness := living.Witness.Meta
	if upkeep.DropWitness {
		if err, witness = e.actor.DropWitness(ctx, witness), nil; err != nil {
			return 0, fmt.Errorf("removing the witness of %s: %w", owner, err)
		}
	}
	if upkeep.SealWitness {
		err = e.sealWitness(ctx, owner, witness)
	}
	if upkeep.Edit.Empty() {
		return 0, err
	}
	wait, editErr := e.editLiving(ctx, living, upkeep, since)
	if editErr != nil {
		return 0, editErr
	}
	return wait, err
}

func (e *Engine) editLiving(ctx context.Context, living plan.Living, upkeep plan.Upkeep, since time.Time) (time.Duration, error) {
	owner, now := living.Owner, time.Now()
	key := fmt.Sprint(owner.UID, upkeep.Holds)
	const settling, recent = 3 * time.Second, 10 * time.Second
	if upkeep.Holds && e.upkeep.Get(key) == 0 && owner.Created.After(since.Add(settling)) && now.Sub(owner.Created) < recent {
		metrics.WebhookMissed.WithLabelValues(living.Policy.Name()).Inc()
	}
	if wait := e.slowDown(key); wait > 0 {
		return wait, nil
	}
	// Only taking back is worth a bypass.
	var b *bypass
	if !upkeep.Holds {
		b = &bypass{policy: living.Policy, about: owner}
	}
	return e.outcome(ctx, owner, e.attempt(ctx, "patch", owner, b, func() error { return e.actor.Edit(ctx, owner, upkeep.Edit) }))
}

// sealWitness makes a witness if there is none, and seals it once the owner is
// known not to have been deleted, or changed, while it was being made.
func (e *Engine) sealWitness(ctx context.Context, owner, witness *object.Meta) error {
	if witness == nil {
		var err error
		if witness, err = e.actor.CreateWitness(ctx, link.WitnessAt(owner, e.observer.Policies()), owner); apierrors.IsAlreadyExists(err) ||
			apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			return nil // The event that says so is on the way.
		} else if err != nil {
			return fmt.Errorf("creating the witness of %s: %w", owner, err)
		}
	}
	live, err := e.observer.Get(ctx, owner.Resource, owner.Namespace, owner.Name)
	if err != nil || live == nil || live.UID != owner.UID || live.Terminating() && live.ResourceVersion != owner.ResourceVersion {
		return err
	}
	if _, attached := witness.ReferenceTo(owner.UID); !attached {
		return nil
	}
	if err := e.actor.SealWitness(ctx, witness, live); err != nil {
		return fmt.Errorf("sealing the witness of %s: %w", owner, err)
	}
	return nil
}
