// Package store holds what Sexton has seen of a cluster: the settings in force, the trimmed
// metadata of owners and dependents, the records and the witnesses. Reader asks the same live.
package store

import (
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

// Cache is what the watches have shown. Watches keeps it current; a command that ends fills it once.
type Cache struct {
	*Tables
	records   *Mirror[types.UID, *v1alpha1.Cleanup]
	witnesses *witnesses

	clients  *kube.Clients
	clock    clock.Clock
	policies atomic.Pointer[config.Set]
	listener atomic.Pointer[Listener]
}

// Listener hears of changes. Its functions must not block.
type Listener struct {
	// Object is called with a nil before for a new object, and a nil after for one that went.
	Object func(before, after *object.Meta)
	// Owner is called when an owner's witness or record changes.
	Owner func(types.UID)
	// Unreadable is called when a resource starts to fail.
	Unreadable func(*object.Resource, error)
}

// NewCache makes an empty Cache. It needs Use before anything else.
func NewCache(clients *kube.Clients, clock clock.Clock) *Cache {
	c := &Cache{clients: clients, clock: clock}
	c.Listen(Listener{Object: func(_, _ *object.Meta) {}, Owner: func(types.UID) {}, Unreadable: func(*object.Resource, error) {}})
	touched := func(owner types.UID) { c.listener.Load().Owner(owner) }
	c.Tables = newTables(func(before, after *object.Meta) { c.listener.Load().Object(before, after) }, clock)
	c.records, c.witnesses = newRecords(touched), newWitnesses(touched)
	return c
}

// Listen sets who hears of changes from now on.
func (c *Cache) Listen(listener Listener) { c.listener.Store(&listener) }

// Use sets the policies by which objects are trimmed and indexed.
func (c *Cache) Use(policies *config.Set) {
	c.indexBy(policies)
	c.policies.Store(policies)
}
