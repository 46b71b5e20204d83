package record

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

// These are the writes of a restore, which hands a released owner back to its operator.

// Recreate creates a released owner again. Of owner, only the resource and the name count.
func (c *Client) Recreate(ctx context.Context, owner *object.Meta, manifest *unstructured.Unstructured) error {
	owners := c.clients.Dynamic.Resource(owner.Resource.GVR()).Namespace(owner.Namespace)
	_, err := owners.Create(ctx, manifest, metav1.CreateOptions{FieldManager: v1alpha1.FieldManager})
	return err
}

// RestoreStatus gives a restored owner the status of its manifest, which a create leaves out.
// It goes by no resource version, since Sexton's controller may write to the owner meanwhile.
func (c *Client) RestoreStatus(ctx context.Context, owner *object.Meta, manifest *unstructured.Unstructured) error {
	status, has := manifest.Object["status"]
	if !has {
		return nil
	}
	patch, err := kube.PatchOf(owner).Set(status, "status").JSON()
	if err != nil {
		return err
	}
	owners := c.clients.Dynamic.Resource(owner.Resource.GVR()).Namespace(owner.Namespace)
	options := metav1.PatchOptions{FieldManager: v1alpha1.FieldManager}
	_, err = owners.Patch(ctx, owner.Name, types.JSONPatchType, patch, options, "status")
	if apierrors.IsNotFound(err) { // The kind has no status subresource.
		_, err = owners.Patch(ctx, owner.Name, types.JSONPatchType, patch, options)
	}
	return err
}

// DeleteRestored deletes a restored owner, so that its operator cleans up.
func (c *Client) DeleteRestored(ctx context.Context, owner *object.Meta, propagation v1alpha1.Propagation) error {
	if owner.RestoredFrom() == "" {
		return fmt.Errorf("%w: it was not restored", kube.ErrUnsound)
	}
	options := metav1.NewPreconditionDeleteOptions(string(owner.UID))
	options.PropagationPolicy = new(metav1.DeletePropagationBackground)
	if propagation == v1alpha1.PropagationOrphan {
		options.PropagationPolicy = new(metav1.DeletePropagationOrphan)
	}
	return c.clients.Objects(owner.Resource, owner.Namespace).Delete(ctx, owner.Name, *options)
}

// DiscardRestored takes away a restored owner that its operator must not act on. The owner is deleted
// first: a living one without its finalizers could later pass for one that its operator has cleaned up.
func (c *Client) DiscardRestored(ctx context.Context, owner *object.Meta) error {
	if err := c.DeleteRestored(ctx, owner, v1alpha1.PropagationCascade); err != nil {
		return err
	}
	return c.clients.Patch(ctx, owner, kube.PatchOf(owner).Set([]string{}, "metadata", "finalizers"))
}

// NoteRestoration tells a record which owner was made from it.
func (c *Client) NoteRestoration(ctx context.Context, name string, restoration v1alpha1.Restoration) error {
	_, err := c.patch(ctx, name, kube.Patch{}.Set(restoration, "status", "restoration"), kube.StrictPatch)
	return err
}

// EndRestoration resolves a record whose restored owner has gone. If that owner went by force
// again, the record only forgets it. last is the owner as it was last seen, or nil.
func (c *Client) EndRestoration(
	ctx context.Context, record *v1alpha1.Cleanup, last *object.Meta, now time.Time,
) (*v1alpha1.Cleanup, error) {
	restoration := record.Status.Restoration
	again, err := c.Get(ctx, &object.Meta{
		Resource: &object.Resource{Kind: record.Spec.Owner.Kind},
		Name:     record.Spec.Owner.Name,
		UID:      restoration.UID,
	})
	if err != nil {
		return nil, err
	}
	if !cleanedUp(last, again) {
		patch := kube.PatchAt(record.ResourceVersion).Remove("status", "restoration")
		return c.patch(ctx, record.Name, patch, kube.StrictPatch)
	}
	return c.Resolve(ctx, record, v1alpha1.Resolution{
		By:   restoration.By,
		At:   metav1.NewTime(now),
		Note: "It was restored, and its operator finished.",
	})
}

// StopWorkload scales an operator's workload to zero, and notes on it how to undo that.
func (c *Client) StopWorkload(ctx context.Context, workload *object.Meta, stop Stop) error {
	note, err := json.Marshal(stop)
	if err != nil {
		return err
	}
	return c.scale(ctx, workload, 0, new(string(note)))
}

// StartWorkload scales an operator's workload back.
func (c *Client) StartWorkload(ctx context.Context, workload *object.Meta, replicas int32) error {
	return c.scale(ctx, workload, replicas, nil)
}

// scale sets a workload's replicas, and in the same write the annotation that says why. A nil note is removed.
func (c *Client) scale(ctx context.Context, workload *object.Meta, replicas int32, note *string) error {
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"uid": workload.UID, "annotations": map[string]*string{v1alpha1.StoppedKey: note}},
		"spec":     map[string]int32{"replicas": replicas},
	})
	if err != nil {
		return err
	}
	workloads := c.clients.Objects(workload.Resource, workload.Namespace)
	options := metav1.PatchOptions{FieldManager: v1alpha1.FieldManager}
	_, err = workloads.Patch(ctx, workload.Name, types.MergePatchType, patch, options)
	return err
}
