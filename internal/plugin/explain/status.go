package explain

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/record"
)

// Overview is how Sexton and its kinds stand.
type Overview struct {
	Background
	Kinds []*KindOverview
	// Cleanups are the records, without their manifests.
	Cleanups []*v1alpha1.Cleanup
	// Alive are the restored owners that were never deleted.
	Alive []*object.Meta
}

// KindOverview is a kind that is opted in, or has bad settings.
type KindOverview struct {
	*config.Policy
	// Operator is nil if none is declared and no owner has a finalizer.
	Operator *operator.Health
	Owners   []*object.Meta
}

// Status says whether Sexton is healthy, and what it does for each kind.
func Status(o *Overview) (r *report.Report, healthy bool) {
	var findings []report.Finding
	problems := len(o.Alive)
	for _, m := range o.Alive {
		f := about(m, report.RestoreUnfinished, "was restored and is ALIVE, so its operator may provision it again. To delete it:")
		f.Record, f.Command = m.RestoredFrom(), object.Kubectl("sexton", "restore", m.RestoredFrom())
		findings = append(findings, f)
	}
	for _, name := range o.Policies.BadNamespaces() {
		problems++
		findings = append(findings, fact(report.BadSettings, "namespace %s: %s", name, o.Policies.Namespace(name).Problem))
	}
	for _, k := range o.Kinds {
		problems += len(k.Errors)
		findings = append(findings, o.kind(k))
	}

	r = o.report(nil, "", nil)
	r.Findings = append(r.Findings, findings...)
	switch r.Summary = "Sexton is running, with " + count(len(o.Kinds), "kind") + " opted in."; {
	case o.Sexton == Absent:
		r.Summary = "Sexton is not installed."
	case o.Sexton == Down:
		r.Summary = "Sexton is down: its Deployment in " + o.SextonNamespace + " has no ready pod."
		r.Next = append(r.Next, report.Step{Purpose: "See why", Command: object.Kubectl("describe", "-n", o.SextonNamespace, "deployment/sexton")})
	case o.Sexton == PresenceUnknown:
		r.Summary = "Whether Sexton is healthy is not known, because it or its settings could not be read."
	case o.ConfigUnseen:
		r.Summary = "Sexton is registered, with " + count(len(o.Kinds), "kind") + " opted in."
		note(r, "It runs outside the cluster, so neither its health nor its --config can be seen from here.")
	}
	if problems > 0 {
		r.Summary += " It has " + count(problems, "problem") + "."
	}
	if n := countIf(o.Cleanups, record.Unresolved); n > 0 {
		r.Findings = append(r.Findings, counted(report.Leak, n, "%s may have left something behind", "unresolved release"))
		r.Next = append(r.Next, report.Step{Purpose: "See what may have leaked", Command: object.Kubectl("sexton", "leaks", "-A")})
	}
	return r, o.Sexton == Present && problems == 0
}

func (o *Overview) kind(k *KindOverview) report.Finding {
	mode := k.Mode.Shown()
	if mode == v1alpha1.ModeEnforce || mode == v1alpha1.ModeAudit && o.Mode == v1alpha1.ModeOff {
		mode = o.Mode
	}
	f := fact(report.Kind, "%s: %s, %s", k.Name(), mode, count(len(k.Owners), "owner"))
	f.Field, f.Value, f.Count = k.Name(), string(mode), len(k.Owners)

	operator := fact(report.Operator, "no operator is declared, and no owner has a finalizer of one")
	if h := k.Operator; h != nil {
		operator = fact(report.Operator, "its operator is %s: %s", h.State, h.Evidence)
		operator.OperatorState = h.State
	}
	f.Details = []report.Finding{operator}
	for _, problem := range k.Problems() {
		f.Details = append(f.Details, fact(report.BadSettings, "%s", problem))
	}
	values := o.Policies.InForce(k.Policy)
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if key != v1alpha1.ModeKey {
			setting := fact(report.Setting, "%s: %.200s", strings.TrimPrefix(key, v1alpha1.Prefix), values[key])
			setting.Field, setting.Value = key, values[key]
			f.Details = append(f.Details, setting)
		}
	}
	records := slices.DeleteFunc(slices.Clone(o.Cleanups), func(record *v1alpha1.Cleanup) bool { return record.Spec.CRD != k.Name() })
	f.Details = slices.Concat(f.Details, waiting(k, records), audited(records))
	return f
}

// waiting lists a kind's unfinished deletions, by the phase of their records.
func waiting(k *KindOverview, records []*v1alpha1.Cleanup) []report.Finding {
	var findings []report.Finding
	recorded := map[v1alpha1.ObjectReference]bool{}
	for _, record := range records {
		if record.Status.Phase == v1alpha1.PhaseFinished {
			continue
		}
		f := report.Finding{Reason: report.Waits, Message: string(record.Status.Phase), Objects: []v1alpha1.ObjectReference{record.Spec.Owner}}
		f.Command = command(&object.Meta{Resource: k.Resource, Namespace: record.Spec.Owner.Namespace, Name: record.Spec.Owner.Name}, "sexton why")
		for _, entry := range record.Status.Finalizers {
			if entry.State == v1alpha1.FinalizerWaiting && entry.ReleaseAt != nil && record.Status.Mode == v1alpha1.ModeEnforce && record.Status.Phase == v1alpha1.PhaseWaiting {
				f.Message, f.ReleaseAt = "Waiting, and Sexton releases it", entry.ReleaseAt.Time
			}
		}
		if record.Status.Phase == v1alpha1.PhaseRetrying { // The owner has gone.
			f.Command = object.Kubectl("get", "cleanups.sexton.dev", record.Name, "-o", "yaml")
		}
		findings, recorded[record.Spec.Owner] = append(findings, f), true
	}
	for _, m := range k.Owners {
		if m.Terminating() && !recorded[m.Identity()] {
			f := about(m, report.Waits, "terminating, with no record")
			f.Command = command(m, "sexton why")
			findings = append(findings, f)
		}
	}
	return report.Merge(findings)
}

// audited totals what the records of audit mode say would have happened.
func audited(records []*v1alpha1.Cleanup) []report.Finding {
	var deletions, releases, deletes, kept int
	for _, record := range records {
		if status := record.Status; status.Mode == v1alpha1.ModeAudit {
			deletions, kept = deletions+1, kept+int(status.Totals.Kept)
			releases += countIf(status.Finalizers, func(f v1alpha1.FinalizerStatus) bool { return f.State == v1alpha1.FinalizerWouldRelease })
			// A long list is cut short, but those in doubt are the last to be cut.
			deletes += int(status.Totals.Left) - countIf(status.Dependents, func(d v1alpha1.DependentStatus) bool { return d.Outcome == v1alpha1.OutcomeLeft })
		}
	}
	if deletions == 0 {
		return nil
	}
	f := counted(report.Audited, deletions, "in %s that it audited, Sexton would have", "deletion")
	f.Details = []report.Finding{
		counted(report.Released, releases, "released %s", "finalizer"),
		counted(report.Collected, deletes, "deleted %s", "dependent"),
		counted(report.Kept, kept, "kept %s", "dependent"),
	}
	return []report.Finding{f}
}

func counted(reason report.Reason, n int, format, noun string) report.Finding {
	return report.Finding{Reason: reason, Message: fmt.Sprintf(format, count(n, noun)), Count: n}
}

func countIf[T any](all []T, holds func(T) bool) (n int) {
	for _, one := range all {
		if holds(one) {
			n++
		}
	}
	return n
}
