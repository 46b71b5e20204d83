package observe

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

// running is one resource's feed.
type running struct {
	spec string
	stop func()
}

// want is a resource that should be watched.
type want struct {
	resource *object.Resource
	// owners is true for a served kind. narrow keeps only objects that reference a custom resource.
	owners, narrow bool
}

func (r *runner) wants(served []*policy.Policy) map[schema.GroupKind]want {
	wants := map[schema.GroupKind]want{}
	for _, p := range served {
		wants[p.Resource.GroupKind()] = want{resource: p.Resource, owners: true}
	}
	for _, p := range served {
		if !r.leading || p.Stance == policy.Off {
			continue
		}
		for _, resource := range r.Reach(p) {
			kind := resource.GroupKind()
			if w, wanted := wants[kind]; !wanted || w.narrow {
				wants[kind] = want{resource: resource, narrow: !p.Covers(kind)}
			}
		}
	}
	return wants
}

// Reach lists the resources that may hold a kind's dependents. Once the CRD
// has gone the garbage collector can follow no reference to it, so while it is
// being deleted that is every resource.
func (o *Observer) Reach(p *policy.Policy) []*object.Resource {
	policies, resources := o.Policies(), p.Dependents()
	if !p.Deleted.IsZero() && p.CollectDependents && (!p.Gone || o.settings.sinceGone(p.Name()) < afterGone) {
		for _, resource := range Sweepable(policies) {
			// A kind that came after the deletion began holds nothing of its owners'.
			if custom := policies.Kind(resource.GroupKind()); !p.Covers(resource.GroupKind()) && (custom == nil || !custom.Created.After(p.Deleted)) {
				resources = append(resources, resource)
			}
		}
	}
	return slices.DeleteFunc(resources, func(resource *object.Resource) bool {
		custom := policies.Kind(resource.GroupKind())
		return custom != nil && custom.Gone
	})
}

// Sweepable lists every resource that could hold a dependent.
func Sweepable(policies *policy.Set) []*object.Resource {
	var resources []*object.Resource
	for _, listed := range policies.Catalog() {
		kind := listed.Resource.GroupKind()
		event := kind.Kind == "Event" && (kind.Group == "" || kind.Group == "events.k8s.io")
		if custom := policies.Kind(kind); policy.Collectable(kind) && !event && (custom == nil || !custom.Gone) {
			resources = append(resources, listed.Resource)
		}
	}
	return resources
}

// watch starts, restarts and stops feeds until they are those wanted.
func (r *runner) watch(ctx context.Context, wants map[schema.GroupKind]want) {
	for kind, w := range r.watches {
		if _, wanted := wants[kind]; !wanted {
			w.stop()
			delete(r.watches, kind)
			r.objects.drop(kind)
		}
	}
	for kind, w := range wants {
		t := r.objects.table(kind, w.owners)
		spec := fmt.Sprint(w.resource.GVR(), w.narrow)
		if custom := r.Policies().Kind(kind); custom != nil {
			spec += fmt.Sprint(custom.UID, custom.Paths(), custom.KeepIf)
		}
		if old := r.watches[kind]; old != nil && old.spec == spec {
			continue
		} else if old != nil {
			old.stop()
		}
		t.restart(func(err error) { r.watchTurned(w, t, err) })
		feedCtx, cancel := context.WithCancel(ctx)
		done := make(chan struct{})
		h := newHealth(ctx, w.resource.String())
		// A resource that is only searched while some CRD is being deleted may well be out of reach.
		h.expected = func(err error) bool { return r.vanished(w, err) || w.narrow && apierrors.IsForbidden(err) }
		r.group.Go(func() {
			defer close(done)
			r.objectFeed(w, t, "").run(feedCtx, h)
		})
		r.watches[kind] = &running{spec: spec, stop: func() { cancel(); <-done; h.end() }}
	}
}

func (o *Observer) vanished(w want, err error) bool {
	custom := o.Policies().Kind(w.resource.GroupKind())
	return apierrors.IsNotFound(err) && custom != nil && custom.Gone
}

func (o *Observer) watchTurned(w want, t *table, err error) {
	if o.vanished(w, err) {
		t.vanish()
	}
	// A new CRD takes a moment to be served.
	if listener := o.listener.Load(); listener != nil && err != nil && !w.narrow && !apierrors.IsNotFound(err) {
		listener.Unreadable(w.resource, err)
	}
}

// objectFeed reads metadata only, unless the kind's settings need more.
func (o *Observer) objectFeed(w want, t *table, namespace string) feed[*object.Meta] {
	custom := o.Policies().Kind(w.resource.GroupKind())
	f := feed[*object.Meta]{source: sourceOf(o.clients.Objects(w.resource, namespace), metav1.ListOptions{}), sink: t}
	if custom != nil && custom.ReadsContent() {
		f.source = sourceOf(o.clients.Dynamic.Resource(w.resource.GVR()).Namespace(namespace), metav1.ListOptions{})
	}
	f.trim = func(obj runtime.Object) (*object.Meta, bool) {
		m := policy.Trim(w.resource, metadataOf(obj))
		if whole, ok := obj.(*unstructured.Unstructured); ok {
			m = custom.TrimWhole(whole)
		}
		return m, !IsWitness(m) && (!w.narrow || o.referencesCustom(m))
	}
	return f
}

func (o *Observer) referencesCustom(m *object.Meta) bool {
	return slices.ContainsFunc(m.References, func(ref metav1.OwnerReference) bool {
		return o.Policies().Kind(link.KindOf(ref)) != nil
	})
}
