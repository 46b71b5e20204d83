package explain

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/protect"
)

// Family is what preview and release have gathered.
type Family struct {
	Background
	Subject *object.Meta
	// Members are deleted in any case: the subject, or the contents of a Namespace or a CRD.
	Members []*object.Meta
	Cascade metav1.DeletionPropagation
	// Forecasts has each member that is an owner, and each descendant for which Sexton enforces.
	Forecasts map[types.UID]*deletion.Forecast
	// Referrers has the objects that point at each member and descendant.
	Referrers map[types.UID][]*object.Meta
	// Refusals has those of each member's next write.
	Refusals map[types.UID][]*Refusal
	// Demands has an entry for each member and descendant that some owner needs.
	Demands map[types.UID]protect.NeededObject
	// Unnamed has the Secrets and claims that match an owner's rule, which does not cover them.
	Unnamed []*object.Meta
	// Deprived has the finalizers of each owner whose operator the deletion takes away. Their forecasts reckon with that.
	Deprived map[types.UID][]string
	// Stranded are those of these owners that are not deleted themselves.
	Stranded []*object.Meta
	// First has the members of a Namespace for which Sexton makes all the others wait.
	First map[types.UID]bool
	// Order is the hold that a Namespace would get.
	Order protect.NamespaceHold
}

// Container reports whether the members are the contents of a Namespace or a CRD.
func (f *Family) Container() bool {
	_, found := shortNames[f.Subject.Resource.String()]
	return found
}

// Preview says what a deletion would collect, keep and hang on.
func Preview(f *Family) *report.Report {
	l := follow(f, false)
	var waits, stranded []report.Finding
	for _, m := range l.going {
		waits = append(waits, under(m, l.waits(m))...)
	}
	for _, m := range f.Stranded {
		var details []report.Finding
		for _, name := range slices.Sorted(slices.Values(f.Deprived[m.UID])) {
			details = append(details, l.wait(m, name))
		}
		stranded = append(stranded, about(m, report.NotDeleted, "", details...))
	}
	findings := slices.Concat(section(report.Waits, "waits for", waits),
		section(report.Stranded, "leaves without an operator, to hang when they are deleted", stranded),
		l.sections(func(m *object.Meta) bool { return m.UID != f.Subject.UID }))
	findings = append(teardown(f.Order, nil), findings...)
	summary := fmt.Sprintf("Deleting %s:", f.Subject)
	if len(findings) == 0 && len(f.Unread) > 0 {
		summary = fmt.Sprintf("What could be read shows nothing that deleting %s waits for or deletes.", f.Subject)
	} else if len(findings) == 0 {
		summary = fmt.Sprintf("Deleting %s waits for nothing, and deletes nothing else.", f.Subject)
	}
	r := f.report(f.Subject, summary, findings)
	if len(f.Stranded) > 0 {
		r.Next = append(r.Next, report.Step{Purpose: "Delete them first, while their operator runs. To see what that does", Command: f.Stranded[0].Command("sexton preview")})
	}
	f.noteAssumptions(r)
	return r
}

// waits lists what an object that goes waits for.
func (l *lineage) waits(m *object.Meta) (findings []report.Finding) {
	for _, r := range l.Refusals[m.UID] {
		findings = append(findings, refused(r, "the next write"))
	}
	for _, name := range config.OperatorFinalizers(m) {
		findings = append(findings, l.wait(m, name))
	}
	if o := l.Forecasts[m.UID]; o != nil && m.HasFinalizer(v1alpha1.Finalizer) &&
		slices.ContainsFunc(o.Dependents, func(d deletion.Prospect) bool { return d.Reason == v1alpha1.ReasonPaused }) {
		own := ownFinalizer()
		own.Details = []report.Finding{fact(report.Held, "the owner is paused, so Sexton waits for most of collect-timeout, and then lets go without collecting")}
		findings = append(findings, own)
	}
	findings = append(findings, l.neededWait(m)...)
	// The last course is the one in which the most hangs.
	if c := l.courses[len(l.courses)-1]; c.endings[m.UID] != nil {
		var awaited []report.Finding
		for _, d := range c.blocking(m) {
			awaited = append(awaited, about(d, report.Dependent, "it blocks its owner, and is held itself"))
		}
		if len(awaited) > 0 {
			findings = append(findings, finalizer(m, metav1.FinalizerDeleteDependents, awaited...))
		}
	}
	return findings
}

// wait explains a finalizer of an object that goes.
func (l *lineage) wait(m *object.Meta, name string) report.Finding {
	f, o := finalizer(m, name), l.Forecasts[m.UID]
	switch {
	case config.KubernetesFinalizer(name):
		return f
	case slices.Contains(l.Deprived[m.UID], name):
		entry := entryOf(o, name)
		lost := fact(report.WillHang, "this deletion takes its operator away, which will then be %s: %s", entry.OperatorState, entry.Evidence)
		lost.OperatorState = entry.OperatorState
		f.Details = []report.Finding{lost}
	case o != nil:
		f.Details = l.operator(o, name)
	}
	f.Details = append(f.Details, l.prospect(m, name)...)
	return f
}

// prospect says what Sexton does about a finalizer that stays.
func (l *lineage) prospect(m *object.Meta, name string) []report.Finding {
	o := l.Forecasts[m.UID]
	switch {
	case l.blind():
		unread, _ := l.inaction(m)
		return []report.Finding{unread}
	case o == nil && l.releasable[release{m.UID, name}]:
		return []report.Finding{fact(report.WillRelease, "if it stays, Sexton releases it by the deadlines of its owner")}
	case o == nil:
		return []report.Finding{fact(report.Held, "Sexton leaves it to whoever added it, and holds an owner for it only until collect-timeout")}
	}
	if why, held := hold(o, name); held {
		return []report.Finding{why}
	}
	entry := entryOf(o, name)
	if hasNoDeadline(entry) && o.Snapshot.Mode == config.Enforce {
		return []report.Finding{leftToOperator(entry)}
	}
	today, idle := l.inaction(m)
	if entry.ReleaseAt == nil || o.Snapshot.Mode != config.Enforce {
		return []report.Finding{fact(report.NotEnforced, "Sexton will not release it: %s", l.notEnforced(m))}
	} else if idle {
		return []report.Finding{today, fact(report.WillRelease, "once it runs and enforces, Sexton releases it (%s)", entry.Reason)}
	}
	return []report.Finding{fact(report.WillRelease, "if it stays, Sexton releases it (%s)", entry.Reason)}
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
		case o.Snapshot.Mode != config.Enforce:
			note(r, fmt.Sprintf("Sexton itself does none of this for %s, because %s.", m.Resource, why))
			continue
		case f.Sexton == PresenceUnknown:
			note(r, "Sexton's settings could not be read. They decide what it releases, and may make it delete objects that are not listed here.")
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
	if b.Policies.Namespace(owner.Namespace).Mode != config.Enforce && !slices.Contains(b.Policies.Excluded(), owner.Namespace) {
		steps = append(steps, report.Step{Purpose: "Opt in each namespace", Command: object.Kubectl("label", "--overwrite", "namespace", owner.Namespace, enforce)})
	}
	return steps
}
