package preview

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/protect"
)

// Input is all that a deletion concerns. The plan of a release is made from one too.
type Input struct {
	cli.ClusterState
	Subject *object.Meta
	// Members are deleted in any case: the subject, or the contents of a Namespace or a CRD.
	Members []*object.Meta
	// Forecasts has each member that is an owner, and each descendant for which Sexton enforces.
	Forecasts map[types.UID]*deletion.Forecast
	// Refusals has those of each member's next write, and of the subject's deletion.
	Refusals map[types.UID][]*cli.Refusal

	cascade metav1.DeletionPropagation
	// referrers has the objects that point at each member and descendant.
	referrers map[types.UID][]*object.Meta
	// needed has an entry for each member and descendant that some owner needs.
	needed map[types.UID]protect.NeededObject
	// notCovered has the Secrets and PVCs that match an owner's rule, which does not cover them.
	notCovered []*object.Meta
	// losesOperator has the finalizers of each owner whose operator the deletion takes away.
	// The forecasts of these owners reckon with that.
	losesOperator map[types.UID][]string
	// inside has what would be lost with each Namespace or CRD among the descendants: its PVCs, or its objects.
	inside map[types.UID][]*object.Meta
	// stranded are the owners that lose their operator, and are not deleted themselves.
	stranded []*object.Meta
	// hold is the one that a Namespace would get, and awaited has the members for which it makes all others wait.
	hold    protect.NamespaceHold
	awaited map[types.UID]bool
}

func uidsOf(objects []*object.Meta) map[types.UID]bool {
	uids := map[types.UID]bool{}
	for _, m := range objects {
		uids[m.UID] = true
	}
	return uids
}

// limitToSextonsRights takes out of the forecasts what Sexton lacks the right to do. The plan of a release skips
// this, because the user's own rights count there.
func (in *Input) limitToSextonsRights() {
	for _, forecast := range in.Forecasts {
		owner := forecast.Snapshot.Owner.Meta
		if _, denied := in.ReleaseDenied(forecast, owner); denied {
			forecast.Releasable = nil
		}
		for i := range forecast.Dependents {
			d := &forecast.Dependents[i]
			lack := cmp.Or(in.LackOn(owner, cli.ToWatch), in.LackOn(d.Meta, cli.ToDelete))
			if lack == "" {
				continue
			}
			d.Releasable = nil
			d.Linked = false // Sexton cannot take its reference off either, so the garbage collector follows that.
			if d.Goes() || d.Reason == v1alpha1.ReasonOtherOwner {
				why := object.Explanation{Reason: v1alpha1.Reason(report.NotAllowed), Message: "Sexton " + lack + "."}
				d.Fate = deletion.Fate{Outcome: v1alpha1.OutcomeLeft, Explanation: why}
			}
		}
	}
}

// missingRights lists those that the kinds in the deletion would need to enforce.
func (in *Input) missingRights() []report.Finding {
	kinds := map[schema.GroupKind]*config.Policy{}
	for _, forecast := range in.Forecasts {
		kinds[forecast.Snapshot.Owner.Resource.GroupKind()] = forecast.Snapshot.Policy
	}
	return in.MissingRights(slices.Collect(maps.Values(kinds)))
}

// Explain says what a deletion would collect, keep and hang on.
func Explain(in *Input) *report.Report {
	s := simulate(in, false)
	var waits, stranded []report.Finding
	if cli.IsContainer(in.Subject) {
		waits = report.Under(in.Subject, containerWaits(in.Subject))
	}
	for _, m := range s.going {
		waits = append(waits, report.Under(m, s.waits(m))...)
	}
	for _, m := range in.stranded {
		var details []report.Finding
		for _, name := range slices.Sorted(slices.Values(in.losesOperator[m.UID])) {
			details = append(details, s.finalizer(m, name))
		}
		stranded = append(stranded, report.About(m, report.NotDeleted, "", details...))
	}
	findings := slices.Concat(
		in.containerRefusals(),
		cli.NamespaceHoldFindings(in.hold, nil),
		report.Section(report.Waits, "waits for", waits),
		report.Section(report.Stranded, "leaves without an operator, to hang when they are deleted", stranded),
		s.sections(),
	)

	var summary string
	switch {
	case len(findings) > 0:
		summary = fmt.Sprintf("Deleting %s:", in.Subject)
	case len(in.Unread) > 0:
		summary = fmt.Sprintf("What could be read shows nothing that deleting %s waits for or deletes.", in.Subject)
	default:
		summary = fmt.Sprintf("Deleting %s waits for nothing, and deletes nothing else.", in.Subject)
	}
	r := in.NewReport(in.Subject, summary, append(findings, in.missingRights()...))
	if len(in.stranded) > 0 {
		r.Next.Add("Delete them first, while their operator runs. To see what that does",
			in.stranded[0].Command("sexton preview"))
	}
	if len(in.Forecasts) > len(in.stranded) && !cli.IsNamespace(in.Subject) {
		r.AddNote("This is what Kubernetes and Sexton do. The operator's own clean-up may delete more, " +
			"also of what they keep.")
	}
	in.noteAssumptions(r)
	return r
}

