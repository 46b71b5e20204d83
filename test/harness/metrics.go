package harness

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Metrics is one scrape. A histogram appears as its _bucket, _sum and _count.
type Metrics model.Vector

// Metrics scrapes Sexton. In a scope, only series with a `kind` label are the test's own.
func (e *Env) Metrics() Metrics {
	e.t.Helper()
	metrics, err := e.Sexton.scrape(e.t.Context())
	must(e.t, err, "scraping Sexton")
	return metrics
}

// scrapes lets the tests that ask at the same time share an answer, which is
// costly for a Sexton under the race detector.
type scrapes struct {
	mu     sync.Mutex
	began  time.Time
	latest Metrics
}

// scrape returns nothing that is older than the call.
func (s *Sexton) scrape(ctx context.Context) (Metrics, error) {
	asked := time.Now()
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	s.scrapes.mu.Lock()
	defer s.scrapes.mu.Unlock()
	if s.scrapes.began.After(asked) {
		return s.scrapes.latest, nil
	}
	const leastApart = 100 * time.Millisecond
	time.Sleep(time.Until(s.scrapes.began.Add(leastApart)))
	began := time.Now()
	metrics, err := readMetrics(ctx, "http://"+s.MetricsAddress+"/metrics")
	if err == nil {
		s.scrapes.began, s.scrapes.latest = began, metrics
	}
	return metrics, err
}

func readMetrics(ctx context.Context, url string) (Metrics, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	// Protobuf without gzip is the cheapest.
	request.Header.Set("Accept", string(expfmt.NewFormat(expfmt.TypeProtoDelim)))
	request.Header.Set("Accept-Encoding", "identity")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()

	decoder := expfmt.SampleDecoder{
		Dec:  expfmt.NewDecoder(response.Body, expfmt.ResponseFormat(response.Header)),
		Opts: &expfmt.DecodeOptions{},
	}
	var metrics Metrics
	for {
		var family model.Vector
		switch err := decoder.Decode(&family); {
		case errors.Is(err, io.EOF):
			return metrics, nil
		case err != nil:
			return nil, err
		}
		metrics = append(metrics, family...)
	}
}

// Sum adds up the series of that name that have the labels, given as name, value, name, value.
func (m Metrics) Sum(name string, labels ...string) float64 {
	var sum float64
	for _, sample := range m.matching(name, labels) {
		sum += float64(sample.Value)
	}
	return sum
}

// Has tells whether there is any such series.
func (m Metrics) Has(name string, labels ...string) bool {
	return len(m.matching(name, labels)) > 0
}

func (m Metrics) matching(name string, labels []string) Metrics {
	var found Metrics
	for _, sample := range m {
		matches := string(sample.Metric[model.MetricNameLabel]) == name
		for i := 0; matches && i < len(labels); i += 2 {
			matches = string(sample.Metric[model.LabelName(labels[i])]) == labels[i+1]
		}
		if matches {
			found = append(found, sample)
		}
	}
	return found
}

// AwaitMetric waits until [Metrics.Sum] gives want.
func (e *Env) AwaitMetric(want float64, name string, labels ...string) {
	e.t.Helper()
	var got float64
	reached := e.poll(Patience, func() bool {
		got = e.Metrics().Sum(name, labels...)
		return got == want
	})
	if !reached {
		e.t.Fatalf("%s%q stays at %v, want %v", name, labels, got, want)
	}
}
