package observe

import (
	"context"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
)

// Diagnosis says what stands behind an error.
type Diagnosis struct {
	// Blocker is nil if the error may pass by itself.
	Blocker *v1alpha1.Blocker
	// Webhooks are those that a DeadWebhook blocker may stand for: its name need not be unique.
	Webhooks []plan.Webhook
}

// Diagnose explains why a request about an object, or about all of its resource, failed.
func (o *Observer) Diagnose(ctx context.Context, err error, verb string, m *object.Meta) Diagnosis {
	status, ok := statusOf(err)
	if !ok || apierrors.IsConflict(err) && !deniedMessage.MatchString(status.Message) {
		return Diagnosis{}
	}
	blocked := func(reason v1alpha1.BlockedReason, name, fix string) Diagnosis {
		return Diagnosis{Blocker: &v1alpha1.Blocker{Reason: reason, Name: name, Message: status.Message, Fix: fix}}
	}
	resource := m.Resource.String()
	if match := deadWebhookMessage.FindStringSubmatch(status.Message); match != nil {
		webhooks := o.webhooksNamed(ctx, match[1], true)
		d := blocked(v1alpha1.BlockedDeadWebhook, match[1], webhookFix("delete", webhooks))
		d.Webhooks = webhooks
		return d
	}
	if match := deniedMessage.FindStringSubmatch(status.Message); match != nil {
		return blocked(v1alpha1.BlockedWebhookDenied, match[1], webhookFix("edit", o.webhooksNamed(ctx, match[1], false)))
	}
	if match := policyMessage.FindStringSubmatch(status.Message); match != nil {
		return blocked(v1alpha1.BlockedWebhookDenied, match[1], object.Kubectl("edit", "validatingadmissionpolicy", match[1]))
	}
	switch {
	case isConversionFailure(err):
		return blocked(v1alpha1.BlockedConversionFailed, resource, object.Kubectl("edit", "crd", resource))
	case isNamespaceGone(err):
		return Diagnosis{Blocker: plan.NamespaceGone(m.Namespace)}
	case apierrors.IsInvalid(err) && o.Policies().Named(resource) != nil:
		return blocked(v1alpha1.BlockedValidationFailed, resource, object.Kubectl("edit", "crd", resource))
	case apierrors.IsInvalid(err):
		return blocked(v1alpha1.BlockedValidationFailed, resource, m.Command("edit"))
	case IsEscalation(err):
		return blocked(v1alpha1.BlockedForbidden, "escalate "+resource, m.Command("edit"))
	case apierrors.IsForbidden(err):
		role := "sexton-" + resource
		return blocked(v1alpha1.BlockedForbidden, verb+" "+resource,
			object.Kubectl("create", "clusterrole", role, "--verb=get,list,watch,patch,delete", "--resource="+resource)+" && "+
				object.Kubectl("create", "clusterrolebinding", role, "--clusterrole="+role, "--user="+o.self))
	}
	return Diagnosis{}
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
