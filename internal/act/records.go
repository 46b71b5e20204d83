package act

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

// Recorder stores records, in the cluster or elsewhere.
type Recorder interface {
	// Store writes a record over previous, or creates it if that is nil, and
	// returns it as stored. A record without a manifest keeps the one it had.
	Store(ctx context.Context, record, previous *v1alpha1.Cleanup) (*v1alpha1.Cleanup, error)
}

// record stores a record, with the owner's manifest as it is now.
func (a *Actor) record(ctx context.Context, w plan.Record) (*v1alpha1.Cleanup, error) {
	record := *w.Cleanup
	if w.Manifest != plan.NotNeeded {
		if err := a.addManifest(ctx, &record, w); err != nil && w.Manifest == plan.Required {
			return nil, fmt.Errorf("reading the manifest of %s: %w", w.Object, err)
		}
	}
	stored, err := a.Recorder.Store(ctx, &record, w.Over)
	if err != nil {
		return nil, fmt.Errorf("storing Cleanup %s: %w", record.Name, err)
	}
	return plan.Slim(*stored), nil
}

func (a *Actor) addManifest(ctx context.Context, record *v1alpha1.Cleanup, w plan.Record) error {
	owner := w.Object
	if policy.HoldsContent(owner.Resource) {
		return plan.SetOutline(record, owner)
	}
	whole, err := a.clients.Dynamic.Resource(owner.Resource.GVR()).Namespace(owner.Namespace).Get(ctx, owner.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && whole.GetUID() != owner.UID {
		return nil // An owner may go at any moment.
	} else if err != nil {
		return err
	}
	return plan.SetManifest(record, whole, w.Redact...)
}

type clusterRecorder struct{ clients *cluster.Clients }

func (a clusterRecorder) Store(ctx context.Context, record, previous *v1alpha1.Cleanup) (*v1alpha1.Cleanup, error) {
	if previous == nil {
		return a.clients.Records.Create(ctx, record, metav1.CreateOptions{FieldManager: v1alpha1.FieldManager})
	}
	patch := cluster.PatchAt(previous.ResourceVersion).Set(record.Status, "status")
	if record.Spec.Manifest != nil {
		patch = patch.Set(record.Spec, "spec")
	} else if record.Spec.DeletedAt.After(previous.Spec.DeletedAt.Time) {
		patch = patch.Set(record.Spec.DeletedAt, "spec", "deletedAt")
	}
	if len(previous.Labels) == 0 && len(record.Labels) > 0 {
		patch = patch.Set(record.Labels, "metadata", "labels")
	}
	body, err := patch.JSON()
	if err != nil {
		return nil, err
	}
	return a.clients.Records.Patch(ctx, record.Name, types.JSONPatchType, body, metav1.PatchOptions{FieldManager: v1alpha1.FieldManager})
}

// Expire deletes a record, unless it has changed since it was read.
func (a *Actor) Expire(ctx context.Context, record *v1alpha1.Cleanup) error {
	return a.clients.Records.Delete(ctx, record.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &record.UID, ResourceVersion: &record.ResourceVersion},
	})
}
