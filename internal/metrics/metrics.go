// Package metrics defines Sexton's Prometheus metrics. No label holds an object's name; kind is a CRD's.
package metrics

import "github.com/prometheus/client_golang/prometheus"

// Each metric's help text is its documentation.
var (
	BuildInfo      = gauge("build_info", "Always 1, with the running version.", "version")
	KindInfo       = gauge("kind_info", "Always 1 for an opted-in kind, with the mode in force.", "kind", "mode")
	KindWorkers    = gauge("kind_workers", "Workers that run for a kind.", "kind")
	SettingsErrors = gauge("settings_errors", "Bad keys and values in a kind's settings.", "kind")
	BadNamespaces  = gauge("namespace_label_errors", "Namespaces with a bad sexton.dev label or annotation.")
	WatchFailing   = gauge("watch_failing", "1 while a resource cannot be listed or watched.", "resource")
	WatchVersion   = gauge("watch_resource_version", "The resource version up to which every change has been queued, or 0 before the first list.", "resource")
	Terminating    = gauge("owners_terminating", "Deletions that are not finished.", "kind", "phase")
	Unresolved     = gauge("releases_unresolved", "Records of a release that nobody has resolved.", "kind")
	OverLimit      = gauge("owners_over_release_limit", "Owners whose deadline has passed, and that the kind's release-limit holds back.", "kind")
	Overdue        = gauge("owners_overdue", "Deletions that have waited for an operator for over an hour, with no deadline to end them.", "kind")
	NextRelease    = gauge("next_release_timestamp_seconds", "When the kind's next finalizer is due for release.", "kind")
	Holds          = gauge("holds", "Namespaces and needed objects that wait for a kind's owners.", "kind", "reason")
	HoldsEnd       = gauge("holds_end_timestamp_seconds", "When the last of those holds ends at the latest.", "kind", "reason")

	Released      = counter("finalizers_released_total", "Finalizers removed from owners and dependents, by the operator's state.", "kind", "operator_state")
	Deleted       = counter("dependents_deleted_total", "Dependents that Sexton deleted.", "kind")
	Links         = counter("links_total", "Writes that linked a dependent or repaired its reference.", "source")
	NotLinked     = counter("not_linked_total", "Objects whose evidence did not lead to a link.", "reason")
	Refused       = counter("writes_refused_total", "Writes that something blocked.", "reason")
	Unreadable    = counter("objects_unreadable_total", "Times that a watch met an object that it could not read whole.", "resource")
	WebhookMissed = counter("webhook_missed_total", "New owners that arrived without the finalizer, so the webhook was not reached.", "kind")
	Admissions    = counter("admission_requests_total", "Admission requests. Each is allowed unless its result is refused.", "webhook", "result")

	Bypasses = collect(prometheus.NewCounter(prometheus.CounterOpts{
		Namespace: namespace, Name: "dead_webhook_bypasses_total", Help: "Times that Sexton exempted its writes from a dead webhook.",
	}))
	AdmissionSeconds = collect(prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Namespace: namespace, Name: "admission_duration_seconds", Help: "Time spent on an admission request.",
		Buckets: prometheus.ExponentialBuckets(0.0001, 3, 10),
	}, []string{"webhook"}))
)

const namespace = "sexton"

var all []prometheus.Collector

// Register adds every metric to a registry.
func Register(registry prometheus.Registerer) { registry.MustRegister(all...) }

func collect[T prometheus.Collector](collector T) T {
	all = append(all, collector)
	return collector
}

func gauge(name, help string, labels ...string) *prometheus.GaugeVec {
	return collect(prometheus.NewGaugeVec(prometheus.GaugeOpts{Namespace: namespace, Name: name, Help: help}, labels))
}

func counter(name, help string, labels ...string) *prometheus.CounterVec {
	return collect(prometheus.NewCounterVec(prometheus.CounterOpts{Namespace: namespace, Name: name, Help: help}, labels))
}
