package store

import (
	"context"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/rights"
)

// Cache is what the watches have shown. Settings.Run keeps it current; a command that ends fills it once.
type Cache struct {
	*Tables
	// witnesses has every Lease with a witness's label, by its own UID, so that no forgery displaces the real one.
	witnesses *keyedStore[*object.Meta]

	clients *kube.Clients
	// role is nil unless the clients are Sexton's own.
	role     *rights.Role
	clock    clock.Clock
	current  atomic.Pointer[config.Set]
	listener atomic.Pointer[Listener]

	// unfinishedChanged is raised when a kind that is served only for its unfinished work may have gained or lost some.
	unfinishedChanged signal
}

// Listener hears of changes. Its functions must not block.
type Listener struct {
	// Object is called with a nil before for an object that is new, or that has just gained evidence.
	// after is nil only for an object that went. The version in which an object loses its evidence is reported
	// like any other, although the cache does not hold that version.
	Object func(before, after *object.Meta)
	// Watched, if set, is called for every event of a watch, whether the cache holds the object or not.
	Watched func(*object.Meta)
	// Owner is called when an owner's witness or record changes.
	Owner func(types.UID)
	// Unreadable is called when a resource starts to fail.
	Unreadable func(*object.Resource, error)
}

// newCache makes an empty Cache, which needs use before anything else.
func newCache(clients *kube.Clients, clock clock.Clock) *Cache {
	c := &Cache{clients: clients, clock: clock, unfinishedChanged: newSignal()}
	c.Listen(Listener{
		Object:     func(_, _ *object.Meta) {},
		Owner:      func(types.UID) {},
		Unreadable: func(*object.Resource, error) {},
	})
	objectChanged := func(before, after *object.Meta) { c.listener.Load().Object(before, after) }
	c.Tables = newTables(objectChanged, c.newRecordStore(), clock)
	c.records.stateChanged = c.syncChanged
	c.witnesses = c.newWitnessStore()
	return c
}

// Listen sets who hears of changes from now on.
func (c *Cache) Listen(listener Listener) { c.listener.Store(&listener) }

// use sets the policies by which objects are trimmed, selected and indexed.
func (c *Cache) use(policies *config.Set, changedNamespaces ...string) {
	c.Tables.use(policies, changedNamespaces...)
	c.current.Store(policies)
}

// recordOrWitnessChanged takes the policy of the owner's kind, or nil if that CRD is not known.
func (c *Cache) recordOrWitnessChanged(owner types.UID, p *config.Policy) {
	if p == nil || p.Mode == config.Off || p.Gone {
		c.unfinishedChanged.raise()
	}
	c.listener.Load().Owner(owner)
}

// Fill replaces what is held of a resource with the objects that keep accepts, with evidence or
// without, from one list of a namespace or of all. A custom kind is taken for one of owners.
func (c *Cache) Fill(
	ctx context.Context, resource *object.Resource, namespace string, keep func(*object.Meta) bool,
) error {
	policies := c.current.Load()
	kind := resource.GroupKind()
	t := c.tableToFill(kind, policies.Kind(kind) != nil)
	if policies.Gone(kind) {
		t.vanish()
		return nil
	}
	reader := objectReader{clients: c.clients, resource: resource, policy: policies.Kind(kind)}
	return reader.reflector(scope{namespace: namespace}, t, keep).load(ctx)
}

// An objectReader reads only a resource's metadata, unless the kind's settings need more.
type objectReader struct {
	clients  *kube.Clients
	resource *object.Resource
	// policy is nil for a built-in kind.
	policy *config.Policy
	// mentioned is true for a custom kind that some spec names.
	mentioned bool
}

func (o objectReader) reflector(where scope, t *table, keep func(*object.Meta) bool) *reflector[*object.Meta] {
	return &reflector[*object.Meta]{
		source: o.source(where),
		sink:   t,
		trim: func(obj runtime.Object) (*object.Meta, bool) {
			m := o.trim(obj)
			return m, !link.IsWitness(m) && keep(m)
		},
	}
}

func (o objectReader) source(where scope) kube.Source {
	if !o.resource.Namespaced {
		where.namespace = ""
	}
	var selection metav1.ListOptions
	if where.name != "" {
		selection = kube.Named(where.name)
	}
	if o.policy != nil && (o.mentioned || o.policy.ReadsContent()) {
		return kube.SourceOf(o.clients.Dynamic.Resource(o.resource.GVR()).Namespace(where.namespace), selection)
	}
	return kube.SourceOf(o.clients.Objects(o.resource, where.namespace), selection)
}

func (o objectReader) trim(obj runtime.Object) *object.Meta {
	if whole, ok := obj.(*unstructured.Unstructured); ok {
		return o.policy.TrimWhole(whole)
	}
	return config.Trim(o.resource, kube.MetadataOf(obj))
}
