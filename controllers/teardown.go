package controllers

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"

	"sexton.dev/sexton/internal/plan"
)

// followTeardowns looks at the namespaces that are being deleted. It polls, because no
// watch of Sexton's brings the end of an operator or of a namespace's last pod.
func (c *Controllers) followTeardowns(ctx context.Context) {
	var shown holds
	c.every(ctx, time.Second/2, func(ctx context.Context) {
		if c.settings.Ready() != nil || !c.registered.Load() || c.cannotRefuse.Load() {
			shown = holds{}.show(shown)
			return
		}
		current := holds{}
		var mu sync.Mutex
		var group errgroup.Group
		group.SetLimit(c.options.Workers)
		for _, name := range c.settings.Policies().Teardowns() {
			group.Go(func() error {
				order, err := c.engine.Teardown(ctx, name)
				mu.Lock()
				defer mu.Unlock()
				current.addTeardown(order)
				return err
			})
		}
		if err := group.Wait(); err != nil && ctx.Err() == nil {
			logr.FromContextOrDiscard(ctx).Error(err, "Cannot follow the deletion of a namespace")
		}
		shown = current.show(shown)
	})
}

// addTeardown counts a namespace once for each kind that it waits for.
func (h holds) addTeardown(order plan.Order) {
	kinds := order.Kinds()
	if order.Reason == plan.PodsFirst {
		kinds = []string{""}
	}
	for _, crd := range kinds {
		h.add(crd, order.Reason, order.Until)
	}
}
