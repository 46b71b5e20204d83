package store

import (
	"context"
	"fmt"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// Want is a resource that should be watched.
type Want struct {
	Resource *object.Resource
	// Owners is true for a served kind. Narrow keeps only objects that reference a custom resource.
	Owners, Narrow bool
	// Named is true if it is a served kind, or if the settings of one name it. The rights to any other may be withheld.
	Named bool
}

// Watches runs the feeds that keep a Cache current. One goroutine uses it.
type Watches struct {
	cache   *Cache
	group   sync.WaitGroup
	running map[schema.GroupKind]*running
}

// running is one resource's feed.
type running struct {
	spec string
	stop func()
}

// NewWatches starts no feed yet.
func NewWatches(c *Cache) *Watches {
	return &Watches{cache: c, running: map[schema.GroupKind]*running{}}
}

// Wait returns once every feed has seen the end of its context.
func (w *Watches) Wait() { w.group.Wait() }

// StartTraces starts the feeds of the records and the witnesses.
func (w *Watches) StartTraces(ctx context.Context) {
	c := w.cache
	records, witnesses := NewHealth(ctx, kube.Records.String(), c.clock), NewHealth(ctx, "witnesses", c.clock)
	w.group.Go(func() { c.witnessFeed("").Run(ctx, witnesses) })
	w.group.Go(func() {
		c.recordFeed(func(record *v1alpha1.Cleanup, damage error) {
			if damage != nil {
				records.unreadable(record, damage)
			}
		}).Run(ctx, records)
	})
}

// Set starts, restarts and stops the feeds of objects until they are those wanted.
func (w *Watches) Set(ctx context.Context, wants map[schema.GroupKind]Want) {
	for kind, old := range w.running {
		if _, wanted := wants[kind]; !wanted {
			old.stop()
			delete(w.running, kind)
			w.cache.drop(kind)
		}
	}
	for kind, want := range wants {
		t := w.cache.table(kind, want.Owners)
		spec := fmt.Sprint(want.Resource.GVR(), want.Narrow, want.Named)
		if custom := w.cache.policies.Load().Kind(kind); custom != nil {
			spec += fmt.Sprint(custom.UID, custom.ReadsContent(), custom.Paths(), custom.KeepIf, custom.ProtectIf)
		}
		if old := w.running[kind]; old != nil && old.spec == spec {
			continue
		} else if old != nil {
			old.stop()
		}
		w.running[kind] = &running{spec: spec, stop: w.start(ctx, want, t)}
	}
}

func (w *Watches) start(ctx context.Context, want Want, t *table) (stop func()) {
	c := w.cache
	vanished := func(err error) bool {
		return apierrors.IsNotFound(err) && c.policies.Load().Gone(want.Resource.GroupKind())
	}
	t.restart(func(err error) {
		if vanished(err) {
			t.vanish()
		}
		// A new CRD takes a moment to be served.
		if err != nil && !want.Narrow && !apierrors.IsNotFound(err) {
			c.listener.Load().Unreadable(want.Resource, err)
		}
	})
	h := NewHealth(ctx, want.Resource.String(), c.clock)
	h.expected = func(err error) bool { return vanished(err) || !want.Named && apierrors.IsForbidden(err) }
	whole := c.objectFeed(want.Resource, "", t, func(m *object.Meta) bool { return !want.Narrow || c.referencesCustom(m) })
	feed := Feed[item]{Source: whole.Source, Sink: shelving{t}, Trim: func(obj runtime.Object) (item, bool) {
		m, keep := whole.Trim(obj)
		return itemOf(m, c.policies.Load()), keep
	}}

	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	w.group.Go(func() {
		defer close(done)
		feed.Run(ctx, h)
	})
	return func() {
		cancel()
		<-done
		h.end()
	}
}

// Fill replaces what is held of a resource with the objects that keep accepts,
// from one list of a namespace or of all. A custom kind is taken for one of owners.
func (c *Cache) Fill(ctx context.Context, resource *object.Resource, namespace string, keep func(*object.Meta) bool) error {
	policies, kind := c.policies.Load(), resource.GroupKind()
	t := c.table(kind, policies.Kind(kind) != nil)
	if policies.Gone(kind) {
		t.vanish()
		return nil
	}
	if !resource.Namespaced {
		namespace = ""
	}
	return c.objectFeed(resource, namespace, t, keep).Load(ctx)
}

// objectFeed reads metadata only, unless the kind's settings need more.
func (c *Cache) objectFeed(resource *object.Resource, namespace string, t *table, keep func(*object.Meta) bool) Feed[*object.Meta] {
	custom := c.policies.Load().Kind(resource.GroupKind())
	f := Feed[*object.Meta]{Source: kube.SourceOf(c.clients.Objects(resource, namespace), metav1.ListOptions{}), Sink: t}
	if custom != nil && custom.ReadsContent() {
		f.Source = kube.SourceOf(c.clients.Dynamic.Resource(resource.GVR()).Namespace(namespace), metav1.ListOptions{})
	}
	f.Trim = func(obj runtime.Object) (*object.Meta, bool) {
		m := config.Trim(resource, kube.MetadataOf(obj))
		if whole, ok := obj.(*unstructured.Unstructured); ok {
			m = custom.TrimWhole(whole)
		}
		return m, !link.IsWitness(m) && keep(m)
	}
	return f
}

func (c *Cache) referencesCustom(m *object.Meta) bool {
	return slices.ContainsFunc(m.References, func(ref metav1.OwnerReference) bool {
		return c.policies.Load().Kind(link.KindOf(ref)) != nil
	})
}
