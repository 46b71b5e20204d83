package observe

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/watch"

	"sexton.dev/sexton/internal/metrics"
)

// A feed lists and watches one resource into a sink. It is not an informer,
// because Sexton needs three things that informers hide: each page is trimmed
// before the next is read, a list is never stale, and the sink can tell an
// unbroken watch, which shows every version of an object, from a new list.
type feed[T any] struct {
	source
	// trim returns false for an object that the sink should not hold.
	trim func(runtime.Object) (T, bool)
	sink sink[T]
}

type sink[T any] interface {
	put(T)
	remove(T)
	replace([]T)
	// failed is told of every error, and of nil once a list or a watch has worked.
	failed(error)
}

// load lists once.
func (f feed[T]) load(ctx context.Context) (string, error) {
	version, err := f.relist(ctx)
	f.report(ctx, err)
	return version, err
}

func (f feed[T]) report(ctx context.Context, err error) {
	if ctx.Err() == nil {
		f.sink.failed(err)
	}
}

func (f feed[T]) relist(ctx context.Context) (string, error) {
	var items []T
	version, err := f.each(ctx, func(obj runtime.Object) error {
		if item, keep := f.trim(obj); keep {
			items = append(items, item)
		}
		return nil
	})
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	if err == nil {
		f.sink.replace(items)
	}
	return version, err
}

// run keeps the sink current until ctx ends. It calls reached once the sink has everything up to a version.
func (f feed[T]) run(ctx context.Context, reached func(version string)) {
	const firstPause, longestPause = 100 * time.Millisecond, 15 * time.Second
	var version string
	// Where only the watch is forbidden, lists stand in for it, and one that works ends no failure.
	watchRefused := false
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		began := time.Now()
		var err error
		if version == "" {
			if version, err = f.relist(ctx); err != nil || !watchRefused {
				f.report(ctx, err)
			}
		}
		if err == nil {
			reached(version)
			version, err = f.follow(ctx, version, reached)
			if watchRefused = apierrors.IsForbidden(err); watchRefused {
				f.report(ctx, err)
			}
		}
		if utilnet.IsConnectionRefused(err) {
			pause = min(pause, time.Second) // The API server is restarting, and asking costs it nothing.
		} else if time.Since(began) > longestPause {
			pause = firstPause
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// follow watches from a version. It returns the one to go on from, or none if a new list is needed.
func (f feed[T]) follow(ctx context.Context, version string, reached func(string)) (string, error) {
	options := f.selection
	options.ResourceVersion, options.AllowWatchBookmarks = version, true
	options.TimeoutSeconds = new(300 + rand.Int64N(300)) // Only spreads out reconnections.
	watcher, err := f.watch(ctx, options)
	if utilnet.IsConnectionRefused(err) || apierrors.IsTooManyRequests(err) {
		return version, err
	} else if err != nil {
		return "", err
	}
	defer watcher.Stop()
	f.report(ctx, nil)
	for event := range watcher.ResultChan() {
		if event.Type == watch.Error {
			return "", apierrors.FromObject(event.Object)
		}
		accessor, err := meta.Accessor(event.Object)
		if err != nil || ctx.Err() != nil {
			return "", err
		}
		version = accessor.GetResourceVersion()
		if event.Type != watch.Bookmark {
			f.deliver(event)
		}
		reached(version)
	}
	return version, nil
}

func (f feed[T]) deliver(event watch.Event) {
	if item, keep := f.trim(event.Object); keep && event.Type != watch.Deleted {
		f.sink.put(item)
	} else {
		f.sink.remove(item)
	}
}

// versionGauge sets a feed's gauge to 0, and returns the function that moves it on.
func versionGauge(resource string) func(version string) {
	gauge := metrics.WatchVersion.WithLabelValues(resource)
	gauge.Set(0)
	return func(version string) {
		// An aggregated API's versions need not be numbers.
		if number, err := strconv.ParseFloat(version, 64); err == nil {
			gauge.Set(number)
		}
	}
}

// A heldVersion is one that a feed has reached, and that Run has yet to act on.
type heldVersion struct {
	latest atomic.Value
	show   func(string)
}

// take returns a function that shows the version reached by now.
func (h *heldVersion) take() func() {
	version, _ := h.latest.Load().(string)
	return func() { h.show(version) }
}
