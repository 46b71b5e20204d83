package store

import (
	"context"
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/rights"
)

// A watchSpec is a resource that should be watched.
type watchSpec struct {
	resource *object.Resource
	// owners is true for a served kind.
	owners bool
	// narrow keeps only objects that reference a custom resource.
	narrow bool
	// named is true for a served kind, and for one that the settings of a served kind name.
	// The rights to any other may be withheld.
	named bool
	// mentioned is true for a custom kind that is not served, and that some spec names.
	mentioned bool
	// readOnly is true if that is the only reason to watch it.
	readOnly bool
}

func (s watchSpec) access() rights.Access {
	if s.readOnly {
		return rights.Read
	}
	return rights.Write
}

// watches runs the reflectors that keep a Cache current. One goroutine uses it.
type watches struct {
	cache   *Cache
	group   sync.WaitGroup
	running map[schema.GroupKind]runningWatch
}

type runningWatch struct {
	// fingerprint sums up the settings whose change calls for a new watch.
	fingerprint string
	stop        func()
}

// startRecordsAndWitnesses starts their reflectors.
func (w *watches) startRecordsAndWitnesses(ctx context.Context) {
	c := w.cache
	witnessHealth := c.newHealth(ctx, "witnesses")
	w.group.Go(func() { c.witnessReflector("").run(ctx, witnessHealth) })

	recordHealth := c.newHealth(ctx, kube.Records.String())
	records := c.recordReflector(func(record *v1alpha1.Cleanup, damage error) {
		if damage != nil {
			recordHealth.unreadable(record, damage)
		}
	})
	w.group.Go(func() { records.run(ctx, recordHealth) })
}

// set starts, restarts and stops the watches of objects until they are those wanted.
func (w *watches) set(ctx context.Context, wanted map[schema.GroupKind]watchSpec) {
	for kind, old := range w.running {
		if _, found := wanted[kind]; !found {
			old.stop()
			delete(w.running, kind)
			w.cache.drop(kind)
		}
	}
	for kind, spec := range wanted {
		fingerprint := fmt.Sprint(spec.resource.GVR(), spec.owners, spec.narrow, spec.named, spec.mentioned)
		if p := w.cache.current.Load().Kind(kind); p != nil {
			fingerprint += fmt.Sprint(p.UID, p.ReadsContent(), p.Paths(), p.Needs, len(p.Errors), p.KeepIf, p.ProtectIf)
		}
		old, found := w.running[kind]
		if found && old.fingerprint == fingerprint {
			continue
		}
		if found {
			old.stop()
		}
		w.running[kind] = runningWatch{fingerprint, w.start(ctx, spec)}
	}
}

func (w *watches) start(ctx context.Context, spec watchSpec) (stop func()) {
	c := w.cache
	kind := spec.resource.GroupKind()
	vanished := func(err error) bool { return apierrors.IsNotFound(err) && c.current.Load().Gone(kind) }
	role := role{owners: spec.owners, selective: !spec.owners, narrow: spec.narrow, mentioned: spec.mentioned}
	t := c.tableToWatch(kind, role, func(t *table, err error) {
		if vanished(err) {
			t.vanish()
		}
		// A new CRD takes a moment to be served.
		if err != nil && !spec.narrow && !apierrors.IsNotFound(err) {
			c.listener.Load().Unreadable(spec.resource, err)
		}
	})
	health := c.newHealth(ctx, spec.resource.String())
	health.expected = func(err error) bool { return vanished(err) || !spec.named && apierrors.IsForbidden(err) }
	reader := objectReader{c.clients, spec.resource, c.current.Load().Kind(kind), spec.mentioned}
	objects := reader.reflector(scope{}, t, func(*object.Meta) bool { return true })
	objects.sink = announcingTable{t, c}
	// A table that is refused counts as read, so a right that is only not granted yet must not show as a refusal.
	objects.source = objects.source.Through(func(ctx context.Context, request func() error) error {
		return c.role.With(ctx, spec.access(), spec.resource, request)
	})

	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { objects.run(ctx, health) })
	if role.selective {
		running.Go(func() { keepRelisting(ctx, t, reader, objects) })
	}
	w.group.Go(running.Wait)
	return func() {
		cancel()
		running.Wait()
		health.end()
	}
}

// keepRelisting answers a table's relist requests until ctx ends.
func keepRelisting(ctx context.Context, t *table, reader objectReader, objects *reflector[*object.Meta]) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-t.relistDue:
		}
		l := t.beginRelist()
		if l == nil {
			continue
		}
		if err := relist(ctx, t, l, reader, objects); err != nil {
			// A full list takes the requests over, with its retries and its reports of failure.
			objects.restart()
			continue
		}
		t.endListing(l)
	}
}

func relist(ctx context.Context, t *table, l *listing, reader objectReader, objects *reflector[*object.Meta]) error {
	for _, where := range l.scopes() {
		_, err := reader.source(where).Each(ctx, func(obj runtime.Object) error {
			m, keep, _ := objects.safelyTrim(obj) // The watch has reported an unreadable object.
			if keep && !t.offer(l, m) {
				return kube.ErrEnough
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
