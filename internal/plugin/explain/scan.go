package explain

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
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/report"
)

// Census is what scan has gathered.
type Census struct {
	Background
	// Namespace is empty for the whole cluster.
	Namespace string
	Objects   int
	// Stuck have been terminating for longer than StuckAfter.
	Stuck      []*object.Meta
	StuckAfter time.Duration
	// Held have Sexton's finalizer, and may have it without cause.
	Held []*object.Meta
	// References are those that have a Fault.
	References []Reference
	// Unowned have a link to an owner that does not exist, and Unkinded to one whose CRD does not.
	Unowned, Unkinded []*object.Meta
	// Uncovered have outlived an owner whose settings do not cover them.
	Uncovered []Leftover
	// Wanted have a keep mark or several owners, so nobody is told to delete them.
	Wanted   map[types.UID]bool
	Webhooks []DeadWebhook
	APIs     []UnavailableAPI
	// Unlisted are the refusals to list a resource.
	Unlisted []*Refusal
	// Kinds has the warnings of each kind whose settings matter here.
	Kinds []KindSettings
}

// Leftover is an object with the Kind of the owner that left it.
type Leftover struct {
	*object.Meta
	Kind string
}

// DeadWebhook is a fail-closed one with no backend.
type DeadWebhook struct {
	bypass.Webhook
	Fix string
}

// KindSettings is a kind with all its warnings.
type KindSettings struct {
	*config.Policy
	AllWarnings []string
}

// Reference is an owner reference with what it leads to.
type Reference struct {
	metav1.OwnerReference
	From *object.Meta
	// Served is the resource that its apiVersion and kind name, and Owner the object that has its UID. Either may be nil.
	Served *object.Resource
	Owner  *object.Meta
}

// Fault says what is wrong with the reference. It is empty if nothing is.
func (r Reference) Fault() report.Reason {
	switch {
	case r.Owner != nil && !link.Legal(r.From, r.Owner), r.Served != nil && r.Served.Namespaced && r.From.Namespace == "":
		return report.IllegalReference
	case r.Owner == nil && r.Served == nil:
		return report.KindGone
	case r.Owner == nil:
		return report.OwnerGone
	case r.Served == nil || r.Served.GroupKind() != r.Owner.Resource.GroupKind() || r.Name != r.Owner.Name:
		return report.MalformedReference
	}
	return ""
}

func (c *Census) reference(r Reference) report.Finding {
	var message string
	fault := r.Fault()
	switch {
	case fault == report.IllegalReference && r.From.Namespace == "":
		message = fmt.Sprintf("it is cluster-scoped and references a namespaced %s, so Kubernetes never collects it", r.Kind)
	case fault == report.IllegalReference:
		message = fmt.Sprintf("it references a %s in another namespace, for which Kubernetes may delete it at any time", r.Kind)
	case fault == report.KindGone:
		message = fmt.Sprintf("it references a %s of %s, which the cluster does not serve, so Kubernetes never collects it", r.Kind, r.APIVersion)
	case fault == report.OwnerGone:
		message = fmt.Sprintf("the %s that it references has gone", r.Kind)
	case r.Served != nil:
		message = fmt.Sprintf("its reference has the UID of a %s, but names another object, so Kubernetes may delete it at any time", r.Owner.Resource.Kind)
	default:
		message = fmt.Sprintf("its reference says %s %s for a %s %s, so Kubernetes never collects it", r.APIVersion, r.Kind, r.Owner.Resource.APIVersion(), r.Owner.Resource.Kind)
	}
	f := c.leak(r.From, fault, message)
	// While its owner lives, or may, the object is no leak yet.
	if r.Owner != nil {
		f.Command = command(r.Owner, "sexton preview")
	} else if fault == report.IllegalReference && len(c.Unread) > 0 {
		f.Command = command(r.From, "get", "-o", "yaml")
	}
	return f
}

// leak is a finding with the object's age, and the command that deletes it.
func (c *Census) leak(m *object.Meta, reason report.Reason, message string) report.Finding {
	f := about(m, reason, message)
	f.Since, f.Command = m.Created, command(m, "delete")
	// Whatever a Namespace, a CRD or a volume holds goes with it.
	if c.Wanted[m.UID] || !config.Collectable(m.Resource.GroupKind()) {
		f.Command = command(m, "get", "-o", "yaml")
	}
	return f
}

