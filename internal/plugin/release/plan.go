package release

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/preview"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/record"
)

// consent is what a person agrees to with the plan of a release.
type consent struct {
	releases map[objectFinalizer]bool
	deletes  map[types.UID]bool
	// freesOwner is true if Sexton's own finalizer comes off an owner, or a foreground deletion is ended.
	freesOwner bool
}

type objectFinalizer struct {
	uid  types.UID
	name string
}

// empty reports whether the plan does nothing.
func (c *consent) empty() bool { return len(c.releases) == 0 && len(c.deletes) == 0 && !c.freesOwner }

// covers returns an error unless the plan that was shown had each release and each deletion among some writes.
func (c *consent) covers(writes []deletion.Write) error {
	for _, r := range deletion.All[deletion.Release](writes) {
		if !c.releases[objectFinalizer{r.Object.UID, r.Finalizer}] {
			return fmt.Errorf("releasing %s from %s was not in the plan", r.Finalizer, r.Object)
		}
	}
	for _, d := range deletion.All[deletion.Delete](writes) {
		if !c.deletes[d.Object.UID] {
			return fmt.Errorf("deleting %s was not in the plan", d.Object)
		}
	}
	return nil
}

// A planner collects the consent while it words the plan, so that the two cannot differ.
type planner struct {
	*preview.Input
	consent
	removes, cannotRemove []report.Finding
}

// newPlan says what a release will do. The members of in are the terminating owners.
func newPlan(in *preview.Input) (*report.Report, *consent) {
	p := &planner{Input: in, consent: consent{releases: map[objectFinalizer]bool{}, deletes: map[types.UID]bool{}}}
	for _, owner := range in.Members {
		forecast := in.Forecasts[owner.UID]
		p.addOwner(owner, forecast)
		for _, d := range forecast.Dependents {
			if !forecast.Held && d.Goes() && !detaches(forecast, d.UID) {
				p.addDependent(d)
			}
		}
	}
	r := in.NewReport(in.Subject, fmt.Sprintf("Releasing %s:", in.Subject), slices.Concat(
		report.Section(report.Released, "removes", p.removes),
		report.Section(report.Waits, "cannot remove", p.cannotRemove),
		preview.AfterRelease(in),
	))
	if len(p.releases) > 0 {
		r.AddNote("Whatever these finalizers should have cleaned up may remain, also outside the cluster. " +
			"Each owner's manifest is recorded first.")
	}
	if in.ConfigUnseen {
		r.AddNote("Sexton runs outside the cluster. If it has a --config file, pass that as --sexton-config, " +
			"or its settings do not count here.")
	}
	return r, &p.consent
}

// detaches reports whether a release takes a dependent from its owner, to keep its data.
func detaches(forecast *deletion.Forecast, dependent types.UID) bool {
	return slices.ContainsFunc(forecast.Kept, func(data deletion.Stake) bool {
		return data.UID == dependent && data.Endangered()
	})
}

func (p *planner) addOwner(owner *object.Meta, forecast *deletion.Forecast) {
	var goes, stays []report.Finding
	for _, name := range forecast.Snapshot.Holding() {
		if slices.Contains(forecast.Releasable, name) {
			p.releases[objectFinalizer{owner.UID, name}] = true
			goes = append(goes, cli.Finalizer(owner, name, p.OperatorFindings(forecast, name)...))
		} else {
			hold, _ := cli.FinalizerHold(forecast, name)
			stays = append(stays, cli.Finalizer(owner, name, hold))
		}
	}
	if !forecast.Held && owner.HasFinalizer(v1alpha1.Finalizer) {
		p.freesOwner = true
		goes = append(goes, cli.OwnFinalizer(v1alpha1.Finalizer))
	}
	for _, refusal := range p.Refusals[owner.UID] {
		f := refusal.Finding("removing a finalizer")
		if !refusal.Bypassable(forecast.Snapshot.Policy, p.Now) {
			stays = append(stays, f.WithCommand(refusal.Fix))
			continue
		}
		f.Details = []report.Finding{cli.WillBypass()}
		goes = append(goes, f)
		p.freesOwner = p.freesOwner || deletion.MayLeaveForeground(forecast.Snapshot)
	}
	p.list(owner, goes, stays)
}

func (p *planner) addDependent(d deletion.Prospect) {
	p.deletes[d.UID] = true
	var goes, stays []report.Finding
	for _, name := range d.Releasable {
		p.releases[objectFinalizer{d.UID, name}] = true
		goes = append(goes, cli.Finalizer(d.Meta, name))
	}
	hasOwnPlan := d.Terminating() && slices.ContainsFunc(p.Members, func(m *object.Meta) bool { return m.UID == d.UID })
	for _, name := range d.Foreign {
		if !hasOwnPlan && !config.KubernetesFinalizer(name) {
			held := report.Factf(report.Held, "it does not go with its owner's finalizers")
			stays = append(stays, cli.Finalizer(d.Meta, name, held))
		}
	}
	p.list(d.Meta, goes, stays)
}

func (p *planner) list(m *object.Meta, goes, stays []report.Finding) {
	p.removes = append(p.removes, report.Under(m, goes)...)
	p.cannotRemove = append(p.cannotRemove, report.Under(m, stays)...)
}

// releasedWithOwner reports whether the release of some member leaves no operator's finalizer on an object.
func releasedWithOwner(in *preview.Input, m *object.Meta) bool {
	ofOperator := func(name string) bool { return !config.KubernetesFinalizer(name) }
	freed := func(d deletion.Prospect) bool {
		return d.UID == m.UID && d.Goes() && !slices.ContainsFunc(d.Foreign, ofOperator)
	}
	return slices.ContainsFunc(in.Members, func(owner *object.Meta) bool {
		forecast := in.Forecasts[owner.UID]
		return forecast != nil && !forecast.Held && slices.ContainsFunc(forecast.Dependents, freed)
	})
}

// cannotRecord offers a file to somebody who cannot store a record or a manifest in the cluster.
func cannotRecord(in *preview.Input, refusal error, ignorePause bool) *report.Report {
	summary := fmt.Sprintf(
		"Nothing was changed: a release needs a record, and a Secret in namespace %s for the manifest.",
		in.SextonNamespace)
	r := in.NewReport(in.Subject, summary, []report.Finding{report.Factf(report.Failure, "%v", refusal)})
	var flags []string
	if ignorePause {
		flags = append(flags, "--ignore-pause")
	}
	r.Next.Add("Keep both in a file instead", record.ReleaseToFile(in.Subject, flags...))
	return r
}
