package registration

import (
	"context"
	"fmt"
	"strconv"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

// Configuration names one of Sexton's two webhook configurations. In a cluster, Helm owns that object.
type Configuration struct {
	Resource *object.Resource
	Name     string
	// URL is set outside a cluster. Only then does Sexton make the object, and point it there.
	URL string
}

// Register fills in the scopes of a webhook configuration, and reports whether it had anything to change.
func (c Configuration) Register(ctx context.Context, clients *kube.Clients, scopes map[string]Scope) (bool, error) {
	stored, err := c.getOrCreate(ctx, clients)
	if err != nil {
		return false, fmt.Errorf("%s %s: %w", c.Resource.Kind, c.Name, err)
	}

	patch := kube.PatchAt(stored.ResourceVersion)
	for i, hook := range stored.Webhooks {
		scope, ours := scopes[hook.Name]
		if !ours {
			continue
		}
		at := strconv.Itoa(i)
		if want, differs := scope.MergeInto(hook); differs {
			patch = patch.
				Set(append([]admissionv1.RuleWithOperations{}, want.Rules...), "webhooks", at, "rules").
				Set(want.NamespaceSelector, "webhooks", at, "namespaceSelector").
				Set(want.MatchConditions, "webhooks", at, "matchConditions")
		}
		if c.URL == "" {
			continue
		}
		if hook.ClientConfig.URL == nil {
			return false, fmt.Errorf("%s %s belongs to a Sexton in the cluster: uninstall that one first",
				c.Resource.Kind, c.Name)
		}
		if target := named(hook.Name).url(c.URL); target != *hook.ClientConfig.URL {
			patch = patch.Set(target, "webhooks", at, "clientConfig", "url")
		}
	}
	if onlyPrecondition := len(patch) == 1; onlyPrecondition {
		return false, nil
	}
	if err := clients.Patch(ctx, &object.Meta{Resource: c.Resource, Name: c.Name}, patch); err != nil {
		return false, fmt.Errorf("patching %s %s: %w", c.Resource.Kind, c.Name, err)
	}
	return true, nil
}

// getOrCreate creates the configuration only outside a cluster.
func (c Configuration) getOrCreate(ctx context.Context, clients *kube.Clients) (kube.WebhookConfiguration, error) {
	stored, err := clients.WebhookConfiguration(ctx, c.Resource, c.Name)
	if !apierrors.IsNotFound(err) {
		return stored, err
	}
	if c.URL == "" {
		return stored, fmt.Errorf("%w: apply the chart or the manifests of this version", err)
	}
	if err := c.create(ctx, clients); err != nil {
		return stored, err
	}
	return clients.WebhookConfiguration(ctx, c.Resource, c.Name)
}

func (c Configuration) create(ctx context.Context, clients *kube.Clients) error {
	client := clients.Kube.AdmissionregistrationV1()
	metadata := metav1.ObjectMeta{Name: c.Name}
	options := metav1.CreateOptions{FieldManager: v1alpha1.FieldManager}
	if c.Resource == kube.MutatingWebhooks {
		mutating := &admissionv1.MutatingWebhookConfiguration{ObjectMeta: metadata, Webhooks: MutatingWebhooks(c.URL)}
		_, err := client.MutatingWebhookConfigurations().Create(ctx, mutating, options)
		return err
	}
	validating := &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metadata, Webhooks: ValidatingWebhooks(c.URL)}
	_, err := client.ValidatingWebhookConfigurations().Create(ctx, validating, options)
	return err
}
