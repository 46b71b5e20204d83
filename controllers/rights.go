package controllers

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/rights"
)

// rightsLinger is how long a right stays that the settings do not call for. That lets whoever
// borrowed it finish, and after an opt-out it lets every replica's webhook stop marking objects.
const rightsLinger = 5 * time.Second

// RightsReconciler makes the ClusterRole that Sexton fills follow the opted-in kinds.
type RightsReconciler struct {
	*shared
	// compared is what the role was last compared with. It is nil once the role has changed.
	compared atomic.Pointer[rights.Set]
	// borrowed is true once borrowSwitchedOff has done its work.
	borrowed bool
}

// A rightsRequest names a resource to give up. The zero request is for a look at the whole role.
type rightsRequest struct{ surplus schema.GroupResource }

// Reconcile grants what is missing at once, and gives up the rest one resource at a time.
func (r *RightsReconciler) Reconcile(ctx context.Context, request rightsRequest) (reconcile.Result, error) {
	if request != (rightsRequest{}) {
		return reconcile.Result{}, r.giveUp(ctx, request.surplus)
	}
	wanted, known := r.store.Settings.Rights()
	if !known {
		return reconcile.Result{}, nil // The first settings queue it again.
	}
	if compared := r.compared.Swap(&wanted); compared != nil && maps.Equal(*compared, wanted) {
		return reconcile.Result{}, nil
	}
	err := errors.Join(r.borrowSwitchedOff(ctx), r.compare(ctx, wanted))
	if err != nil {
		r.compared.Store(nil)
	}
	return reconcile.Result{}, err
}

// borrowSwitchedOff has the marks taken back of the kinds that only --mode=off keeps from being
// served. The role does not show those if an upgrade has both brought it and switched Sexton off.
func (r *RightsReconciler) borrowSwitchedOff(ctx context.Context) error {
	if r.borrowed {
		return nil
	}
	var resources []*object.Resource
	for _, p := range r.store.Policies().All() {
		if p.Mode == config.Off && p.OptIn != v1alpha1.ModeOff && !p.Gone {
			resources = slices.Concat(resources, []*object.Resource{p.Resource}, p.Dependents(), p.NeededResources())
		}
	}
	err := r.store.Role().Borrow(ctx, rights.Write, resources...)
	r.borrowed = err == nil
	return err
}

func (r *RightsReconciler) compare(ctx context.Context, wanted rights.Set) error {
	granted, err := r.store.Role().Read(ctx)
	if granted == nil {
		return err
	}
	for resource := range granted.Beyond(wanted) {
		r.grants.AddAfter(rightsRequest{surplus: resource}, rightsLinger)
	}
	missing := wanted.Beyond(granted)
	if len(missing) == 0 {
		return nil
	}
	// Grant may leave its error to another caller, so only the role's next version proves that it worked.
	r.compared.Store(nil)
	r.grants.AddAfter(rightsRequest{}, time.Second)
	return r.store.Role().Grant(ctx, missing)
}

// giveUp takes Sexton's marks off a resource, and only then its right to do so.
func (r *RightsReconciler) giveUp(ctx context.Context, resource schema.GroupResource) error {
	role := r.store.Role()
	granted, err := role.Read(ctx)
	wanted, _ := r.store.Settings.Rights()
	if granted[resource] <= wanted[resource] {
		return err
	}

	if p := r.store.Policies().Named(resource.String()); granted[resource] == rights.Write && p != nil && !p.Gone {
		swept, err := r.takeBackAbandoned(ctx, p.Resource, metav1.ListOptions{})
		if err != nil {
			return err
		}
		if swept.Again {
			return bypass.ErrTransient
		}
	}
	// The kind may have been opted in again meanwhile.
	wanted, _ = r.store.Settings.Rights()
	logr.FromContextOrDiscard(ctx).V(1).Info("Giving up a right", "resource", resource.String())
	return role.Lower(ctx, resource, wanted[resource])
}

// watch has the role looked at whenever a replica, an upgrade or a person changes it.
func (r *RightsReconciler) watch(ctx context.Context) {
	r.store.WatchNamed(ctx, kube.ClusterRoles, rights.RoleName, func() {
		r.compared.Store(nil)
		r.grants.Add(rightsRequest{})
	})
}
