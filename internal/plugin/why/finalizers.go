package why

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/report"
)

// finalizers explains each finalizer of a terminating object.
func (e *explainer) finalizers(n *node) (findings []report.Finding) {
	followed := config.OperatorFinalizers(n.Meta)
	for _, name := range n.Finalizers {
		if config.OperatorFinalizer(name) && !slices.Contains(followed, name) {
			continue
		}
		switch name {
		case crdCleanup: // The contents explain it.
		case metav1.FinalizerDeleteDependents:
			findings = append(findings, cli.Finalizer(n.Meta, name, e.objects(n.dependents...)...))
		case cli.PVCProtection:
			findings = append(findings, cli.Finalizer(n.Meta, name, e.pvcUsers(n)...))
		case v1alpha1.NeededFinalizer:
			findings = append(findings, cli.OwnFinalizer(name, e.neededVerdict(n)))
		case v1alpha1.Finalizer:
			// Sexton's finalizer is no cause while an operator's comes first.
			if len(followed) == 0 {
				findings = append(findings, e.sextonFinalizer(n))
			}
		default:
			findings = append(findings, cli.Finalizer(n.Meta, name, e.foreignFinalizer(n, name)...))
		}
	}
	if config.TooManyFinalizers(n.Meta) {
		findings = append(findings, report.Factf(report.Held,
			"it has %d finalizers, of which only the first %d are shown", len(n.Finalizers), config.MaxFinalizers))
	}
	return findings
}

func (e *explainer) pvcUsers(pvc *node) []report.Finding {
	if len(pvc.users) == 0 {
		return nil
	}
	pod := pvc.users[0]
	e.looks.Add("See the pod that uses the claim",
		object.Kubectl("get", "-n", pod.Namespace, "pod", pod.Name, "-o", "wide"))
	return []report.Finding{{
		Reason:  report.InUse,
		Message: "it uses the claim until it is deleted, also once it has ended",
		Objects: pvc.users,
	}}
}

// neededVerdict says what Sexton will do about sexton.dev/needed.
func (e *explainer) neededVerdict(n *node) report.Finding {
	e.forces.Add("Let each "+n.Resource.Kind+" go now, although a clean-up may then fail",
		cli.RemoveFinalizerCommand(n.Meta, v1alpha1.NeededFinalizer))
	if e.Sexton != cli.Present {
		inaction, _ := e.Inaction(n.Meta)
		return inaction
	}
	if why, denied := e.RemovalDenied(n.Meta); denied {
		return why
	}
	if needed, found := e.needed[n.UID]; found && e.Mode == v1alpha1.ModeEnforce {
		if hold := needed.Decide().Hold; hold != nil {
			return cli.NeededHoldFinding(hold)
		}
	}
	return report.Factf(report.WillRelease, "no hold is in force, so Sexton takes it back")
}

// sextonFinalizer explains the finalizer with which Sexton holds an owner until the dependents have gone.
func (e *explainer) sextonFinalizer(n *node) report.Finding {
	var details []report.Finding
	if !n.HasFinalizer(metav1.FinalizerDeleteDependents) {
		details = e.objects(n.dependents...)
	}
	var verdict report.Finding
	switch lack, denied := e.RemovalDenied(n.Meta); {
	case e.Sexton != cli.Present:
		verdict, _ = e.Inaction(n.Meta)
	case denied:
		verdict = lack
	case n.forecast != nil && e.Enforces(n.Meta):
		verdict = report.Factf(report.WillRelease,
			"Sexton collects the dependents, and takes its finalizer off at the latest")
		verdict.ReleaseAt = deletion.RemoveFinalizerBy(n.forecast.Status, n.forecast.Snapshot.Policy)
	default:
		verdict = report.Factf(report.WillRelease, "Sexton takes it back")
	}
	if n.forecast != nil && n.forecast.Snapshot.Mode == config.Enforce {
		e.offerRelease(n.forecast)
	} else {
		e.forces.Add("Take Sexton's finalizer off each "+n.Resource.Kind+" yourself",
			cli.RemoveFinalizerCommand(n.Meta, v1alpha1.Finalizer))
	}
	return cli.OwnFinalizer(v1alpha1.Finalizer, append(details, verdict)...)
}

// releasable reports whether a release takes a finalizer off the object.
func (n *node) releasable(name string) bool {
	if n.forecast != nil {
		return slices.Contains(n.forecast.Releasable, name)
	}
	if n.ownerForecast == nil || n.ownerForecast.Held {
		return false
	}
	return slices.ContainsFunc(n.ownerForecast.Dependents, func(d deletion.Prospect) bool {
		return d.UID == n.UID && slices.Contains(d.Releasable, name)
	})
}

