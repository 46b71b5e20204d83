package explain

import (
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/protect"
)

// teardown explains a namespace's hold, if it has one, with the objects that wait in it.
func teardown(order protect.NamespaceHold, waiting []report.Finding) []report.Finding {
	if order.Reason == "" {
		return nil
	}
	f := report.Finding{Reason: report.Reason(order.Reason), Until: order.Until}
	switch order.Reason {
	case protect.PodsFirst:
		f.Message = "Sexton holds the rest of the namespace until its pods have gone"
	case protect.WouldHold:
		f.Message = "if it enforced, Sexton would hold the rest of the namespace until the operator has finished"
	default:
		f.Message = "Sexton holds the rest of the namespace until the operator has finished"
	}
	f.Message += ", or until " + order.Until.UTC().Format(time.RFC3339)
	for _, awaited := range order.Awaited {
		for _, owner := range awaited.Owners {
			f.Details = append(f.Details, about(owner, report.Waits, "is awaited for finalizer "+awaited.Finalizer))
		}
	}
	f.Details = append(f.Details, waiting...)
	return []report.Finding{f}
}

// ordered explains the hold on the subject, and returns the contents that it does not explain.
func (q *inquiry) ordered() (findings []report.Finding, rest []*Chain) {
	var waiting []report.Finding
	for _, c := range q.Contents {
		if !c.Terminating() && len(c.Refusals) == 0 && q.Order.Refuses(c.Resource.GroupKind(), "") {
			waiting = append(waiting, about(c.Meta, report.NotDeleted, "is held"))
		} else {
			rest = append(rest, c)
		}
	}
	if q.Order.Reason == protect.Holding {
		add(&q.forces, report.Step{
			Purpose: "To stop waiting for the operator, at the risk of what it has not cleaned up",
			Command: object.Kubectl("annotate", "--overwrite", "namespace", q.Subject.Name, v1alpha1.TeardownTimeoutKey+"=1s"),
		})
	}
	return teardown(q.Order, waiting), rest
}