// AfterRelease lists what goes and what stays, once a person has released the members' finalizers.
func AfterRelease(in *Input) []report.Finding { return simulate(in, true).sections() }

// containerRefusals lists what refuses the deletion of a Namespace or a CRD itself.
func (in *Input) containerRefusals() (findings []report.Finding) {
	if !cli.IsContainer(in.Subject) {
		return nil
	}
	for _, r := range in.Refusals[in.Subject.UID] {
		findings = append(findings, r.Finding("the deletion").WithCommand(r.Fix))
	}
	return findings
}

// containerWaits lists the finalizers of a Namespace or a CRD itself.
func containerWaits(m *object.Meta) (findings []report.Finding) {
	for _, name := range config.OperatorFinalizers(m) {
		if !config.KubernetesFinalizer(name) {
			held := cli.WillNotRelease(report.Held, "it never releases a "+m.Resource.Kind)
			findings = append(findings, cli.Finalizer(m, name, held))
		}
	}
	return findings
}

// waits lists what an object that goes waits for.
func (s *simulation) waits(m *object.Meta) (findings []report.Finding) {
	for _, r := range s.Refusals[m.UID] {
		findings = append(findings, r.Finding("the next write"))
	}
	for _, name := range config.OperatorFinalizers(m) {
		findings = append(findings, s.finalizer(m, name))
	}
	for _, name := range []string{v1alpha1.Finalizer, v1alpha1.NeededFinalizer} {
		if why, denied := s.RemovalDenied(m); denied && m.HasFinalizer(name) {
			findings = append(findings, cli.OwnFinalizer(name, why))
		}
	}
	return slices.Concat(findings, s.pauseWait(m), s.neededWait(m), s.foregroundWait(m))
}

// pauseWait foresees that Sexton's finalizer stays on a paused owner.
func (s *simulation) pauseWait(m *object.Meta) []report.Finding {
	forecast := s.Forecasts[m.UID]
	paused := func(d deletion.Prospect) bool { return d.Reason == v1alpha1.ReasonPaused }
	if forecast == nil || !m.HasFinalizer(v1alpha1.Finalizer) || !slices.ContainsFunc(forecast.Dependents, paused) {
		return nil
	}
	held := report.Factf(report.Held,
		"the owner is paused, so Sexton waits for most of collect-timeout, and then ends without collecting")
	return []report.Finding{cli.OwnFinalizer(v1alpha1.Finalizer, held)}
}

// neededWait foresees the hold on an object that a clean-up needs. The owners that go too count as terminating.
func (s *simulation) neededWait(m *object.Meta) []report.Finding {
	needed, found := s.needed[m.UID]
	if !found || s.LackOn(m, cli.ToPatch) != "" {
		return nil
	}
	needed.Now = s.Now
	needed.Owners = slices.Clone(needed.Owners)
	for i, owner := range needed.Owners {
		if s.firstRunDeleting(owner.UID) != nil && !owner.Terminating() {
			needed.Owners[i] = new(*owner)
			needed.Owners[i].Deleted = s.Now
		}
	}
	isDependentOf := func(owner *object.Meta) bool { return s.prospects[ownership{owner.UID, m.UID}].Meta != nil }
	if slices.ContainsFunc(needed.Owners, isDependentOf) {
		// A dependent is deleted only once its owner's operator has finished.
		needed.Owners = slices.DeleteFunc(needed.Owners, func(owner *object.Meta) bool {
			return slices.Contains(s.referrers[owner.UID], m)
		})
	}
	hold := needed.Forecast()
	if hold == nil {
		return nil
	}
	f := cli.NeededHoldFinding(hold)
	if cause := s.WhyNotEnforced(hold.Owner); cause != "" {
		f.Details = []report.Finding{report.Factf(report.NotEnforced, "Sexton will not hold it: %s", cause)}
	} else if s.Sexton == cli.Down {
		outage, _ := s.Inaction(hold.Owner)
		f.Details = []report.Finding{outage}
	}
	return []report.Finding{cli.OwnFinalizer(v1alpha1.NeededFinalizer, f)}
}

