package engine

import (
	"context"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cache"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// Unowned is Owner for a terminating object of a built-in kind, which may not be
// watched. Of last, only what identifies it has to be current.
func (e *Engine) Unowned(ctx context.Context, last *object.Meta, since time.Time) (time.Duration, error) {
	// A person's command does not keep the cache of these current.
	m, cached := e.world.Object(last.UID)
	if !cached || e.Forced {
		var err error
		if m, err = e.world.Get(ctx, last.Resource, last.Namespace, last.Name); err != nil {
			return 0, err
		}
	}
	owner := link.Owner{Meta: m}
	if m == nil || m.UID != last.UID {
		owner = link.Owner{Meta: last}.AsGone(e.Clock.Now())
	} else if !m.Terminating() {
		return 0, e.forgetUndone(ctx, m)
	}

	wait, err := e.finish(ctx, owner, since)
	switch {
	case err != nil || e.Forced:
	case owner.Gone && wait > cache.RememberedFor, wait == 0 && e.Summary(last.UID).Status.Phase == v1alpha1.PhaseFinished:
		e.forget(last.UID)
		wait = 0
	case wait == 0:
		wait = unownedRecheck
	}
	return wait, err
}

// unownedRecheck stands in for the event that would tell of such an object's end.
const unownedRecheck = 10 * time.Second
