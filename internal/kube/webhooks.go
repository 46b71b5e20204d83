package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// WebhookConfiguration is a mutating or a validating one: the fields that Sexton reads are the same in both.
type WebhookConfiguration struct {
	admissionv1.ValidatingWebhookConfiguration
	Resource *object.Resource `json:"-"`
}

// WebhookConfiguration reads one of either sort.
func (c *Clients) WebhookConfiguration(
	ctx context.Context, resource *object.Resource, name string,
) (WebhookConfiguration, error) {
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

// CELString is text as a CEL literal. Every escape that Go writes for valid UTF-8 means the same in CEL.
func CELString(text string) string { return strconv.QuoteToASCII(strings.ToValidUTF8(text, "\uFFFD")) }

// CELList is texts as a CEL list.
func CELList(texts []string) string {
	literals := make([]string, len(texts))
	for i, text := range texts {
		literals[i] = CELString(text)
	}
	return "[" + strings.Join(literals, ", ") + "]"
}

// CELOwnWrite is a match condition's term for the writes that Sexton makes as
// a user. The user alone would not do, because outside a cluster Sexton
// shares it with a person. A delete has no field manager.
func CELOwnWrite(username string) string {
	return "(request.userInfo.username == " + CELString(username) +
		` && (request.operation == "DELETE" || has(request.options.fieldManager) && request.options.fieldManager in ` +
		CELList([]string{v1alpha1.FieldManager, object.ReferenceOnlyManager}) + "))"
}
