package explain

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/report"
)

// releasable reports whether a release takes a finalizer off the object.
func (c *Chain) releasable(name string) bool {
	if c.Forecast != nil {
		return slices.Contains(c.Forecast.Releasable, name)
	}
	return c.With != nil && !c.With.Held && slices.ContainsFunc(c.With.Dependents, func(d deletion.Prospect) bool {
		return d.UID == c.UID && slices.Contains(d.Releasable, name)
	})
}

func (q *inquiry) foreignFinalizer(c *Chain, name string) report.Finding {
	f := finalizer(c.Meta, name)
	switch {
	case config.KubernetesFinalizer(name):
	case c.Forecast != nil || c.releasable(name):
		o := c.deletion()
		f.Details = append(q.operator(o, name), q.verdict(c, name))
		if c.releasable(name) {
			f.Details = append(f.Details, keptByRelease(o)...)
		}
		q.lookAtOperator(o, name)
		q.offerDeadline(o, name)
		if o.Snapshot.Owner.Gone {
			q.offerRemoval(c.Meta, name)
		} else if c.releasable(name) {
			q.offerRelease(o)
		}
	case c.Unowned != nil && (!guarded(name) || slices.Contains(c.Unowned.Releasable, name)):
		return q.foreignFinalizer(&Chain{Meta: c.Meta, Forecast: c.Unowned, Refusals: c.Refusals}, name)
	case guarded(name):
		f.Details = []report.Finding{fact(report.Protected, "it guards data or billed infrastructure, so only its controller should remove it")}
	default:
		f.Details = []report.Finding{fact(report.Held, "Sexton will not release it: %s", q.outOfScope(c))}
		q.offerRemoval(c.Meta, name)
	}
	return f
}

func (q *inquiry) offerRemoval(m *object.Meta, name string) {
	add(&q.forces, report.Step{
		Purpose: fmt.Sprintf("If whatever added %s has gone for good, remove it from each %s yourself", name, m.Resource.Kind),
		Command: removal(m, name),
	})
}

func (q *inquiry) outOfScope(c *Chain) string {
	if slices.Contains(q.Policies.Excluded(), c.Namespace) {
		return "it never acts in " + c.Namespace
	}
	return "it never releases a " + c.Resource.Kind
}

// verdict says what Sexton will do about a finalizer, and when.
func (q *inquiry) verdict(c *Chain, name string) report.Finding {
	o := c.deletion()
	entry := entryOf(o, name)
	if f, held := hold(o, name); held {
		return f
	}
	if f, idle := q.inaction(o.Snapshot.Owner.Meta); idle {
		return f
	}
	if hasNoDeadline(entry) {
		return leftToOperator(entry)
	}
	if entry.ReleaseAt == nil {
		return fact(report.WillRelease, "Sexton releases it by the deadlines of its owner")
	}
	f := fact(report.WillRelease, "Sexton releases it (%s)", entry.Reason)
	if slices.ContainsFunc(c.Refusals, func(r *Refusal) bool { return !r.bypassable(o.Snapshot.Policy, q.Now) }) {
		f = fact(report.WillRelease, "Sexton tries to release it (%s)", entry.Reason)
	}
	f.ReleaseAt = entry.ReleaseAt.Time
	return f
}

func (q *inquiry) lookAtOperator(o *deletion.Forecast, name string) {
	for _, c := range o.Snapshot.Operators[name].Candidates {
		if c.MayUpdate && len(c.Pods) > 0 {
			add(&q.looks, report.Step{
				Purpose: "See why " + c.Account.String() + " has not finished",
				Command: object.Kubectl("logs", "-n", c.Account.Namespace, c.Pods[0].Name),
			})
		}
	}
}

// offerDeadline is for an operator that runs, and never finishes.
func (q *inquiry) offerDeadline(o *deletion.Forecast, name string) {
	p := o.Snapshot.Policy
	_, idle := q.inaction(o.Snapshot.Owner.Meta)
	if idle || p.BuiltIn || p.ReleaseAfterSet || !hasNoDeadline(entryOf(o, name)) {
		return
	}
	add(&q.forces, report.Step{
		Purpose: "If the operator is just buggy, give every deletion of this kind a deadline",
		Command: object.Kubectl("annotate", "crd", p.Name(), v1alpha1.ReleaseAfterKey+"=1h"),
	})
}

func (q *inquiry) offerRelease(o *deletion.Forecast) {
	target := o.Snapshot.Owner.Meta
	if len(q.Contents) > 0 && !q.Vanished {
		target = q.Subject.Meta
	}
	add(&q.forces, report.Step{Purpose: "Release now, with a record. What the operator should have cleaned up may remain", Command: q.releaseCommand(target)})
}

// sextonsTurn explains Sexton's own finalizer. It is no cause while an operator's comes first.
func (q *inquiry) sextonsTurn(c *Chain) []report.Finding {
	if len(config.OperatorFinalizers(c.Meta)) > 0 {
		return nil
	}
	f := ownFinalizer()
	if !c.HasFinalizer(metav1.FinalizerDeleteDependents) {
		f.Details = q.chains(c.Dependents...)
	}
	switch {
	case q.Sexton == Present && c.Forecast != nil && q.notEnforced(c.Meta) == "":
		due := fact(report.WillRelease, "Sexton collects the dependents, and lets go at the latest")
		due.ReleaseAt = deletion.RemoveFinalizerBy(c.Forecast.Status, c.Forecast.Snapshot.Policy)
		f.Details = append(f.Details, due)
	case q.Sexton == Present:
		f.Details = append(f.Details, fact(report.WillRelease, "Sexton takes it back"))
	default:
		idle, _ := q.inaction(c.Meta)
		f.Details = append(f.Details, idle)
	}
	if c.Forecast != nil && c.Forecast.Snapshot.Mode == config.Enforce {
		q.offerRelease(c.Forecast)
	} else {
		add(&q.forces, report.Step{Purpose: "Take Sexton's finalizer off each " + c.Resource.Kind + " yourself", Command: removal(c.Meta, v1alpha1.Finalizer)})
	}
	return []report.Finding{f}
}
