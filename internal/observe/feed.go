package observe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"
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
	// failed is told of every error, and of nil once they have ended.
	failed(error)
}

const (
	firstPause, longestPause = 100 * time.Millisecond, 15 * time.Second
	// provenAfter is how long a watch without events must stay open to count as working.
	provenAfter = time.Second
)

var errCutShort = errors.New("the watch ended as soon as it began")

// load lists once.
func (f feed[T]) load(ctx context.Context) (string, error) {
	var skipped error
	version, err := f.relist(ctx, func(obj runtime.Object, err error) {
		skipped = fmt.Errorf("reading %s: %w", metadataOf(obj).GetName(), err)
	})
	f.sink.failed(err)
	return version, cmp.Or(err, skipped)
}

func (f feed[T]) relist(ctx context.Context, skipped func(runtime.Object, error)) (string, error) {
	var items []T
	version, err := f.each(ctx, func(obj runtime.Object) error {
		if item, keep, err := f.safelyTrim(obj); err != nil {
			skipped(obj, err)
		} else if keep {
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

// safelyTrim keeps one object from crashing every replica, at every start.
func (f feed[T]) safelyTrim(obj runtime.Object) (item T, keep bool, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	item, keep = f.trim(obj)
	return item, keep, nil
}

// run keeps the sink current until ctx ends.
func (f feed[T]) run(ctx context.Context, h *health) {
	report := func(err error) {
		if ctx.Err() == nil {
			f.sink.failed(err)
			h.report(err)
		}
	}
	var version string
	// While only the watch fails, lists stand in for it, and one that works ends no failure.
	var watchErr error
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		began := time.Now()
		var err error
		if version == "" || !f.resumable(ctx, version) {
			if version, err = f.relist(ctx, h.unreadable); err != nil || watchErr == nil {
				report(err)
			}
		}
		if version != "" {
			h.reached(version)
			version, err = f.follow(ctx, version, h, func() { report(nil) })
			if watchErr = err; err != nil {
				report(err)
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

// resumable reports whether a watch may go on from a version. Restoring etcd
// sets versions back, and the API server accepts a watch from the future and
// sends nothing. The cluster may even have reached the version again by other
// writes, so an API server that was out of reach calls for a new list too.
func (f feed[T]) resumable(ctx context.Context, version string) bool {
	current, err := f.version(ctx)
	if err != nil {
		return apierrors.IsTooManyRequests(err)
	}
	order, err := resourceversion.CompareResourceVersion(current, version)
	return order >= 0 || err != nil // An aggregated API's versions need not be numbers.
}

// follow watches from a version, and calls working once the watch has proved itself. It returns
// the version to go on from, or none if a new list is needed, and an error if the watch never worked.
func (f feed[T]) follow(ctx context.Context, version string, h *health, working func()) (string, error) {
	options := f.selection
	options.ResourceVersion, options.AllowWatchBookmarks = version, true
	options.TimeoutSeconds = new(300 + rand.Int64N(300)) // Only spreads out reconnections.
	ctx, cancel := context.WithTimeout(ctx, time.Duration(*options.TimeoutSeconds)*time.Second+time.Minute)
	defer cancel()
	watcher, err := f.watch(ctx, options)
	if apierrors.IsTooManyRequests(err) {
		return version, err
	} else if err != nil {
		return "", err
	}
	defer watcher.Stop()

	proven, proof := false, time.After(provenAfter)
	for {
		select {
		case <-proof:
		case event, open := <-watcher.ResultChan():
			switch {
			case ctx.Err() != nil:
				return "", ctx.Err()
			case !open && proven:
				return version, nil
			case !open:
				return version, errCutShort
			case event.Type == watch.Error && proven:
				return "", nil
			case event.Type == watch.Error:
				return "", apierrors.FromObject(event.Object)
			case event.Type != watch.Bookmark:
				f.deliver(event, h)
			}
			version = metadataOf(event.Object).GetResourceVersion()
			h.reached(version)
		}
		if !proven {
			proven = true
			working()
		}
	}
}

func (f feed[T]) deliver(event watch.Event, h *health) {
	switch item, keep, err := f.safelyTrim(event.Object); {
	case err != nil:
		h.unreadable(event.Object, err)
	case keep && event.Type != watch.Deleted:
		f.sink.put(item)
	default:
		f.sink.remove(item)
	}
}
