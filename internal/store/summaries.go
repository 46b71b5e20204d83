package store

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

// newRecordStore indexes the open records by their owner's name.
func (c *Cache) newRecordStore() *keyedStore[*v1alpha1.Cleanup] {
	key := func(record *v1alpha1.Cleanup) string { return string(record.Spec.Owner.UID) }
	index := func(record *v1alpha1.Cleanup) []string {
		if !isOpen(record) {
			return nil
		}
		return []string{ownerName(record.Spec.Owner.Namespace, record.Spec.Owner.Name)}
	}
	return newKeyedStore(key, index, c.recordChanged)
}

func (c *Cache) recordChanged(record *v1alpha1.Cleanup, gone bool) {
	c.relistForRecord(record, gone)
	c.recordOrWitnessChanged(record.Spec.Owner.UID, c.current.Load().Named(record.Spec.CRD))
}

// relistForRecord looks for the dependents of an owner of which only a record tells, once.
func (c *Cache) relistForRecord(record *v1alpha1.Cleanup, gone bool) {
	id := record.Spec.Owner
	c.mu.Lock()
	defer c.mu.Unlock()
	if gone || !isOpen(record) || record.Spec.CRD == "" {
		c.relistedFor.Delete(id.UID)
		return
	}
	if _, _, watched := c.watched(id.UID); !watched && !c.relistedFor.Has(id.UID) {
		c.relistedFor.Insert(id.UID)
		resource := definitionIn(record).Resource
		c.relistForOwner(&object.Meta{Resource: resource, Namespace: id.Namespace, Name: id.Name, UID: id.UID})
	}
}

// recordReflector shows each record to visit, with what could not be decoded, and then keeps only its summary.
func (c *Cache) recordReflector(visit func(record *v1alpha1.Cleanup, damage error)) *reflector[*v1alpha1.Cleanup] {
	return &reflector[*v1alpha1.Cleanup]{
		source: kube.SourceOf(c.clients.Records, metav1.ListOptions{}),
		sink:   c.records,
		trim: func(obj runtime.Object) (*v1alpha1.Cleanup, bool) {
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
	err := c.recordReflector(func(record *v1alpha1.Cleanup, _ error) {
		if isOpen(record) {
			statuses[record.Spec.Owner.UID] = record.Status
		}
	}).load(ctx)
	return statuses, err
}

func summaryOf(record *v1alpha1.Cleanup) *v1alpha1.Cleanup {
	summary := &v1alpha1.Cleanup{
		ObjectMeta: metav1.ObjectMeta{Name: record.Name, UID: record.UID, ResourceVersion: record.ResourceVersion},
		Spec:       record.Spec,
		Status: v1alpha1.CleanupStatus{
			Phase:       record.Status.Phase,
			FinishedAt:  record.Status.FinishedAt,
			Totals:      record.Status.Totals,
			Restoration: record.Status.Restoration,
			Resolution:  record.Status.Resolution,
			CountsUntil: record.Status.CountsUntil,
		},
	}
	// A release that may have gone through unseen keeps the record from expiring.
	for _, entry := range record.Status.Finalizers {
		if entry.State == v1alpha1.FinalizerReleasing {
			announced := v1alpha1.FinalizerStatus{Name: entry.Name, State: entry.State}
			summary.Status.Finalizers = append(summary.Status.Finalizers, announced)
		}
	}
	// Earlier versions showed that they had read the owner by its manifest.
	summary.Spec.OwnerRead = record.Spec.OwnerRead || record.Spec.Manifest != nil
	summary.Spec.Identifiers = nil
	summary.Spec.Manifest = nil
	summary.Spec.Redacted = nil
	if !isOpen(summary) {
		summary.Spec.Settings = nil
	}
	return summary
}

func isOpen(record *v1alpha1.Cleanup) bool { return record.Status.Phase != v1alpha1.PhaseFinished }

// RecordSummaries lists every record, without its owner's content. Of the status it has
// only the phase, the totals, the releases that are announced and how it ended.
func (c *Cache) RecordSummaries() []*v1alpha1.Cleanup { return c.records.all() }

// RecordSummary returns the summary of an owner's record.
func (c *Cache) RecordSummary(owner types.UID) (*v1alpha1.Cleanup, bool) {
	return c.records.get(string(owner))
}

// RecordsSynced reports whether the latest list of the records worked, so that RecordSummaries lacks none.
func (c *Cache) RecordsSynced() bool {
	synced, err := c.records.state()
	return synced && err == nil
}
