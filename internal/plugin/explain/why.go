package explain

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/internal/redact"
)

// Chain is an object with all that stands between it and its end.
type Chain struct {
	*object.Meta
	// Forecast is nil unless it is a terminating custom resource.
	Forecast *deletion.Forecast
	// With is the deletion of its owner, by whose deadlines some of its finalizers go.
	With *deletion.Forecast
	// Unowned is its own release, if it is of a built-in kind and has an operator's finalizer.
	Unowned *deletion.Forecast
	// Refusals are those of its deletion if that has not begun, and else of a finalizer's removal.
	Refusals []*Refusal
	// Dependents are those that it waits for.
	Dependents []*Chain
	// Conditions and Warnings are what its controllers say of it.
	Conditions []metav1.Condition
	Warnings   []corev1.Event
	// Manifest has the values that a quote of those must not repeat.
	Manifest redact.Manifest
	// Users are the pods that use a claim.
	Users []v1alpha1.ObjectReference
}

// Stuck is what why has gathered.
type Stuck struct {
	Background
	Subject *Chain
	// Contents are the objects of a Namespace or a CRD.
	Contents []*Chain
	// Demands has an entry for each held object that some owner needs.
	Demands map[types.UID]protect.NeededObject
	// Unlisted are the refusals to list more of them.
	Unlisted []*Refusal
	// Namespace is set if the subject is one that exists, and Vanished if it was forced away.
	Namespace *corev1.Namespace
	Vanished  bool
	APIs      []UnavailableAPI
	// Record is set, in place of all that, if the subject is an owner that has gone.
	Record *v1alpha1.Cleanup
	// Order is the hold on a Namespace.
	Order protect.NamespaceHold
}

// UnavailableAPI is an APIService that does not answer.
type UnavailableAPI struct {
	*object.Meta
	Message string
}

func (api UnavailableAPI) finding() report.Finding {
	return about(api.Meta, report.APIServiceUnavailable, "it is unavailable, and no namespace goes while one is: "+api.Message)
}

// crdCleanup is the finalizer with which a CRD waits for its objects.
const crdCleanup = "customresourcecleanup.apiextensions.k8s.io"

// ClaimProtection is the finalizer with which a claim waits for the pods that use it.
const ClaimProtection = "kubernetes.io/pvc-protection"

var (
	podKind       = schema.GroupKind{Kind: "Pod"}
	namespaceKind = schema.GroupKind{Kind: "Namespace"}
)

// inquiry gathers the steps while the findings are made.
type inquiry struct {
	*Stuck
	// Blockers are lifted before anything is looked at, and that before anything is forced.
	fixes, looks, forces []report.Step
}

// add keeps one step for each purpose, so that a thousand like blockers have one.
func add(steps *[]report.Step, step report.Step) {
	if !slices.ContainsFunc(*steps, func(s report.Step) bool { return s.Purpose == step.Purpose || s.Command == step.Command }) {
		*steps = append(*steps, step)
	}
}

// Why explains what blocks a deletion.
func Why(s *Stuck) *report.Report {
	if s.Record != nil {
		return s.fromRecord()
	}
	q := &inquiry{Stuck: s}
	subject := s.Subject
	findings := slices.Concat(q.container(), q.causes(subject))
	var summary string
	switch {
	case s.Vanished:
		summary = fmt.Sprintf("%s was forced away, and has left objects behind.", subject)
	case subject.UID == "":
		summary = fmt.Sprintf("%s cannot be read.", subject)
	case subject.Terminating() && len(findings) == 0:
		summary = fmt.Sprintf("%s has been terminating for %s, and nothing was found that holds it.", subject, s.since(subject.Deleted))
	case subject.Terminating():
		summary = fmt.Sprintf("%s has been terminating for %s.", subject, s.since(subject.Deleted))
	default:
		summary = fmt.Sprintf("%s is not being deleted.", subject)
		add(&q.looks, report.Step{Purpose: "See what deleting it would do", Command: command(subject.Meta, "sexton preview")})
	}
	r := s.report(subject.Meta, summary, findings)
	r.Next = slices.Concat(q.fixes, q.looks, q.forces)
	return r
}

// container explains what a Namespace or a CRD waits for, apart from its own finalizers.
func (q *inquiry) container() (findings []report.Finding) {
	if q.Vanished {
		findings = append(findings, q.refusal(&Refusal{Blocker: *bypass.NamespaceGone(q.Subject.Name)}, "", nil))
	}
	for _, api := range q.APIs {
		findings = append(findings, api.finding())
		add(&q.fixes, report.Step{Purpose: "Bring back the server of APIService " + api.Name + ", or delete it if that was uninstalled", Command: object.Kubectl("delete", "apiservice", api.Name)})
	}
	for _, r := range q.Unlisted {
		findings = append(findings, q.refusal(r, "listing", nil))
	}
	podsRemain := slices.ContainsFunc(q.Contents, func(c *Chain) bool { return c.Resource.GroupKind() == podKind })
	behindPods := fact(report.PodsFirst, "pods go first, so the deletion of these has not begun")
	hold, contents := q.ordered()
	findings = append(findings, hold...)
	for _, c := range contents {
		if podsRemain && len(hold) == 0 && !c.Terminating() && !q.Vanished && len(c.Refusals) == 0 {
			behindPods.Details = append(behindPods.Details, about(c.Meta, report.NotDeleted, ""))
		} else {
			findings = append(findings, q.chains(c)...)
		}
	}
	if len(behindPods.Details) > 0 {
		findings = append(findings, behindPods)
	}
	if q.Namespace != nil && q.Subject.Terminating() {
		findings = append(findings, q.namespaceItself(len(findings) == 0 || len(q.Unread) > 0)...)
	}
	return findings
}

