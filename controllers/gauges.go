package controllers

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/engine"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/plan"
)

// A tally counts the deletions that Sexton enforces and has not finished.
type tally struct {
	owners      map[kindPhase]int
	nextRelease map[string]time.Time
	overLimit   map[string]int
	overdue     map[string]int
	holds       holds
}

type kindPhase struct {
	crd   string
	phase v1alpha1.Phase
}

func (c *Controllers) tally() tally {
	t := tally{owners: map[kindPhase]int{}, nextRelease: map[string]time.Time{}, overLimit: map[string]int{}, overdue: map[string]int{}, holds: holds{}}
	for _, hold := range c.engine.NeededHolds() {
		t.holds.add(hold.Owner.Resource.String(), plan.Needed, hold.Until)
	}
	c.engine.EachSummary(func(s *engine.Summary) {
		if s.Status.Mode != v1alpha1.ModeEnforce || s.Status.Phase == v1alpha1.PhaseFinished {
			return
		}
		t.owners[kindPhase{s.CRD, s.Status.Phase}]++
		if s.Status.OverLimit {
			t.overLimit[s.CRD]++
		}
		if plan.Overdue(s.Status, c.clock.Now()) {
			t.overdue[s.CRD]++
		}
		for _, f := range s.Status.Finalizers {
			if f.State != v1alpha1.FinalizerWaiting || f.ReleaseAt == nil {
				continue
			}
			if next, set := t.nextRelease[s.CRD]; !set || f.ReleaseAt.Time.Before(next) {
				t.nextRelease[s.CRD] = f.ReleaseAt.Time
			}
		}
	})
	return t
}

// show sets the gauges, and removes those of the last tally that no longer apply.
func (t tally) show(last tally) tally {
	for key, count := range t.owners {
		metrics.Terminating.WithLabelValues(key.crd, string(key.phase)).Set(float64(count))
	}
	for crd, at := range t.nextRelease {
		metrics.NextRelease.WithLabelValues(crd).Set(float64(at.Unix()))
	}
	t.holds.show(last.holds)
	showByKind(metrics.OverLimit, t.overLimit, last.overLimit)
	showByKind(metrics.Overdue, t.overdue, last.overdue)
	for key := range last.owners {
		if t.owners[key] == 0 {
			metrics.Terminating.DeleteLabelValues(key.crd, string(key.phase))
		}
	}
	for crd := range last.nextRelease {
		if _, set := t.nextRelease[crd]; !set {
			metrics.NextRelease.DeleteLabelValues(crd)
		}
	}
	return t
}

// showByKind sets a gauge for each kind, and removes the kinds that only the last counts had.
func showByKind(gauge *prometheus.GaugeVec, counts, last map[string]int) {
	for crd, count := range counts {
		gauge.WithLabelValues(crd).Set(float64(count))
	}
	for crd := range last {
		if _, stays := counts[crd]; !stays {
			gauge.DeleteLabelValues(crd)
		}
	}
}
