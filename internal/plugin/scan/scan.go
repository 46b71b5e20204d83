package scan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/leaks"
	"sexton.dev/sexton/internal/plugin/report"
)

// scanResult is what a scan has found.
type scanResult struct {
	cli.ClusterState
	// namespace is empty for the whole cluster.
	namespace string
	objects   int
	// stuck have been terminating for longer than stuckAfter.
	stuck      []*object.Meta
	stuckAfter time.Duration
	// operators has the verdict on the operator of each stuck custom resource.
	operators map[types.UID]operator.Health
	// held have a finalizer of Sexton's, and may have it without cause.
	held []*object.Meta
	// references are those that have a fault.
	references []reference
	// ownerGone have a link to an owner that does not exist, and kindGone to one whose CRD does not.
	ownerGone, kindGone []*object.Meta
	// notCovered have outlived an owner whose settings do not cover them.
	notCovered []leftover
	// lookalikes may be those of a released owner.
	lookalikes []leaks.Lookalike
	// wanted have a keep mark or several owners, so nobody is told to delete them.
	wanted map[types.UID]bool
	// deadWebhooks fail closed, and have no backend.
	deadWebhooks []bypass.Webhook
	apis         []cli.UnavailableAPI
	// unlisted are the refusals to list a resource.
	unlisted []*cli.Refusal
	// kinds are those whose settings matter here.
	kinds []kindSettings
}

// A leftover is an object with the kind of the owner that left it.
type leftover struct {
	*object.Meta
	ownerKind string
}

// kindSettings is a kind with those of its declared operators that do not exist.
type kindSettings struct {
	*config.Policy
	missing []config.Account
}

// A reference is an owner reference with what it leads to.
type reference struct {
	metav1.OwnerReference
	from *object.Meta
	// served is the resource that the reference's apiVersion and kind name, or nil.
	served *object.Resource
	// owner is the object that has the reference's UID, or nil.
	owner *object.Meta
}

// fault says what is wrong with the reference. It is empty if nothing is.
func (r reference) fault() report.Reason {
	crossesNamespaces := r.owner != nil && !link.Legal(r.from, r.owner)
	leavesClusterScope := r.served != nil && r.served.Namespaced && r.from.Namespace == ""
	switch {
	case crossesNamespaces || leavesClusterScope:
		return report.IllegalReference
	case r.owner == nil && r.served == nil:
		return report.KindGone
	case r.owner == nil:
		return report.OwnerGone
	case r.served == nil || !cli.Is(r.owner, r.served) || r.Name != r.owner.Name:
		return report.MalformedReference
	}
	return ""
}

// describeFault words the fault of a reference that has one.
func (r reference) describeFault() string {
	const neverCollected = ", so Kubernetes never collects it"
	switch fault := r.fault(); {
	case fault == report.IllegalReference && r.from.Namespace == "":
		return "it is cluster-scoped and references a namespaced " + r.Kind + neverCollected
	case fault == report.IllegalReference:
		return "it references a " + r.Kind + " in another namespace, for which Kubernetes may delete it at any time"
	case fault == report.KindGone:
		return fmt.Sprintf("it references a %s of %s, which the cluster does not serve", r.Kind, r.APIVersion) +
			neverCollected
	case fault == report.OwnerGone:
		return "the " + r.Kind + " that it references has gone"
	case r.served != nil:
		return "its reference has the UID of a " + r.owner.Resource.Kind +
			", but names another object, so Kubernetes may delete it at any time"
	}
	actual := r.owner.Resource
	return fmt.Sprintf("its reference says %s %s for a %s %s", r.APIVersion, r.Kind, actual.APIVersion(), actual.Kind) +
		neverCollected
}

