package kube

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"k8s.io/utils/clock"
)

// Freshness says whether a read may come from a cache.
type Freshness bool

const (
	// Cached is enough to find out that there is nothing to do.
	Cached Freshness = false
	// Live goes before every write that could harm.
	Live Freshness = true
)

// Moment is how long even a live look-up is shared, or a backlog of releases would repeat it for every owner.
const Moment = 500 * time.Millisecond

// MaxAge is how old a remembered look-up may be.
func (f Freshness) MaxAge(cached time.Duration) time.Duration {
	if f == Live {
		return min(cached, Moment)
	}
	return cached
}

// A TTLCache shares the result of a look-up, or its failure, for a while. It is
// why calls to the API server do not grow with the number of waiting owners.
type TTLCache[K comparable, V any] struct {
	clock clock.PassiveClock

	mu      sync.Mutex
	entries map[K]*ttlEntry[V]
	pruned  time.Time
}

type ttlEntry[V any] struct {
	began time.Time
	done  chan struct{}
	value V
	err   error
}

const (
	entryLifetime = 2 * time.Minute
	lookupTimeout = 20 * time.Second
)

// NewTTLCache makes an empty TTLCache.
func NewTTLCache[K comparable, V any](clock clock.PassiveClock) *TTLCache[K, V] {
	return &TTLCache[K, V]{clock: clock, entries: map[K]*ttlEntry[V]{}}
}

// Get returns a result that is younger than maxAge or still being fetched, or else fetches one.
func (c *TTLCache[K, V]) Get(
	ctx context.Context, key K, maxAge time.Duration, fetch func(context.Context) (V, error),
) (V, error) {
	now := c.clock.Now()
	c.mu.Lock()
	entry, found := c.entries[key]
	if found && !entry.usable(now, maxAge) {
		found = false
	}
	if !found {
		if now.Sub(c.pruned) > entryLifetime {
			maps.DeleteFunc(c.entries, func(_ K, e *ttlEntry[V]) bool { return now.Sub(e.began) > entryLifetime })
			c.pruned = now
		}
		entry = &ttlEntry[V]{began: now, done: make(chan struct{})}
		c.entries[key] = entry
	}
	c.mu.Unlock()

	if !found {
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		defer close(entry.done)
		entry.err = errors.New("the look-up panicked")
		entry.value, entry.err = fetch(ctx)
		return entry.value, entry.err
	}
	select {
	case <-entry.done:
		return entry.value, entry.err
	case <-ctx.Done():
		var none V
		return none, ctx.Err()
	}
}

// usable reports whether the entry is young enough, or is still being fetched.
func (e *ttlEntry[V]) usable(now time.Time, maxAge time.Duration) bool {
	select {
	case <-e.done:
		if e.err != nil {
			maxAge = min(maxAge, time.Second)
		}
		return now.Sub(e.began) < maxAge
	default:
		return true
	}
}

// Last returns the latest finished result, however old.
func (c *TTLCache[K, V]) Last(key K) (value V, found bool) {
	c.mu.Lock()
	entry, found := c.entries[key]
	c.mu.Unlock()
	if !found {
		return value, false
	}
	<-entry.done
	return entry.value, entry.err == nil
}

// Until is the wait for a time, as a RequeueAfter. It is zero only for the zero time, which means never.
func Until(clock clock.PassiveClock, at time.Time) time.Duration {
	if at.IsZero() {
		return 0
	}
	return max(at.Sub(clock.Now()), time.Nanosecond)
}
