package compat

import (
	"context"
	"errors"
	"fmt"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/test/harness"
)

// A controller is one run of an operator's program. It reconciles every version that its watches
// bring, in order. A real one may skip versions, and would then show its habit only now and then.
type controller struct {
	operator *operator
	api      client.Client
	ctx      context.Context
	cancel   context.CancelFunc
	watching sync.WaitGroup

	// mu is held for each reconcile, and for as long as the operator is busy elsewhere.
	mu      sync.Mutex
	tracked map[types.UID]*tracked
}

// tracked is what a controller remembers of one object.
type tracked struct {
	latest, reconciled *harness.Object
	deleted            bool
	// err is that of the last reconcile.
	err error
}

func startController(ctx context.Context, o *operator) (*controller, error) {
	c := &controller{operator: o, api: o.install.API, tracked: map[types.UID]*tracked{}}
	c.ctx, c.cancel = context.WithCancel(ctx)
	watcher, err := dynamic.NewForConfig(o.install.Config)
	if err != nil {
		return nil, err
	}
	for _, kind := range o.kinds {
		resource := kind.GroupVersion().WithResource(kind.Plural)
		informer := dynamicinformer.NewFilteredDynamicInformer(watcher,
			resource, metav1.NamespaceAll, 0, nil, nil).Informer()
		_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { c.handle(object, false) },
			UpdateFunc: func(_, object any) { c.handle(object, false) },
			DeleteFunc: func(object any) { c.handle(object, true) },
		})
		if err != nil {
			return nil, err
		}
		c.watching.Go(func() { informer.RunWithContext(c.ctx) })
	}
	return c, nil
}

func (c *controller) stop() {
	c.cancel()
	c.watching.Wait()
}

func (c *controller) handle(event any, deleted bool) {
	if missed, ok := event.(cache.DeletedFinalStateUnknown); ok {
		event = missed.Obj
	}
	object := event.(*harness.Object)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tracked[object.GetUID()] == nil {
		c.tracked[object.GetUID()] = &tracked{}
	}
	entry := c.tracked[object.GetUID()]
	entry.latest, entry.deleted = object, deleted
	c.reconcile(entry)
}

func (c *controller) reconcile(entry *tracked) {
	w := &work{
		family: c.operator.family(entry.latest.GetNamespace(), entry.latest.GetName()),
		object: entry.latest.DeepCopy(), before: entry.reconciled,
		ctx: c.ctx, api: c.api, cloud: c.operator.cloud,
	}
	if !entry.deleted {
		c.operator.reconcile(w)
	} else if c.operator.onDelete != nil {
		c.operator.onDelete(w)
	}
	entry.err = w.err
	if w.err != nil {
		return
	}
	entry.reconciled = entry.latest
	if entry.deleted {
		delete(c.tracked, entry.latest.GetUID())
	}
}

// retry repeats each reconcile that did not get to its end. The test calls it, so no timer is needed.
func (c *controller) retry() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, entry := range c.tracked {
		if entry.err != nil {
			c.reconcile(entry)
		}
	}
}

// pending says what the controller has yet to do, given a fresh list of the objects of its kinds.
func (c *controller) pending(objects []*metav1.PartialObjectMetadata) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var pending []string
	for _, object := range objects {
		entry := c.tracked[object.UID]
		switch {
		case entry == nil || entry.latest.GetResourceVersion() != object.ResourceVersion:
			pending = append(pending, "the operator has not seen the latest "+describe(object))
		case entry.err != nil && !errors.Is(entry.err, errWaiting):
			pending = append(pending, fmt.Sprintf("the operator fails on %s: %v", describe(object), entry.err))
		}
	}
	if len(c.tracked) > len(objects) {
		pending = append(pending, "the operator "+c.operator.id+" has not handled a delete event")
	}
	return pending
}
