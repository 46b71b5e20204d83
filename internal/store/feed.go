package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"sexton.dev/sexton/internal/kube"
)

// A Feed lists and watches one resource into a sink. It is not an informer,
// because Sexton needs three things that informers hide: each page is trimmed
// before the next is read, a list is never stale, and the sink can tell an
// unbroken watch, which shows every version of an object, from a new list.
type Feed[T any] struct {
	Source kube.Source
	// Trim returns false for an object that the sink should not hold.
	Trim func(runtime.Object) (T, bool)
	Sink sink[T]
}

type sink[T any] interface {
	Put(T)
	remove(T)
	// list begins to replace the content. done is called only if the list is complete.
	list() (add func(T), done func())
	// failed is told of every error, and of nil once they have ended.
	failed(error)
}

// atOnce is the list of a sink that takes all its items in one step.
func atOnce[T any](replace func([]T)) (add func(T), done func()) {
	var items []T
	return func(item T) { items = append(items, item) }, func() { replace(items) }
}

const (
	firstPause, longestPause = 100 * time.Millisecond, 15 * time.Second
	// provenAfter is how long a watch without events must stay open to count as working.
	provenAfter = time.Second
)

var errCutShort = errors.New("the watch ended as soon as it began")

// Load lists once.
func (f Feed[T]) Load(ctx context.Context) error {
	var skipped error
	_, err := f.relist(ctx, func(obj runtime.Object, err error) {
		skipped = fmt.Errorf("reading %s: %w", kube.MetadataOf(obj).GetName(), err)
	})
	f.Sink.failed(err)
	return cmp.Or(err, skipped)
}

func (f Feed[T]) relist(ctx context.Context, skipped func(runtime.Object, error)) (string, error) {
	add, done := f.Sink.list()
	version, err := f.Source.Each(ctx, func(obj runtime.Object) error {
		if item, keep, err := f.safelyTrim(obj); err != nil {
			skipped(obj, err)
		} else if keep {
			add(item)
		}
		return nil
	})
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	if err == nil {
		done()
	}
	return version, err
}

// safelyTrim keeps one object from crashing every replica, at every start.
func (f Feed[T]) safelyTrim(obj runtime.Object) (item T, keep bool, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	item, keep = f.Trim(obj)
	return item, keep, nil
}

// Run keeps the sink current until ctx ends.
func (f Feed[T]) Run(ctx context.Context, h *Health) {
	report := func(err error) {
		if ctx.Err() == nil {
			f.Sink.failed(err)
			h.report(err)
		}
	}
	var version string
	// While only the watch fails, lists stand in for it, and one that works ends no failure.
	var watchErr error
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		began := h.clock.Now()
		var err error
		if version == "" || !f.resumable(ctx, version) {
			if version, err = f.relist(ctx, h.unreadable); err != nil || watchErr == nil {
				report(err)
			}
		}
		if version != "" {
			h.reach(version)
			version, err = f.follow(ctx, version, h, func() { report(nil) })
			if watchErr = err; err != nil {
				report(err)
			}
		}
		if utilnet.IsConnectionRefused(err) {
			pause = min(pause, time.Second) // The API server is restarting, and asking costs it nothing.
		} else if h.clock.Since(began) > longestPause {
			pause = firstPause
		}
		select {
		case <-ctx.Done():
			return
		case <-h.clock.After(pause):
		}
	}
}

// resumable reports whether a watch may go on from a version. Restoring etcd
// sets versions back, and the API server accepts a watch from the future and
// sends nothing. The cluster may even have reached the version again by other
// writes, so an API server that was out of reach calls for a new list too.
func (f Feed[T]) resumable(ctx context.Context, version string) bool {
	current, err := f.Source.Version(ctx)
	if err != nil {
		return apierrors.IsTooManyRequests(err)
	}
	order, err := resourceversion.CompareResourceVersion(current, version)
	return order >= 0 || err != nil // An aggregated API's versions need not be numbers.
}

// follow watches from a version, and calls working once the watch has proved itself. It returns
// the version to go on from, or none if a new list is needed, and an error if the watch never worked.
func (f Feed[T]) follow(ctx context.Context, version string, h *Health, working func()) (string, error) {
	timeout := wait.Jitter(5*time.Minute, 1) // Only spreads out reconnections.
	ctx, cancel := context.WithTimeout(ctx, timeout+time.Minute)
	defer cancel()
	watcher, err := f.Source.Watch(ctx, version, timeout)
	if apierrors.IsTooManyRequests(err) {
		return version, err
	} else if err != nil {
		return "", err
	}
	defer watcher.Stop()

	proven, proof := false, h.clock.After(provenAfter)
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
			version = kube.MetadataOf(event.Object).GetResourceVersion()
			h.reach(version)
		}
		if !proven {
			proven = true
			working()
		}
	}
}

func (f Feed[T]) deliver(event watch.Event, h *Health) {
	switch item, keep, err := f.safelyTrim(event.Object); {
	case err != nil:
		h.unreadable(event.Object, err)
	case keep && event.Type != watch.Deleted:
		f.Sink.Put(item)
	default:
		f.Sink.remove(item)
	}
}
