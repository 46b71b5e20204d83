package act

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
)

// Resolve marks a record's release as dealt with, unless the record has changed since it was read.
func (a *Actor) Resolve(ctx context.Context, record *v1alpha1.Cleanup, resolution v1alpha1.Resolution) (*v1alpha1.Cleanup, error) {
	return a.amend(ctx, record, cluster.PatchAt(record.ResourceVersion).Set(resolution, "status", "resolution"))
}

// EndRestoration resolves a record whose restored owner has gone. If that went by force
// again, the record only forgets it. last is the owner as it was last seen, or nil.
func (a *Actor) EndRestoration(ctx context.Context, record *v1alpha1.Cleanup, last *object.Meta, now time.Time) (*v1alpha1.Cleanup, error) {
	restoration := record.Status.Restoration
	restored := &object.Meta{Resource: &object.Resource{Kind: record.Spec.Owner.Kind}, Name: record.Spec.Owner.Name, UID: restoration.UID}
	again, err := a.clients.Records.Get(ctx, plan.RecordName(restored), metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, err
	}
	if !plan.CleanedUp(last, again) {
		return a.amend(ctx, record, cluster.PatchAt(record.ResourceVersion).Remove("status", "restoration"))
	}
	return a.Resolve(ctx, record, v1alpha1.Resolution{By: restoration.By, At: metav1.NewTime(now), Note: "It was restored, and its operator finished."})
}

func (a *Actor) amend(ctx context.Context, record *v1alpha1.Cleanup, patch cluster.Patch) (*v1alpha1.Cleanup, error) {
	body, err := patch.JSON()
	if err != nil {
		return nil, err
	}
	return a.clients.Records.Patch(ctx, record.Name, types.JSONPatchType, body, cluster.StrictPatch)
}
