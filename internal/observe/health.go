package observe

import (
	"context"
	"strconv"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/object"
)

// health shows one feed in the metrics and the log. Only the feed's goroutine uses it.
type health struct {
	resource string
	log      logr.Logger
	// reached is called once the sink has everything up to a version.
	reached func(version string)
	// expected accepts the errors that call for nobody's attention.
	expected func(error) bool
	failure  error
}

func newHealth(ctx context.Context, resource string) *health {
	h := &health{resource: resource, log: logr.FromContextOrDiscard(ctx).WithValues("resource", resource)}
	h.reached, h.expected = h.showVersion, func(error) bool { return false }
	h.showVersion("0")
	return h
}

func (h *health) showVersion(version string) {
	// An aggregated API's versions need not be numbers.
	if number, err := strconv.ParseFloat(version, 64); err == nil {
		metrics.WatchVersion.WithLabelValues(h.resource).Set(number)
	}
}

// report takes every error, and nil once they have ended.
func (h *health) report(err error) {
	if err != nil && h.expected(err) {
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

func (h *health) unreadable(obj runtime.Object, err error) {
	m := metadataOf(obj)
	h.log.Error(err, "Cannot read all of an object", "object", object.Key{Namespace: m.GetNamespace(), Name: m.GetName()}.Path())
	metrics.Unreadable.WithLabelValues(h.resource).Inc()
}

// end removes the series of a feed that has stopped.
func (h *health) end() {
	metrics.WatchFailing.DeleteLabelValues(h.resource)
	metrics.WatchVersion.DeleteLabelValues(h.resource)
}
