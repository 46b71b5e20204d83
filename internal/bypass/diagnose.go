package bypass

import (
	"context"
	"regexp"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

// The API server tells these causes apart only in words.
var (
	deadWebhookMessage = regexp.MustCompile(`^Internal error occurred: failed calling webhook "([^"]+)"`)
	deniedMessage      = regexp.MustCompile(`^admission webhook "([^"]+)" denied the request`)
	policyMessage      = regexp.MustCompile(`ValidatingAdmissionPolicy '([^']+)'`)
)

// Confinement names the admission policy on Sexton's own account, and its binding.
const Confinement = "sexton"

// Diagnoser explains refusals.
type Diagnoser struct {
	clients  *kube.Clients
	policies func() *config.Set
	// self is the user whose requests are refused.
	self  string
	clock clock.PassiveClock

	webhooks *kube.TTLCache[string, []kube.WebhookConfiguration]
	services *kube.TTLCache[types.NamespacedName, backend]
}

// NewDiagnoser makes a Diagnoser.
func NewDiagnoser(
	clients *kube.Clients, policies func() *config.Set, self string, clock clock.PassiveClock,
) *Diagnoser {
	return &Diagnoser{
		clients:  clients,
		policies: policies,
		self:     self,
		clock:    clock,
		webhooks: kube.NewTTLCache[string, []kube.WebhookConfiguration](clock),
		services: kube.NewTTLCache[types.NamespacedName, backend](clock),
	}
}

// Diagnosis says what stands behind an error.
type Diagnosis struct {
	// Err is the error, without what it repeated of the object.
	Err error
	// Blocker is nil if the error may pass by itself.
	Blocker *v1alpha1.Blocker
	// Webhooks are those that a DeadWebhook blocker may stand for: its name need not be unique.
	Webhooks []Webhook
}

func (d *Diagnoser) diagnose(ctx context.Context, err error, verb string, m *object.Meta) Diagnosis {
	status, ok := kube.StatusOf(err)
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
		webhooks := d.webhooksNamed(ctx, match[1], false)
		return blocked(v1alpha1.BlockedWebhookDenied, match[1], webhookFix("edit", webhooks))
	}
	if match := policyMessage.FindStringSubmatch(status.Message); match != nil {
		name := match[1]
		if name == Confinement {
			// The policy binds nobody else, so a person can do what Sexton may not.
			return blocked(v1alpha1.BlockedConfined, name, m.Command(byHand(verb)))
		}
		return blocked(v1alpha1.BlockedWebhookDenied, name, object.Kubectl("edit", "validatingadmissionpolicy", name))
	}
	switch {
	case kube.IsConversionFailure(err):
		return blocked(v1alpha1.BlockedConversionFailed, resource, object.Kubectl("edit", "crd", resource))
	case kube.IsNamespaceGone(err):
		return Diagnosis{Blocker: NamespaceGone(m.Namespace)}
	case apierrors.IsInvalid(err) && d.policies().Named(resource) != nil:
		return blocked(v1alpha1.BlockedValidationFailed, resource, object.Kubectl("edit", "crd", resource))
	case apierrors.IsInvalid(err):
		return blocked(v1alpha1.BlockedValidationFailed, resource, m.Command("edit"))
	case kube.IsEscalation(err):
		return blocked(v1alpha1.BlockedForbidden, "escalate "+resource, m.Command("edit"))
	case apierrors.IsForbidden(err):
		return blocked(v1alpha1.BlockedForbidden, verb+" "+resource, d.grantCommand(resource))
	}
	return Diagnosis{}
}

// grantCommand gives the refused user the rights that Sexton needs to a resource.
func (d *Diagnoser) grantCommand(resource string) string {
	name := "sexton-" + resource
	role := object.Kubectl("create", "clusterrole", name, "--verb=get,list,watch,patch,delete", "--resource="+resource)
	binding := object.Kubectl("create", "clusterrolebinding", name, "--clusterrole="+name, "--user="+d.self)
	return role + " && " + binding
}

