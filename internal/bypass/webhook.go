package bypass

import (
	"slices"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// NamespaceGone is the blocker of an object whose namespace was forced away.
func NamespaceGone(namespace string) *v1alpha1.Blocker {
	return &v1alpha1.Blocker{
		Reason:  v1alpha1.BlockedNamespaceGone,
		Name:    namespace,
		Message: "the namespace was removed with objects still in it, and they cannot be written until it exists again",
		Fix: object.Kubectl("create", "namespace", namespace) + " && " +
			object.Kubectl("label", "namespace", namespace, v1alpha1.ModeKey+"="+string(v1alpha1.ModeEnforce)),
	}
}

// WriteUndone is the blocker of a write that took something off, which a mutating webhook put back.
func WriteUndone(what string) *v1alpha1.Blocker {
	return &v1alpha1.Blocker{
		Reason:  v1alpha1.BlockedWriteUndone,
		Name:    what,
		Message: "a mutating webhook or policy puts it back in the write that takes it off",
		Fix:     object.Kubectl("get", "mutatingwebhookconfigurations"),
	}
}

// Webhook is an admission webhook that the API server failed to call.
type Webhook struct {
	// Configuration is the resource, and Object the name, of what holds it.
	Configuration *object.Resource
	Object, Name  string
	// Groups are the API groups that its rules name.
	Groups []string
	// Service names the one that it calls, if any. ServiceMissing is true if that does not exist.
	// UnreadySince is set while its Service has no ready endpoint.
	Service        string
	ServiceMissing bool
	UnreadySince   time.Time
}

func (w Webhook) String() string { return w.Configuration.Plural + "/" + w.Object + "/" + w.Name }

// Leftover reports whether a webhook can only be an operator's: its rules name one API group,
// and it is no policy engine's. Any other may be a policy, which must hold even while it is down.
func (w Webhook) Leftover() bool {
	return len(w.Groups) > 0 && w.Groups[0] != "*" && !config.PolicyEngine(w.Name, w.Object, w.Service) &&
		!slices.ContainsFunc(w.Groups, func(group string) bool { return group != w.Groups[0] })
}

// Bypassable reports whether Sexton may exempt its writes for a kind from a
// webhook. forced skips the wait for a Service's endpoints.
func (w Webhook) Bypassable(p *config.Policy, forced bool, now time.Time) bool {
	unready := !w.UnreadySince.IsZero() && (forced || now.Sub(w.UnreadySince) >= time.Duration(p.ReleaseAfterGone))
	return p.BypassDeadWebhooks && w.Leftover() && w.Groups[0] == p.Resource.Group && (w.ServiceMissing || unready)
}

const (
	// A webhook counts as dead for this long after it has refused a write.
	// A person's command reads everything again between two tries, which takes longer.
	deadFor        = 8 * time.Second
	deadForAPerson = time.Minute
	// exemptionLag is how long an exemption may outlast its time, while it is being removed.
	exemptionLag = 2 * time.Second
)

// DeadWebhook is one that has just refused a write to a resource.
type DeadWebhook struct {
	Webhook
	Resource *object.Resource
	Blocker  *v1alpha1.Blocker
	// Until is when an exemption from the webhook ends at the latest, since the webhook may be back by then.
	Until time.Time
}

func (w DeadWebhook) forgotten(now time.Time) bool { return now.After(w.Until.Add(exemptionLag)) }

// DeadWebhooks is what all writes know of dead webhooks. So one refused write
// serves a whole backlog, and a write that passes on another's exemption is recorded too.
type DeadWebhooks struct {
	known []DeadWebhook
	// Forced skips the wait for a Service's endpoints.
	Forced bool
}

// After adds the webhooks that refused a write to a resource, and forgets the old ones.
func (d DeadWebhooks) After(resource *object.Resource, outcome Outcome, now time.Time) DeadWebhooks {
	d.known = slices.DeleteFunc(slices.Clone(d.known), func(w DeadWebhook) bool { return w.forgotten(now) })
	until := now.Add(deadFor)
	if d.Forced {
		until = now.Add(deadForAPerson)
	}
	for _, webhook := range outcome.Webhooks {
		d.known = slices.DeleteFunc(d.known, func(w DeadWebhook) bool {
			return w.String() == webhook.String() && w.Resource.GroupKind() == resource.GroupKind()
		})
		d.known = append(d.known, DeadWebhook{webhook, resource, outcome.Blocker, until})
	}
	return d
}

// Bypassable lists the dead webhooks in the way of a write to a resource that a kind's settings let Sexton pass.
func (d DeadWebhooks) Bypassable(resource *object.Resource, p *config.Policy, now time.Time) []DeadWebhook {
	if p == nil {
		return nil
	}
	var found []DeadWebhook
	for _, w := range d.known {
		if w.Resource.GroupKind() == resource.GroupKind() && !w.forgotten(now) && w.Bypassable(p, d.Forced, now) {
			found = append(found, w)
		}
	}
	return found
}

// Transient reports whether a write that failed will probably go through in a moment.
func (d DeadWebhooks) Transient(outcome Outcome, p *config.Policy, now time.Time) bool {
	return outcome.Stale || slices.ContainsFunc(outcome.Webhooks, func(w Webhook) bool {
		return p != nil && w.Bypassable(p, d.Forced, now)
	})
}

// Outcome is how one write went.
type Outcome struct {
	// Err is nil if the write went through.
	Err error
	// Refused is true if the write certainly did not happen. A lost reply leaves that open.
	Refused bool
	// Stale is true if the object has changed since it was read.
	Stale bool
	// Absent is true if the object has gone.
	Absent bool
	// Blocker is set if something will keep refusing the write, and Webhooks if that is a dead webhook.
	Blocker  *v1alpha1.Blocker
	Webhooks []Webhook
	// LabelsUnchanged is true if the write went through except for an RBAC object's labels.
	LabelsUnchanged bool
}

// Failed reports whether the write has yet to be made.
func (o Outcome) Failed() bool { return o.Err != nil && !o.Absent }
