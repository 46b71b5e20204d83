// Package blocker says why the API server refused a request, and what would get it through.
package blocker

import (
	"context"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cache"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

// The API server tells these causes apart only in words.
var (
	deadWebhookMessage = regexp.MustCompile(`^Internal error occurred: failed calling webhook "([^"]+)"`)
	deniedMessage      = regexp.MustCompile(`^admission webhook "([^"]+)" denied the request`)
	policyMessage      = regexp.MustCompile(`ValidatingAdmissionPolicy '([^']+)'`)
)

// confinement names the admission policy on Sexton's own account.
const confinement = "sexton"

// Diagnoser explains refusals.
type Diagnoser struct {
	clients  *cluster.Clients
	policies func() *policy.Set
	// self is the user whose requests are refused.
	self  string
	clock clock.PassiveClock

	webhooks *cache.Memo[string, []cluster.WebhookConfiguration]
	services *cache.Memo[types.NamespacedName, backend]
}

// New makes a Diagnoser.
func New(clients *cluster.Clients, policies func() *policy.Set, self string, clock clock.PassiveClock) *Diagnoser {
	return &Diagnoser{
		clients: clients, policies: policies, self: self, clock: clock,
		webhooks: cache.NewMemo[string, []cluster.WebhookConfiguration](clock),
		services: cache.NewMemo[types.NamespacedName, backend](clock),
	}
}

// Diagnosis says what stands behind an error.
type Diagnosis struct {
	// Err is the error, without what it repeated of the object.
	Err error
	// Blocker is nil if the error may pass by itself.
	Blocker *v1alpha1.Blocker
	// Webhooks are those that a DeadWebhook blocker may stand for: its name need not be unique.
	Webhooks []plan.Webhook
}

func (d *Diagnoser) diagnose(ctx context.Context, err error, verb string, m *object.Meta) Diagnosis {
	status, ok := cluster.StatusOf(err)
	if !ok || apierrors.IsConflict(err) && !deniedMessage.MatchString(status.Message) {
		return Diagnosis{}
	}
	blocked := func(reason v1alpha1.BlockedReason, name, fix string) Diagnosis {
		return Diagnosis{Blocker: &v1alpha1.Blocker{Reason: reason, Name: name, Message: status.Message, Fix: fix}}
	}
	resource := m.Resource.String()
	if match := deadWebhookMessage.FindStringSubmatch(status.Message); match != nil {
		webhooks := d.webhooksNamed(ctx, match[1], true)
		diagnosis := blocked(v1alpha1.BlockedDeadWebhook, match[1], webhookFix("delete", webhooks))
		diagnosis.Webhooks = webhooks
		return diagnosis
	}
	if match := deniedMessage.FindStringSubmatch(status.Message); match != nil {
		return blocked(v1alpha1.BlockedWebhookDenied, match[1], webhookFix("edit", d.webhooksNamed(ctx, match[1], false)))
	}
	if match := policyMessage.FindStringSubmatch(status.Message); match != nil && match[1] == confinement {
		// The policy binds nobody else, so a person can do what Sexton may not.
		return blocked(v1alpha1.BlockedConfined, confinement, m.Command(byHand(verb)))
	} else if match != nil {
		return blocked(v1alpha1.BlockedWebhookDenied, match[1], object.Kubectl("edit", "validatingadmissionpolicy", match[1]))
	}
	switch {
	case cluster.IsConversionFailure(err):
		return blocked(v1alpha1.BlockedConversionFailed, resource, object.Kubectl("edit", "crd", resource))
	case cluster.IsNamespaceGone(err):
		return Diagnosis{Blocker: plan.NamespaceGone(m.Namespace)}
	case apierrors.IsInvalid(err) && d.policies().Named(resource) != nil:
		return blocked(v1alpha1.BlockedValidationFailed, resource, object.Kubectl("edit", "crd", resource))
	case apierrors.IsInvalid(err):
		return blocked(v1alpha1.BlockedValidationFailed, resource, m.Command("edit"))
	case cluster.IsEscalation(err):
		return blocked(v1alpha1.BlockedForbidden, "escalate "+resource, m.Command("edit"))
	case apierrors.IsForbidden(err):
		role := "sexton-" + resource
		return blocked(v1alpha1.BlockedForbidden, verb+" "+resource,
			object.Kubectl("create", "clusterrole", role, "--verb=get,list,watch,patch,delete", "--resource="+resource)+" && "+
				object.Kubectl("create", "clusterrolebinding", role, "--clusterrole="+role, "--user="+d.self))
	}
	return Diagnosis{}
}

func byHand(verb string) string {
	if verb == "delete" {
		return verb
	}
	return "edit"
}

func webhookFix(verb string, webhooks []plan.Webhook) string {
	if len(webhooks) == 0 {
		return object.Kubectl("get", cluster.MutatingWebhooks.Plural+","+cluster.ValidatingWebhooks.Plural, "-o", "yaml")
	}
	w := webhooks[0]
	// Only an operator's leftover is safe to delete. Any other may come back, or be somebody's policy.
	if !w.ServiceMissing || !w.Leftover() {
		verb = "edit"
	}
	return object.Kubectl(verb, strings.ToLower(w.Configuration.Kind), w.Object)
}

// WebhookFix is the command that gets a dead webhook out of the way.
func WebhookFix(w plan.Webhook) string { return webhookFix("delete", []plan.Webhook{w}) }
