package why

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/internal/redact"
)

// Input is what Read has found.
type Input struct {
	cli.ClusterState
	subject *node
	// contents are the objects of a Namespace or a CRD.
	contents []*node
	// unlisted are the refusals to list more of the contents.
	unlisted []*cli.Refusal
	// kinds are the opted-in kinds of the owners that the answer is about.
	kinds []*config.Policy
	// needed has an entry for each held object that some owner needs.
	needed map[types.UID]protect.NeededObject

	// namespace is set if the subject is a Namespace that exists, and namespaceGone if it was forced away.
	namespace     *corev1.Namespace
	namespaceGone bool
	apis          []cli.UnavailableAPI
	hold          protect.NamespaceHold
	held          map[types.UID]bool

	// confined is true if the subject's namespace was forced away, and Sexton's admission policy is in force.
	confined bool

	// record is set, in place of all the above, if the subject is an owner that has gone.
	record *v1alpha1.Cleanup
}

// A node is an object with all that stands between it and its end.
type node struct {
	*object.Meta
	// forecast is nil unless the object is a terminating custom resource.
	forecast *deletion.Forecast
	// ownerForecast is the deletion of the object's owner, by whose deadlines some of the object's finalizers go.
	ownerForecast *deletion.Forecast
	// builtInForecast is the object's own release, if it is of a built-in kind and has an operator's finalizer.
	builtInForecast *deletion.Forecast
	// refusals are those of the object's next write.
	refusals []*cli.Refusal
	// dependents are those that the object waits for.
	dependents []*node
	// conditions and warnings are what the object's controllers say of it.
	conditions []metav1.Condition
	warnings   []corev1.Event
	// manifest has the values that a quote of a condition or a warning must not repeat.
	manifest redact.Manifest
	// users are the pods that use a PVC.
	users []v1alpha1.ObjectReference
}

// decidingForecast is the deletion that decides about the object's finalizers, or nil.
func (n *node) decidingForecast() *deletion.Forecast { return cmp.Or(n.forecast, n.ownerForecast) }

// crdCleanup is the finalizer with which a CRD waits for its objects.
const crdCleanup = "customresourcecleanup.apiextensions.k8s.io"

// StillStuck reports whether the subject is the Namespace or the CRD with this UID, and is held by something that
// will not pass by itself in a moment.
func (in *Input) StillStuck(uid types.UID) bool {
	if in.subject.UID != uid {
		return false
	}
	apiFails := len(in.apis) > 0 || len(in.unlisted) > 0
	return apiFails || len(in.foreignSpecFinalizers()) > 0 ||
		in.staysStuck(in.subject) || slices.ContainsFunc(in.contents, in.staysStuck)
}

// transientFinalizers only wait for other contents, which answer for themselves.
var transientFinalizers = []string{crdCleanup, cli.PVCProtection, cli.JobTracking}

func (in *Input) staysStuck(n *node) bool {
	nodeSilent := cli.IsPod(n.Meta) && n.Terminating() && in.Now.After(n.Deleted)
	_, denied := in.RemovalDenied(n.Meta)
	abandoned := n.HasFinalizer(v1alpha1.Finalizer) && (in.Sexton == cli.Absent || in.Sexton == cli.Down || denied)
	held := slices.ContainsFunc(config.OperatorFinalizers(n.Meta), func(name string) bool {
		return !slices.Contains(transientFinalizers, name) && !strings.HasPrefix(name, v1alpha1.Prefix)
	})
	return len(n.refusals) > 0 || nodeSilent || abandoned || held
}

// foreignSpecFinalizers lists the finalizers in a Namespace's spec that are not Kubernetes' own.
func (in *Input) foreignSpecFinalizers() (names []string) {
	if in.namespace == nil {
		return nil
	}
	for _, name := range in.namespace.Spec.Finalizers {
		if name != corev1.FinalizerKubernetes {
			names = append(names, string(name))
		}
	}
	return names
}

// An explainer collects the next steps while it makes the findings.
type explainer struct {
	*Input
	missingRights []report.Finding
	// A report lists the steps that lift a blocker, then those that do no harm, and then those that force something.
	fixes, looks, forces report.Steps
}