// Scan lists what is wrong in a namespace or a cluster.
func Scan(c *Census) *report.Report {
	var findings []report.Finding
	for _, m := range c.Stuck {
		f := about(m, report.Stuck, "terminating for more than "+duration.HumanDuration(c.StuckAfter))
		if len(m.Finalizers) > 0 {
			f.Message += ", with finalizer " + strings.Join(m.Finalizers, ", ")
		}
		f.Command = command(m, "sexton why")
		findings = append(findings, f)
	}
	for _, r := range c.References {
		findings = append(findings, c.reference(r))
	}
	for _, m := range c.Unowned {
		findings = append(findings, c.leak(m, report.OwnerGone, "the owner that it is linked to has gone"))
	}
	for _, m := range c.Unkinded {
		findings = append(findings, c.leak(m, report.KindGone, "the CRD of the owner that it is linked to has gone"))
	}
	for _, m := range c.Uncovered {
		findings = append(findings, c.leak(m.Meta, report.NotCovered, "its "+m.Kind+" has gone, and "+v1alpha1.ExtraDependentsKey+" did not name "+m.Resource.Plural))
	}
	findings = slices.Concat(findings, c.brokenAPIs(), c.strays(), c.settings())

	where := "the cluster"
	if c.Namespace != "" {
		where = "namespace " + c.Namespace
	}
	r := c.report(nil, "", findings)
	r.Summary = fmt.Sprintf("Scanned %s in %s: %s.", count(c.Objects, "object"), where, count(len(r.Findings), "finding"))
	return r
}

func (c *Census) brokenAPIs() (findings []report.Finding) {
	for _, w := range c.Webhooks {
		f := about(&object.Meta{Resource: w.Configuration, Name: w.Object}, report.Reason(v1alpha1.BlockedDeadWebhook),
			fmt.Sprintf("webhook %s fails closed, and %s", w.Name, backendOf(w.Webhook)))
		f.Command = w.Fix
		findings = append(findings, f)
	}
	for _, api := range c.APIs {
		findings = append(findings, api.finding())
	}
	for _, r := range c.Unlisted {
		f := refused(r, "listing")
		f.Command = r.Fix
		findings = append(findings, f)
	}
	return findings
}

func (c *Census) strays() (findings []report.Finding) {
	for _, m := range c.Held {
		var why string
		name := v1alpha1.Finalizer
		if !m.HasFinalizer(name) {
			name = v1alpha1.NeededFinalizer
		}
		fix := removal(m, name)
		switch p := c.Policies.Kind(m.Resource.GroupKind()); {
		case c.Sexton == PresenceUnknown:
		case c.Sexton == Absent:
			why, fix = "Sexton is not installed", object.Kubectl("sexton", "uninstall")
		case p == nil:
			why = "it is not a custom resource"
		case c.Mode != v1alpha1.ModeEnforce || c.Policies.Mode(p, m.Namespace) < config.Misconfigured:
			why = c.notEnforced(m)
		}
		if why != "" {
			f := about(m, report.StrayFinalizer, "it has "+name+", but "+why)
			f.Command = fix
			findings = append(findings, f)
		}
	}
	return findings
}

func (c *Census) settings() (findings []report.Finding) {
	for _, kind := range c.Kinds {
		for _, problem := range kind.Problems() {
			findings = append(findings, fact(report.BadSettings, "CRD %s: %s", kind.Name(), problem))
		}
		for _, warning := range kind.AllWarnings {
			findings = append(findings, fact(report.SettingsWarning, "CRD %s: %s", kind.Name(), warning))
		}
	}
	namespaces := []string{c.Namespace}
	if c.Namespace == "" {
		namespaces = c.Policies.BadNamespaces()
	}
	for _, name := range namespaces {
		if problem := c.Policies.Namespace(name).Problem; problem != "" {
			findings = append(findings, fact(report.BadSettings, "Namespace %s: %s", name, problem))
		}
	}
	return findings
}
