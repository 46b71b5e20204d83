package store

import (
	"context"
	"strconv"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/object"
)

// A watchHealth shows one watch in the metrics and the log.
type watchHealth struct {
	resource string
	log      logr.Logger
	clock    clock.Clock
	tables   *Tables
	// expected accepts the errors that call for nobody's attention.
	expected func(error) bool
	// reached is called once the sink has everything up to a version. By default it is show.
	reached func(version string)
	failure error
}

// newHealth is for a watch that is about to start.
func (c *Cache) newHealth(ctx context.Context, resource string) *watchHealth {
	h := &watchHealth{
		resource: resource,
		log:      logr.FromContextOrDiscard(ctx).WithValues("resource", resource),
		clock:    c.clock,
		tables:   c.Tables,
		expected: func(error) bool { return false },
	}
	h.reached = h.show
	metrics.WatchVersion.WithLabelValues(resource).Set(0)
	return h
}

// show says in the metrics that the work for every write up to a version is queued.
// A write may have called for a relist, so the version waits until no relist is pending.
func (h *watchHealth) show(version string) {
	number, err := strconv.ParseFloat(version, 64)
	if err != nil {
		return // An aggregated API's versions need not be numbers.
	}
	h.tables.mu.Lock()
	defer h.tables.mu.Unlock()
	h.tables.unshown[h.resource] = number
	h.tables.showVersions()
}

// showVersions needs the lock. A failing watch has its own metric, and does not hold back the others.
func (s *Tables) showVersions() {
	for t := range s.relisting {
		if t.err == nil {
			return
		}
	}
	for resource, version := range s.unshown {
		metrics.WatchVersion.WithLabelValues(resource).Set(version)
		delete(s.unshown, resource)
	}
}

func (h *watchHealth) hideVersion() {
	h.tables.mu.Lock()
	defer h.tables.mu.Unlock()
	delete(h.tables.unshown, h.resource)
	metrics.WatchVersion.DeleteLabelValues(h.resource)
}

// report takes every error, and nil once the errors have ended.
func (h *watchHealth) report(err error) {
	if err != nil && h.expected(err) {
		if apierrors.IsForbidden(err) {
			h.hideVersion() // A resource that is not watched is not behind.
		}
		err = nil
	}
	if isOtherFailure(h.failure, err) {
		if err == nil {
			h.log.Info("The watch no longer fails")
			metrics.WatchFailing.DeleteLabelValues(h.resource)
		} else {
			h.log.Error(err, "Cannot watch")
			metrics.WatchFailing.WithLabelValues(h.resource).Set(1)
		}
	}
	h.failure = err
}

// isOtherFailure reports whether a failure has begun, has ended, or has another reason now.
func isOtherFailure(before, after error) bool {
	return (before == nil) != (after == nil) || apierrors.ReasonForError(before) != apierrors.ReasonForError(after)
}

func (h *watchHealth) unreadable(obj runtime.Object, err error) {
	m := kube.MetadataOf(obj)
	key := object.Key{Namespace: m.GetNamespace(), Name: m.GetName()}
	h.log.Error(err, "Cannot read all of an object", "object", key.Path())
	metrics.Unreadable.WithLabelValues(h.resource).Inc()
}

// end removes the series of a watch that has stopped.
func (h *watchHealth) end() {
	metrics.WatchFailing.DeleteLabelValues(h.resource)
	h.hideVersion()
}
