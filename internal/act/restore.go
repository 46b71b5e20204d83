package act

import (
	"context"
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
)

func (a *Actor) recreate(ctx context.Context, w plan.Recreate) error {
	owners := a.clients.Dynamic.Resource(w.Object.Resource.GVR()).Namespace(w.Object.Namespace)
	_, err := owners.Create(ctx, w.Manifest, metav1.CreateOptions{FieldManager: v1alpha1.FieldManager})
	return err
}

// restoreStatus has no version to go by, since Sexton's controller may write to the owner meanwhile.
func (a *Actor) restoreStatus(ctx context.Context, w plan.RestoreStatus) error {
	status, has := w.Manifest.Object["status"]
	if !has {
		return nil
	}
	patch, err := patchOf(w.Object).Set(status, "status").JSON()
	if err != nil {
		return err
	}
	owners := a.clients.Dynamic.Resource(w.Object.Resource.GVR()).Namespace(w.Object.Namespace)
	options := metav1.PatchOptions{FieldManager: v1alpha1.FieldManager}
	_, err = owners.Patch(ctx, w.Object.Name, types.JSONPatchType, patch, options, "status")
	if apierrors.IsNotFound(err) { // The kind has no status subresource.
		_, err = owners.Patch(ctx, w.Object.Name, types.JSONPatchType, patch, options)
	}
	return err
}

func (a *Actor) noteRestoration(ctx context.Context, w plan.NoteRestoration) error {
	patch, err := json.Marshal(map[string]map[string]v1alpha1.Restoration{"status": {"restoration": w.Restoration}})
	if err != nil {
		return err
	}
	_, err = a.clients.Records.Patch(ctx, w.Record, types.MergePatchType, patch, cluster.StrictPatch)
	return err
}

func (a *Actor) deleteRestored(ctx context.Context, w plan.DeleteRestored) error {
	if w.Object.RestoredFrom() == "" {
		return fmt.Errorf("%w: it was not restored", errUnsound)
	}
	return a.clients.Objects(w.Object.Resource, w.Object.Namespace).Delete(ctx, w.Object.Name,
		metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(w.Object.UID)), PropagationPolicy: &w.Propagation})
}

// patchOf begins a patch that applies to any version of an object, but not to a namesake.
func patchOf(m *object.Meta) cluster.Patch {
	return cluster.Patch{{Operation: "test", Path: "/metadata/uid", Value: m.UID}}
}

func (a *Actor) discardRestored(ctx context.Context, w plan.DiscardRestored) error {
	if w.Object.RestoredFrom() == "" {
		return fmt.Errorf("%w: it was not restored", errUnsound)
	}
	patch, err := patchOf(w.Object).Set([]string{}, "metadata", "finalizers").JSON()
	if err != nil {
		return err
	}
	_, err = a.clients.Objects(w.Object.Resource, w.Object.Namespace).
		Patch(ctx, w.Object.Name, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: v1alpha1.FieldManager})
	return err
}

func (a *Actor) stopWorkload(ctx context.Context, w plan.StopWorkload) error {
	stop, err := json.Marshal(w.Stop)
	if err != nil {
		return err
	}
	return a.scale(ctx, w.Object, 0, new(string(stop)))
}

// scale sets a workload's replicas, and in the same write the annotation that says why. A nil one is removed.
func (a *Actor) scale(ctx context.Context, workload *object.Meta, replicas int32, stop *string) error {
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"uid": workload.UID, "annotations": map[string]*string{v1alpha1.StoppedKey: stop}},
		"spec":     map[string]int32{"replicas": replicas},
	})
	if err != nil {
		return err
	}
	_, err = a.clients.Objects(workload.Resource, workload.Namespace).
		Patch(ctx, workload.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: v1alpha1.FieldManager})
	return err
}
