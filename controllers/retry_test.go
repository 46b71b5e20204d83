package controllers

import (
	"context"
	"fmt"
	"testing"

	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"sexton.dev/sexton/internal/bypass"
)

// Requests share look-ups, so one may fail with the cancellation of another.
func TestRequestThatMeetsAnothersCancellationComesBack(t *testing.T) {
	cancelled := reconcile.TypedFunc[singleton](func(context.Context, singleton) (reconcile.Result, error) {
		return reconcile.Result{}, fmt.Errorf("a shared look-up: %w", context.Canceled)
	})
	c := newController("cancelled", 1, clock.RealClock{}, cancelled)
	t.Cleanup(c.ShutDown)
	if result, err := c.Reconcile(t.Context(), singleton{}); err == nil && result.RequeueAfter == 0 {
		t.Error("the request is dropped")
	}
}

// After an error, the queue's back-off would let an exemption stay for up to a minute.
func TestFailureToTakeOutABypassIsTriedAgainSoon(t *testing.T) {
	api, s := withStaleCache(t)
	api.Fail("GET validatingwebhookconfigurations")
	api.Fail("GET mutatingwebhookconfigurations")
	result, err := (&BypassReconciler{shared: s}).Reconcile(t.Context(), singleton{})
	if err != nil || result.RequeueAfter != bypass.TransientBackoff {
		t.Errorf("got %+v, %v", result, err)
	}
}