// sort undoes the order in which parallel requests were answered.
func (s *scanResult) sort() {
	for _, objects := range [][]*object.Meta{s.stuck, s.held, s.ownerGone, s.kindGone} {
		slices.SortFunc(objects, cli.Compare)
	}
	slices.SortStableFunc(s.references, func(a, b reference) int { return cli.Compare(a.from, b.from) })
	slices.SortFunc(s.notCovered, func(a, b leftover) int { return cli.Compare(a.Meta, b.Meta) })
}

// explain lists what is wrong in a namespace or a cluster.
func (s *scanResult) explain() *report.Report {
	causes := s.causes()
	findings := slices.Concat(
		s.stuckObjects(causes), s.leaks(), s.brokenAPIs(causes), s.strayFinalizers(), s.badSettings(causes))
	r := s.NewReport(nil, "", findings)
	where := "the cluster"
	if s.namespace != "" {
		where = "namespace " + s.namespace
	}
	r.Summary = fmt.Sprintf("Scanned %s in %s: %s.",
		report.Count(s.objects, "object"), where, report.Count(len(report.GroupByCause(r.Findings)), "finding"))
	return r
}

// causes has the one operator for which the stuck owners of a namespace, a CRD or an API group wait.
// Where they wait for several, the cause is empty.
type causes struct{ inNamespace, ofCRD, inGroup map[string]string }

func (s *scanResult) causes() causes {
	c := causes{map[string]string{}, map[string]string{}, map[string]string{}}
	add := func(by map[string]string, key, cause string) {
		if earlier, seen := by[key]; seen && earlier != cause {
			cause = ""
		}
		by[key] = cause
	}
	for _, m := range s.stuck {
		if health, judged := s.operators[m.UID]; judged {
			cause := cli.Cause(m, health.State, health.Evidence)
			add(c.inNamespace, m.Namespace, cause)
			add(c.ofCRD, m.Resource.String(), cause)
			add(c.inGroup, m.Resource.Group, cause)
		}
	}
	return c
}

func (s *scanResult) stuckObjects(causes causes) (findings []report.Finding) {
	for _, m := range s.stuck {
		message := "terminating for more than " + duration.HumanDuration(s.stuckAfter)
		if len(m.Finalizers) > 0 {
			message += ", with finalizer " + strings.Join(m.Finalizers, ", ")
		}
		f := report.About(m, report.Stuck, message).WithCommand(cli.Command(m, "sexton why"))
		switch health, judged := s.operators[m.UID]; {
		case judged:
			f.Details = []report.Finding{cli.OperatorState(health.State, health.Evidence)}
			f.Cause = cli.Cause(m, health.State, health.Evidence)
		case cli.IsNamespace(m):
			f.Cause = causes.inNamespace[m.Name]
		case cli.IsContainer(m):
			f.Cause = causes.ofCRD[m.Name]
		}
		findings = append(findings, f)
	}
	return findings
}

func (s *scanResult) leaks() (findings []report.Finding) {
	for _, r := range s.references {
		f := s.leak(r.from, r.fault(), r.describeFault())
		// While its owner lives, or may, the object is no leak yet.
		if r.owner != nil {
			f.Command = cli.Command(r.owner, "sexton preview")
		} else if r.fault() == report.IllegalReference && len(s.Unread) > 0 {
			f.Command = cli.Command(r.from, "get", "-o", "yaml")
		}
		findings = append(findings, f)
	}
	for _, m := range s.ownerGone {
		findings = append(findings, s.leak(m, report.OwnerGone, "the owner that it is linked to has gone"))
	}
	for _, m := range s.kindGone {
		findings = append(findings, s.leak(m, report.KindGone, "the CRD of the owner that it is linked to has gone"))
	}
	for _, m := range s.notCovered {
		message := fmt.Sprintf("its %s has gone, and %s did not name %s",
			m.ownerKind, v1alpha1.ExtraDependentsKey, m.Resource.Plural)
		findings = append(findings, s.leak(m.Meta, report.NotCovered, message))
	}
	listed := map[types.UID]bool{}
	for _, f := range findings {
		listed[f.Objects[0].UID] = true
	}
	for _, l := range s.lookalikes {
		if !listed[l.UID] {
			f := l.Finding()
			f.Record = "" // Like findings are merged, whichever release each is from.
			findings = append(findings, f)
		}
	}
	return findings
}

