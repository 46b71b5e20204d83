package store

import (
	"context"
	"strconv"
	"sync/atomic"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/object"
)

// Health shows one feed in the metrics and the log.
type Health struct {
	resource string
	log      logr.Logger
	clock    clock.Clock
	// expected, if set, accepts the errors that call for nobody's attention.
	expected func(error) bool
	failure  error

	// wake is set if somebody must act on a version before it is shown.
	wake    func()
	reached atomic.Value
}

// NewHealth is for a feed that is about to start.
func NewHealth(ctx context.Context, resource string, clock clock.Clock) *Health {
	h := &Health{resource: resource, log: logr.FromContextOrDiscard(ctx).WithValues("resource", resource), clock: clock}
	h.show("0")
	return h
}

// Deferred makes the feed call wake when it reaches a version, and leaves showing that to the caller of Reached.
func (h *Health) Deferred(wake func()) *Health {
	h.wake = wake
	return h
}

// Reached returns a function that shows the version reached by now.
func (h *Health) Reached() (show func()) {
	version, _ := h.reached.Load().(string)
	return func() { h.show(version) }
}

// reach is called once the sink has everything up to a version.
func (h *Health) reach(version string) {
	if h.wake == nil {
		h.show(version)
		return
	}
	h.reached.Store(version)
	h.wake()
}

func (h *Health) show(version string) {
	// An aggregated API's versions need not be numbers.
	if number, err := strconv.ParseFloat(version, 64); err == nil {
		metrics.WatchVersion.WithLabelValues(h.resource).Set(number)
	}
}

// report takes every error, and nil once they have ended.
func (h *Health) report(err error) {
	if err != nil && h.expected != nil && h.expected(err) {
		if apierrors.IsForbidden(err) {
			metrics.WatchVersion.DeleteLabelValues(h.resource) // It is not behind: it is not watched.
		}
		err = nil
	}
	switch {
	case err == nil && h.failure != nil:
		h.log.Info("The watch no longer fails")
		metrics.WatchFailing.DeleteLabelValues(h.resource)
	case err != nil && (h.failure == nil || apierrors.ReasonForError(err) != apierrors.ReasonForError(h.failure)):
		h.log.Error(err, "Cannot watch")
		metrics.WatchFailing.WithLabelValues(h.resource).Set(1)
	}
	h.failure = err
}

func (h *Health) unreadable(obj runtime.Object, err error) {
	m := kube.MetadataOf(obj)
	h.log.Error(err, "Cannot read all of an object", "object", object.Key{Namespace: m.GetNamespace(), Name: m.GetName()}.Path())
	metrics.Unreadable.WithLabelValues(h.resource).Inc()
}

// end removes the series of a feed that has stopped.
func (h *Health) end() {
	metrics.WatchFailing.DeleteLabelValues(h.resource)
	metrics.WatchVersion.DeleteLabelValues(h.resource)
}
