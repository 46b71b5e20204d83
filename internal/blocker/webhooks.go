package blocker

import (
	"context"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/internal/cache"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/plan"
)

// webhooksNamed is best effort: a webhook that cannot be looked up is reported, and not bypassed.
func (d *Diagnoser) webhooksNamed(ctx context.Context, name string, withBackend bool) []plan.Webhook {
	configurations, _ := d.webhooks.Get(ctx, "", cache.Moment, d.clients.WebhookConfigurations)
	var found []plan.Webhook
	for _, configuration := range configurations {
		for _, hook := range configuration.Webhooks {
			if hook.Name != name || withBackend && hook.FailurePolicy != nil && *hook.FailurePolicy == admissionv1.Ignore {
				continue
			}
			w, _ := d.Webhook(ctx, configuration, hook)
			found = append(found, w)
		}
	}
	return found
}

// Webhook describes one webhook of a configuration, with the state of its Service.
func (d *Diagnoser) Webhook(ctx context.Context, configuration cluster.WebhookConfiguration, hook admissionv1.ValidatingWebhook) (plan.Webhook, error) {
	w := plan.Webhook{Configuration: configuration.Resource, Object: configuration.Name, Name: hook.Name}
	for _, rule := range hook.Rules {
		w.Groups = append(w.Groups, rule.APIGroups...)
	}
	if hook.ClientConfig.Service == nil {
		return w, nil
	}
	b, err := d.backend(ctx, types.NamespacedName{Namespace: hook.ClientConfig.Service.Namespace, Name: hook.ClientConfig.Service.Name})
	w.Service, w.ServiceMissing, w.UnreadySince = hook.ClientConfig.Service.Name, b.missing, b.unreadySince
	return w, err
}

// backend is the state of a webhook's Service.
type backend struct {
	missing              bool
	unreadySince, looked time.Time
}

func (d *Diagnoser) backend(ctx context.Context, at types.NamespacedName) (backend, error) {
	before, _ := d.services.Last(at)
	return d.services.Get(ctx, at, cache.Moment, func(ctx context.Context) (backend, error) {
		service, err := d.clients.Kube.CoreV1().Services(at.Namespace).Get(ctx, at.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return backend{missing: true}, nil
		} else if err != nil || service.Spec.Type == corev1.ServiceTypeExternalName {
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
