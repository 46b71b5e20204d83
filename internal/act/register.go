package act

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/scope"
)

// Register fills in the scopes of Sexton's webhook configuration. In a cluster
// Helm owns that object. Only with a url does Sexton make it and point it there.
// It reports whether it had anything to change.
func (a *Actor) Register(ctx context.Context, name, url string, scopes map[string]scope.Scope) (bool, error) {
	client := a.clients.Kube.AdmissionregistrationV1().MutatingWebhookConfigurations()
	configuration, err := client.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) && url != "" {
		configuration = &admissionv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: name}, Webhooks: scope.Configuration(url)}
		configuration, err = client.Create(ctx, configuration, metav1.CreateOptions{FieldManager: v1alpha1.FieldManager})
	}
	if err != nil {
		return false, fmt.Errorf("MutatingWebhookConfiguration %s: %w", name, err)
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
			return false, fmt.Errorf("MutatingWebhookConfiguration %s belongs to a Sexton in the cluster: uninstall that one first", name)
		}
		own := scope.Configuration(url)
		if target := own[slices.IndexFunc(own, func(w admissionv1.MutatingWebhook) bool { return w.Name == hook.Name })].ClientConfig.URL; *target != *hook.ClientConfig.URL {
			patch = patch.Set(target, "webhooks", at, "clientConfig", "url")
		}
	}
	if len(patch) == 1 {
		return false, nil
	}
	return true, a.patchWebhooks(ctx, cluster.MutatingWebhooks, name, patch)
}
