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

// Leftover reports whether a webhook can only be an operator's: its rules name one API
// group, and it is no policy engine's. Any other may be a policy, which must hold even while it is down.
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
