package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"sexton.dev/sexton/internal/kube"
)

const (
	firstPause   = 100 * time.Millisecond
	longestPause = 15 * time.Second
	// provenAfter is how long a watch without events must stay open to count as working.
	// It is also the least that client-go's Reflector asks of a watch that it resumes.
	provenAfter = time.Second
)

var (
	errCutShort = errors.New("the watch ended as soon as it began")
	// errListAgain makes client-go's Reflector give up a watch that it would otherwise resume.
	errListAgain = errors.New("the watch needs a new list")
)

// A sink holds what a reflector has read. An unbroken watch shows every version
// of an object through put and remove. After a gap, the sink gets replace.
type sink[T any] interface {
	put(T)
	remove(T)
	// beginList returns the filter for the items of a new list, so that no others are held while the list lasts.
	beginList() (accept func(T) bool)
	replace([]T)
	// setError is told of every error, and of nil once the errors have ended.
	setError(error)
}

// A reflector runs client-go's Reflector on one resource, with trimmed objects.
type reflector[T any] struct {
	source kube.Source
	// trim returns false for an object that the sink should not hold.
	trim func(runtime.Object) (T, bool)
	sink sink[T]

	health *watchHealth
	// endRound ends the present list and watch.
	endRound atomic.Pointer[context.CancelFunc]
	// observers has the goroutine of the present watch, which alone reports errors while it runs.
	observers sync.WaitGroup
	// watchErr is the failure of the latest watch. A list that works does not end that failure.
	watchErr error
}

// load lists once.
func (r *reflector[T]) load(ctx context.Context) error {
	var skipped error
	items, _, err := r.list(ctx, r.sink.beginList(), func(obj runtime.Object, err error) {
		skipped = fmt.Errorf("reading %s: %w", kube.MetadataOf(obj).GetName(), err)
	})
	if err == nil {
		r.sink.replace(items)
	}
	r.sink.setError(err)
	return cmp.Or(err, skipped)
}

// list trims each page before it reads the next. It never reads from a stale cache of the API server's.
func (r *reflector[T]) list(
	ctx context.Context, accept func(T) bool, skipped func(runtime.Object, error),
) (items []T, version string, err error) {
	version, err = r.source.Each(ctx, func(obj runtime.Object) error {
		item, keep, err := r.safelyTrim(obj)
		if err != nil {
			skipped(obj, err)
		} else if keep && accept(item) {
			items = append(items, item)
		}
		return nil
	})
	return items, version, cmp.Or(ctx.Err(), err)
}

// safelyTrim keeps one object from crashing every replica, at every start.
func (r *reflector[T]) safelyTrim(obj runtime.Object) (item T, keep bool, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	item, keep = r.trim(obj)
	return item, keep, nil
}

// run keeps the sink current until ctx ends. The Reflector's own loop would hide each error from the metrics.
func (r *reflector[T]) run(ctx context.Context, health *watchHealth) {
	r.health = health
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		began := health.clock.Now()
		err := r.listAndWatch(ctx)
		if utilnet.IsConnectionRefused(err) {
			pause = min(pause, time.Second) // The API server is restarting, and asking costs it nothing.
		} else if health.clock.Since(began) > longestPause {
			pause = firstPause
		}
		select {
		case <-ctx.Done():
			return
		case <-health.clock.After(pause):
		}
	}
}

// restart breaks off the watch, so that a new list follows.
func (r *reflector[T]) restart() {
	if endRound := r.endRound.Load(); endRound != nil {
		(*endRound)()
	}
}

// listAndWatch makes one list, and then watches for as long as no event is missed.
func (r *reflector[T]) listAndWatch(ctx context.Context) error {
	// watchHealth logs the failures, so the Reflector's own words are only for debugging.
	ctx, cancel := context.WithCancel(logr.NewContext(ctx, r.health.log.V(1)))
	defer cancel()
	r.endRound.Store(&cancel)

	round := &round[T]{reflector: r, accept: r.sink.beginList()}
	lists := &cache.ListWatch{ListWithContextFunc: round.listTrimmed, WatchFuncWithContext: round.watch}
	options := cache.ReflectorOptions{
		Name:    r.health.resource,
		Clock:   r.health.clock,
		Backoff: &wait.Backoff{Duration: firstPause, Factor: 2, Cap: longestPause, Steps: math.MaxInt},
	}
	listerWatcher := cache.ToListWatcherWithWatchListSemantics(lists, round)
	err := cache.NewReflectorWithOptions(listerWatcher, nil, round, options).ListAndWatchWithContext(ctx)
	r.observers.Wait()

	if err == nil || errors.Is(err, errListAgain) {
		return r.watchErr
	}
	err = cmp.Or(errors.Unwrap(err), err) // Events quote the API server's own words.
	if ctx.Err() == nil {
		r.report(err)
	}
	return err
}

func (r *reflector[T]) report(err error) {
	r.sink.setError(err)
	r.health.report(err)
}

func (r *reflector[T]) reportWatch(ctx context.Context, err error) {
	if ctx.Err() == nil {
		r.watchErr = err
		r.report(err)
	}
}

