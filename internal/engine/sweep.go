package engine

import (
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

// Swept is what a pass over unwatched objects did.
type Swept struct {
	Seen, Edited int
	// Again is true if some failure will pass in a moment, and Partial if some labels had to stay.
	Again, Partial bool
}

// StrayFinalizers takes Sexton's finalizer off the objects of a kind that is not opted in.
func (e *Engine) StrayFinalizers(ctx context.Context, p *policy.Policy) (Swept, error) {
	return e.Sweep(ctx, p.Resource, metav1.ListOptions{}, e.abandoned)
}

// StrayLinks takes back, in one resource, the links that no watch would find.
func (e *Engine) StrayLinks(ctx context.Context, resource *object.Resource) (Swept, error) {
	linked := metav1.ListOptions{LabelSelector: v1alpha1.LinkKey}
	if resource.Group == policy.RBACGroup {
		linked = metav1.ListOptions{} // A bare reference has no label.
	}
	return e.Sweep(ctx, resource, linked, e.abandoned)
}

func (e *Engine) abandoned(m *object.Meta) object.Edit { return plan.Abandoned(m, e.world.Policies()) }

// StrayWitnesses lets go of the Leases that only look like witnesses.
func (e *Engine) StrayWitnesses(ctx context.Context) error {
	var errs []error
	for _, witness := range e.world.StrayWitnesses() {
		errs = append(errs, e.carryOut(ctx, func() plan.Sequence { return plan.Dismiss(witness) }).err)
	}
	return errors.Join(errs...)
}

// Sweep lists a resource live, and takes off each object the marks that takeBack names. It goes on after a failure.
func (e *Engine) Sweep(ctx context.Context, resource *object.Resource, selection metav1.ListOptions, takeBack func(*object.Meta) object.Edit) (Swept, error) {
	const atOnce, mostErrors = 8, 5
	var (
		mu    sync.Mutex
		swept Swept
		errs  []error
		group errgroup.Group
	)
	group.SetLimit(atOnce)

	seen := 0
	listErr := e.world.Each(ctx, resource, "", selection, func(m *object.Meta) error {
		if seen++; takeBack(m).Empty() {
			return nil
		}
		group.Go(func() error {
			o := e.carryOut(ctx, func() plan.Sequence {
				return plan.TakeBack(m, takeBack(m), e.world.Policies(), e.deadWebhooks(), e.Clock.Now())
			})
			mu.Lock()
			defer mu.Unlock()
			swept.Again, swept.Partial = swept.Again || o.wait > 0, swept.Partial || o.partial
			if o.done {
				swept.Edited++
			} else if o.err != nil && len(errs) < mostErrors {
				errs = append(errs, o.err)
			}
			return nil
		})
		return nil
	})
	_ = group.Wait() // Each error is in errs.

	if swept.Seen = seen; apierrors.IsNotFound(listErr) {
		listErr = nil // Its CRD has just gone.
	}
	return swept, errors.Join(slices.Insert(errs, 0, listErr)...)
}