// Explain says what blocks a deletion.
func Explain(in *Input) *report.Report {
	if in.record != nil {
		return in.explainRecord()
	}
	e := &explainer{Input: in, missingRights: in.MissingRights(in.kinds)}
	subject := in.subject
	findings := slices.Concat(e.missingRights, e.containerCauses(), e.causes(subject))
	var summary string
	switch {
	case in.namespaceGone:
		summary = fmt.Sprintf("%s was forced away, and has left objects behind.", subject)
	case subject.UID == "":
		summary = fmt.Sprintf("%s cannot be read.", subject)
	case subject.Terminating() && len(findings) == 0:
		summary = fmt.Sprintf("%s has been terminating for %s, and nothing was found that holds it.",
			subject, in.Since(subject.Deleted))
	case subject.Terminating():
		summary = fmt.Sprintf("%s has been terminating for %s.", subject, in.Since(subject.Deleted))
	default:
		summary = fmt.Sprintf("%s is not being deleted.", subject)
		e.looks.Add("See what deleting it would do", cli.Command(subject.Meta, "sexton preview"))
	}
	r := in.NewReport(subject.Meta, summary, findings)
	r.Next = slices.Concat(e.fixes, e.looks, e.forces)
	return r
}

// containerCauses lists what a Namespace or a CRD waits for, apart from its own finalizers.
func (e *explainer) containerCauses() (findings []report.Finding) {
	if e.namespaceGone {
		gone := &cli.Refusal{Blocker: *bypass.NamespaceGone(e.subject.Name)}
		findings = append(findings, e.refusal(gone, ""))
	}
	for _, api := range e.apis {
		findings = append(findings, api.Finding())
		e.fixes.Add("Bring back the server of APIService "+api.Name+", or delete it if that was uninstalled",
			object.Kubectl("delete", "apiservice", api.Name))
	}
	for _, r := range e.unlisted {
		findings = append(findings, e.refusal(r, "listing"))
	}
	findings = append(findings, e.contentCauses()...)
	if e.namespace != nil && e.subject.Terminating() {
		nothingBetter := len(findings) == 0 || len(e.Unread) > 0
		findings = append(findings, e.namespaceCauses(nothingBetter)...)
	}
	return findings
}

// contentCauses explains Sexton's hold on a Namespace, and each of the contents.
func (e *explainer) contentCauses() []report.Finding {
	if e.hold.Reason == protect.Holding {
		e.forces.Add("To stop waiting for the operator, at the risk of what it has not cleaned up",
			object.Kubectl("annotate", "--overwrite", "namespace", e.subject.Name, v1alpha1.TeardownTimeoutKey+"=1s"))
	}
	podsRemain := slices.ContainsFunc(e.contents, func(n *node) bool { return cli.IsPod(n.Meta) })
	podsFirst := podsRemain && e.hold.Reason == "" && !e.namespaceGone

	var held, behindPods, others []report.Finding
	for _, n := range e.contents {
		awaitsTurn := !n.Terminating() && len(n.refusals) == 0
		switch {
		case awaitsTurn && e.held[n.UID]:
			held = append(held, report.About(n.Meta, report.NotDeleted, "is held"))
		case awaitsTurn && podsFirst:
			behindPods = append(behindPods, report.About(n.Meta, report.NotDeleted, ""))
		default:
			others = append(others, e.objects(n)...)
		}
	}
	return slices.Concat(
		cli.NamespaceHoldFindings(e.hold, held),
		others,
		report.Section(report.PodsFirst, "pods go first, so the deletion of these has not begun", behindPods),
	)
}

// namespaceCauses reads a Namespace's spec and status. Conditions lag, so those that only count what remains are
// shown only if nothing better is known. A condition that tells of a refusal always is.
func (e *explainer) namespaceCauses(nothingBetter bool) (findings []report.Finding) {
	for _, name := range e.foreignSpecFinalizers() {
		held := report.Factf(report.Held, "it is in the Namespace's spec, which Sexton never forces")
		findings = append(findings, cli.Finalizer(e.subject.Meta, name, held))
	}
	for _, condition := range e.namespace.Status.Conditions {
		onlyCounts := condition.Type == corev1.NamespaceContentRemaining ||
			condition.Type == corev1.NamespaceFinalizersRemaining
		if condition.Status == corev1.ConditionTrue && (nothingBetter || !onlyCounts) {
			message := quote(redact.Manifest{}.Quote(condition.Message))
			findings = append(findings,
				report.Factf(report.NamespaceCondition, "Kubernetes last reported %s: %s", condition.Type, message))
		}
	}
	return findings
}

// objects gives each object, with what holds it.
func (e *explainer) objects(nodes ...*node) (findings []report.Finding) {
	for _, n := range nodes {
		if n.Terminating() {
			f := report.About(n.Meta, report.Terminating, "", e.causes(n)...)
			f.Cause = cli.CauseIn(n.Meta, f.Details)
			findings = append(findings, f)
		} else {
			findings = append(findings, report.About(n.Meta, report.NotDeleted, "not deleted yet", e.causes(n)...))
		}
	}
	return findings
}

