package engine

import (
	"context"
	"sync"
	"time"
	"unique"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cache"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
)

// A lookout is a question about an operator, with the answer that a resting deletion was planned on.
// Most owners of a namespace ask the same, so looking costs as much for ten thousand as for one.
type lookout struct {
	resource                    *object.Resource
	namespace, finalizer, notes string
	byPipeline                  bool
	seen                        plan.Sighting
}

// rest notes what a deletion waits on, in the place of its own polling.
func (e *Engine) rest(d *deletion, s *plan.Snapshot, now time.Time) {
	owner := s.Owner.Meta
	e.mu.Lock()
	defer e.mu.Unlock()
	for finalizer, operator := range s.Operators {
		d.lookouts = append(d.lookouts, unique.Make(lookout{
			owner.Resource, owner.Namespace, finalizer, owner.Annotations[v1alpha1.AddedByKey],
			link.AddedByPipeline(owner, finalizer), operator.Sighting(now),
		}))
	}
}

// Rouse looks at the operators of the resting deletions, and returns the owners for whom there is news. It is due every plan.RestPoll.
func (e *Engine) Rouse(ctx context.Context) (roused []types.UID) {
	resting := map[unique.Handle[lookout]][]*object.Meta{}
	e.mu.Lock()
	for _, d := range e.deletions {
		for _, l := range d.lookouts {
			resting[l] = append(resting[l], d.owner.Meta)
		}
	}
	e.mu.Unlock()

	const atOnce = 8
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(atOnce)
	for l, owners := range resting {
		group.Go(func() error {
			if !e.stands(ctx, l.Value(), owners[0]) {
				mu.Lock()
				defer mu.Unlock()
				for _, owner := range owners {
					roused = append(roused, owner.UID)
				}
			}
			return nil
		})
	}
	_ = group.Wait() // A failed look-up is a sighting like any other.
	return roused
}

func (e *Engine) stands(ctx context.Context, l lookout, owner *object.Meta) bool {
	p := e.world.Policies().KindIn(l.resource.GroupKind(), l.namespace)
	return p != nil && e.world.Find(ctx, owner, p, l.finalizer, cache.Cached).Sighting(e.Clock.Now()) == l.seen
}
