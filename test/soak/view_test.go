package soak

import (
	"fmt"
	"strings"
	"time"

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
	// namespaces is filled only by lookWithNamespaces.
	namespaces map[string]*corev1.Namespace
}

// look reads ConfigMaps, witnesses, records and these kinds.
func look(env *harness.Env, t harness.T, kinds ...schema.GroupVersionKind) view {
	t.Helper()
	v := view{
		objects:   map[types.UID]*metav1.PartialObjectMetadata{},
		witnesses: map[types.UID]*metav1.PartialObjectMetadata{},
		records:   map[types.UID]*v1alpha1.Cleanup{},
	}
	kinds = append(kinds,
		corev1.SchemeGroupVersion.WithKind("ConfigMap"), coordinationv1.SchemeGroupVersion.WithKind("Lease"))
	for _, kind := range kinds {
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

func (e *batchEnv) look() view {
	kinds := []schema.GroupVersionKind{
		corev1.SchemeGroupVersion.WithKind("Secret"), corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"),
		corev1.SchemeGroupVersion.WithKind("ServiceAccount"), schedulingv1.SchemeGroupVersion.WithKind("PriorityClass"),
		e.parts.GroupVersionKind,
	}
	for _, kind := range e.kinds {
		kinds = append(kinds, kind.GroupVersionKind)
	}
	return lookWithNamespaces(e.Env, e.t, kinds...)
}

func lookWithNamespaces(env *harness.Env, t harness.T, kinds ...schema.GroupVersionKind) view {
	t.Helper()
	// They are read first, so that the objects show all that Kubernetes did before it wrote a namespace's conditions.
	var namespaces corev1.NamespaceList
	list(env, t, &namespaces)
	v := look(env, t, kinds...)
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

// A verdict has what can never come right, and what has not yet.
type verdict struct{ wrong, awaited []string }

func (v *verdict) forbid(happened bool, format string, args ...any) {
	if happened {
		v.wrong = append(v.wrong, fmt.Sprintf(format, args...))
	}
}

func (v *verdict) await(holds bool, format string, args ...any) {
	if !holds {
		v.awaited = append(v.awaited, fmt.Sprintf(format, args...))
	}
}

// settle lets dwell pass, and then judges many things again and again, until
// nothing is awaited. A thing fails once: when something is wrong with it, or when it is
// stuck, which is that nothing at all has come closer for a long while.
func settle[T comparable](dwell time.Duration, judge func() map[T]verdict, fail func(thing T, complaints string)) {
	time.Sleep(dwell)
	longWhile := harness.Patience / 2
	failed := map[T]bool{}
	fewest := -1
	progressed := time.Now()
	for {
		looked := time.Now()
		awaited := 0
		stuck := looked.Sub(progressed) > longWhile
		for thing, v := range judge() {
			switch {
			case failed[thing]:
			case len(v.wrong) > 0:
				failed[thing] = true
				fail(thing, strings.Join(v.wrong, "\n"))
			case len(v.awaited) > 0 && stuck:
				failed[thing] = true
				fail(thing, "stuck: "+strings.Join(v.awaited, "\n"))
			default:
				awaited += len(v.awaited)
			}
		}
		if awaited == 0 {
			return
		}
		if fewest < 0 || awaited < fewest {
			fewest = awaited
			progressed = time.Now()
		}
		// On a busy machine, looking must not starve what is being looked at.
		time.Sleep(min(time.Second/2+5*time.Since(looked), 5*time.Second))
	}
}