// causes lists what holds one object.
func (e *explainer) causes(n *node) (findings []report.Finding) {
	if !n.Terminating() {
		for _, r := range n.refusals {
			findings = append(findings, e.refusal(r, "deleting it"))
		}
		return findings
	}
	findings = e.finalizers(n)
	if len(n.Finalizers) == 0 && cli.IsPod(n.Meta) {
		findings = append(findings, e.stoppingPod(n.Meta))
	}
	for _, r := range n.refusals {
		// Every owner's record may tell of the same missing right, which the answer gives once.
		if f := e.refusedRemoval(r, n); !e.isMissingRight(r) {
			findings = append(findings, f)
		}
	}
	return slices.Concat(findings, quoteConditions(n), quoteWarnings(n))
}

func (e *explainer) isMissingRight(r *cli.Refusal) bool {
	_, resource, _ := strings.Cut(r.Name, " ")
	isAbout := func(missing report.Finding) bool { return missing.Field == resource }
	return r.Reason == v1alpha1.BlockedForbidden && slices.ContainsFunc(e.missingRights, isAbout)
}

func (e *explainer) stoppingPod(pod *object.Meta) report.Finding {
	if e.Now.Before(pod.Deleted) {
		return report.Factf(report.ShuttingDown, "it is shutting down, within its grace period")
	}
	e.forces.Add("If the pod's node has gone for good, delete the pod without its word",
		pod.Command("delete", "--force", "--grace-period=0"))
	return report.Factf(report.ShuttingDown, "its grace period is over, and its node has not confirmed that it stopped")
}

// remedies give the purpose of each blocker's command. Each takes the blocker's name.
var remedies = map[v1alpha1.BlockedReason]string{
	v1alpha1.BlockedDeadWebhook:      "Bring back the server of webhook %s, or take the webhook out",
	v1alpha1.BlockedWebhookDenied:    "Satisfy %s, or make it let the write through",
	v1alpha1.BlockedConversionFailed: "Bring back the conversion webhook of %s, or change spec.conversion",
	v1alpha1.BlockedValidationFailed: "Make the object valid, or relax the rule of %s",
	v1alpha1.BlockedForbidden:        "Grant the right to %s",
	v1alpha1.BlockedNamespaceGone:    "Create namespace %s again, so that its objects can be written",
	v1alpha1.BlockedUnreadable:       "Bring back the API that serves %s",
	v1alpha1.BlockedWriteUndone: "Find the mutating webhook that puts back %s, " +
		"and make it leave terminating objects alone",
	v1alpha1.BlockedConfined: "Make the change yourself, " +
		"since the admission policy %s binds only Sexton's account",
}

// refusal explains a refusal that a person has to lift, and adds the step that does.
func (e *explainer) refusal(r *cli.Refusal, doing string) report.Finding {
	finding, fix := r.Finding(doing), r.Fix
	if r.Reason == v1alpha1.BlockedNamespaceGone && e.confined {
		finding.Details = append(finding.Details, report.Factf(report.Reason(v1alpha1.BlockedConfined),
			"Sexton's ValidatingAdmissionPolicy %s makes everybody's deletes fail there, "+
				"because Kubernetes looks for the namespace before it asks whom a policy binds", bypass.Confinement))
	}
	if r.Reason == v1alpha1.BlockedNamespaceGone && !e.awaitsSexton() {
		// The namespace may never have opted in, and need not now.
		fix = object.Kubectl("create", "namespace", r.Name)
	}
	e.fixes.Add(fmt.Sprintf(remedies[r.Reason], r.Name), fix)
	return finding
}

// awaitsSexton reports whether Sexton has a part in the deletion of the subject, or of any of its contents.
func (e *explainer) awaitsSexton() bool {
	return slices.ContainsFunc(append([]*node{e.subject}, e.contents...), func(n *node) bool {
		return n.HasFinalizer(v1alpha1.Finalizer) || n.decidingForecast() != nil
	})
}

// refusedRemoval explains the refusal to take a finalizer off an object, and what gets past the refusal.
func (e *explainer) refusedRemoval(r *cli.Refusal, n *node) report.Finding {
	const doing = "removing a finalizer"
	forecast := n.decidingForecast()
	// No bypass covers the write with which the garbage collector ends an orphaning.
	orphaning := n.HasFinalizer(metav1.FinalizerOrphanDependents)
	if orphaning || forecast == nil || !r.Bypassable(forecast.Snapshot.Policy, e.Now) {
		return e.refusal(r, doing)
	}
	if n.forecast != nil && deletion.MayLeaveForeground(forecast.Snapshot) {
		e.offerRelease(forecast)
	}
	if forecast.Snapshot.Paused() {
		const purpose = "To release and collect in spite of the pause"
		e.forces.Add(purpose, e.releaseCommand(forecast.Snapshot.Owner.Meta)+" --ignore-pause")
	}
	f := r.Finding(doing)
	f.Details = []report.Finding{cli.WillBypass()}
	return f
}
