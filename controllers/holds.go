package controllers

import (
	"slices"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/metrics"
)

// holds has the end of each hold, by the kind that it is for and its reason.
type holds map[kindHold][]time.Time

type kindHold struct {
	crd    string
	reason v1alpha1.Reason
}

func (h holds) add(crd string, reason v1alpha1.Reason, until time.Time) {
	key := kindHold{crd, reason}
	h[key] = append(h[key], until)
}

// show sets the gauges, and removes those of the last count that no longer apply.
func (h holds) show(last holds) holds {
	for key, ends := range h {
		metrics.HoldsEnd.WithLabelValues(key.crd, string(key.reason)).Set(float64(slices.MaxFunc(ends, time.Time.Compare).Unix()))
		metrics.Holds.WithLabelValues(key.crd, string(key.reason)).Set(float64(len(ends)))
	}
	for key := range last {
		if len(h[key]) == 0 {
			metrics.HoldsEnd.DeleteLabelValues(key.crd, string(key.reason))
			metrics.Holds.DeleteLabelValues(key.crd, string(key.reason))
		}
	}
	return h
}
