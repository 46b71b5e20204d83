package controllers

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/kube"
)

// BypassReconciler takes Sexton's exemptions out of dead webhooks: this process's
// once they are no longer needed, and now and then any that a crash has left behind.
type BypassReconciler struct {
	*shared
	// nextClearing is when to look for other processes' exemptions again.
	nextClearing time.Time
}

// Reconcile comes back by itself while this process holds an exemption.
func (r *BypassReconciler) Reconcile(ctx context.Context, _ singleton) (reconcile.Result, error) {
	if err := r.takeOut(ctx); err != nil {
		// The queue's back-off would let an exemption stay for up to a minute.
		if ctx.Err() == nil {
			logr.FromContextOrDiscard(ctx).Error(err, "Cannot take out a webhook bypass")
		}
		return reconcile.Result{RequeueAfter: bypass.TransientBackoff}, nil
	}
	return requeueAfter(kube.Until(r.clock, cmp.Or(r.writer.Exemptions.NextExpiry(), r.nextClearing)), nil)
}

func (r *BypassReconciler) takeOut(ctx context.Context) error {
	const clearEvery = 5 * time.Minute
	if err := r.writer.Exemptions.Expire(ctx); err != nil {
		return err
	}
	if r.clock.Now().Before(r.nextClearing) {
		return nil
	}
	if err := r.writer.Exemptions.Clear(ctx); err != nil {
		return fmt.Errorf("looking for those of other processes: %w", err)
	}
	r.nextClearing = r.clock.Now().Add(clearEvery)
	return nil
}
