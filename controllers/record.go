package controllers

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/record"
)

// RecordReconciler resolves the records whose restored owner has gone, and deletes those that are too old or too many.
type RecordReconciler struct{ *shared }

// Reconcile looks at all records at once, since --max-records is a limit on them all.
func (r *RecordReconciler) Reconcile(ctx context.Context, _ singleton) (reconcile.Result, error) {
	// A restored owner's kind need not be watched.
	const restorePoll = 2 * time.Second
	wait := min(max(r.RecordTTL/4, time.Second), time.Minute)

	var errs []error
	records := r.store.Cache.RecordSummaries()
	for _, cleanup := range records {
		if cleanup.Status.Restoration != nil && record.Unresolved(cleanup) {
			errs = append(errs, ignoreChanged(r.followRestore(ctx, cleanup)))
			wait = min(wait, restorePoll)
		}
	}
	for _, cleanup := range record.Expired(records, r.RecordTTL, r.MaxRecords, r.clock.Now()) {
		if err := ignoreChanged(r.expire(ctx, cleanup)); err != nil {
			errs = append(errs, fmt.Errorf("deleting the expired record %s: %w", cleanup.Name, err))
			break
		}
	}
	return requeueAfter(wait, errors.Join(errs...))
}

// ignoreChanged drops the error of a write to a record that has changed or gone, which the watch will bring.
func ignoreChanged(err error) error {
	if apierrors.IsConflict(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}

func (r *RecordReconciler) followRestore(ctx context.Context, cleanup *v1alpha1.Cleanup) error {
	id := cleanup.Spec.Owner
	uid := cleanup.Status.Restoration.UID
	p := r.store.Policies().Named(cleanup.Spec.CRD)
	last, _, watched := r.store.Cache.Watched(uid)
	if p == nil || p.Gone || watched && !last.Gone {
		return nil // An owner whose CRD has gone may come back with it.
	}
	live, err := r.clients.Objects(p.Resource, id.Namespace).Get(ctx, id.Name, metav1.GetOptions{})
	if kube.IsAbsent(err, id.Name) || err == nil && live.UID != uid {
		_, err = record.NewClient(r.clients).EndRestoration(ctx, cleanup, last.Meta, r.clock.Now())
	}
	if err != nil {
		return fmt.Errorf("resolving record %s, whose owner was restored: %w", cleanup.Name, err)
	}
	return nil
}

func (r *RecordReconciler) expire(ctx context.Context, cleanup *v1alpha1.Cleanup) error {
	if err := record.NewClient(r.clients).Delete(ctx, cleanup); err != nil || !record.Unresolved(cleanup) {
		return err
	}
	id := cleanup.Spec.Owner
	message := fmt.Sprintf("The record of the release of %s %s was deleted unresolved, "+
		"because there are more than %d such records (--max-records), and no namespace has more of them. "+
		"What it leaked may remain.",
		id.Kind, object.Key{Namespace: id.Namespace, Name: id.Name}.Path(), r.MaxRecords)
	about := &object.Meta{Resource: kube.Records, Name: cleanup.Name, UID: cleanup.UID}
	r.events.Record(ctx, kube.NewEvent(about, kube.RecordEvicted, message))
	return nil
}
