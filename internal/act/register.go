package act

import (
	"context"
	"fmt"
	"strconv"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/scope"
)

// Register fills in the scopes of one of Sexton's two webhook configurations. In a
// cluster Helm owns that object. Only with a url does Sexton make it and point it there.
// It reports whether it had anything to change.
func (a *Actor) Register(ctx context.Context, resource *object.Resource, name, url string, scopes map[string]scope.Scope) (bool, error) {
	configuration, err := a.clients.WebhookConfiguration(ctx, resource, name)
	if apierrors.IsNotFound(err) && url != "" {
		if err = a.createWebhooks(ctx, resource, name, url); err == nil {
			configuration, err = a.clients.WebhookConfiguration(ctx, resource, name)
		}
	}
	if err != nil {
		return false, fmt.Errorf("%s %s: %w", resource.Kind, name, err)
	}

	patch := cluster.PatchAt(configuration.ResourceVersion)
	for i, hook := range configuration.Webhooks {
		want, ours := scopes[hook.Name]
		at := strconv.Itoa(i)
		if !ours {
			continue
		}
		if want, differs := want.Over(hook); differs {
			patch = patch.Set(append([]admissionv1.RuleWithOperations{}, want.Rules...), "webhooks", at, "rules").
				Set(want.NamespaceSelector, "webhooks", at, "namespaceSelector").
				Set(want.MatchConditions, "webhooks", at, "matchConditions")
		}
		if url == "" {
			continue
		}
		if hook.ClientConfig.URL == nil {
			return false, fmt.Errorf("%s %s belongs to a Sexton in the cluster: uninstall that one first", resource.Kind, name)
		}
		if target := scope.Named(hook.Name).URL(url); target != *hook.ClientConfig.URL {
			patch = patch.Set(target, "webhooks", at, "clientConfig", "url")
		}
	}
	if len(patch) == 1 {
		return false, nil
	}
	return true, a.patchWebhooks(ctx, resource, name, patch)
}

func (a *Actor) createWebhooks(ctx context.Context, resource *object.Resource, name, url string) (err error) {
	client := a.clients.Kube.AdmissionregistrationV1()
	metadata, options := metav1.ObjectMeta{Name: name}, metav1.CreateOptions{FieldManager: v1alpha1.FieldManager}
	if resource == cluster.MutatingWebhooks {
		configuration := &admissionv1.MutatingWebhookConfiguration{ObjectMeta: metadata, Webhooks: scope.Configuration(url)}
		_, err = client.MutatingWebhookConfigurations().Create(ctx, configuration, options)
		return err
	}
	configuration := &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metadata, Webhooks: scope.ValidatingConfiguration(url)}
	_, err = client.ValidatingWebhookConfigurations().Create(ctx, configuration, options)
	return err
}
