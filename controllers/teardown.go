package controllers

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/metrics"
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
				current.add(order)
				return err
			})
		}
		if err := group.Wait(); err != nil && ctx.Err() == nil {
			logr.FromContextOrDiscard(ctx).Error(err, "Cannot follow the deletion of a namespace")
		}
		shown = current.show(shown)
	})
}

// holds counts the namespaces in each stage, by the kind that they wait for.
type holds map[kindStage]held

type kindStage struct {
	crd   string
	stage v1alpha1.Reason
}

type held struct {
	namespaces int
	until      int64
}

func (h holds) add(order plan.Order) {
	kinds := order.Kinds()
	if order.Reason == plan.PodsFirst {
		kinds = []string{""}
	}
	for _, crd := range kinds {
		key := kindStage{crd, order.Reason}
		h[key] = held{h[key].namespaces + 1, max(h[key].until, order.Until.Unix())}
	}
}

// show sets the gauges, and removes those of the last count that no longer apply.
func (h holds) show(last holds) holds {
	for key, held := range h {
		metrics.TeardownEnds.WithLabelValues(key.crd, string(key.stage)).Set(float64(held.until))
		metrics.TeardownHolds.WithLabelValues(key.crd, string(key.stage)).Set(float64(held.namespaces))
	}
	for key := range last {
		if _, applies := h[key]; !applies {
			metrics.TeardownEnds.DeleteLabelValues(key.crd, string(key.stage))
			metrics.TeardownHolds.DeleteLabelValues(key.crd, string(key.stage))
		}
	}
	return h
}
