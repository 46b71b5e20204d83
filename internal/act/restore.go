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
	"sexton.dev/sexton/internal/plan"
)

func (a *Actor) recreate(ctx context.Context, w plan.Recreate) error {
	owners := a.clients.Dynamic.Resource(w.Object.Resource.GVR()).Namespace(w.Object.Namespace)
	_, err := owners.Create(ctx, w.Manifest, metav1.CreateOptions{FieldManager: v1alpha1.FieldManager})
	return err
}

// restoreStatus has no version to go by, since a running operator writes meanwhile. It must win over that.
func (a *Actor) restoreStatus(ctx context.Context, w plan.RestoreStatus) error {
	status, has := w.Manifest.Object["status"]
	if !has {
		return nil
	}
	sameOwner := cluster.Patch{{Operation: "test", Path: "/metadata/uid", Value: w.Object.UID}}
	patch, err := sameOwner.Set(status, "status").JSON()
	if err != nil {
		return err
	}
	owners := a.clients.Dynamic.Resource(w.Object.Resource.GVR()).Namespace(w.Object.Namespace)
	options := metav1.PatchOptions{FieldManager: v1alpha1.FieldManager}
	_, err = owners.Patch(ctx, w.Object.Name, types.JSONPatchType, patch, options, "status")
	if apierrors.IsNotFound(err) { // The kind has no status subresource.
		_, err = owners.Patch(ctx, w.Object.Name, types.JSONPatchType, patch, options)
	}
	if apierrors.IsInvalid(err) {
		return fmt.Errorf("the recorded status does not fit the CRD, so give what it lacks with --set .status.FIELD=VALUE: %w", err)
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
