package controllers

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
)

// keepRecords resolves the records whose restored owner has gone, counts
// those that are unresolved, and deletes those that are too old or too many.
func (c *Controllers) keepRecords(ctx context.Context) {
	var shown map[string]int
	c.every(ctx, min(max(c.options.RecordTTL/4, time.Second), 5*time.Second), func(ctx context.Context) {
		failed := func(err error, message string, record *v1alpha1.Cleanup) bool {
			if err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
				return false
			}
			logr.FromContextOrDiscard(ctx).Error(err, message, "name", record.Name)
			return true
		}
		records := c.cache.Headings()
		shown = c.showUnresolved(records, shown)
		for _, record := range records {
			if record.Status.Restoration != nil && plan.Unresolved(record) {
				failed(c.followRestoration(ctx, record), "Cannot resolve the record of a restored owner", record)
			}
		}
		for _, record := range plan.Expired(records, c.options.RecordTTL, c.options.MaxRecords, c.clock.Now()) {
			if failed(c.expire(ctx, record), "Cannot delete an expired record", record) {
				return
			}
		}
	})
}

// showUnresolved sets the gauge, and removes the series that the last call showed and that no longer apply.
func (c *Controllers) showUnresolved(records []*v1alpha1.Cleanup, last map[string]int) map[string]int {
	counts := map[string]int{}
	for _, p := range c.settings.Policies().Active() {
		counts[p.Name()] = 0
	}
	for _, record := range records {
		if plan.Unresolved(record) {
			counts[cmp.Or(record.Spec.CRD, record.Spec.Owner.Kind)]++
		}
	}
	for crd, count := range counts {
		metrics.Unresolved.WithLabelValues(crd).Set(float64(count))
	}
	for crd := range last {
		if _, stays := counts[crd]; !stays {
			metrics.Unresolved.DeleteLabelValues(crd)
		}
	}
	return counts
}

func (c *Controllers) followRestoration(ctx context.Context, record *v1alpha1.Cleanup) error {
	id, uid := record.Spec.Owner, record.Status.Restoration.UID
	p := c.settings.Policies().Named(record.Spec.CRD)
	last, _, watched := c.cache.Watched(uid)
	if p == nil || p.Gone || watched && !last.Gone {
		return nil // An owner whose CRD has gone may come back with it.
	}
	live, err := c.clients.Objects(p.Resource, id.Namespace).Get(ctx, id.Name, metav1.GetOptions{})
	if cluster.IsAbsent(err, id.Name) || err == nil && live.UID != uid {
		_, err = c.actor.EndRestoration(ctx, record, last.Meta, c.clock.Now())
	}
	return err
}

func (c *Controllers) expire(ctx context.Context, record *v1alpha1.Cleanup) error {
	err := c.actor.Expire(ctx, record)
	if id := record.Spec.Owner; err == nil && plan.Unresolved(record) {
		c.engine.Say(ctx, plan.Tell(&object.Meta{Resource: cluster.Records, Name: record.Name, UID: record.UID}, plan.RecordEvicted,
			fmt.Sprintf("The record of the release of %s %s was deleted unresolved, because there are more than %d such records (--max-records). What it leaked may remain.",
				id.Kind, object.Key{Namespace: id.Namespace, Name: id.Name}.Path(), c.options.MaxRecords)))
	}
	return err
}