// foregroundWait foresees the dependents on which a foreground deletion hangs.
func (s *simulation) foregroundWait(m *object.Meta) []report.Finding {
	worst := s.runs[len(s.runs)-1] // The last run is the one in which the most hangs.
	if !worst.deletes(m.UID) {
		return nil
	}
	var blocking []report.Finding
	for _, d := range worst.blocking(m) {
		blocking = append(blocking, report.About(d, report.Dependent, "it blocks its owner, and is held itself"))
	}
	if len(blocking) == 0 {
		return nil
	}
	return []report.Finding{cli.Finalizer(m, metav1.FinalizerDeleteDependents, blocking...)}
}

// finalizer explains a finalizer of an object that goes.
func (s *simulation) finalizer(m *object.Meta, name string) report.Finding {
	var details []report.Finding
	switch forecast := s.Forecasts[m.UID]; {
	case config.KubernetesFinalizer(name):
		return cli.Finalizer(m, name)
	case slices.Contains(s.losesOperator[m.UID], name):
		entry := cli.FinalizerStatus(forecast, name)
		lost := report.Factf(report.WillHang,
			"this deletion takes its operator away, which will then be %s: %s", entry.OperatorState, entry.Evidence)
		lost.OperatorState = entry.OperatorState
		details = []report.Finding{lost}
	case forecast != nil:
		details = s.OperatorFindings(forecast, name)
	}
	return cli.Finalizer(m, name, append(details, s.verdict(m, name)...)...)
}

// verdict says what Sexton does about a finalizer that stays.
func (s *simulation) verdict(m *object.Meta, name string) []report.Finding {
	only := func(f report.Finding) []report.Finding { return []report.Finding{f} }
	forecast := s.Forecasts[m.UID]
	switch {
	case s.settingsUnread():
		inaction, _ := s.Inaction(m)
		return only(inaction)
	case forecast == nil && s.releasable[objectFinalizer{m.UID, name}]:
		return only(report.Factf(report.WillRelease, "if it stays, Sexton releases it by the deadlines of its owner"))
	case forecast == nil:
		return only(report.Factf(report.Held,
			"Sexton leaves it to whoever added it, and holds an owner for it only until collect-timeout"))
	}
	if hold, held := cli.FinalizerHold(forecast, name); held {
		return only(hold)
	}
	if why, denied := s.ReleaseDenied(forecast, m); denied {
		return only(why)
	}
	entry := cli.FinalizerStatus(forecast, name)
	enforced := forecast.Snapshot.Mode == config.Enforce
	if enforced && cli.HasNoDeadline(entry) {
		return only(cli.WillNotRelease(report.Held, entry.Reason))
	}
	if !enforced || entry.ReleaseAt == nil {
		return only(cli.WillNotRelease(report.NotEnforced, s.WhyNotEnforced(m)))
	}
	if today, idle := s.Inaction(m); idle {
		later := report.Factf(report.WillRelease, "once it runs and enforces, Sexton releases it (%s)", entry.Reason)
		return []report.Finding{today, later}
	}
	return only(report.Factf(report.WillRelease, "if it stays, Sexton releases it (%s)", entry.Reason))
}

// noteAssumptions says where the preview differs from what would happen today.
func (in *Input) noteAssumptions(r *report.Report) {
	for _, m := range in.Members {
		forecast := in.Forecasts[m.UID]
		if forecast == nil {
			continue
		}
		switch cause := in.WhyNotEnforced(m); {
		case forecast.Snapshot.Mode != config.Enforce:
			r.AddNote(fmt.Sprintf("Sexton itself does none of this for %s, because %s.", m.Resource, cause))
			continue
		case in.Sexton == cli.PresenceUnknown:
			r.AddNote("Sexton's settings could not be read. They decide what it releases, " +
				"and may make it delete objects that are not listed here.")
			continue
		case in.Sexton == cli.Absent:
			r.AddNote("This assumes that Sexton is installed and enforces. It is not installed.")
		case in.Sexton == cli.Down:
			r.AddNote("This assumes that Sexton runs. Its Deployment " + in.Outage + ".")
		case cause != "":
			r.AddNote(fmt.Sprintf("This assumes that Sexton enforces for %s. Today %s.", m.Resource, cause))
		}
		in.AddOptInSteps(&r.Next, m)
	}
}