// namespaceItself reads the spec and the status. Conditions lag, so those that only count
// what remains are shown where nothing better is known. What was refused always is.
func (q *inquiry) namespaceItself(withConditions bool) (findings []report.Finding) {
	for _, name := range q.Namespace.Spec.Finalizers {
		if name != corev1.FinalizerKubernetes {
			findings = append(findings, finalizer(q.Subject.Meta, string(name), fact(report.Held, "it is in the Namespace's spec, which Sexton never forces")))
		}
	}
	for _, condition := range q.Namespace.Status.Conditions {
		remains := condition.Type == corev1.NamespaceContentRemaining || condition.Type == corev1.NamespaceFinalizersRemaining
		if (withConditions || !remains) && condition.Status == corev1.ConditionTrue {
			findings = append(findings, fact(report.NamespaceCondition, "Kubernetes last reported %s: %s", condition.Type, quote(redact.Manifest{}.Quote(condition.Message))))
		}
	}
	return findings
}

// causes lists what holds one object.
func (q *inquiry) causes(c *Chain) (findings []report.Finding) {
	doing := "deleting it"
	if c.Terminating() {
		doing = "removing a finalizer"
		for _, name := range c.Finalizers {
			switch name {
			case crdCleanup:
			case metav1.FinalizerDeleteDependents:
				findings = append(findings, finalizer(c.Meta, name, q.chains(c.Dependents...)...))
			case v1alpha1.NeededFinalizer:
				findings = append(findings, q.needed(c))
			case ClaimProtection:
				findings = append(findings, finalizer(c.Meta, name, q.users(c)...))
			case v1alpha1.Finalizer:
				findings = append(findings, q.sextonsTurn(c)...)
			default:
				findings = append(findings, q.foreignFinalizer(c, name))
			}
		}
		if len(c.Finalizers) == 0 && c.Resource.GroupKind() == podKind {
			findings = append(findings, q.stoppingPod(c.Meta))
		}
	}
	for _, r := range c.Refusals {
		findings = append(findings, q.refusal(r, doing, c))
	}
	return append(findings, quotes(c)...)
}

func (q *inquiry) users(claim *Chain) []report.Finding {
	if len(claim.Users) == 0 {
		return nil
	}
	pod := claim.Users[0]
	add(&q.looks, report.Step{Purpose: "See the pod that uses the claim", Command: object.Kubectl("get", "-n", pod.Namespace, "pod", pod.Name, "-o", "wide")})
	return []report.Finding{{Reason: report.InUse, Message: "it uses the claim until it is deleted, also once it has ended", Objects: claim.Users}}
}

func (q *inquiry) chains(chains ...*Chain) (findings []report.Finding) {
	for _, c := range chains {
		if c.Terminating() {
			findings = append(findings, about(c.Meta, report.Terminating, "", q.causes(c)...))
		} else {
			findings = append(findings, about(c.Meta, report.NotDeleted, "not deleted yet", q.causes(c)...))
		}
	}
	return findings
}

func (q *inquiry) stoppingPod(pod *object.Meta) report.Finding {
	if q.Now.Before(pod.Deleted) {
		return fact(report.ShuttingDown, "it is shutting down, within its grace period")
	}
	add(&q.forces, report.Step{Purpose: "If the pod's node has gone for good, delete the pod without its word", Command: pod.Command("delete", "--force", "--grace-period=0")})
	return fact(report.ShuttingDown, "its grace period is over, and its node has not confirmed that it stopped")
}

// refusal explains one, and what gets past it. c is nil if it is not about one object.
func (q *inquiry) refusal(r *Refusal, doing string, c *Chain) report.Finding {
	f := refused(r, doing)
	// No bypass covers the write with which the garbage collector ends an orphaning.
	if c != nil && c.Terminating() && !c.HasFinalizer(metav1.FinalizerOrphanDependents) {
		if o := c.deletion(); o != nil && r.bypassable(o.Snapshot.Policy, q.Now) {
			f.Details = []report.Finding{willBypass}
			if c.Forecast != nil && deletion.MayLeaveForeground(o.Snapshot) {
				q.offerRelease(o)
			}
			if o.Snapshot.Paused() {
				add(&q.forces, report.Step{
					Purpose: "The webhook also refuses the write that would end the pause. To release and collect in spite of the pause",
					Command: q.releaseCommand(o.Snapshot.Owner.Meta) + " --ignore-pause",
				})
			}
			return f
		}
	}
	add(&q.fixes, remedy(r))
	return f
}

// deletion is the one that decides about the object's finalizers.
func (c *Chain) deletion() *deletion.Forecast {
	if c.Forecast != nil {
		return c.Forecast
	}
	return c.With
}
