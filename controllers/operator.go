package controllers

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/flowcontrol"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"sexton.dev/sexton/internal/operator"
)

// OperatorReconciler keeps up what Sexton remembers of operators. It needs a controller with one worker.
type OperatorReconciler struct {
	*shared
	// backoff spaces out the looks at an operator whose namespace keeps changing.
	backoff *flowcontrol.Backoff
}

func newOperatorReconciler(s *shared) *OperatorReconciler {
	backoff := flowcontrol.NewBackOff(time.Second, operator.LongestBackoff)
	backoff.Clock = s.clock
	return &OperatorReconciler{s, backoff}
}

// Reconcile answers one of the Learner's requests.
func (r *OperatorReconciler) Reconcile(ctx context.Context, request operator.Request) (reconcile.Result, error) {
	if r.store.Settings.Ready() != nil || !r.memory.HasSynced() {
		return requeueAfter(time.Second, nil)
	}
	if request == (operator.Request{}) {
		r.backoff.GC()
		return reconcile.Result{}, r.learner.Step(ctx, request) // This one makes no call, so it need not wait.
	}

	key := fmt.Sprint(request)
	if r.backoff.IsInBackOffSinceUpdate(key, r.clock.Now()) {
		return requeueAfter(time.Second, nil)
	}
	r.backoff.Next(key, r.clock.Now())
	err := r.learner.Step(ctx, request)
	if apierrors.IsForbidden(err) {
		// No retry would mend it, and Sexton works without its memory. The hourly look tries again.
		return reconcile.Result{}, reconcile.TerminalError(err)
	}
	return reconcile.Result{}, err
}
