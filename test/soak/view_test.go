package soak

import (
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// A view is the cluster, read with a few lists however many histories there are.
type view struct {
	objects map[types.UID]*metav1.PartialObjectMetadata
	// witnesses and records go by their owner's UID.
	witnesses map[types.UID]*metav1.PartialObjectMetadata
	records   map[types.UID]*v1alpha1.Cleanup
	// namespaces is filled only for a stage.
	namespaces map[string]*corev1.Namespace
}

// look reads ConfigMaps, witnesses, records and these kinds.
func look(env *harness.Env, t harness.T, kinds ...schema.GroupVersionKind) view {
	t.Helper()
	v := view{
		objects: map[types.UID]*metav1.PartialObjectMetadata{}, witnesses: map[types.UID]*metav1.PartialObjectMetadata{},
		records: map[types.UID]*v1alpha1.Cleanup{},
	}
	for _, kind := range append(kinds, corev1.SchemeGroupVersion.WithKind("ConfigMap"), coordinationv1.SchemeGroupVersion.WithKind("Lease")) {
		var objects metav1.PartialObjectMetadataList
		objects.SetGroupVersionKind(kind)
		list(env, t, &objects)
		for _, object := range objects.Items {
			v.objects[object.UID] = &object
			if owner, isWitness := object.Labels[v1alpha1.WitnessKey]; isWitness {
				v.witnesses[types.UID(owner)] = &object
			}
		}
	}
	var records v1alpha1.CleanupList
	list(env, t, &records)
	for _, record := range records.Items {
		v.records[record.Spec.Owner.UID] = &record
	}
	return v
}

// list finds no objects of a kind whose CRD has gone.
func list(env *harness.Env, t harness.T, into client.ObjectList) {
	t.Helper()
	if err := env.API.List(t.Context(), into); err != nil && !apierrors.IsNotFound(err) {
		t.Fatalf("listing: %v", err)
	}
}

func (s *stage) look() view {
	kinds := []schema.GroupVersionKind{
		corev1.SchemeGroupVersion.WithKind("Secret"), corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"),
		schedulingv1.SchemeGroupVersion.WithKind("PriorityClass"), s.parts.GroupVersionKind,
	}
	for _, kind := range s.kinds {
		kinds = append(kinds, kind.GroupVersionKind)
	}
	// They are read first, so that the objects show all that Kubernetes did before it wrote a namespace's conditions.
	var namespaces corev1.NamespaceList
	list(s.Env, s.t, &namespaces)
	v := look(s.Env, s.t, kinds...)
	v.namespaces = map[string]*corev1.Namespace{}
	for _, namespace := range namespaces.Items {
		v.namespaces[namespace.Name] = &namespace
	}
	return v
}

func (v view) witnessed(owner types.UID) bool {
	witness := v.witnesses[owner]
	return witness != nil && witness.Annotations[v1alpha1.WitnessSealKey] == string(witness.UID)
}