// leak is a finding with the object's age, and the command that deletes the object.
func (s *scanResult) leak(m *object.Meta, reason report.Reason, message string) report.Finding {
	f := report.About(m, reason, message)
	f.Since = m.Created
	// Whatever a Namespace, a CRD or a volume holds goes with it.
	if s.wanted[m.UID] || !config.Collectable(m.Resource.GroupKind()) {
		return f.WithCommand(cli.Command(m, "get", "-o", "yaml"))
	}
	return f.WithCommand(cli.Command(m, "delete"))
}

func (s *scanResult) brokenAPIs(causes causes) (findings []report.Finding) {
	for _, w := range s.deadWebhooks {
		configuration := &object.Meta{Resource: w.Configuration, Name: w.Object}
		message := fmt.Sprintf("webhook %s fails closed, and %s", w.Name, cli.MissingBackend(w))
		f := report.About(configuration, report.Reason(v1alpha1.BlockedDeadWebhook), message)
		if w.Leftover() {
			f.Cause = causes.inGroup[w.Groups[0]]
		}
		findings = append(findings, f.WithCommand(bypass.WebhookFix(w)))
	}
	for _, api := range s.apis {
		findings = append(findings, api.Finding())
	}
	for _, r := range s.unlisted {
		findings = append(findings, r.Finding("listing").WithCommand(r.Fix))
	}
	return findings
}

func (s *scanResult) strayFinalizers() (findings []report.Finding) {
	for _, m := range s.held {
		name := v1alpha1.Finalizer
		if !m.HasFinalizer(name) {
			name = v1alpha1.NeededFinalizer
		}
		var cause string
		fix := cli.RemoveFinalizerCommand(m, name)
		switch p := s.Policies.Kind(m.Resource.GroupKind()); {
		case s.Sexton == cli.PresenceUnknown:
		case s.Sexton == cli.Absent:
			cause = "Sexton is not installed"
			fix = object.Kubectl("sexton", "uninstall")
		case p == nil:
			cause = "it is not a custom resource"
		case s.Mode != v1alpha1.ModeEnforce || s.Policies.Mode(p, m.Namespace) < config.Misconfigured:
			cause = s.WhyNotEnforced(m)
		}
		if cause != "" {
			f := report.About(m, report.StrayFinalizer, "it has "+name+", but "+cause)
			findings = append(findings, f.WithCommand(fix))
		}
	}
	return findings
}

func (s *scanResult) badSettings(causes causes) (findings []report.Finding) {
	for _, kind := range s.kinds {
		for _, problem := range kind.Problems() {
			findings = append(findings, report.Factf(report.BadSettings, "CRD %s: %s", kind.Name(), problem))
		}
		for _, warning := range kind.Warnings {
			findings = append(findings, report.Factf(report.SettingsWarning, "CRD %s: %s", kind.Name(), warning))
		}
		for _, account := range kind.missing {
			message := fmt.Sprintf("%s names ServiceAccount %s, which does not exist", v1alpha1.OperatorKey, account)
			f := report.About(kube.CRDOf(kind.Policy), report.SettingsWarning, message)
			f.Cause = causes.inGroup[kind.Resource.Group]
			findings = append(findings, f)
		}
	}
	namespaces := []string{s.namespace}
	if s.namespace == "" {
		namespaces = s.Policies.BadNamespaces()
	}
	for _, name := range namespaces {
		if problem := s.Policies.Namespace(name).Problem; problem != "" {
			findings = append(findings, report.Factf(report.BadSettings, "Namespace %s: %s", name, problem))
		}
	}
	return findings
}
