package explain

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/record"
)

// kubernetesWaits says what some of Kubernetes' own finalizers wait for.
var kubernetesWaits = map[string]string{
	"orphan":                                      "the garbage collector removes it once the dependents are detached, which needs every API to answer",
	"foregroundDeletion":                          "the garbage collector removes it once the dependents that block their owner have gone",
	ClaimProtection:                               "Kubernetes removes it once no pod uses the claim",
	"kubernetes.io/pv-protection":                 "Kubernetes removes it once no claim is bound to the volume",
	"batch.kubernetes.io/job-tracking":            "the Job controller removes it once it has counted the pod",
	"service.kubernetes.io/load-balancer-cleanup": "the cloud's controller removes it once the load balancer is deleted",
}

// finalizer names a finalizer, and who added it.
func finalizer(m *object.Meta, name string, details ...report.Finding) report.Finding {
	f := report.Finding{Reason: report.Finalizer, Message: "finalizer " + name, Finalizer: name, Details: details}
	if wait, known := kubernetesWaits[name]; known {
		f.Message += ": " + wait
	} else if manager := m.ManagerOf(name); manager != "" {
		f.Message += ", added by " + manager
	}
	return f
}

func ownFinalizer() report.Finding {
	return report.Finding{Reason: report.Finalizer, Message: "finalizer " + v1alpha1.Finalizer + ", Sexton's own", Finalizer: v1alpha1.Finalizer}
}

var willBypass = fact(report.WillBypass, "a release gets past it, by exempting only its own writes for a moment")

func entryOf(o *deletion.Forecast, name string) v1alpha1.FinalizerStatus {
	if entry := record.EntryOf(o.Status, name); entry != nil {
		return *entry
	}
	return v1alpha1.FinalizerStatus{Name: name}
}

// operator gives the state of a finalizer's operator. If nothing names one, it
// adds what is known of the accounts that could be it.
func (b *Background) operator(o *deletion.Forecast, name string) []report.Finding {
	entry, op := entryOf(o, name), o.Snapshot.Operators[name]
	if entry.OperatorState == "" || o.Snapshot.Policy.LacksFinalizerOwner(name) {
		return nil
	}
	state := fact(report.Operator, "its operator is %s: %s", entry.OperatorState, entry.Evidence)
	state.OperatorState = entry.OperatorState
	if entry.OperatorState != v1alpha1.OperatorUnknown || slices.ContainsFunc(op.Candidates, func(c operator.Candidate) bool { return c.Named }) {
		return []report.Finding{state}
	}
	if !op.LookupFailed() {
		state.Message = "its operator is Unknown: " + v1alpha1.OperatorKey + " declares none, and whoever added the finalizer does not show which it is"
	}
	for _, c := range op.Candidates {
		if c.Named = true; c.MayUpdate {
			health := operator.Facts{Candidates: []operator.Candidate{c}}.Judge(b.Now)
			state.Details = append(state.Details, fact(report.Candidate, "it may be %s, which has a role for this kind: %s", c.Account, health.Evidence))
		}
	}
	if len(state.Details) == 0 && !op.LookupFailed() && !o.Snapshot.Policy.BuiltIn {
		state.Details = []report.Finding{fact(report.Candidate, "no ServiceAccount has a role to update this kind, as after an uninstall")}
	}
	state.Details = append(adder(o.Snapshot.Owner.Meta, name), state.Details...)
	return []report.Finding{state}
}

// adder says why whoever added a finalizer does not count as its operator.
func adder(owner *object.Meta, name string) []report.Finding {
	manager := link.Adder(owner, name)
	if manager == "" {
		return nil
	}
	who := "field manager " + manager
	for _, note := range link.FinalizerSources(owner) {
		if note.Finalizer == name && note.Account != "" {
			who = "ServiceAccount " + note.Account + ", as " + who + ","
		}
	}
	if link.AddedByPipeline(owner, name) {
		return []report.Finding{fact(report.AddedBy, "%s added it through a tool or along with the spec, as a person or a pipeline does", who)}
	}
	return []report.Finding{fact(report.AddedBy, "%s is a name that the client chooses, and Sexton saw no ServiceAccount behind it", who)}
}

