package plugin

import (
	"context"
	"errors"
	"time"

	"sexton.dev/sexton/internal/plugin/explain"
	"sexton.dev/sexton/internal/plugin/gather"
)

// remainder returns what still holds a Namespace or a CRD after a release, or
// nil if it has gone or is about to. Other controllers get a moment to finish.
func (a *app) remainder(ctx context.Context, family *explain.Family) (*explain.Stuck, error) {
	const looks, pause = 3, time.Second
	subject := family.Subject
	if !family.Container() {
		return nil, nil // The outcome of its one owner tells.
	}
	for look := 1; ; look++ {
		session, err := a.open(ctx)
		if err != nil {
			return nil, err
		}
		stuck, err := session.Why(ctx, gather.Target{Type: subject.Resource.String(), Name: subject.Name})
		switch {
		case errors.Is(err, gather.ErrNotFound), err == nil && (stuck.Subject.UID != subject.UID || !stuck.Lasting()):
			return nil, nil // Nothing remains.
		case err != nil || look == looks:
			return stuck, err
		}
		select {
		case <-ctx.Done():
			return stuck, nil
		case <-a.clock.After(pause):
		}
	}
}
