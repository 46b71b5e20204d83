package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/internal/record"
)

// Kubernetes' own finalizers that a command knows by name.
const (
	// PVCProtection is the finalizer with which a PVC waits for the pods that use it.
	PVCProtection = "kubernetes.io/pvc-protection"
	// JobTracking is the finalizer with which a pod waits to be counted.
	JobTracking = "batch.kubernetes.io/job-tracking"
)

// kubernetesWaits says what some of Kubernetes' own finalizers wait for.
var kubernetesWaits = map[string]string{
	metav1.FinalizerOrphanDependents: "the garbage collector removes it once the dependents are detached, " +
		"which needs every API to answer",
	metav1.FinalizerDeleteDependents: "the garbage collector removes it once the dependents " +
		"that block their owner have gone",
	PVCProtection:                 "Kubernetes removes it once no pod uses the claim",
	"kubernetes.io/pv-protection": "Kubernetes removes it once no claim is bound to the volume",
	JobTracking:                   "the Job controller removes it once it has counted the pod",
	"service.kubernetes.io/load-balancer-cleanup": "the cloud's controller removes it " +
		"once the load balancer is deleted",
}

// NamedFinalizer is a finding that only names a finalizer.
func NamedFinalizer(name string, details ...report.Finding) report.Finding {
	return report.Finding{Reason: report.Finalizer, Message: "finalizer " + name, Finalizer: name, Details: details}
}

// Finalizer names a finalizer of an object, with what it waits for or who added it.
func Finalizer(m *object.Meta, name string, details ...report.Finding) report.Finding {
	f := NamedFinalizer(name, details...)
	if waits, known := kubernetesWaits[name]; known {
		f.Message += ": " + waits
	} else if manager := m.ManagerOf(name); manager != "" {
		f.Message += ", added by " + manager
	}
	return f
}

// OwnFinalizer names one of Sexton's own finalizers.
func OwnFinalizer(name string, details ...report.Finding) report.Finding {
	f := NamedFinalizer(name, details...)
	f.Message += ", Sexton's own"
	return f
}

// FinalizerStatus is what a forecast says of a finalizer. It is blank if the forecast does not know the finalizer.
func FinalizerStatus(forecast *deletion.Forecast, name string) v1alpha1.FinalizerStatus {
	if entry := record.EntryOf(forecast.Status, name); entry != nil {
		return *entry
	}
	return v1alpha1.FinalizerStatus{Name: name}
}

// HasNoDeadline reports whether Sexton waits for a finalizer without end.
func HasNoDeadline(entry v1alpha1.FinalizerStatus) bool {
	return entry.WaitingSince != nil && entry.ReleaseAt == nil
}

// WasForced reports whether a release has taken a finalizer off, or may have.
func WasForced(entry v1alpha1.FinalizerStatus) bool {
	return entry.State == v1alpha1.FinalizerReleased || entry.State == v1alpha1.FinalizerReleasing
}

// WillNotRelease says why Sexton leaves a finalizer on.
func WillNotRelease(reason report.Reason, cause string) report.Finding {
	return report.Factf(reason, "Sexton will not release it: %s", cause)
}

// FinalizerHold says why Sexton never releases a finalizer by itself. held is false if Sexton may release it.
func FinalizerHold(forecast *deletion.Forecast, name string) (why report.Finding, held bool) {
	entry := FinalizerStatus(forecast, name)
	state, cause := forecast.Snapshot.Hold(name)
	if state == "" && HasNoDeadline(entry) && entry.State != v1alpha1.FinalizerWaiting {
		state = v1alpha1.FinalizerHeld
		cause.Message = entry.Reason
	}
	return WillNotRelease(report.Reason(state), cause.Message).WithCommand(cause.Fix), state != ""
}

// OperatorState says how an operator is doing.
func OperatorState(state v1alpha1.OperatorState, evidence string) report.Finding {
	f := report.Factf(report.Operator, "its operator is %s: %s", state, evidence)
	f.OperatorState = state
	f.Evidence = evidence
	return f
}

// OperatorFindings gives the state of a finalizer's operator. If nothing names the operator, it adds what is known
// of the accounts that could be it.
func (c *ClusterState) OperatorFindings(forecast *deletion.Forecast, name string) []report.Finding {
	snapshot := forecast.Snapshot
	entry := FinalizerStatus(forecast, name)
	if entry.OperatorState == "" || snapshot.Policy.LacksFinalizerOwner(name) {
		return nil
	}
	state := OperatorState(entry.OperatorState, entry.Evidence)
	facts := snapshot.Operators[name]
	named := slices.ContainsFunc(facts.Candidates, func(candidate operator.Candidate) bool { return candidate.Named })
	if entry.OperatorState != v1alpha1.OperatorUnknown || named {
		return []report.Finding{state}
	}

	if !facts.LookupFailed() {
		state = OperatorState(v1alpha1.OperatorUnknown,
			v1alpha1.OperatorKey+" declares none, and whoever added the finalizer does not show which it is")
	}
	var candidates []report.Finding
	for _, candidate := range facts.Candidates {
		if !candidate.MayUpdate {
			continue
		}
		candidate.Named = true
		health := operator.Facts{Candidates: []operator.Candidate{candidate}}.Judge(c.Now)
		candidates = append(candidates, report.Factf(report.Candidate,
			"it may be %s, which has a role for this kind: %s", candidate.Account, health.Evidence))
	}
	if len(candidates) == 0 && !facts.LookupFailed() && !snapshot.Policy.BuiltIn {
		candidates = append(candidates, report.Factf(report.Candidate,
			"no ServiceAccount has a role to update this kind, as after an uninstall"))
	}
	state.Details = append(addedBy(snapshot.Owner.Meta, name), candidates...)
	return []report.Finding{state}
}