func byHand(verb string) string {
	if verb == "delete" {
		return verb
	}
	return "edit"
}

func webhookFix(verb string, webhooks []Webhook) string {
	if len(webhooks) == 0 {
		return object.Kubectl("get", kube.MutatingWebhooks.Plural+","+kube.ValidatingWebhooks.Plural, "-o", "yaml")
	}
	w := webhooks[0]
	// Only an operator's leftover is safe to delete. Any other may come back, or be somebody's policy.
	if !w.ServiceMissing || !w.Leftover() {
		verb = "edit"
	}
	return object.Kubectl(verb, strings.ToLower(w.Configuration.Kind), w.Object)
}

// WebhookFix is the command that gets a dead webhook out of the way.
func WebhookFix(w Webhook) string { return webhookFix("delete", []Webhook{w}) }

// webhooksNamed is best effort: a webhook that cannot be looked up is reported, and not bypassed.
func (d *Diagnoser) webhooksNamed(ctx context.Context, name string, onlyFailClosed bool) []Webhook {
	configurations, _ := d.webhooks.Get(ctx, "", kube.Moment, d.clients.WebhookConfigurations)
	var found []Webhook
	for _, configuration := range configurations {
		for _, hook := range configuration.Webhooks {
			failsOpen := hook.FailurePolicy != nil && *hook.FailurePolicy == admissionv1.Ignore
			if hook.Name != name || onlyFailClosed && failsOpen {
				continue
			}
			w, _ := d.Webhook(ctx, configuration, hook)
			found = append(found, w)
		}
	}
	return found
}

// Webhook describes one webhook of a configuration, with the state of its Service.
func (d *Diagnoser) Webhook(
	ctx context.Context, configuration kube.WebhookConfiguration, hook admissionv1.ValidatingWebhook,
) (Webhook, error) {
	w := Webhook{Configuration: configuration.Resource, Object: configuration.Name, Name: hook.Name}
	for _, rule := range hook.Rules {
		w.Groups = append(w.Groups, rule.APIGroups...)
	}
	service := hook.ClientConfig.Service
	if service == nil {
		return w, nil
	}
	b, err := d.backend(ctx, types.NamespacedName{Namespace: service.Namespace, Name: service.Name})
	w.Service = service.Name
	w.ServiceMissing = b.missing
	w.UnreadySince = b.unreadySince
	return w, err
}

// backend is the state of a webhook's Service.
type backend struct {
	missing              bool
	unreadySince, looked time.Time
}

func (d *Diagnoser) backend(ctx context.Context, at types.NamespacedName) (backend, error) {
	before, _ := d.services.Last(at)
	return d.services.Get(ctx, at, kube.Moment, func(ctx context.Context) (backend, error) {
		service, err := d.clients.Kube.CoreV1().Services(at.Namespace).Get(ctx, at.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return backend{missing: true}, nil
		}
		if err != nil || service.Spec.Type == corev1.ServiceTypeExternalName {
			return backend{}, err
		}
		all, err := d.clients.Kube.DiscoveryV1().EndpointSlices(at.Namespace).List(ctx, metav1.ListOptions{
			LabelSelector: labels.Set{discoveryv1.LabelServiceName: at.Name}.String(),
		})
		if err != nil {
			return backend{}, err
		}
		for _, slice := range all.Items {
			for _, endpoint := range slice.Endpoints {
				if ready := endpoint.Conditions.Ready; ready == nil || *ready {
					return backend{}, nil
				}
			}
		}
		// A blocked write is tried every minute. In any longer gap, the Service may have been well.
		const longestGap = 90 * time.Second
		now := d.clock.Now()
		if now.Sub(before.looked) > longestGap {
			return backend{unreadySince: now, looked: now}, nil
		}
		return backend{unreadySince: before.unreadySince, looked: now}, nil
	})
}
