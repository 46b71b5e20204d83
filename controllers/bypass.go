package controllers

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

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
	const clearEvery = 5 * time.Minute
	exemptions := r.writer.Exemptions
	if err := exemptions.Expire(ctx); err != nil {
		return reconcile.Result{}, fmt.Errorf("taking out a webhook bypass: %w", err)
	}
	if !r.clock.Now().Before(r.nextClearing) {
		if err := exemptions.Clear(ctx); err != nil {
			return reconcile.Result{}, fmt.Errorf("taking out the webhook bypasses of other processes: %w", err)
		}
		r.nextClearing = r.clock.Now().Add(clearEvery)
	}
	return requeueAfter(kube.Until(r.clock, cmp.Or(exemptions.NextExpiry(), r.nextClearing)), nil)
}
