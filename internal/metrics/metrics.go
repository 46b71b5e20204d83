// Package metrics defines Sexton's Prometheus metrics. No label holds an object's name; kind is a CRD's.
package metrics

import (
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"sexton.dev/sexton/api/v1alpha1"
)

const namespace = "sexton"

// These gauges are set when what they show changes.
var (
	BuildInfo      = gauge("build_info", "Always 1, with the running version.", "version")
	KindInfo       = gauge("kind_info", "Always 1 for an opted-in kind, with the mode in force.", "kind", "mode")
	KindWorkers    = gauge("kind_workers", "Workers that run for a kind.", "kind")
	SettingsErrors = gauge("settings_errors", "Bad keys and values in a kind's settings.", "kind")
	BadNamespaces  = gauge("namespace_label_errors", "Namespaces with a bad sexton.dev label or annotation.")
	WatchFailing   = gauge("watch_failing", "1 while a resource cannot be listed or watched.", "resource")
	WatchVersion   = gauge("watch_resource_version",
		"The resource version up to which every change has been queued, or 0 before the first list.", "resource")
)

// Gauges collects the gauges that are worked out at each scrape. Only the leader has them.
var Gauges = collect(&Collector{})

// These are the gauges that it collects.
var (
	Terminating = Gauges.describe("owners_terminating", "Deletions that are not finished.", "kind", "phase")
	Unresolved  = Gauges.describe("releases_unresolved", "Records of a release that nobody has resolved.", "kind")
	OverLimit   = Gauges.describe("owners_over_release_limit",
		"Owners whose deadline has passed, and that the kind's release-limit holds back.", "kind")
	Overdue = Gauges.describe("owners_overdue",
		"Deletions that have waited for an operator for over an hour, with no deadline to end them.", "kind")
	NextRelease = Gauges.describe("next_release_timestamp_seconds",
		"When the kind's next finalizer is due for release.", "kind")
	Holds = Gauges.describe("holds",
		"Namespaces and needed objects that wait for a kind's owners.", "kind", "reason")
	HoldsEnd = Gauges.describe("holds_end_timestamp_seconds",
		"When the last of those holds ends at the latest.", "kind", "reason")
)

// The counters, and the one histogram.
var (
	Released = counter("finalizers_released_total",
		"Finalizers removed from owners and dependents, by the operator's state.", "kind", "operator_state")
	Deleted    = counter("dependents_deleted_total", "Dependents that Sexton deleted.", "kind")
	Links      = counter("links_total", "Writes that linked a dependent or repaired its reference.", "source")
	NotLinked  = counter("not_linked_total", "Objects whose evidence did not lead to a link.", "reason")
	Refused    = counter("writes_refused_total", "Writes that something blocked.", "reason")
	Unreadable = counter("objects_unreadable_total",
		"Times that a watch met an object that it could not read whole.", "resource")
	WebhookMissed = counter("webhook_missed_total",
		"New owners that arrived without the finalizer, so the webhook was not reached.", "kind")
	Admissions = counter("admission_requests_total",
		"Admission requests. Each is allowed unless its result is refused.", "webhook", "result")
	Bypasses = collect(prometheus.NewCounter(prometheus.CounterOpts{
		Namespace: namespace,
		Name:      "dead_webhook_bypasses_total",
		Help:      "Times that Sexton exempted its writes from a dead webhook.",
	}))
	AdmissionSeconds = collect(prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Namespace: namespace,
		Name:      "admission_duration_seconds",
		Help:      "Time spent on an admission request.",
		Buckets:   prometheus.ExponentialBuckets(0.0001, 3, 10),
	}, []string{"webhook"}))
)

var all []prometheus.Collector

// Register adds every metric to a registry.
func Register(registry prometheus.Registerer) { registry.MustRegister(all...) }

// StartCounters shows a kind's counters at zero, since a rate misses the increment that creates a series.
func StartCounters(kind string) {
	states := []v1alpha1.OperatorState{
		v1alpha1.OperatorRunning, v1alpha1.OperatorUnknown, v1alpha1.OperatorDown, v1alpha1.OperatorGone,
	}
	for _, state := range states {
		Released.WithLabelValues(kind, string(state))
	}
	Deleted.WithLabelValues(kind)
	WebhookMissed.WithLabelValues(kind)
}

func collect[T prometheus.Collector](collector T) T {
	all = append(all, collector)
	return collector
}

func gauge(name, help string, labels ...string) *prometheus.GaugeVec {
	return collect(prometheus.NewGaugeVec(prometheus.GaugeOpts{Namespace: namespace, Name: name, Help: help}, labels))
}

func counter(name, help string, labels ...string) *prometheus.CounterVec {
	options := prometheus.CounterOpts{Namespace: namespace, Name: name, Help: help}
	return collect(prometheus.NewCounterVec(options, labels))
}

// Collector is a prometheus.Collector of gauges that are worked out at each scrape, so that none can go stale.
type Collector struct {
	gauges []*prometheus.Desc
	read   atomic.Pointer[func(*Samples)]
}

func (c *Collector) describe(name, help string, labels ...string) *prometheus.Desc {
	gauge := prometheus.NewDesc(prometheus.BuildFQName(namespace, "", name), help, labels, nil)
	c.gauges = append(c.gauges, gauge)
	return gauge
}

// ReadFrom sets the function that works the gauges out.
func (c *Collector) ReadFrom(read func(*Samples)) { c.read.Store(&read) }

// Describe implements prometheus.Collector.
func (c *Collector) Describe(descriptions chan<- *prometheus.Desc) {
	for _, gauge := range c.gauges {
		descriptions <- gauge
	}
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(metrics chan<- prometheus.Metric) {
	samples := Samples{values: map[series]float64{}}
	if read := c.read.Load(); read != nil {
		(*read)(&samples)
	}
	for s, value := range samples.values {
		labels := strings.Split(s.labels, labelSeparator)
		metrics <- prometheus.MustNewConstMetric(s.gauge, prometheus.GaugeValue, value, labels...)
	}
}

// Samples are the values of one scrape.
type Samples struct {
	values map[series]float64
}

type series struct {
	gauge  *prometheus.Desc
	labels string
}

// labelSeparator is in no valid label value.
const labelSeparator = "\xff"

// Add adds to a series.
func (s *Samples) Add(gauge *prometheus.Desc, value float64, labels ...string) {
	s.values[series{gauge, strings.Join(labels, labelSeparator)}] += value
}

// Max raises a series to a positive value.
func (s *Samples) Max(gauge *prometheus.Desc, value float64, labels ...string) {
	key := series{gauge, strings.Join(labels, labelSeparator)}
	s.values[key] = max(s.values[key], value)
}

// Min lowers a series to a value.
func (s *Samples) Min(gauge *prometheus.Desc, value float64, labels ...string) {
	key := series{gauge, strings.Join(labels, labelSeparator)}
	if earlier, found := s.values[key]; !found || value < earlier {
		s.values[key] = value
	}
}