// addedBy says why whoever added a finalizer does not count as its operator.
func addedBy(owner *object.Meta, name string) []report.Finding {
	manager := link.FinalizerManager(owner, name)
	if manager == "" {
		return nil
	}
	who := "field manager " + manager
	for _, source := range link.FinalizerSources(owner) {
		if source.Finalizer == name && source.Account != "" {
			who = "ServiceAccount " + source.Account + ", as " + who + ","
		}
	}
	why := "is a name that the client chooses, and Sexton saw no ServiceAccount behind it"
	if link.AddedByPipeline(owner, name) {
		why = "added it through a tool or along with the spec, as a person or a pipeline does"
	}
	return []report.Finding{report.Factf(report.AddedBy, "%s %s", who, why)}
}

// Refusal is what would refuse a write.
type Refusal struct {
	v1alpha1.Blocker
	// Webhooks are those that a dead webhook's name may stand for.
	Webhooks []bypass.Webhook
}

// DataRefusals is what keeps every release from an owner whose data cannot be found. A right that the user lacks
// says nothing of Sexton's rights, and so is no refusal.
func DataRefusals(forecast *deletion.Forecast) []*Refusal {
	failure := forecast.Snapshot.StakesUnread
	if failure == nil || failure.Blocker == nil || failure.Blocker.Reason == v1alpha1.BlockedForbidden {
		return nil
	}
	return []*Refusal{{Blocker: *failure.Blocker}}
}

// Bypassable reports whether Sexton gets its writes for a kind past the refusal, sooner or later.
func (r *Refusal) Bypassable(p *config.Policy, now time.Time) bool {
	for _, w := range r.Webhooks {
		if !w.Bypassable(p, true, now) {
			return false
		}
	}
	return len(r.Webhooks) > 0
}

// Finding puts the refusal into words. doing completes "... is refused".
func (r *Refusal) Finding(doing string) report.Finding {
	reason := report.Reason(r.Reason)
	switch r.Reason {
	case v1alpha1.BlockedDeadWebhook:
		cause := r.Message
		if len(r.Webhooks) > 0 {
			cause = cmp.Or(MissingBackend(r.Webhooks[0]), cause)
		}
		return report.Factf(reason, "%s fails, because webhook %s is dead: %s", doing, r.Name, cause)
	case v1alpha1.BlockedConversionFailed:
		return report.Factf(reason, "the conversion webhook of %s does not answer: %s", r.Name, r.Message)
	case v1alpha1.BlockedNamespaceGone:
		return report.Factf(reason, "%s", r.Message)
	default:
		return report.Factf(reason, "%s is refused: %s", doing, r.Message)
	}
}

// WillBypass is the detail of a refusal that is Bypassable.
func WillBypass() report.Finding {
	return report.Factf(report.WillBypass, "a release gets past it, by exempting only its own writes for a moment")
}

// MissingBackend says why nothing serves a webhook. It is empty if the webhook's Service shows no fault.
func MissingBackend(w bypass.Webhook) string {
	switch {
	case w.ServiceMissing:
		return "its Service does not exist"
	case !w.UnreadySince.IsZero():
		return "its Service has no ready endpoint"
	}
	return ""
}

// UnavailableAPI is an APIService that does not answer.
type UnavailableAPI struct {
	*object.Meta
	Message string
}

// Finding puts the APIService's failure into words.
func (api UnavailableAPI) Finding() report.Finding {
	message := "it is unavailable, and no namespace goes while one is: " + api.Message
	return report.About(api.Meta, report.APIServiceUnavailable, message)
}

// NamespaceHoldFindings explains a namespace's hold, if there is one, with the objects that wait in it.
func NamespaceHoldFindings(hold protect.NamespaceHold, waiting []report.Finding) []report.Finding {
	f := report.Finding{Reason: report.Reason(hold.Reason), Until: hold.Until}
	switch hold.Reason {
	case "":
		return nil
	case protect.PodsFirst:
		f.Message = "Sexton holds the rest of the namespace until its pods have gone"
	case protect.WouldHold:
		f.Message = "if it enforced, Sexton would hold the rest of the namespace until the operator has finished"
	default:
		f.Message = "Sexton holds the rest of the namespace until the operator has finished"
	}
	if hold.Stage == protect.HoldsForOthers {
		f.Message = "Sexton holds what clean-ups in other namespaces need, until those have finished"
	}
	f.Message += ", or until " + hold.Until.UTC().Format(time.RFC3339)
	for _, owner := range Sorted(hold.Owners()) {
		message := "is awaited for finalizer " + strings.Join(config.OperatorFinalizers(owner), ", ")
		f.Details = append(f.Details, report.About(owner, report.Waits, message))
	}
	f.Details = append(f.Details, waiting...)
	return []report.Finding{f}
}

// NeededHoldFinding explains the hold on an object that a clean-up needs.
func NeededHoldFinding(hold *protect.NeededHold) report.Finding {
	return report.Finding{Reason: report.Needed, Message: hold.Message(), ReleaseAt: hold.Until}
}

// NotCoveredByRule is the finding for an object that matches a rule, which does not cover the object's kind.
func NotCoveredByRule(m *object.Meta) report.Finding {
	message := fmt.Sprintf("it matches the rule, which covers %s only if %s names them",
		m.Resource.Plural, v1alpha1.ExtraDependentsKey)
	return report.About(m, report.NotCovered, message)
}
