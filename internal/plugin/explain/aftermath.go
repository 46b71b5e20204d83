package explain

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/report"
)

// fromRecord tells how the deletion of an owner that has gone went.
func (s *Stuck) fromRecord() *report.Report {
	record := s.Record
	owner := record.Spec.Owner
	var released, finished []report.Finding
	for _, entry := range record.Status.Finalizers {
		f := report.Finding{Reason: report.Finalizer, Message: "finalizer " + entry.Name, Finalizer: entry.Name}
		if entry.State != v1alpha1.FinalizerReleased && entry.State != v1alpha1.FinalizerReleasing {
			finished = append(finished, f)
			continue
		}
		state := fact(report.Operator, "its operator was %s: %s", entry.OperatorState, entry.Evidence)
		state.OperatorState = entry.OperatorState
		f.Message, f.Details = f.Message+", because "+entry.Reason, []report.Finding{state}
		released = append(released, f)
	}
	by := map[v1alpha1.Outcome][]report.Finding{}
	for _, d := range record.Status.Dependents {
		f := report.Finding{Reason: report.Reason(d.Reason), Message: d.Message, Objects: []v1alpha1.ObjectReference{d.ObjectReference}}
		if d.Reason == "" {
			f.Reason = report.Dependent
		}
		by[d.Outcome] = append(by[d.Outcome], f)
	}
	r := s.report(nil, fmt.Sprintf("%s %s has gone. Its deletion began %s ago, and its record says:",
		owner.Kind, object.Key{Namespace: owner.Namespace, Name: owner.Name}.Path(), s.since(record.Spec.DeletedAt.Time)), slices.Concat(
		section(report.Released, "released", released),
		section(report.Waits, "waited for", finished),
		section(report.Collected, "deleted", by[v1alpha1.OutcomeDeleted]),
		section(report.Unfinished, "still to go", by[v1alpha1.OutcomePending]),
		section(report.Left, "left", slices.Concat(by[v1alpha1.OutcomeLeft], by[v1alpha1.OutcomeWouldDelete])),
		section(report.Kept, "kept", by[v1alpha1.OutcomeKept])))
	r.Subject = &owner
	if len(released) > 0 {
		note(r, "Whatever the released finalizers should have cleaned up may remain.")
	}
	r.Next = []report.Step{{Purpose: "See the whole record", Command: object.Kubectl("get", "cleanups.sexton.dev", record.Name, "-o", "yaml")}}
	return r
}

// Lasting reports whether something holds a Namespace or a CRD that will not pass by itself in a moment.
func (s *Stuck) Lasting() bool {
	foreign := s.Namespace != nil && slices.ContainsFunc(s.Namespace.Spec.Finalizers, func(name corev1.FinalizerName) bool { return name != corev1.FinalizerKubernetes })
	return foreign || s.Subject.UID != "" && len(s.APIs)+len(s.Unlisted) > 0 || s.lasting(s.Subject) || slices.ContainsFunc(s.Contents, s.lasting)
}

// passing are the finalizers that only wait for other contents, which answer for themselves.
var passing = []string{crdCleanup, ClaimProtection, "batch.kubernetes.io/job-tracking"}

func (s *Stuck) lasting(c *Chain) bool {
	unconfirmed := c.Resource.GroupKind() == podKind && c.Terminating() && s.Now.After(c.Deleted)
	abandoned := c.HasFinalizer(v1alpha1.Finalizer) && (s.Sexton == Absent || s.Sexton == Down)
	return len(c.Refusals) > 0 || unconfirmed || abandoned || slices.ContainsFunc(config.OperatorFinalizers(c.Meta), func(name string) bool {
		return !slices.Contains(passing, name) && !strings.HasPrefix(name, v1alpha1.Prefix)
	})
}

// AddRemainder adds to the result of a release what still holds its subject.
func AddRemainder(result *report.Report, s *Stuck) {
	why := Why(s)
	result.Summary += fmt.Sprintf(" %s is still stuck.", s.Subject)
	result.Findings = append(result.Findings, section(report.Stuck, "still held by", why.Findings)...)
	for _, step := range why.Next {
		add(&result.Next, step)
	}
}

// keptByRelease names the data that a release would leave behind, if there is any.
func keptByRelease(o *deletion.Forecast) []report.Finding {
	if len(o.Kept) == 0 {
		return nil
	}
	f := fact(report.Kept, "a release keeps")
	for _, stake := range o.Kept {
		f.Details = append(f.Details, about(stake.Meta, report.Reason(v1alpha1.ReasonVolume), ""))
	}
	return []report.Finding{f}
}