// foreignFinalizer gives the details of a finalizer that is not Sexton's.
func (e *explainer) foreignFinalizer(n *node, name string) []report.Finding {
	// Nobody is told to remove a finalizer that is protected whatever the settings.
	protected := new(config.Settings).Protection(name) != config.Unprotected
	switch {
	case config.KubernetesFinalizer(name):
		return nil
	case n.forecast != nil || n.releasable(name):
		return e.operatorFinalizer(n, name)
	case n.builtInForecast != nil && (!protected || slices.Contains(n.builtInForecast.Releasable, name)):
		return e.operatorFinalizer(&node{Meta: n.Meta, forecast: n.builtInForecast, refusals: n.refusals}, name)
	case protected:
		const message = "it guards data or billed infrastructure, so only its controller should remove it"
		return []report.Finding{{Reason: report.Protected, Message: message}}
	}
	e.offerRemoval(n.Meta, name)
	cause := "it never releases a " + n.Resource.Kind
	if slices.Contains(e.Policies.Excluded(), n.Namespace) {
		cause = "it never acts in " + n.Namespace
	}
	return []report.Finding{cli.WillNotRelease(report.Held, cause)}
}

// operatorFinalizer gives the details of a finalizer about which a forecast decides.
func (e *explainer) operatorFinalizer(n *node, name string) []report.Finding {
	forecast := n.decidingForecast()
	details := append(e.OperatorFindings(forecast, name), e.verdict(n, name))
	if n.releasable(name) {
		details = append(details, keptByRelease(forecast)...)
	}
	e.offerLogs(forecast, name)
	e.offerDeadline(forecast, name)
	if forecast.Snapshot.Owner.Gone {
		e.offerRemoval(n.Meta, name)
	} else if n.releasable(name) {
		e.offerRelease(forecast)
	}
	return details
}

// verdict says what Sexton will do about an operator's finalizer, and when.
func (e *explainer) verdict(n *node, name string) report.Finding {
	forecast := n.decidingForecast()
	f := e.Verdict(forecast, n.Meta, name)
	if f.ReleaseAt.IsZero() {
		return f
	}
	e.looks.Add("To prevent the release", cli.Command(e.targetFor(forecast), "sexton pause"))
	stopsRelease := func(r *cli.Refusal) bool { return !r.Bypassable(forecast.Snapshot.Policy, e.Now) }
	if slices.ContainsFunc(n.refusals, stopsRelease) {
		f.Message = fmt.Sprintf("Sexton tries to release it (%s)", cli.FinalizerStatus(forecast, name).Reason)
	}
	return f
}

// targetFor is what a command must name to cover every deletion like a forecast's.
func (e *explainer) targetFor(forecast *deletion.Forecast) *object.Meta {
	if len(e.contents) > 0 && !e.namespaceGone {
		return e.subject.Meta
	}
	return forecast.Snapshot.Owner.Meta
}

// keptByRelease names the data that a release would leave behind, if there is any.
func keptByRelease(forecast *deletion.Forecast) []report.Finding {
	var kept []report.Finding
	for _, data := range forecast.Kept {
		kept = append(kept, report.About(data.Meta, report.Reason(v1alpha1.ReasonVolume), ""))
	}
	return report.Section(report.Kept, "a release keeps", kept)
}

func (e *explainer) offerLogs(forecast *deletion.Forecast, name string) {
	for _, c := range forecast.Snapshot.Operators[name].Candidates {
		if c.MayUpdate && len(c.Pods) > 0 {
			e.looks.Add("See why "+c.Account.String()+" has not finished",
				object.Kubectl("logs", "-n", c.Account.Namespace, c.Pods[0].Name))
		}
	}
}

// offerDeadline is for an operator that runs, and never finishes.
func (e *explainer) offerDeadline(forecast *deletion.Forecast, name string) {
	p := forecast.Snapshot.Policy
	_, idle := e.Inaction(forecast.Snapshot.Owner.Meta)
	if idle || p.BuiltIn || p.ReleaseAfterSet || !cli.HasNoDeadline(cli.FinalizerStatus(forecast, name)) {
		return
	}
	e.forces.Add("If the operator is just buggy, give every deletion of this kind a deadline",
		object.Kubectl("annotate", "crd", p.Name(), v1alpha1.ReleaseAfterKey+"=1h"))
}

func (e *explainer) offerRemoval(m *object.Meta, name string) {
	purpose := fmt.Sprintf("If whatever added %s has gone for good, remove it from each %s yourself",
		name, m.Resource.Kind)
	e.forces.Add(purpose, cli.RemoveFinalizerCommand(m, name))
}

func (e *explainer) offerRelease(forecast *deletion.Forecast) {
	e.forces.Add("Release now, with a record. What the operator should have cleaned up may remain",
		e.releaseCommand(e.targetFor(forecast)))
}

// releaseCommand releases what a target waits for. Without the Cleanup CRD, it names a file for the records.
func (e *explainer) releaseCommand(target *object.Meta) string {
	if e.HasRecordCRD {
		return cli.Command(target, "sexton release")
	}
	const longestStem = 100
	stem := strings.TrimRight(target.Name[:min(len(target.Name), longestStem)], ".")
	return cli.Command(target, "sexton release", "--record", stem+"-cleanup.yaml")
}
