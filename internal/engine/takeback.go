package engine

import (
	"context"
	"errors"
	"slices"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

// Swept is what a pass over unwatched objects did.
type Swept struct{ Seen, Edited int }

// StrayFinalizers takes Sexton's finalizer off the objects of a kind that is not opted in.
func (e *Engine) StrayFinalizers(ctx context.Context, p *policy.Policy) (Swept, error) {
	return e.sweep(ctx, p.Resource, metav1.ListOptions{}, func(m *object.Meta) object.Edit {
		if current := e.observer.Policies().Named(p.Name()); current.Stance > policy.Off {
			return object.Edit{}
		}
		return plan.Keep(plan.Living{Owner: m, Stance: policy.Off}).Edit
	})
}

// StrayLinks takes back, in one resource, the links that no watch would find:
// those of a kind that is not opted in, or no longer collects that resource.
func (e *Engine) StrayLinks(ctx context.Context, resource *object.Resource) (Swept, error) {
	linked := metav1.ListOptions{LabelSelector: v1alpha1.LinkKey}
	if resource.Group == policy.RBACGroup {
		linked = metav1.ListOptions{} // A bare reference has no label.
	}
	return e.sweep(ctx, resource, linked, func(m *object.Meta) object.Edit {
		policies := e.observer.Policies()
		return link.TakeBack(m, func(l link.Link) bool {
			p := policies.Digested(l.Kind)
			return p != nil && (p.Stance < policy.Frozen || p.Stance == policy.Enforce && !p.Covers(resource.GroupKind()) && !broken(policies, resource))
		})
	})
}

// broken reports whether a resource has bad settings of its own, which may hide its owned-by.
func broken(policies *policy.Set, resource *object.Resource) bool {
	p := policies.Kind(resource.GroupKind())
	return p != nil && len(p.Errors) > 0
}

// StrayWitnesses removes the witnesses that show nothing of any owner.
func (e *Engine) StrayWitnesses(ctx context.Context) error {
	var errs []error
	for _, witness := range e.observer.StrayWitnesses() {
		errs = append(errs, client.IgnoreNotFound(e.actor.Edit(ctx, witness, link.LetGo(witness))))
	}
	return errors.Join(errs...)
}

// sweep lists a resource live and makes the edit that each object needs. It goes on after a failure.
func (e *Engine) sweep(ctx context.Context, resource *object.Resource, selection metav1.ListOptions, needs func(*object.Meta) object.Edit) (Swept, error) {
	const atOnce = 8
	var mu sync.Mutex
	var swept Swept
	var errs []error
	var group errgroup.Group
	group.SetLimit(atOnce)
	seen := 0
	listErr := e.observer.Each(ctx, resource, "", selection, func(m *object.Meta) error {
		if seen++; needs(m).Empty() {
			return nil
		}
		group.Go(func() error {
			err := e.sweepOne(ctx, m, needs)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				errs = append(errs, err)
			} else {
				swept.Edited++
			}
			return nil
		})
		return nil
	})
	_ = group.Wait() // Each error is in errs.
	if swept.Seen = seen; apierrors.IsNotFound(listErr) {
		listErr = nil // Its CRD has just gone.
	}
	const mostErrors = 5
	return swept, errors.Join(slices.Concat([]error{listErr}, errs[:min(len(errs), mostErrors)])...)
}

func (e *Engine) sweepOne(ctx context.Context, m *object.Meta, needs func(*object.Meta) object.Edit) (err error) {
	for range 5 {
		edit := needs(m)
		if edit.Empty() {
			return nil
		}
		result := e.editLinks(ctx, m, edit, takingBack(m, e.observer.Policies()))
		if !result.Stale {
			_, err = e.outcome(ctx, m, result)
			return err
		}
		err = result.Err
		current, readErr := e.observer.Get(ctx, m.Resource, m.Namespace, m.Name)
		if current == nil {
			return readErr
		}
		m = current
	}
	return err
}
