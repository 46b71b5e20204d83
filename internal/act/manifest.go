package act

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

var (
	errOwnerGone        = errors.New("it has gone")
	errManifestTooLarge = errors.New("even compressed it is larger than the 1 MiB that a Secret holds")
)

// readOwner reads the owner's manifest, once in a run, so that the record and the Secret tell of the same version.
func (r *run) readOwner(ctx context.Context, owner *object.Meta) (err error) {
	if r.manifest == nil {
		r.manifest, err = r.manifestOf(ctx, owner)
	}
	return err
}

func (a *Actor) manifestOf(ctx context.Context, owner *object.Meta) (*unstructured.Unstructured, error) {
	if policy.HoldsContent(owner.Resource) {
		return plan.Outline(owner), nil
	}
	whole, err := a.clients.Whole(ctx, owner)
	if cluster.IsAbsent(err, owner.Name) || err == nil && whole.GetUID() != owner.UID {
		return nil, errOwnerGone
	}
	return whole, err
}

func (r *run) storeManifest(ctx context.Context, w plan.StoreManifest) plan.Result {
	result := plan.Result{Write: w}
	if err := r.readOwner(ctx, w.Object); err != nil {
		result.Err = fmt.Errorf("reading the manifest of %s: %w", w.Object, err)
		result.Stale = errors.Is(err, errOwnerGone) // The next plan is for an owner that has gone.
		return result
	}
	record := w.Record
	if record == nil {
		record = r.stored
	}
	err := r.keepManifest(ctx, record)
	if err == nil {
		r.manifestSecret = &v1alpha1.SecretReference{Namespace: r.home, Name: record.Name}
		return result
	}

	secret := &object.Meta{Resource: cluster.Secrets, Namespace: r.home, Name: record.Name}
	diagnosis := r.diagnoser.Diagnose(ctx, err, "create", secret)
	result.Err = fmt.Errorf("storing the manifest of %s in %s: %w", w.Object, secret, diagnosis.Err)
	if diagnosis.Blocker != nil || errors.Is(err, errManifestTooLarge) {
		result.Blocker = plan.ManifestRefused(w.Object, secret.String(), diagnosis.Err.Error())
	}
	return result
}

func (r *run) keepManifest(ctx context.Context, record *v1alpha1.Cleanup) error {
	secret, err := plan.ManifestSecret(record, r.home, r.manifest)
	if err != nil {
		return err
	}
	return r.Recorder.StoreManifest(ctx, secret)
}

func (c clusterRecorder) StoreManifest(ctx context.Context, secret *corev1.Secret) error {
	if len(secret.Data[v1alpha1.ManifestSecretKey]) > corev1.MaxSecretSize {
		return errManifestTooLarge
	}
	secrets := c.clients.Kube.CoreV1().Secrets(secret.Namespace)
	_, err := secrets.Create(ctx, secret, metav1.CreateOptions{FieldManager: v1alpha1.FieldManager})
	if apierrors.IsAlreadyExists(err) {
		// A Secret's type cannot change, so this replaces nothing but an earlier manifest.
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{FieldManager: v1alpha1.FieldManager})
	}
	return err
}

// releaseAsRead releases an owner only in a version whose manifest this run has read. An operator that
// rewrites its status without pause would win every race, so if the plan insists, a conflict is
// tried again at once, and the newer status is stored afterwards.
func (r *run) releaseAsRead(ctx context.Context, w plan.Release) error {
	const tries = 6
	if !w.Insist || r.manifest == nil || policy.HoldsContent(w.Object.Resource) {
		return r.release(ctx, w, r.stored)
	}
	w.Insist = false
	err := r.release(ctx, w, r.stored)
	for try := 1; try < tries && apierrors.IsConflict(err); try++ {
		newer, _ := r.manifestOf(ctx, w.Object) // Without it, the conflict stands.
		if newer == nil || !equality.Semantic.DeepEqual(newer.Object["spec"], r.manifest.Object["spec"]) {
			break
		}
		live := policy.Trim(w.Object.Resource, newer)
		if !sameMetadata(live, w.Object) {
			break
		}
		w.Object = live
		err = r.release(ctx, w, r.stored)
		if err == nil {
			r.manifest = newer
			if err := r.keepManifest(ctx, r.stored); err != nil {
				logr.FromContextOrDiscard(ctx).Info("The stored manifest lacks the owner's last status", "record", r.stored.Name)
			}
		}
	}
	return err
}

func sameMetadata(a, b *object.Meta) bool {
	return a.Labels == b.Labels && maps.Equal(a.Annotations, b.Annotations) && slices.Equal(a.Finalizers, b.Finalizers)
}