// hold says why Sexton never releases a finalizer by itself, if it does not.
func hold(o *deletion.Forecast, name string) (report.Finding, bool) {
	entry := entryOf(o, name)
	state, why := o.Snapshot.Hold(name)
	if state == "" && hasNoDeadline(entry) && entry.State != v1alpha1.FinalizerWaiting {
		state, why.Message = v1alpha1.FinalizerHeld, entry.Reason
	}
	f := fact(report.Reason(state), "Sexton will not release it: %s", why.Message)
	f.Command = why.Fix
	return f, state != ""
}

func hasNoDeadline(entry v1alpha1.FinalizerStatus) bool {
	return entry.WaitingSince != nil && entry.ReleaseAt == nil
}

// leftToOperator tells of a finalizer that has no deadline, and that its operator is still expected to remove.
func leftToOperator(entry v1alpha1.FinalizerStatus) report.Finding {
	return fact(report.Held, "Sexton will not release it: %s", entry.Reason)
}

// refused puts a refusal into words. doing completes "... is refused".
func refused(r *Refusal, doing string) report.Finding {
	reason := report.Reason(r.Reason)
	switch r.Reason {
	case v1alpha1.BlockedDeadWebhook:
		cause := r.Message
		if len(r.Webhooks) > 0 && (r.Webhooks[0].ServiceMissing || !r.Webhooks[0].UnreadySince.IsZero()) {
			cause = backendOf(r.Webhooks[0])
		}
		return fact(reason, "%s fails, because webhook %s is dead: %s", doing, r.Name, cause)
	case v1alpha1.BlockedConversionFailed:
		return fact(reason, "the conversion webhook of %s does not answer: %s", r.Name, r.Message)
	case v1alpha1.BlockedNamespaceGone:
		return fact(reason, "%s", r.Message)
	default:
		return fact(reason, "%s is refused: %s", doing, r.Message)
	}
}

func backendOf(w bypass.Webhook) string {
	if w.ServiceMissing {
		return "its Service does not exist"
	}
	return "its Service has no ready endpoint"
}

// remedy is the step that lifts a refusal.
func remedy(r *Refusal) report.Step {
	purposes := map[v1alpha1.BlockedReason]string{
		v1alpha1.BlockedDeadWebhook:      "Bring back the server of webhook %s, or take the webhook out",
		v1alpha1.BlockedWebhookDenied:    "Satisfy %s, or make it let the write through",
		v1alpha1.BlockedConversionFailed: "Bring back the conversion webhook of %s, or change spec.conversion",
		v1alpha1.BlockedValidationFailed: "Make the object valid, or relax the rule of %s",
		v1alpha1.BlockedWriteUndone:      "Find the mutating webhook that puts back %s, and make it leave terminating objects alone",
		v1alpha1.BlockedForbidden:        "Grant the right to %s",
		v1alpha1.BlockedConfined:         "Make the change yourself, since the admission policy %s binds only Sexton's account",
		v1alpha1.BlockedNamespaceGone:    "Create namespace %s again, so that its objects can be written",
		v1alpha1.BlockedUnreadable:       "Bring back the API that serves %s",
	}
	return report.Step{Purpose: fmt.Sprintf(purposes[r.Reason], r.Name), Command: r.Fix}
}

// removal is the command that takes one finalizer off, and fails if the list has changed.
func removal(m *object.Meta, name string) string {
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value string `json:"value,omitempty"`
	}
	path := fmt.Sprintf("/metadata/finalizers/%d", slices.Index(m.Finalizers, name))
	patch, _ := json.Marshal([]operation{{"test", path, name}, {"remove", path, ""}}) // Strings always marshal.
	return command(m, "patch", "--type=json", "-p", string(patch))
}

// releaseCommand is the command that releases what a subject waits for.
func (b *Background) releaseCommand(subject *object.Meta) string {
	if b.Records {
		return command(subject, "sexton release")
	}
	const longest = 100
	return command(subject, "sexton release", "--record", strings.TrimRight(subject.Name[:min(len(subject.Name), longest)], ".")+"-cleanup.yaml")
}

// guarded reports whether a finalizer is one that nobody should be told to remove.
func guarded(name string) bool { return new(config.Settings).Protection(name) != config.Unprotected }
