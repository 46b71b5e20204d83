package release

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/preview"
	"sexton.dev/sexton/internal/plugin/report"
)

// An outcome is how the release of one owner ended.
type outcome struct {
	owner  *object.Meta
	status v1alpha1.CleanupStatus
	// done is true if nothing is left for Sexton to do. Otherwise err may say why.
	done bool
	err  error
}

// obstacle says why an owner is not done.
func (o outcome) obstacle() string {
	switch blocker := o.status.Blocker; {
	case blocker != nil:
		return fmt.Sprintf("blocked by %s (%s): %s", blocker.Name, blocker.Reason, blocker.Message)
	case o.err != nil:
		return o.err.Error()
	case o.status.Phase == v1alpha1.PhaseCollecting && o.status.Totals.Left == 0:
		return "only the garbage collector still holds it"
	case o.status.Message != "":
		return o.status.Message
	}
	return "it changed while the release ran"
}

// removed lists the finalizers that came off the owner and its dependents.
func (o outcome) removed() (findings []report.Finding) {
	add := func(from v1alpha1.ObjectReference, name string) {
		f := cli.NamedFinalizer(name)
		f.Objects = []v1alpha1.ObjectReference{from}
		findings = append(findings, f)
	}
	for _, entry := range o.status.Finalizers {
		if entry.State == v1alpha1.FinalizerReleased {
			add(o.owner.Identity(), entry.Name)
		}
	}
	for _, d := range o.status.Dependents {
		for _, name := range d.ReleasedFinalizers {
			add(d.ObjectReference, name)
		}
	}
	return findings
}

// newResult says what a release did. recordFile is empty if the records are in the cluster.
func newResult(in *preview.Input, outcomes []outcome, recordFile string) *report.Report {
	var removed, deleted, kept, unfinished []report.Finding
	bypassed := sets.New[string]()
	for _, o := range outcomes {
		removed = append(removed, o.removed()...)
		for _, d := range o.status.Dependents {
			switch d.Outcome {
			case v1alpha1.OutcomeDeleted:
				deleted = append(deleted, report.AboutReference(d.ObjectReference, report.Dependent, d.Message))
			case v1alpha1.OutcomeKept, v1alpha1.OutcomeLeft:
				kept = append(kept, report.AboutReference(d.ObjectReference, report.Reason(d.Reason), d.Message))
			default:
			}
		}
		bypassed.Insert(o.status.Bypassed...)
		if !o.done {
			unfinished = append(unfinished, report.About(o.owner, report.Failure, o.obstacle()))
		}
	}
	findings := slices.Concat(
		report.Section(report.Released, "removed", removed),
		report.Section(report.Collected, "deleted", deleted),
		report.Section(report.Kept, "kept", kept),
		report.Section(report.Unfinished, "could not finish", unfinished),
	)
	if len(bypassed) > 0 {
		names := strings.Join(sets.List(bypassed), ", ")
		findings = append(findings, report.Factf(report.Bypassed, "passed the dead webhook %s", names))
	}

	finished := report.Count(len(outcomes), "owner")
	if len(unfinished) > 0 {
		finished = fmt.Sprintf("%d of %s", len(outcomes)-len(unfinished), finished)
	}
	r := in.NewReport(in.Subject, "Finished the deletion of "+finished+".", findings)
	if len(removed) > 0 && recordFile != "" {
		r.AddNote("The records are in " + recordFile + ".")
	} else if len(removed) > 0 {
		r.Next.Add("See the records", object.Kubectl("get", "cleanups.sexton.dev"))
		r.Next.Add("See what may have leaked", cli.ListLeaksCommand())
	}
	if len(unfinished) > 0 {
		r.Next.Add("See what still holds it", cli.Command(in.Subject, "sexton why"))
	}
	return r
}

// addStillStuck adds to the result of a release what why says of the subject afterwards.
func addStillStuck(result *report.Report, subject *object.Meta, blockers *report.Report) {
	result.Summary += fmt.Sprintf(" %s is still stuck.", subject)
	result.Findings = append(result.Findings, report.Section(report.Stuck, "still held by", blockers.Findings)...)
	for _, step := range blockers.Next {
		result.Next.Add(step.Purpose, step.Command)
	}
}
