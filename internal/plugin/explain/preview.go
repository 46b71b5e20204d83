package explain

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/policy"
)

// Family is what preview and release have gathered.
type Family struct {
	Background
	Subject *object.Meta
	// Members are deleted in any case: the subject, or the contents of a Namespace or a CRD.
	Members []*object.Meta
	Orphan  bool
	// Forecasts has each member that is an owner, and each descendant for which Sexton enforces.
	Forecasts map[types.UID]*plan.Forecast
	// Referrers has the objects that point at each member and descendant.
	Referrers map[types.UID][]*object.Meta
	// Refusals has those of each member's next write.
	Refusals map[types.UID][]*Refusal
	// Demands has an entry for each member and descendant that some owner needs.
	Demands map[types.UID]plan.Demand
	// Unnamed has the Secrets and claims that match an owner's rule, which does not cover them.
	Unnamed []*object.Meta
}

// Preview says what a deletion would collect, keep and hang on.
func Preview(f *Family) *report.Report {
	l := follow(f, false)
	var waits []report.Finding
	for _, m := range l.going {
		var details []report.Finding
		for _, r := range f.Refusals[m.UID] {
			details = append(details, refused(r, "the next write"))
		}
		for _, name := range policy.OperatorFinalizers(m) {
			details = append(details, l.wait(m, name))
		}
		if details = append(details, l.neededWait(m)...); len(details) > 0 {
			waits = append(waits, about(m, report.Terminating, "", details...))
		}
	}
	findings := slices.Concat(section(report.Waits, "waits for", waits), l.sections(func(m *object.Meta) bool { return m.UID != f.Subject.UID }))
	summary := fmt.Sprintf("Deleting %s:", f.Subject)
	if len(findings) == 0 {
		summary = fmt.Sprintf("Deleting %s waits for nothing, and deletes nothing else.", f.Subject)
	}
	r := f.report(f.Subject, summary, findings)
	f.noteAssumptions(r)
	return r
}

// wait explains a finalizer of an object that goes.
func (l *lineage) wait(m *object.Meta, name string) report.Finding {
	f := finalizer(m, name)
	switch o := l.Forecasts[m.UID]; {
	case policy.KubernetesFinalizer(name):
	case o != nil:
		entry := entryOf(o, name)
		verdict, held := hold(o, name)
		if !held && (entry.ReleaseAt == nil || o.Snapshot.Mode != policy.Enforce) {
			verdict = fact(report.NotEnforced, "Sexton will not release it: %s", l.notEnforced(m))
		} else if !held {
			verdict = fact(report.WillRelease, "if it stays, Sexton releases it (%s)", entry.Reason)
		}
		f.Details = append(l.operator(o, name), verdict)
	case slices.Contains(l.prospects[m.UID].Releasable, name):
		f.Details = []report.Finding{fact(report.WillRelease, "if it stays, Sexton releases it by the deadlines of its owner")}
	default:
		f.Details = []report.Finding{fact(report.Held, "Sexton leaves it to whoever added it, and holds an owner for it only until collect-timeout")}
	}
	return f
}

// noteAssumptions says where the preview differs from what would happen today.
func (f *Family) noteAssumptions(r *report.Report) {
	for _, m := range f.Members {
		o := f.Forecasts[m.UID]
		if o == nil {
			continue
		}
		why := f.notEnforced(m)
		switch {
		case o.Snapshot.Mode != policy.Enforce:
			note(r, fmt.Sprintf("Sexton itself does none of this for %s, because %s.", m.Resource, why))
			continue
		case f.Sexton == PresenceUnknown:
			note(r, "This assumes that Sexton enforces, with the default for each setting that could not be read.")
			continue
		case f.Sexton == Absent:
			note(r, "This assumes that Sexton is installed and enforces. It is not installed.")
		case f.Sexton == Down:
			note(r, "This assumes that Sexton runs. Its Deployment has no ready pod.")
		case why != "":
			note(r, fmt.Sprintf("This assumes that Sexton enforces for %s. Today %s.", m.Resource, why))
		}
		for _, step := range f.optIn(m) {
			add(&r.Next, step)
		}
	}
}

func note(r *report.Report, text string) {
	if !slices.Contains(r.Notes, text) {
		r.Notes = append(r.Notes, text)
	}
}

// optIn lists what is missing for Sexton to enforce for an owner.
func (b *Background) optIn(owner *object.Meta) (steps []report.Step) {
	const enforce = v1alpha1.ModeKey + "=" + string(v1alpha1.ModeEnforce)
	if p := b.Policies.Kind(owner.Resource.GroupKind()); p.OptIn != v1alpha1.ModeEnforce {
		steps = append(steps, report.Step{Purpose: "Opt in the kind " + p.Resource.Kind, Command: object.Kubectl("annotate", "--overwrite", "crd", p.Name(), enforce)})
	}
	if b.Policies.Namespace(owner.Namespace).Mode != policy.Enforce && !slices.Contains(b.Policies.Excluded(), owner.Namespace) {
		steps = append(steps, report.Step{Purpose: "Opt in each namespace", Command: object.Kubectl("label", "--overwrite", "namespace", owner.Namespace, enforce)})
	}
	return steps
}
