package controllers

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/rights"
	"sexton.dev/sexton/internal/uninstall"
)

const (
	// The periodic search makes one request in each strayTurn, however many kinds there are.
	strayTurn = 10 * time.Second
	// strayPage is about how many objects one request brings.
	strayPage = 500
)

// StrayReconciler takes back the marks of Sexton's that no watch covers:
// those of a kind that was opted out, and those that a restore from backup brings.
// It searches where Sexton has rights. Elsewhere Sexton borrows them only once a deletion hangs.
type StrayReconciler struct {
	*shared
	// lastTurn is the resource that the periodic search looked at last.
	lastTurn string
	// owedTurns counts the requests beyond the first that the search's lists took, each of which costs it a turn.
	owedTurns atomic.Int64
}

// A strayRequest is a place to look. One of its first five fields is set.
type strayRequest struct {
	// finalizersOf is the name of a CRD.
	finalizersOf string
	linksIn      object.Resource
	neededIn     object.Resource
	witnesses    bool
	// nextTurn asks the periodic search to pick its next place.
	nextTurn bool

	// inTurn is true if the periodic search has picked the place, and false if an event has.
	inTurn bool
}

func (s strayRequest) resource() string {
	return s.finalizersOf + s.linksIn.String() + s.neededIn.String()
}

// Reconcile looks in one place.
func (r *StrayReconciler) Reconcile(ctx context.Context, request strayRequest) (reconcile.Result, error) {
	switch {
	case request.nextTurn:
		r.takeTurn(ctx)
		return reconcile.Result{RequeueAfter: strayTurn}, nil
	case request.witnesses:
		return reconcile.Result{}, r.dismissWitnesses(ctx)
	}

	if wait, err := r.borrowForDeletedCRD(ctx, request.finalizersOf); wait > 0 || err != nil {
		return requeueAfter(wait, err)
	}
	swept, err := r.sweep(ctx, request)
	// The retries of one write must not take every other kind's turn.
	if request.inTurn && err == nil && !swept.Again {
		r.owedTurns.Add(int64(swept.Seen / strayPage))
	}
	log := logr.FromContextOrDiscard(ctx).WithValues("resource", request.resource())
	if swept.Edited > 0 {
		log.Info("Took back stray marks", "objects", swept.Edited)
	}
	if swept.Seen == 0 && (apierrors.IsForbidden(err) || apierrors.IsMethodNotSupported(err)) {
		log.V(1).Info("Cannot look for stray marks", "error", err.Error())
		return reconcile.Result{}, nil
	}
	if swept.Again {
		return requeueAfter(bypass.TransientBackoff, err)
	}
	return reconcile.Result{}, err
}

func (r *StrayReconciler) sweep(ctx context.Context, request strayRequest) (uninstall.Swept, error) {
	policies := r.store.Policies()
	place := request
	place.inTurn = false

	var resource *object.Resource
	var selection metav1.ListOptions
	switch {
	case request.linksIn.Plural != "":
		resource = &request.linksIn
		// A link on an RBAC object may have no label.
		if resource.Group != config.RBACGroup {
			selection.LabelSelector = v1alpha1.LinkKey
		}
	case !slices.Contains(unwatchedPlaces(policies), place):
		return uninstall.Swept{}, nil
	case request.finalizersOf != "":
		resource = policies.Named(request.finalizersOf).Resource
	default:
		resource = &request.neededIn
	}
	if r.store.Role().Withholds(ctx, resource) {
		return uninstall.Swept{}, nil
	}
	return r.takeBackAbandoned(ctx, resource, selection)
}

// takeBackAbandoned takes off a resource's objects the marks that no kind's settings call for.
func (s *shared) takeBackAbandoned(
	ctx context.Context, resource *object.Resource, selection metav1.ListOptions,
) (uninstall.Swept, error) {
	sweeper := uninstall.Sweeper{Store: s.store, Writer: s.writer}
	return sweeper.Sweep(ctx, resource, selection, func(m *object.Meta) object.Edit {
		return link.Abandoned(m, s.store.Policies())
	})
}

// borrowForDeletedCRD has a kind searched whose CRD's deletion hangs, since no webhook sees its objects' deletes.
// It returns the wait until that is known.
func (r *StrayReconciler) borrowForDeletedCRD(ctx context.Context, crd string) (time.Duration, error) {
	p := r.store.Policies().Named(crd)
	if p == nil || p.Gone || p.Deleted.IsZero() || !r.store.Role().Withholds(ctx, p.Resource) {
		return 0, nil
	}
	if wait := p.Deleted.Add(strayTurn).Sub(r.clock.Now()); wait > 0 {
		return wait, nil
	}
	return 0, r.store.Role().Borrow(ctx, rights.Write, p.Resource)
}

// takeTurn queues the unwatched resources one after another. A restore may bring a finalizer to any at any time.
func (r *StrayReconciler) takeTurn(ctx context.Context) {
	r.strays.Add(strayRequest{witnesses: true})
	if r.owedTurns.Load() > 0 {
		r.owedTurns.Add(-1)
		return
	}
	policies := r.store.Policies()
	places := slices.DeleteFunc(unwatchedPlaces(policies), func(place strayRequest) bool {
		p := policies.Named(place.finalizersOf)
		return p != nil && r.store.Role().Withholds(ctx, p.Resource)
	})
	if len(places) == 0 {
		return
	}
	i := slices.IndexFunc(places, func(place strayRequest) bool { return place.resource() > r.lastTurn })
	next := places[max(0, i)]
	next.inTurn = true
	r.lastTurn = next.resource()
	r.strays.Add(next)
}

// dismissWitnesses frees the Leases that only look like witnesses. A backup's copy of a real one is deleted too.
func (r *StrayReconciler) dismissWitnesses(ctx context.Context) error {
	if r.store.Settings.Ready() != nil {
		return nil // Without the settings, every witness looks like a stray one. The next turn looks again.
	}
	var errs []error
	for _, lease := range r.store.Cache.StrayWitnesses() {
		errs = append(errs, r.writer.Write(ctx, lease, nil, func() error {
			if link.IsRestoredWitness(lease) {
				return r.writer.DeleteWitness(ctx, lease)
			}
			return r.writer.RemoveOwnFinalizer(ctx, lease, v1alpha1.Finalizer)
		}))
	}
	return errors.Join(errs...)
}

// unwatchedPlaces lists, by name, the resources in which no watch would show a finalizer of Sexton's.
func unwatchedPlaces(policies *config.Set) []strayRequest {
	var places []strayRequest
	for _, p := range policies.Inactive() {
		places = append(places, strayRequest{finalizersOf: p.Name()})
	}
	for _, resource := range config.BuiltInNeeds {
		kind := resource.GroupKind()
		covered := slices.ContainsFunc(policies.Active(), func(p *config.Policy) bool {
			return !p.Gone && p.Covers(kind)
		})
		if !covered && len(policies.Needing(kind)) == 0 {
			places = append(places, strayRequest{neededIn: *resource})
		}
	}
	slices.SortFunc(places, func(a, b strayRequest) int { return strings.Compare(a.resource(), b.resource()) })
	return places
}
