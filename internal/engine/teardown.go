package engine

import (
	"cmp"
	"context"

	"sexton.dev/sexton/internal/cache"
	"sexton.dev/sexton/internal/observe"
	"sexton.dev/sexton/internal/plan"
)

// Teardown tells of a namespace's hold and keeps its mark, and returns the verdict. The hold itself is the webhook's.
func (e *Engine) Teardown(ctx context.Context, name string) (plan.Order, error) {
	t, unread := e.world.Teardown(ctx, e.world.Policies(), name, cache.Cached)
	order := t.Order(e.Clock.Now())
	about := observe.Identify(t.Namespace)
	if len(order.Awaited) > 0 {
		e.Say(ctx, plan.Notice{About: about, Explanation: order.Explanation})
	}
	key := string(t.Namespace.UID)
	if order.Mark() == t.Namespace.Teardown || e.pace.IsInBackOffSinceUpdate(key, e.Clock.Now()) {
		return order, unread
	}
	e.pace.Next(key, e.Clock.Now())
	namespace, err := e.world.Get(ctx, about.Resource, "", name)
	if err != nil {
		return order, err
	}
	return order, cmp.Or(e.carryOut(ctx, func() plan.Sequence { return order.Poke(namespace) }).err, unread)
}
