package controllers

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	_ "sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue" // Registers the work queues' metrics.
)

// A pool is client-go's work queue with its workers. A controller-runtime controller
// cannot stand in: its number of workers is fixed when it starts, and a kind's
// follows an annotation. Replacing the controller would cut off the steps in flight
// and lose every deadline in its queue.
type pool[K comparable] struct {
	workqueue.TypedRateLimitingInterface[K]
	// work returns when its key is due again, or zero.
	work func(K) (time.Duration, error)
	log  logr.Logger

	cancel  context.CancelFunc
	workers sync.WaitGroup
	mu      sync.Mutex
	// running workers end one by one until they are as few as wanted.
	running, wanted int
}

// stepTimeout frees a worker from a call that never returns.
const stepTimeout = 10 * time.Minute

func startPool[K comparable](ctx context.Context, clock clock.WithTicker, name string, workers int, work func(context.Context, K) (time.Duration, error)) *pool[K] {
	log := logr.FromContextOrDiscard(ctx).WithValues("controller", name)
	ctx, cancel := context.WithCancel(logr.NewContext(ctx, log))
	p := &pool[K]{
		TypedRateLimitingInterface: workqueue.NewTypedRateLimitingQueueWithConfig(
			workqueue.NewTypedItemExponentialFailureRateLimiter[K](50*time.Millisecond, time.Minute),
			workqueue.TypedRateLimitingQueueConfig[K]{Name: name, Clock: clock}),
		log: log, cancel: cancel,
		work: func(key K) (wait time.Duration, err error) {
			if ctx.Err() != nil {
				return 0, nil
			}
			defer func() {
				if cause := recover(); cause != nil {
					err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
				}
			}()
			ctx, cancel := context.WithTimeout(ctx, stepTimeout)
			defer cancel()
			return work(ctx, key)
		},
	}
	p.resize(workers)
	return p
}

func (p *pool[K]) resize(workers int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.wanted = workers; p.running < p.wanted; p.running++ {
		p.workers.Go(p.run)
	}
}

func (p *pool[K]) run() {
	for {
		key, shutDown := p.Get()
		if shutDown {
			return
		}
		if p.retire() {
			p.Add(key)
			p.Done(key)
			return
		}
		if wait, err := p.work(key); err != nil {
			if !apierrors.IsConflict(err) && !errors.Is(err, context.Canceled) {
				p.log.Error(err, "Will try again")
			}
			p.AddRateLimited(key)
		} else if p.Forget(key); wait > 0 {
			p.AddAfter(key, wait)
		}
		p.Done(key)
	}
}

func (p *pool[K]) retire() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running <= p.wanted {
		return false
	}
	p.running--
	return true
}

// stop cancels the work in flight, and waits for the workers.
func (p *pool[K]) stop() {
	p.cancel()
	p.ShutDown()
	p.workers.Wait()
}
