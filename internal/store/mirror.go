package store

import (
	"maps"
	"reflect"
	"slices"
	"sync"
)

// A Mirror is a sink that holds its items by key.
type Mirror[K comparable, T any] struct {
	key func(T) K
	// changed is called outside the lock, with the last state of an item that went.
	changed func(item T, gone bool)

	mu    sync.RWMutex
	items map[K]T
	// listed is true once a list has worked; err is the latest attempt's.
	listed bool
	err    error
}

// NewMirror makes an empty Mirror.
func NewMirror[K comparable, T any](key func(T) K, changed func(T, bool)) *Mirror[K, T] {
	return &Mirror[K, T]{key: key, changed: changed, items: map[K]T{}}
}

// Put adds or replaces an item.
func (m *Mirror[K, T]) Put(item T) {
	m.mu.Lock()
	before, had := m.items[m.key(item)]
	m.items[m.key(item)] = item
	m.mu.Unlock()
	if !had || !reflect.DeepEqual(before, item) {
		m.changed(item, false)
	}
}

func (m *Mirror[K, T]) remove(item T) { //nolint:unused // Called through the generic sink.
	m.mu.Lock()
	last, had := m.items[m.key(item)]
	delete(m.items, m.key(item))
	m.mu.Unlock()
	if had {
		m.changed(last, true)
	}
}

func (m *Mirror[K, T]) list() (func(T), func()) { return atOnce(m.replace) } //nolint:unused // Called through the generic sink.

func (m *Mirror[K, T]) replace(items []T) { //nolint:unused // Called through the generic sink.
	listed := make(map[K]bool, len(items))
	for _, item := range items {
		listed[m.key(item)] = true
		m.Put(item)
	}
	for _, item := range m.Values() {
		if !listed[m.key(item)] {
			m.remove(item)
		}
	}
}

func (m *Mirror[K, T]) failed(err error) { //nolint:unused // Called through the generic sink.
	m.mu.Lock()
	defer m.mu.Unlock()
	m.listed, m.err = m.listed || err == nil, err
}

// State says whether a list has worked, and how the latest attempt failed.
func (m *Mirror[K, T]) State() (listed bool, err error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.listed, m.err
}

func (m *Mirror[K, T]) get(key K) (T, bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	item, found := m.items[key]
	return item, found
}

// Values lists the items, in no order.
func (m *Mirror[K, T]) Values() []T {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.Collect(maps.Values(m.items))
}
