package status

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/record"
)

// An overview is how Sexton and its kinds stand.
type overview struct {
	cli.ClusterState
	kinds []*kindOverview
	// records lack their manifests.
	records []*v1alpha1.Cleanup
	// alive are the restored owners that were never deleted.
	alive []*object.Meta
}

// A kindOverview is a kind that is shown.
type kindOverview struct {
	*config.Policy
	// operator is nil if none is declared and no owner has a finalizer.
	operator *operator.Health
	owners   []*object.Meta
}

// isShown reports whether a kind is opted in, or has bad settings.
func isShown(p *config.Policy) bool { return p.Mode > config.Off || len(p.Errors) > 0 }

func restoredAndAlive(m *object.Meta) bool { return m.RestoredFrom() != "" && !m.Terminating() }

// typicalOwner returns an owner with its operator's finalizer. Failing that it returns any owner, or only the kind.
func (k *kindOverview) typicalOwner() (owner *object.Meta, finalizer string) {
	for _, m := range k.owners {
		if finalizers := config.OperatorFinalizers(m); len(finalizers) > 0 {
			return m, finalizers[0]
		}
	}
	if len(k.owners) > 0 {
		return k.owners[0], ""
	}
	return &object.Meta{Resource: k.Resource}, ""
}

// problems counts what a person has to put right.
func (o *overview) problems() int {
	n := len(o.alive) + len(o.Policies.BadNamespaces()) + len(o.MissingRights(o.Policies.Active()))
	for _, k := range o.kinds {
		n += len(k.Errors)
	}
	return n
}

// explain says whether Sexton is healthy, and what it does for each kind.
func (o *overview) explain() *report.Report {
	r := o.NewReport(nil, "", nil)
	optedIn := report.Count(len(o.kinds), "kind") + " opted in."
	switch {
	case o.Sexton == cli.Absent:
		r.Summary = "Sexton is not installed."
	case o.Sexton == cli.Down:
		r.Summary = "Sexton is down: its Deployment in " + o.SextonNamespace + " " + o.Outage + "."
		r.Next.Add("See why", object.Kubectl("describe", "-n", o.SextonNamespace, "deployment/sexton"))
	case o.Sexton == cli.PresenceUnknown:
		r.Summary = "Whether Sexton is healthy is not known, because it or its settings could not be read."
	case o.ConfigUnseen:
		r.Summary = "Sexton is registered, with " + optedIn
		r.AddNote("It runs outside the cluster, so neither its health nor its --config can be seen from here.")
	default:
		r.Summary = "Sexton is running, with " + optedIn
	}
	if n := o.problems(); n > 0 {
		r.Summary += " It has " + report.Count(n, "problem") + "."
	}

	if o.Mode != v1alpha1.ModeEnforce {
		r.Findings = append(r.Findings, report.Factf(report.NotEnforced,
			"the controller runs with --mode=%s, so it releases, collects and holds nothing", o.Mode))
	}
	r.Findings = append(r.Findings, o.MissingRights(o.Policies.Active())...)
	for _, m := range o.alive {
		f := report.About(m, report.RestoreUnfinished,
			"was restored and is ALIVE, so its operator may provision it again. To delete it:")
		f.Record = m.RestoredFrom()
		r.Findings = append(r.Findings, f.WithCommand(cli.RestoreCommand(f.Record)))
	}
	for _, name := range o.Policies.BadNamespaces() {
		problem := o.Policies.Namespace(name).Problem
		r.Findings = append(r.Findings, report.Factf(report.BadSettings, "namespace %s: %s", name, problem))
	}
	for _, p := range o.Policies.All() {
		for _, warning := range p.Ignored {
			r.Findings = append(r.Findings, report.Factf(report.SettingsWarning, "CRD %s: %s", p.Name(), warning))
		}
	}
	for _, k := range o.kinds {
		r.Findings = append(r.Findings, o.explainKind(k))
	}
	if n := countIf(o.records, record.Unresolved); n > 0 {
		f := counted(report.Leak, n, "%s may have left something behind", "unresolved release")
		r.Findings = append(r.Findings, f)
		r.Next.Add("See what may have leaked", cli.ListLeaksCommand())
	}
	return r
}

