package kube

import (
	"context"
	"encoding/json"
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"sexton.dev/sexton/internal/object"
)

// WebhookConfiguration is a mutating or a validating one: the fields that Sexton reads are the same in both.
type WebhookConfiguration struct {
	admissionv1.ValidatingWebhookConfiguration
	Resource *object.Resource `json:"-"`
}

// WebhookConfiguration reads one of either sort.
func (c *Clients) WebhookConfiguration(ctx context.Context, resource *object.Resource, name string) (WebhookConfiguration, error) {
	found := WebhookConfiguration{Resource: resource}
	whole, err := c.Dynamic.Resource(resource.GVR()).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return found, err
	}
	err = runtime.DefaultUnstructuredConverter.FromUnstructured(whole.Object, &found.ValidatingWebhookConfiguration)
	return found, err
}

// WebhookConfigurations lists those of both sorts.
func (c *Clients) WebhookConfigurations(ctx context.Context) ([]WebhookConfiguration, error) {
	var all []WebhookConfiguration
	for _, resource := range []*object.Resource{MutatingWebhooks, ValidatingWebhooks} {
		raw, err := c.Kube.AdmissionregistrationV1().RESTClient().Get().
			Resource(resource.Plural).SetHeader("Accept", runtime.ContentTypeJSON).Do(ctx).Raw()
		if err != nil {
			return nil, fmt.Errorf("listing %s: %w", resource.Plural, err)
		}
		var list struct {
			Items []WebhookConfiguration `json:"items"`
		}
		if err := json.Unmarshal(raw, &list); err != nil {
			return nil, fmt.Errorf("decoding %s: %w", resource.Plural, err)
		}
		for _, item := range list.Items {
			item.Resource = resource
			all = append(all, item)
		}
	}
	return all, nil
}
