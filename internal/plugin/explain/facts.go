// Package explain turns what was gathered of a cluster into reports. It does no
// I/O, and takes every decision about a deletion from plan and link.
package explain

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/report"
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

// Background is what every answer rests on.
type Background struct {
	Now    time.Time
	Sexton Presence
	// SextonNamespace is the controller's own, and Mode its --mode.
	SextonNamespace string
	Mode            v1alpha1.Mode
	// ConfigUnseen is true if the controller runs outside the cluster, with its --config if it has one.
	ConfigUnseen bool
	// Records is true if the Cleanup CRD is installed.
	Records bool
	// Policies are the settings as they are, with nothing assumed.
	Policies *config.Set
	Unread   []string
}

// Refusal is what would refuse a write.
type Refusal struct {
	v1alpha1.Blocker
	// Webhooks are those that a dead one's name may stand for.
	Webhooks []bypass.Webhook
}

// bypassable reports whether Sexton gets its writes for a kind past the refusal, sooner or later.
func (r *Refusal) bypassable(p *config.Policy, now time.Time) bool {
	for _, w := range r.Webhooks {
		if !w.Bypassable(p, true, now) {
			return false
		}
	}
	return len(r.Webhooks) > 0
}

// Enforces reports whether the settings let Sexton act on an object of a custom kind.
func (b *Background) Enforces(m *object.Meta) bool { return b.notEnforced(m) == "" }

// notEnforced says why Sexton does not act on an object of a custom kind. It is empty if it does.
func (b *Background) notEnforced(m *object.Meta) string {
	p, namespace := b.Policies.Kind(m.Resource.GroupKind()), b.Policies.Namespace(m.Namespace)
	if p == nil {
		p = b.Policies.BuiltInPolicy(m, m.Finalizers, nil)
	}
	switch {
	case p.BuiltIn && m.Namespace == "":
		return v1alpha1.OperatorFinalizersKey + " holds only in a namespace"
	case len(p.Errors) > 0:
		return "the kind has bad settings (" + p.Errors[0].Error() + ")"
	case b.Mode != v1alpha1.ModeEnforce:
		return "the controller runs with --mode=" + string(b.Mode)
	case p.Mode == config.Off:
		return "the kind is not opted in"
	case p.Mode != config.Enforce:
		return "the kind only audits"
	case namespace.Problem != "" && !namespace.Gone:
		return "the namespace has bad settings (" + namespace.Problem + ")"
	case namespace.Mode == config.Off && !namespace.Gone:
		return "the namespace is not opted in"
	case namespace.Mode != config.Enforce && !namespace.Gone:
		return "the namespace only audits"
	}
	return ""
}

// inaction says why Sexton does nothing for an owner, if it does not.
func (b *Background) inaction(owner *object.Meta) (report.Finding, bool) {
	switch b.Sexton {
	case PresenceUnknown:
		return fact(report.SettingsUnread, "what Sexton will do is not known, because its settings could not be read"), true
	case Absent:
		return fact(report.NotInstalled, "Sexton is not installed, so it releases nothing by itself"), true
	case Down:
		return fact(report.NotRunning, "Sexton does nothing for now: its Deployment in %s has no ready pod", b.SextonNamespace), true
	case Present:
	}
	why := b.notEnforced(owner)
	return fact(report.NotEnforced, "Sexton will not release it: %s", why), why != ""
}

func fact(reason report.Reason, format string, args ...any) report.Finding {
	return report.Finding{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func about(m *object.Meta, reason report.Reason, message string, details ...report.Finding) report.Finding {
	return report.Finding{Reason: reason, Message: message, Objects: []v1alpha1.ObjectReference{m.Identity()}, Details: details}
}

// explained is a finding about an object, from the planner's or the linker's own words.
func explained(m *object.Meta, why object.Explanation) report.Finding {
	f := about(m, report.Reason(why.Reason), why.Message)
	f.Command = why.Fix
	return f
}

func (b *Background) report(subject *object.Meta, summary string, findings []report.Finding) *report.Report {
	r := &report.Report{Summary: summary, Findings: report.Merge(findings), Unread: b.Unread}
	if subject != nil {
		r.Subject = new(subject.Identity())
	}
	return r
}

func (b *Background) since(t time.Time) string { return duration.HumanDuration(max(0, b.Now.Sub(t))) }

// count is a number with its noun, which must have a regular plural.
func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// command is Meta.Command with the names that people use for a Namespace and a CRD.
func command(m *object.Meta, verb string, args ...string) string {
	if short, found := shortNames[m.Resource.String()]; found {
		m = &object.Meta{Resource: &object.Resource{Plural: short}, Name: m.Name}
	}
	return m.Command(verb, args...)
}

var shortNames = map[string]string{"namespaces": "namespace", "customresourcedefinitions.apiextensions.k8s.io": "crd"}
