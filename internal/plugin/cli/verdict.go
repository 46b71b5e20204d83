package cli

import (
	"fmt"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/report"
)

// Verdict says what Sexton will do about an operator's finalizer on an object, and when. The object is the forecast's
// owner, or one of its dependents.
func (c *ClusterState) Verdict(forecast *deletion.Forecast, m *object.Meta, name string) report.Finding {
	if hold, held := FinalizerHold(forecast, name); held {
		return hold
	}
	if inaction, idle := c.Inaction(forecast.Snapshot.Owner.Meta); idle {
		return inaction
	}
	return c.VerdictIfEnforced(forecast, m, name)
}

// VerdictIfEnforced is Verdict for a Sexton that runs and enforces.
func (c *ClusterState) VerdictIfEnforced(forecast *deletion.Forecast, m *object.Meta, name string) report.Finding {
	if hold, held := FinalizerHold(forecast, name); held {
		return hold
	}
	if why, denied := c.ReleaseDenied(forecast, m); denied {
		return why
	}
	entry := FinalizerStatus(forecast, name)
	if HasNoDeadline(entry) {
		return WillNotRelease(report.Held, entry.Reason)
	}
	if entry.ReleaseAt == nil {
		return report.Factf(report.WillRelease, "Sexton releases it by the deadlines of its owner")
	}
	f := report.Factf(report.WillRelease, "Sexton releases it (%s)", entry.Reason)
	f.ReleaseAt = entry.ReleaseAt.Time
	return f
}

// Cause is that of the findings about an owner which waits for an operator in some state.
func Cause(owner *object.Meta, state v1alpha1.OperatorState, evidence string) string {
	if state == v1alpha1.OperatorUnknown { // The evidence then names nobody, and so fits any operator.
		return fmt.Sprintf("the operator of %s is %s: %s", owner.Resource.Group, state, evidence)
	}
	return fmt.Sprintf("the operator of these is %s: %s", state, evidence)
}

// CauseIn is the Cause of an owner's finding, if the details tell of just one operator. Otherwise it is empty.
func CauseIn(owner *object.Meta, details []report.Finding) (cause string) {
	for _, f := range details {
		found := CauseIn(owner, f.Details)
		if f.Reason == report.Operator {
			found = Cause(owner, f.OperatorState, f.Evidence)
		}
		if len(f.Objects) > 0 || found == "" {
			continue
		}
		if cause != "" && cause != found {
			return ""
		}
		cause = found
	}
	return cause
}
