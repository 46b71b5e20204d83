package status

import (
	"slices"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/report"
)

// An audit is what enforcing would do for one operator, where today it only audits.
type audit struct {
	releases, leaves, deletesNow, deletesLater, keeps []report.Finding
	// living counts the owners that are not being deleted, and protected those of them that have a clean-up to run.
	living, protected int
	// ended are the records of the audited deletions that are over.
	ended []*v1alpha1.Cleanup
}

func (a *audit) addLiving(m *object.Meta) {
	a.living++
	if len(config.OperatorFinalizers(m)) > 0 {
		a.protected++
	}
}

func (a *audit) addDeletion(state *cli.ClusterState, m *object.Meta, forecast *deletion.Forecast) {
	holding := forecast.Snapshot.Holding()
	released := true
	for _, name := range holding {
		verdict := state.VerdictIfEnforced(forecast, m, name)
		f := report.About(m, verdict.Reason, "finalizer "+name+", because "+cli.FinalizerStatus(forecast, name).Reason)
		f.Finalizer = name
		f.ReleaseAt = verdict.ReleaseAt
		switch {
		case verdict.Reason == report.WillRelease:
			a.releases = append(a.releases, f)
			continue
		case verdict.Reason != report.Held || !cli.HasNoDeadline(cli.FinalizerStatus(forecast, name)):
			f.Message = "finalizer " + name + ". " + verdict.Message
			f.Command = verdict.Command
		}
		released = false
		a.leaves = append(a.leaves, f)
	}
	if !released {
		return
	}
	for _, data := range forecast.Kept {
		a.keeps = append(a.keeps, report.About(data.Meta, report.Reason(v1alpha1.ReasonVolume), "a release keeps data"))
	}
	for _, d := range forecast.Dependents {
		switch f := report.About(d.Meta, report.Dependent, ""); {
		case slices.ContainsFunc(forecast.Kept, func(data deletion.Stake) bool { return data.UID == d.UID }):
		case !d.Goes():
			a.keeps = append(a.keeps, report.Explained(d.Meta, d.Explanation))
		case len(holding) == 0:
			a.deletesNow = append(a.deletesNow, f)
		default:
			a.deletesLater = append(a.deletesLater, f)
		}
	}
}

func (a *audit) findings() []report.Finding {
	now := slices.Concat(
		report.Section(report.Collected, "delete at once", a.deletesNow),
		report.Section(report.Released, "release, counted from when it begins to enforce", a.releases),
		report.Section(report.Deferred, "delete after those releases", a.deletesLater),
		report.Section(report.Kept, "keep", a.keeps),
		report.Section(report.Held, "go on waiting for", a.leaves),
	)
	if len(now) == 0 && a.living > 0 {
		now = append(now, report.Factf(report.Unchanged, "release and delete nothing today"))
	}
	if a.protected > 0 {
		now = append(now, counted(report.Needed, a.protected,
			"keep the operator alive for the clean-up of %s", "owner"))
	}
	return append(report.Section(report.IfEnforced, "if it enforced, Sexton would", now), audited(a.ended)...)
}

// audited totals what the records of audit mode say would have happened, by now or when due.
func audited(records []*v1alpha1.Cleanup) []report.Finding {
	wouldRelease := func(f v1alpha1.FinalizerStatus) bool {
		return f.State == v1alpha1.FinalizerWouldRelease || f.State == v1alpha1.FinalizerWaiting && f.ReleaseAt != nil
	}
	inDoubt := func(d v1alpha1.DependentStatus) bool { return d.Outcome == v1alpha1.OutcomeLeft }
	var deletions, released, deleted, kept int
	for _, cleanup := range records {
		if cleanup.Status.Mode != v1alpha1.ModeAudit {
			continue
		}
		deletions++
		released += countIf(cleanup.Status.Finalizers, wouldRelease)
		// A long list of dependents is cut short, but those in doubt are the last to be cut.
		deleted += int(cleanup.Status.Totals.Left) - countIf(cleanup.Status.Dependents, inDoubt)
		kept += int(cleanup.Status.Totals.Kept)
	}
	if deletions == 0 {
		return nil
	}
	f := counted(report.Audited, deletions, "in %s that it audited, Sexton would have", "deletion")
	f.Details = []report.Finding{
		counted(report.Released, released, "released %s", "finalizer"),
		counted(report.Collected, deleted, "deleted %s", "dependent"),
		counted(report.Kept, kept, "kept %s", "dependent"),
	}
	return []report.Finding{f}
}

func countIf[T any](all []T, holds func(T) bool) (n int) {
	for _, one := range all {
		if holds(one) {
			n++
		}
	}
	return n
}
