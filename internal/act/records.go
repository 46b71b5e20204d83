package act

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/redact"
)

// Recorder stores records and manifests, in the cluster or elsewhere.
type Recorder interface {
	// Store writes a record over previous, or creates it if that is nil, and returns it as stored.
	// A record keeps the identifiers that it had unless its owner was read, and the manifest unless it names one.
	Store(ctx context.Context, record, previous *v1alpha1.Cleanup) (*v1alpha1.Cleanup, error)
	// StoreManifest creates or replaces the Secret of a record.
	StoreManifest(ctx context.Context, secret *corev1.Secret) error
}

// record stores a record, with what this run has read and stored of its owner.
func (r *run) record(ctx context.Context, w plan.Record) plan.Result {
	record := *w.Cleanup
	// Only a release needs the owner, and for one StoreManifest has read it.
	if w.Identify && r.readOwner(ctx, w.Object) == nil {
		record.Spec.OwnerRead = true
		record.Spec.Identifiers = redact.Manifest{Content: r.manifest.Object, Hidden: w.Redact}.Identifiers()
		record.Spec.ManifestSecret = r.manifestSecret
	}
	stored, err := r.Recorder.Store(ctx, &record, cmp.Or(r.stored, w.Over))
	if err != nil {
		r.stored = nil
		return plan.Result{
			Write: w, Err: fmt.Errorf("storing Cleanup %s: %w", record.Name, err),
			Stale: apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err),
		}
	}
	r.stored = plan.Slim(*stored)
	return plan.Result{Write: w, Stored: r.stored}
}

type clusterRecorder struct{ clients *cluster.Clients }

func (c clusterRecorder) Store(ctx context.Context, record, previous *v1alpha1.Cleanup) (*v1alpha1.Cleanup, error) {
	if previous == nil {
		return c.clients.Records.Create(ctx, record, metav1.CreateOptions{FieldManager: v1alpha1.FieldManager})
	}
	patch := cluster.PatchAt(previous.ResourceVersion).Set(record.Status, "status")
	switch spec := record.Spec; {
	case spec.ManifestSecret != nil:
		// The Secret takes the place of a manifest that an earlier version kept in the record.
		patch = patch.Set(spec, "spec")
	case spec.OwnerRead:
		patch = patch.Set(true, "spec", "ownerRead").Set(spec.Identifiers, "spec", "identifiers")
		patch = patch.Set(spec.Settings, "spec", "settings").Set(spec.DeletedAt, "spec", "deletedAt")
	case spec.DeletedAt.After(previous.Spec.DeletedAt.Time):
		patch = patch.Set(spec.DeletedAt, "spec", "deletedAt")
	}
	if len(previous.Labels) == 0 && len(record.Labels) > 0 {
		patch = patch.Set(record.Labels, "metadata", "labels")
	}
	body, err := patch.JSON()
	if err != nil {
		return nil, err
	}
	return c.clients.Records.Patch(ctx, record.Name, types.JSONPatchType, body, metav1.PatchOptions{FieldManager: v1alpha1.FieldManager})
}

// Expire deletes a record, unless it has changed since it was read.
func (a *Actor) Expire(ctx context.Context, record *v1alpha1.Cleanup) error {
	return a.clients.Records.Delete(ctx, record.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &record.UID, ResourceVersion: &record.ResourceVersion},
	})
}