// resumable reports whether a watch may go on from a version. Restoring etcd
// sets versions back, and the API server accepts a watch from the future and
// sends nothing. The cluster may even have reached the version again by other
// writes, so an API server that was out of reach calls for a new list too.
func (r *reflector[T]) resumable(ctx context.Context, version string) bool {
	current, err := r.source.Version(ctx)
	if err != nil {
		return apierrors.IsTooManyRequests(err)
	}
	return !isOlder(current, version)
}

// isOlder compares two resource versions. It is false for those of an aggregated API that are not numbers.
func isOlder(version, than string) bool {
	order, err := resourceversion.CompareResourceVersion(version, than)
	return err == nil && order < 0
}

// observe passes events on, and reports whether the watch works. The Reflector tells nobody of an error event.
func (r *reflector[T]) observe(
	ctx context.Context, from <-chan watch.Event, to chan<- watch.Event, stop <-chan struct{},
) {
	proven := false
	proof := r.health.clock.After(provenAfter)
	for {
		select {
		case <-stop:
			return
		case <-proof:
			if from == nil {
				return
			}
			proven = true
			r.reportWatch(ctx, nil)
		case event, open := <-from:
			switch {
			case !open && proven:
				return
			case !open:
				r.reportWatch(ctx, errCutShort)
				from = nil // If the watch ended before provenAfter, the Reflector would list again.
				continue
			case !proven && event.Type == watch.Error:
				r.reportWatch(ctx, apierrors.FromObject(event.Object))
			case !proven:
				proven = true
				r.reportWatch(ctx, nil)
			}
			select {
			case to <- event:
			case <-stop:
				return
			}
			if event.Type == watch.Error {
				return
			}
		}
	}
}

// A round is one list and the watches that follow from it. It is the Reflector's ListerWatcher and its store.
type round[T any] struct {
	*reflector[T]
	accept func(T) bool
	// resuming is true from the second watch on.
	resuming bool
}

// IsWatchListSemanticsUnSupported turns streamed lists off, for which the Reflector would hold every object.
func (r *round[T]) IsWatchListSemanticsUnSupported() bool { return true }

// trimmed carries an item through the Reflector, which takes only runtime.Objects.
type trimmed[T any] struct {
	metav1.TypeMeta
	item T
}

func (t *trimmed[T]) DeepCopyObject() runtime.Object { return new(*t) }

func (r *round[T]) listTrimmed(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	items, version, err := r.list(ctx, r.accept, r.health.unreadable)
	if err != nil {
		return nil, err
	}
	list := &metainternalversion.List{ListMeta: metav1.ListMeta{ResourceVersion: version}}
	for _, item := range items {
		list.Items = append(list.Items, &trimmed[T]{item: item})
	}
	return list, nil
}

func (r *round[T]) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	r.observers.Wait()
	version := options.ResourceVersion
	if version == "" || r.resuming && !r.resumable(ctx, version) {
		return nil, errListAgain
	}
	r.resuming = true

	// The deadline ends a watch whose connection has died in silence.
	timeout := time.Duration(*options.TimeoutSeconds) * time.Second
	watching, cancel := context.WithTimeout(ctx, timeout+time.Minute)
	watcher, err := r.source.Watch(watching, version, timeout)
	if err != nil {
		cancel()
		r.reportWatch(ctx, err)
		if apierrors.IsTooManyRequests(err) {
			return nil, err // The Reflector waits, and resumes.
		}
		return nil, errListAgain
	}

	events := make(chan watch.Event)
	proxy := watch.NewProxyWatcher(events)
	r.observers.Go(func() {
		defer close(events)
		defer cancel()
		defer watcher.Stop()
		r.observe(ctx, watcher.ResultChan(), events, proxy.StopChan())
	})
	return proxy, nil
}

func (r *round[T]) Add(obj any) error    { return r.deliver(obj, r.sink.put) }
func (r *round[T]) Update(obj any) error { return r.deliver(obj, r.sink.put) }
func (r *round[T]) Delete(obj any) error { return r.deliver(obj, r.sink.remove) }
func (r *round[T]) Resync() error        { return nil }

func (r *round[T]) deliver(obj any, apply func(T)) error {
	whole, _ := obj.(runtime.Object)
	item, keep, err := r.safelyTrim(whole)
	switch {
	case err != nil:
		r.health.unreadable(whole, err)
	case keep:
		apply(item)
	default:
		r.sink.remove(item)
	}
	return nil
}

func (r *round[T]) Replace(list []any, version string) error {
	items := make([]T, 0, len(list))
	for _, obj := range list {
		if t, ok := obj.(*trimmed[T]); ok {
			items = append(items, t.item)
		}
	}
	r.sink.replace(items)
	if r.watchErr == nil {
		r.report(nil)
	}
	r.UpdateResourceVersion(version)
	return nil
}

// UpdateResourceVersion is called once the sink has everything up to a version.
func (r *round[T]) UpdateResourceVersion(version string) {
	if version != "" {
		r.health.reached(version)
	}
}