func (o *overview) explainKind(k *kindOverview) report.Finding {
	mode := k.Mode.Shown()
	// The controller's --mode caps the kind's.
	if mode == v1alpha1.ModeEnforce || mode == v1alpha1.ModeAudit && o.Mode == v1alpha1.ModeOff {
		mode = o.Mode
	}
	f := report.Factf(report.Kind, "%s: %s, %s", k.Name(), mode, report.Count(len(k.owners), "owner"))
	f.Field = k.Name()
	f.Value = string(mode)
	f.Count = len(k.owners)

	state := report.Factf(report.Operator, "no operator is declared, and no owner has a finalizer of one")
	if k.operator != nil {
		state = cli.OperatorState(k.operator.State, k.operator.Evidence)
	}
	records := slices.DeleteFunc(slices.Clone(o.records), func(c *v1alpha1.Cleanup) bool {
		return c.Spec.CRD != k.Name()
	})
	f.Details = slices.Concat([]report.Finding{state}, o.settings(k), o.waiting(k, records), audited(records))
	return f
}

// settings lists what is wrong with a kind's settings, and then those in force.
func (o *overview) settings(k *kindOverview) (findings []report.Finding) {
	for _, problem := range k.Problems() {
		findings = append(findings, report.Factf(report.BadSettings, "%s", problem))
	}
	values := o.Policies.InForce(k.Policy)
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if key == v1alpha1.ModeKey {
			continue
		}
		f := report.Factf(report.Setting, "%s: %.200s", strings.TrimPrefix(key, v1alpha1.Prefix), values[key])
		f.Field = key
		f.Value = values[key]
		findings = append(findings, f)
	}
	return findings
}

// waiting lists a kind's unfinished deletions, by the phase of their records.
func (o *overview) waiting(k *kindOverview, records []*v1alpha1.Cleanup) []report.Finding {
	var findings []report.Finding
	recorded := map[v1alpha1.ObjectReference]bool{}
	for _, cleanup := range records {
		if cleanup.Status.Phase != v1alpha1.PhaseFinished {
			findings = append(findings, o.unfinished(k, cleanup))
			recorded[cleanup.Spec.Owner] = true
		}
	}
	for _, m := range k.owners {
		if m.Terminating() && !recorded[m.Identity()] {
			f := report.About(m, report.Waits, "terminating, with no record")
			findings = append(findings, f.WithCommand(cli.Command(m, "sexton why")))
		}
	}
	return report.Merge(findings)
}

func (o *overview) unfinished(k *kindOverview, cleanup *v1alpha1.Cleanup) report.Finding {
	ref := cleanup.Spec.Owner
	phase := cleanup.Status.Phase
	f := report.AboutReference(ref, report.Waits, string(phase))
	if phase == v1alpha1.PhaseRetrying { // The owner has gone.
		return f.WithCommand(cli.ShowRecordCommand(cleanup.Name))
	}
	owner := &object.Meta{Resource: k.Resource, Namespace: ref.Namespace, Name: ref.Name}
	// A record keeps its deadline when Sexton stops, or loses a right.
	_, idle := o.Inaction(owner)
	outdated := idle && o.Sexton != cli.PresenceUnknown
	if phase == v1alpha1.PhaseWaiting && cleanup.Status.Mode == v1alpha1.ModeEnforce && !outdated {
		for _, entry := range cleanup.Status.Finalizers {
			if entry.State == v1alpha1.FinalizerWaiting && entry.ReleaseAt != nil {
				f.Message = "Waiting, and Sexton releases it"
				f.ReleaseAt = entry.ReleaseAt.Time
			}
		}
	}
	return f.WithCommand(cli.Command(owner, "sexton why"))
}

// audited totals what the records of audit mode say would have happened.
func audited(records []*v1alpha1.Cleanup) []report.Finding {
	wouldRelease := func(f v1alpha1.FinalizerStatus) bool { return f.State == v1alpha1.FinalizerWouldRelease }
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

func counted(reason report.Reason, n int, format, noun string) report.Finding {
	return report.Finding{Reason: reason, Message: fmt.Sprintf(format, report.Count(n, noun)), Count: n}
}

func countIf[T any](all []T, holds func(T) bool) (n int) {
	for _, one := range all {
		if holds(one) {
			n++
		}
	}
	return n
}
