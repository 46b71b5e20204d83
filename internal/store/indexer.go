package store

import (
	"reflect"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
)

// An indexer is client-go's indexed store, with one index and items of one type.
type indexer[T any] struct{ items cache.ThreadSafeStore }

const onlyIndex = "index"

// newIndexer takes the function that lists the values under which an item is found. That may be nil.
func newIndexer[T any](valuesOf func(T) []string) indexer[T] {
	indexers := cache.Indexers{}
	if valuesOf != nil {
		indexers[onlyIndex] = func(obj any) ([]string, error) {
			item, _ := obj.(T)
			return valuesOf(item), nil
		}
	}
	return indexer[T]{cache.NewThreadSafeStore(indexers, cache.Indices{})}
}

func (x indexer[T]) get(key string) (T, bool) {
	obj, _ := x.items.Get(key)
	item, found := obj.(T)
	return item, found
}

// all lists the items, in no order.
func (x indexer[T]) all() []T { return typed[T](x.items.List()) }

// byIndex lists the items that are found under a value, in no order.
func (x indexer[T]) byIndex(value string) []T {
	found, _ := x.items.ByIndex(onlyIndex, value) // Only an index that does not exist is an error.
	return typed[T](found)
}

func typed[T any](objs []any) []T {
	items := make([]T, len(objs))
	for i, obj := range objs {
		items[i], _ = obj.(T)
	}
	return items
}

// A keyedStore is a sink that holds all its items. One goroutine at a time writes to it.
type keyedStore[T any] struct {
	indexer[T]
	key func(T) string
	// changed is called with the new state of an item, or with the last state of one that went.
	changed func(item T, gone bool)
	// stateChanged is raised when the result of state may have changed. It may be nil.
	stateChanged signal

	mu     sync.RWMutex
	synced bool
	err    error
}

func newKeyedStore[T any](key func(T) string, index func(T) []string, changed func(T, bool)) *keyedStore[T] {
	return &keyedStore[T]{indexer: newIndexer(index), key: key, changed: changed}
}

func (s *keyedStore[T]) put(item T) {
	before, had := s.get(s.key(item))
	s.items.Update(s.key(item), item)
	if !had || !reflect.DeepEqual(before, item) {
		s.changed(item, false)
	}
}

func (s *keyedStore[T]) remove(item T) { //nolint:unused // Called through the generic sink.
	if last, had := s.get(s.key(item)); had {
		s.items.Delete(s.key(item))
		s.changed(last, true)
	}
}

func (s *keyedStore[T]) beginList() func(T) bool { //nolint:unused // Called through the generic sink.
	return func(T) bool { return true }
}

func (s *keyedStore[T]) replace(items []T) { //nolint:unused // Called through the generic sink.
	listed := sets.New[string]()
	for _, item := range items {
		listed.Insert(s.key(item))
		s.put(item)
	}
	for _, item := range s.all() {
		if !listed.Has(s.key(item)) {
			s.remove(item)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.synced = true
	s.stateChanged.raise()
}

func (s *keyedStore[T]) setError(err error) { //nolint:unused // Called through the generic sink.
	s.mu.Lock()
	defer s.mu.Unlock()
	if isOtherFailure(s.err, err) {
		s.stateChanged.raise()
	}
	s.err = err
}

// state says whether a list has worked, and how the latest attempt failed.
func (s *keyedStore[T]) state() (synced bool, err error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.synced, s.err
}

// A signal wakes one goroutine. Raising it again before the goroutine has woken changes nothing.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
