package controllers

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/engine"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

// A stray is a place to look for marks of Sexton's that no watch covers. One of its fields is set.
type stray struct {
	// finalizersOf is the name of a CRD.
	finalizersOf string
	linksIn      object.Resource
	neededIn     object.Resource
	// hanging is a terminating namespace, whose conditions say where to look.
	hanging string
}

// A visit is one look at a stray place. inTurn is true if it is the periodic search's, and not caused by some event.
type visit struct {
	stray
	inTurn bool
}

func (s stray) String() string {
	return s.finalizersOf + s.linksIn.String() + s.neededIn.String() + s.hanging
}

const (
	strayWorkers = 4
	// The search makes one request in each strayTurn, however many kinds there are. A request brings about strayPage objects.
	strayTurn = 10 * time.Second
	strayPage = 500
)

// searchForStrays covers what a restore may bring to any kind at any time. It lists one unwatched
// resource after another, and has each namespace looked at whose deletion outlasts a turn.
func (c *Controllers) searchForStrays(ctx context.Context) {
	var last string
	var terminating sets.Set[string]
	c.every(ctx, strayTurn, func(context.Context) {
		policies, known := c.settings.Policies(), terminating
		terminating = sets.New(policies.AllTerminating()...)
		for name := range terminating.Difference(known) {
			c.strays.AddAfter(visit{stray: stray{hanging: name}}, strayTurn)
		}

		if c.strayPages.Load() > 0 {
			c.strayPages.Add(-1)
		} else if places := unwatched(policies); len(places) > 0 {
			next := places[max(0, slices.IndexFunc(places, func(s stray) bool { return s.String() > last }))]
			last = next.String()
			c.strays.Add(visit{stray: next, inTurn: true})
		}
	})
}

// unwatched lists, by name, the resources in which no watch would show a finalizer of Sexton's.
func unwatched(policies *policy.Set) (places []stray) {
	for _, p := range policies.All() {
		if p.Mode == policy.Off && !p.Gone && policy.Collectable(p.Resource.GroupKind()) {
			places = append(places, stray{finalizersOf: p.Name()})
		}
	}
	for _, resource := range policy.BuiltinNeeds {
		if !watched(resource, policies) {
			places = append(places, stray{neededIn: *resource})
		}
	}
	slices.SortFunc(places, func(a, b stray) int { return strings.Compare(a.String(), b.String()) })
	return places
}

func (c *Controllers) queueStray(s stray) { c.strays.Add(visit{stray: s}) }

func (c *Controllers) queueStrayLinks(resources []*object.Resource) {
	for _, resource := range resources {
		c.queueStray(stray{linksIn: *resource})
	}
}

func (c *Controllers) reconcileStray(ctx context.Context, s visit) (again time.Duration, err error) {
	var swept engine.Swept
	switch policies := c.settings.Policies(); {
	case s.hanging != "":
		return c.searchHanging(ctx, policies, s.hanging)
	case s.linksIn.Plural != "":
		swept, err = c.engine.StrayLinks(ctx, &s.linksIn)
	case !slices.Contains(unwatched(policies), s.stray):
	case s.finalizersOf != "":
		swept, err = c.engine.StrayFinalizers(ctx, policies.Named(s.finalizersOf))
	default:
		swept, err = c.engine.StrayNeeded(ctx, &s.neededIn)
	}
	if s.inTurn && err == nil && !swept.Again { // Or the retries of one write would take every other kind's turn.
		c.strayPages.Add(int64(swept.Seen / strayPage))
	}
	log := logr.FromContextOrDiscard(ctx).WithValues("resource", s.String())
	if swept.Edited > 0 {
		log.Info("Took back stray marks", "objects", swept.Edited)
	}
	if swept.Seen == 0 && (apierrors.IsForbidden(err) || apierrors.IsMethodNotSupported(err)) {
		log.V(1).Info("Cannot look for stray marks", "error", err.Error())
		return 0, nil
	}
	if swept.Again {
		again = plan.PassingBackoff
	}
	return again, err
}

// searchHanging queues what remains in a namespace, if a finalizer of Sexton's holds any of it.
// The longer a namespace has hung, the less often it is read.
func (c *Controllers) searchHanging(ctx context.Context, policies *policy.Set, name string) (time.Duration, error) {
	namespace := policies.Namespace(name)
	if namespace.Gone || namespace.Deleted.IsZero() {
		return 0, nil
	}
	remaining, err := c.reader.Remaining(ctx, name)
	if err != nil {
		return 0, client.IgnoreNotFound(err)
	}
	if slices.Contains(remaining.Finalizers, v1alpha1.Finalizer) || slices.Contains(remaining.Finalizers, v1alpha1.NeededFinalizer) {
		for _, place := range unwatched(policies) {
			if slices.Contains(remaining.Resources, place.String()) {
				c.queueStray(place)
			}
		}
	}
	return max(strayTurn, c.clock.Since(namespace.Deleted)), nil
}
