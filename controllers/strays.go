package controllers

import (
	"context"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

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
}

const (
	strayWorkers = 4
	// A restore can bring a finalizer to any kind at any time. Each is listed
	// once per strayInterval for every strayPage objects that it has.
	strayInterval = 45 * time.Second
	strayPage     = 500
	// refusedInterval is the wait after a list that will hardly work next time either.
	refusedInterval = 10 * time.Minute
)

func (c *Controllers) queueStrayLinks(resources []*object.Resource) {
	for _, resource := range resources {
		c.strays.Add(stray{linksIn: *resource})
	}
}

func (c *Controllers) reconcileStray(ctx context.Context, s stray) (again time.Duration, err error) {
	var swept engine.Swept
	if s.neededIn.Plural != "" {
		if !watched(&s.neededIn, c.settings.Policies()) {
			swept, err = c.engine.StrayNeeded(ctx, &s.neededIn)
			again = strayInterval * time.Duration(1+swept.Seen/strayPage)
		}
	} else if s.finalizersOf == "" {
		swept, err = c.engine.StrayLinks(ctx, &s.linksIn)
	} else if p := c.settings.Policies().Named(s.finalizersOf); p.Mode == policy.Off && !p.Gone && policy.Collectable(p.Resource.GroupKind()) {
		swept, err = c.engine.StrayFinalizers(ctx, p)
		again = strayInterval * time.Duration(1+swept.Seen/strayPage)
	}
	log := logr.FromContextOrDiscard(ctx).WithValues("resource", s.finalizersOf+s.linksIn.String()+s.neededIn.String())
	if swept.Edited > 0 {
		log.Info("Took back stray marks", "objects", swept.Edited)
	}
	if swept.Seen == 0 && (apierrors.IsForbidden(err) || apierrors.IsMethodNotSupported(err)) {
		log.V(1).Info("Cannot look for stray marks", "error", err.Error())
		if again > 0 {
			again = refusedInterval
		}
		return again, nil
	}
	if swept.Again {
		again = plan.PassingBackoff
	}
	return again, err
}
