package compat

import (
	"maps"
	"path"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/test/harness"
)

// builtInKinds are those of the objects that a family builds, and Namespace.
var builtInKinds = []*harness.Kind{
	{GroupVersionKind: corev1.SchemeGroupVersion.WithKind("ConfigMap")},
	{GroupVersionKind: corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim")},
	{GroupVersionKind: corev1.SchemeGroupVersion.WithKind("Secret")},
	{GroupVersionKind: corev1.SchemeGroupVersion.WithKind("Service")},
	{GroupVersionKind: appsv1.SchemeGroupVersion.WithKind("StatefulSet")},
	{GroupVersionKind: corev1.SchemeGroupVersion.WithKind("Namespace")},
}

// A world is one look at all that the operators and their users have made.
type world struct {
	objects     map[types.UID]*metav1.PartialObjectMetadata
	byNamespace map[string][]*metav1.PartialObjectMetadata
	byOperator  map[*operator][]*metav1.PartialObjectMetadata
	namespaces  map[string]*metav1.PartialObjectMetadata
	externals   map[external]bool
}

func (s *stage) look() *world {
	w := &world{
		objects:     map[types.UID]*metav1.PartialObjectMetadata{},
		byNamespace: map[string][]*metav1.PartialObjectMetadata{},
		byOperator:  map[*operator][]*metav1.PartialObjectMetadata{},
		namespaces:  map[string]*metav1.PartialObjectMetadata{},
		externals:   s.cloud.all(),
	}
	all := listAll(s.t, s.API, builtInKinds)
	for _, o := range s.operators {
		w.byOperator[o] = listAll(s.t, s.API, o.kinds)
		all = append(all, w.byOperator[o]...)
	}
	for _, object := range all {
		switch {
		case object.Kind == "Namespace":
			w.namespaces[object.Name] = object
		case object.Namespace != harness.SystemNamespace:
			w.objects[object.UID] = object
			w.byNamespace[object.Namespace] = append(w.byNamespace[object.Namespace], object)
		}
	}
	return w
}

func listAll(t *testing.T, api client.Client, kinds []*harness.Kind) []*metav1.PartialObjectMetadata {
	t.Helper()
	var objects []*metav1.PartialObjectMetadata
	for _, kind := range kinds {
		list := &metav1.PartialObjectMetadataList{}
		list.SetGroupVersionKind(kind.GroupVersionKind)
		if err := api.List(t.Context(), list); err != nil {
			t.Fatalf("listing %s: %v", kind.Kind, err)
		}
		for i := range list.Items {
			list.Items[i].SetGroupVersionKind(kind.GroupVersionKind)
			objects = append(objects, &list.Items[i])
		}
	}
	return objects
}

func sameVersion(a, b *metav1.PartialObjectMetadata) bool {
	return a.ResourceVersion == b.ResourceVersion
}

func (w *world) equal(other *world) bool {
	return maps.EqualFunc(w.objects, other.objects, sameVersion) &&
		maps.EqualFunc(w.namespaces, other.namespaces, sameVersion) &&
		maps.Equal(w.externals, other.externals)
}

// contents has the state of each thing that goes with a namespace, under a name that is the same on both sides.
type contents map[string]state

type state string

const (
	gone        state = ""
	alive       state = "alive"
	terminating state = "terminating"
)

func stateOf(object *metav1.PartialObjectMetadata) state {
	if object.DeletionTimestamp != nil {
		return terminating
	}
	return alive
}

func (w *world) contents(namespace string) contents {
	c := contents{}
	if object := w.namespaces[namespace]; object != nil {
		c["the namespace"] = stateOf(object)
	}
	for _, object := range w.byNamespace[namespace] {
		c[object.Kind+" "+object.Name] = stateOf(object)
	}
	for e := range w.externals {
		if e.namespace == namespace {
			c[e.name] = alive
		}
	}
	return c
}

func describe(object *metav1.PartialObjectMetadata) string {
	return object.Kind + " " + path.Join(object.Namespace, object.Name)
}
