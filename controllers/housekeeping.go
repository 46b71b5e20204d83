package controllers

import (
	"context"
	"time"

	"github.com/go-logr/logr"
)

// expireExemptions takes out this process's webhook bypasses when they are no
// longer needed, and now and then any that a crash left behind.
func (c *Controllers) expireExemptions(ctx context.Context) {
	const clearEvery, retryEvery = 5 * time.Minute, 2 * time.Second
	var clearAt time.Time
	c.every(ctx, 500*time.Millisecond, func(ctx context.Context) {
		err := c.actor.ExpireExemptions(ctx)
		if err == nil && c.clock.Now().After(clearAt) {
			clearAt = c.clock.Now().Add(clearEvery)
			if err = c.actor.ClearExemptions(ctx); err != nil {
				clearAt = c.clock.Now().Add(retryEvery)
			}
		}
		if err != nil && ctx.Err() == nil {
			logr.FromContextOrDiscard(ctx).Error(err, "Cannot take out a webhook bypass")
		}
	})
}

// keepHouse keeps the gauges current, and removes witnesses that no kind answers for.
func (c *Controllers) keepHouse(ctx context.Context) {
	var shown tally
	c.every(ctx, time.Second, func(ctx context.Context) {
		shown = c.tally().show(shown)
		c.engine.Tidy()
		if c.settings.Ready() != nil {
			return
		}
		if err := c.engine.StrayWitnesses(ctx); err != nil && ctx.Err() == nil {
			logr.FromContextOrDiscard(ctx).Error(err, "Cannot remove a stray witness")
		}
	})
}

// every runs a chore at once, and again after each pause, until ctx ends.
func (c *Controllers) every(ctx context.Context, pause time.Duration, chore func(context.Context)) {
	for ctx.Err() == nil {
		chore(ctx)
		select {
		case <-ctx.Done():
		case <-c.clock.After(pause):
		}
	}
}
