// Package observe does every read: it keeps the caches, looks up owners and
// operators, diagnoses refused writes, and assembles the snapshots that plan decides on.
package observe

import (
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

// Observer reads one cluster. Run keeps its caches current; a command that ends fills them with Load.
type Observer struct {
	clients *cluster.Clients
	*caches
}

type caches struct {
	options policy.Options
	// self is Sexton's user name, which is never a candidate for an operator.
	self string

	settings  *settings
	policies  atomic.Pointer[policy.Set]
	objects   *store
	records   *records
	witnesses *witnesses
	progress  *progress
	lookups   lookups

	// settled is true once the first policies are published.
	settled  atomic.Bool
	listener atomic.Pointer[Listener]
	// changed wakes Run.
	changed chan struct{}
}

// Listener hears of changes. Its functions must not block.
type Listener struct {
	// Object is called with a nil before for a new object, and a nil after for one that went.
	Object func(before, after *object.Meta)
	// Owner is called when an owner's witness or record changes.
	Owner func(types.UID)
	// Policies is called with the kinds that need workers, and the namespaces whose opt-in changed.
	// The listener calls queued once it has queued the work that they call for.
	Policies func(served []*policy.Policy, namespaces []string, queued func())
	// Unreadable is called when a resource starts to fail.
	Unreadable func(*object.Resource, error)
}

// Freshness says whether a read may come from a cache.
type Freshness bool

const (
	// Cached is enough to find out that there is nothing to do.
	Cached Freshness = false
	// Live goes before every write that could harm.
	Live Freshness = true
)

// maxAge is how old a remembered look-up may be. Even a live one is shared
// for a moment, or a backlog of releases would repeat it for every owner.
func (f Freshness) maxAge(cached time.Duration) time.Duration {
	if f == Live {
		return min(cached, 500*time.Millisecond)
	}
	return cached
}

// New makes an Observer whose caches are empty.
func New(clients *cluster.Clients, options policy.Options, self string) *Observer {
	o := &Observer{clients, &caches{options: options, self: self, progress: newProgress(), changed: make(chan struct{}, 1)}}
	o.settings = newSettings(o.poke)
	o.objects = newStore(o.objectChanged)
	o.records = newRecords(o.ownerTouched)
	o.witnesses = o.newWitnesses()
	o.publish(policy.NewSet(options, nil, nil))
	return o
}

// Through is an Observer with the same caches, whose live reads use other clients.
func (o *Observer) Through(clients *cluster.Clients) *Observer { return &Observer{clients, o.caches} }

// Policies returns the settings as last seen.
func (o *Observer) Policies() *policy.Set { return o.policies.Load() }

func (o *Observer) publish(policies *policy.Set) {
	o.objects.indexBy(policies)
	o.policies.Store(policies)
}

func (o *Observer) poke() {
	select {
	case o.changed <- struct{}{}:
	default:
	}
}

func (o *Observer) objectChanged(before, after *object.Meta) {
	if listener := o.listener.Load(); listener != nil {
		o.progress.note(before, after, time.Now())
		listener.Object(before, after)
	}
}

func (o *Observer) ownerTouched(owner types.UID) {
	if listener := o.listener.Load(); listener != nil {
		listener.Owner(owner)
	}
}

// Object returns a cached object.
func (o *Observer) Object(uid types.UID) (*object.Meta, bool) { return o.objects.get(uid) }

// Objects returns the cached objects that match. match runs under the cache's lock.
func (o *Observer) Objects(match func(*object.Meta) bool) []*object.Meta { return o.objects.all(match) }

// Candidates returns the cached objects that may be an owner's dependents.
func (o *Observer) Candidates(owner *object.Meta) []*object.Meta { return o.objects.pointingAt(owner) }
