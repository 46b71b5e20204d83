package store

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
)

// newRecords holds the heading of each Cleanup, by its owner's UID.
func newRecords(touched func(types.UID)) *Mirror[types.UID, *v1alpha1.Cleanup] {
	owner := func(record *v1alpha1.Cleanup) types.UID { return record.Spec.Owner.UID }
	return NewMirror(owner, func(record *v1alpha1.Cleanup, _ bool) { touched(owner(record)) })
}

// recordFeed shows each record to visit, with what could not be decoded, before it is cut down to its heading.
func (c *Cache) recordFeed(visit func(record *v1alpha1.Cleanup, damage error)) Feed[*v1alpha1.Cleanup] {
	return Feed[*v1alpha1.Cleanup]{
		Source: kube.SourceOf(c.clients.Records, metav1.ListOptions{}),
		Sink:   c.records,
		Trim: func(obj runtime.Object) (*v1alpha1.Cleanup, bool) {
			whole, _ := obj.(*unstructured.Unstructured)
			record, damage := kube.DecodeRecord(whole)
			visit(record, damage)
			return summaryOf(record), true
		},
	}
}

// FillRecords lists the records once, and returns the status of those that are open, by their owner's UID.
func (c *Cache) FillRecords(ctx context.Context) (map[types.UID]v1alpha1.CleanupStatus, error) {
	statuses := map[types.UID]v1alpha1.CleanupStatus{}
	return statuses, c.recordFeed(func(record *v1alpha1.Cleanup, _ error) {
		if open(record) {
			statuses[record.Spec.Owner.UID] = record.Status
		}
	}).Load(ctx)
}

func summaryOf(record *v1alpha1.Cleanup) *v1alpha1.Cleanup {
	heading := &v1alpha1.Cleanup{
		ObjectMeta: metav1.ObjectMeta{Name: record.Name, UID: record.UID, ResourceVersion: record.ResourceVersion},
		Spec:       record.Spec,
		Status: v1alpha1.CleanupStatus{
			Phase: record.Status.Phase, FinishedAt: record.Status.FinishedAt, Totals: record.Status.Totals,
			Restoration: record.Status.Restoration, Resolution: record.Status.Resolution, CountsUntil: record.Status.CountsUntil,
		},
	}
	// A release that may have gone through unseen keeps the record from expiring.
	for _, entry := range record.Status.Finalizers {
		if entry.State == v1alpha1.FinalizerReleasing {
			heading.Status.Finalizers = append(heading.Status.Finalizers, v1alpha1.FinalizerStatus{Name: entry.Name, State: entry.State})
		}
	}
	// Earlier versions showed that they had read the owner by its manifest.
	heading.Spec.OwnerRead = record.Spec.OwnerRead || record.Spec.Manifest != nil
	heading.Spec.Identifiers, heading.Spec.Manifest, heading.Spec.Redacted = nil, nil, nil
	if !open(heading) {
		heading.Spec.Settings = nil
	}
	return heading
}

func open(record *v1alpha1.Cleanup) bool { return record.Status.Phase != v1alpha1.PhaseFinished }

// RecordSummaries lists every record, without its owner's content. Of the status it has
// only the phase, the totals, the releases that are announced and how it ended.
func (c *Cache) RecordSummaries() []*v1alpha1.Cleanup { return c.records.Values() }

// RecordSummary returns the heading of an owner's record.
func (c *Cache) RecordSummary(owner types.UID) (*v1alpha1.Cleanup, bool) { return c.records.get(owner) }

// RecordsSynced reports whether the latest list of the records worked, so that Headings lacks none.
func (c *Cache) RecordsSynced() bool {
	listed, err := c.records.State()
	return listed && err == nil
}
