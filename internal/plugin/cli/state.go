package cli

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/protect"
)

// Presence is whether Sexton's controller is there to act.
type Presence int

// PresenceUnknown also stands for a controller whose settings could not be read.
const (
	PresenceUnknown Presence = iota
	Absent
	Down
	Present
)

// ClusterState is what every answer rests on.
type ClusterState struct {
	Now    time.Time
	Sexton Presence
	// SextonNamespace is the controller's own, and Mode its --mode.
	SextonNamespace string
	Mode            v1alpha1.Mode
	// Outage completes "its Deployment ..." with why Sexton is Down.
	Outage string
	// ConfigUnseen is true if the controller runs outside the cluster, with its --config if it has one.
	ConfigUnseen bool
	// HasRecordCRD is true if the Cleanup CRD is installed.
	HasRecordCRD bool
	// Policies are the settings as they are, with nothing assumed.
	Policies *config.Set
	// Unread says what could not be read.
	Unread []string

	// denied has the verbs that Sexton is known to lack on each resource, apart from the singlyGranted objects.
	denied        map[schema.GroupKind][]string
	singlyGranted sets.Set[types.UID]
}

// NewReport makes a report, with like findings merged. subject may be nil.
func (c *ClusterState) NewReport(subject *object.Meta, summary string, findings []report.Finding) *report.Report {
	r := &report.Report{Summary: summary, Findings: report.Merge(findings), Unread: c.Unread}
	if subject != nil {
		r.Subject = new(subject.Identity())
	}
	return r
}

// UnreadWarnings says what could not be read, for an answer that is no report.
func (c *ClusterState) UnreadWarnings() (warnings []string) {
	for _, unread := range c.Unread {
		warnings = append(warnings, "could not read "+unread)
	}
	return warnings
}

// Since words how long ago a time was.
func (c *ClusterState) Since(t time.Time) string { return duration.HumanDuration(max(0, c.Now.Sub(t))) }

// Enforces reports whether the settings let Sexton act on an object.
func (c *ClusterState) Enforces(m *object.Meta) bool { return c.WhyNotEnforced(m) == "" }

// WhyNotEnforced says why the settings do not let Sexton act on an object. It is empty if they do.
func (c *ClusterState) WhyNotEnforced(m *object.Meta) string {
	p := c.Policies.Kind(m.Resource.GroupKind())
	if p == nil {
		p = c.Policies.BuiltInPolicy(m, m.Finalizers, nil)
	}
	namespace := c.Policies.Namespace(m.Namespace)
	switch {
	case p.BuiltIn && m.Namespace == "":
		return v1alpha1.OperatorFinalizersKey + " holds only in a namespace"
	case len(p.Errors) > 0:
		return "the kind has bad settings (" + p.Errors[0].Error() + ")"
	case c.Mode != v1alpha1.ModeEnforce:
		return "Sexton runs with --mode=" + string(c.Mode)
	case p.Mode == config.Off:
		return "the kind is not opted in"
	case p.Mode != config.Enforce:
		return "the kind only audits"
	case namespace.Gone:
		return ""
	case namespace.Problem != "":
		return "the namespace has bad settings (" + namespace.Problem + ")"
	case namespace.Mode == config.Off:
		return "the namespace is not opted in"
	case namespace.Mode != config.Enforce:
		return "the namespace only audits"
	}
	return ""
}

// Inaction says why Sexton does nothing for an owner. idle is false if Sexton does act.
func (c *ClusterState) Inaction(owner *object.Meta) (why report.Finding, idle bool) {
	switch c.Sexton {
	case PresenceUnknown:
		return report.Factf(report.SettingsUnread,
			"what Sexton will do is not known, because its settings could not be read"), true
	case Absent:
		return report.Factf(report.NotInstalled, "Sexton is not installed, so it releases nothing by itself"), true
	case Down:
		return report.Factf(report.NotRunning,
			"Sexton does nothing for now: its Deployment in %s %s", c.SextonNamespace, c.Outage), true
	default:
		if cause := c.WhyNotEnforced(owner); cause != "" {
			return WillNotRelease(report.NotEnforced, cause), true
		}
		lack := c.Lack(owner.Resource, ToPatch)
		return WillNotRelease(report.NotAllowed, "it "+lack), lack != ""
	}
}

// AddOptInSteps adds what is missing for Sexton to enforce for an owner.
func (c *ClusterState) AddOptInSteps(steps *report.Steps, owner *object.Meta) {
	const enforce = v1alpha1.ModeKey + "=" + string(v1alpha1.ModeEnforce)
	if p := c.Policies.Kind(owner.Resource.GroupKind()); p.OptIn != v1alpha1.ModeEnforce {
		annotate := object.Kubectl("annotate", "--overwrite", "crd", p.Name(), enforce)
		steps.Add("Have Sexton enforce for the kind "+p.Resource.Kind, annotate)
	}
	excluded := slices.Contains(c.Policies.Excluded(), owner.Namespace)
	if c.Policies.Namespace(owner.Namespace).Mode != config.Enforce && !excluded {
		label := object.Kubectl("label", "--overwrite", "namespace", owner.Namespace, enforce)
		steps.Add("Have Sexton enforce in each namespace", label)
	}
}

// Pauses lists those on Namespaces and CRDs, each with the command that ends it.
func (c *ClusterState) Pauses() (findings []report.Finding) {
	add := func(on *object.Meta, message string, pause config.Pause, owner *object.Meta) {
		findings = append(findings, report.About(on, report.Paused, message).WithCommand(pause.ResumeCommand(owner)))
	}
	for _, p := range c.Policies.All() {
		switch {
		case !config.AsksForPause(p.Annotations):
		case p.Name() == config.RecordCRD:
			add(kube.CRDOf(p), "everything is paused", config.AllPaused, nil)
		default:
			anyOwner := &object.Meta{Resource: p.Resource}
			add(kube.CRDOf(p), "every owner of the kind is paused", config.KindPaused, anyOwner)
		}
	}
	for _, namespace := range c.Policies.Namespaces() {
		if namespace.Paused {
			inside := &object.Meta{Namespace: namespace.Name}
			add(protect.Identify(namespace), "every owner in it is paused", config.NamespacePaused, inside)
		}
	}
	return findings
}
