// Package observe builds the snapshots that plan and link decide on, from the caches
// and, before a write, from live reads. It decides nothing itself.
package observe

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/internal/blocker"
	"sexton.dev/sexton/internal/cache"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/policy"
	"sexton.dev/sexton/internal/settings"
)

// Observer builds snapshots. Its fields are its sources, for those who need only one.
type Observer struct {
	Settings  *settings.Settings
	Cache     *cache.Cache
	Operators *operator.Finder
	Blockers  *blocker.Diagnoser
	Reader    *Reader
	Teardowns *Teardowns

	lists      *cache.Memo[listing, *liveList]
	served     *cache.Memo[string, []metav1.APIResource]
	uncovered  *cache.Memo[listing, []*object.Meta]
	referenced *cache.Memo[ownerLookup, bool]
}

// New makes an Observer that knows nothing yet. self is the user whom the clients speak for.
func New(clients *cluster.Clients, options policy.Options, self string, clock clock.Clock) *Observer {
	objects := cache.New(clients, clock)
	current := settings.New(clients, options, objects, clock)
	o := &Observer{
		Settings:  current,
		Cache:     objects,
		Operators: operator.New(clients, current.Policies, objects.Store, self, clock),
		Blockers:  blocker.New(clients, current.Policies, self, clock),
		Reader:    NewReader(clients, current.Policies, objects, clock),

		lists:      cache.NewMemo[listing, *liveList](clock),
		served:     cache.NewMemo[string, []metav1.APIResource](clock),
		uncovered:  cache.NewMemo[listing, []*object.Meta](clock),
		referenced: cache.NewMemo[ownerLookup, bool](clock),
	}
	o.Teardowns = NewTeardowns(o.Reader, o.Operators)
	return o
}
