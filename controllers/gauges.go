package controllers

import (
	"cmp"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/internal/record"
)

// collectGauges reads the state of the deletions, the holds and the records, at each scrape.
func (c *Controllers) collectGauges(samples *metrics.Samples) {
	c.deletions.EachSummary(func(s *deletion.Summary) { c.countDeletion(samples, s) })

	countHold := func(crd string, reason v1alpha1.Reason, until time.Time) {
		samples.Add(metrics.Holds, 1, crd, string(reason))
		samples.Max(metrics.HoldsEnd, float64(until.Unix()), crd, string(reason))
	}
	for _, hold := range c.neededObject.currentHolds() {
		countHold(hold.Owner.Resource.String(), protect.Needed, hold.Until)
	}
	// A namespace counts once for each kind that it waits for.
	for _, hold := range c.namespace.currentHolds() {
		if hold.Reason == protect.PodsFirst {
			countHold("", hold.Reason, hold.Until)
		}
		for _, crd := range hold.Kinds() {
			countHold(crd, hold.Reason, hold.Until)
		}
	}

	for _, p := range c.store.Policies().Active() {
		samples.Add(metrics.Unresolved, 0, p.Name())
	}
	for _, cleanup := range c.store.Cache.RecordSummaries() {
		if record.Unresolved(cleanup) {
			samples.Add(metrics.Unresolved, 1, cmp.Or(cleanup.Spec.CRD, cleanup.Spec.Owner.Kind))
		}
	}
}

// countDeletion counts a deletion that Sexton enforces and has not finished.
func (c *Controllers) countDeletion(samples *metrics.Samples, s *deletion.Summary) {
	if s.Status.Mode != v1alpha1.ModeEnforce || s.Status.Phase == v1alpha1.PhaseFinished {
		return
	}
	samples.Add(metrics.Terminating, 1, s.CRD, string(s.Status.Phase))
	if s.Status.OverLimit {
		samples.Add(metrics.OverLimit, 1, s.CRD)
	}
	if deletion.Overdue(s.Status, c.clock.Now()) {
		samples.Add(metrics.Overdue, 1, s.CRD)
	}
	for _, f := range s.Status.Finalizers {
		if f.State == v1alpha1.FinalizerWaiting && f.ReleaseAt != nil {
			samples.Min(metrics.NextRelease, float64(f.ReleaseAt.Unix()), s.CRD)
		}
	}
}
