package store

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

// A Selection holds the objects of a source in one namespace, for a feature that has its own form of them.
type Selection[T any] struct {
	cache     *Cache
	items     *keyedStore[selected[T]]
	reflector *reflector[selected[T]]
}

type selected[T any] struct {
	name string
	item T
}

// NewSelection makes an empty Selection. read returns false for an object that is to be left out,
// index lists the values under which ByIndex finds an item, and changed must not block.
func NewSelection[T any](
	s *Store, source kube.Source, read func(metav1.Object) (T, bool), index func(T) []string, changed func(),
) *Selection[T] {
	items := newKeyedStore(
		func(s selected[T]) string { return s.name },
		func(s selected[T]) []string { return index(s.item) },
		func(selected[T], bool) { changed() },
	)
	trim := func(obj runtime.Object) (selected[T], bool) {
		metadata := kube.MetadataOf(obj)
		item, keep := read(metadata)
		return selected[T]{metadata.GetName(), item}, keep
	}
	return &Selection[T]{s.Cache, items, &reflector[selected[T]]{source: source, trim: trim, sink: items}}
}

// Run keeps the Selection current until ctx ends. The metrics and the log show the watch under a name.
func (s *Selection[T]) Run(ctx context.Context, name string) {
	s.reflector.run(ctx, s.cache.newHealth(ctx, name))
}

// Load lists once.
func (s *Selection[T]) Load(ctx context.Context) error { return s.reflector.load(ctx) }

// State says whether a list has worked, and how the latest attempt failed.
func (s *Selection[T]) State() (synced bool, err error) { return s.items.state() }

// Get returns the item of the object with a name, or the zero value.
func (s *Selection[T]) Get(name string) T {
	found, _ := s.items.get(name)
	return found.item
}

// All lists the items, in no order.
func (s *Selection[T]) All() []T { return itemsOf(s.items.all()) }

// ByIndex lists the items that are found under a value, in no order.
func (s *Selection[T]) ByIndex(value string) []T { return itemsOf(s.items.byIndex(value)) }

func itemsOf[T any](all []selected[T]) (items []T) {
	for _, s := range all {
		items = append(items, s.item)
	}
	return items
}

// An announcingTable tells the listener of every watch event, also for an object that the table does not hold.
type announcingTable struct {
	*table
	cache *Cache
}

func (t announcingTable) put(m *object.Meta) { //nolint:unused // Called through the generic sink.
	t.table.put(m)
	t.announce(m)
}

func (t announcingTable) remove(m *object.Meta) { //nolint:unused // Called through the generic sink.
	t.table.remove(m)
	t.announce(m)
}

func (t announcingTable) announce(m *object.Meta) { //nolint:unused // Called through the generic sink.
	if watched := t.cache.listener.Load().Watched; watched != nil {
		watched(m)
	}
}
