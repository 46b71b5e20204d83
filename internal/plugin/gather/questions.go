package gather

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
)

// These are the questions that only a person asks. The controller learns the same from its writes.

var dryRun = []string{metav1.DryRunAll}

// tryRelease returns the error with which the API server would refuse to take a finalizer off. It changes nothing.
func (s *Session) tryRelease(ctx context.Context, m *object.Meta, finalizer string) error {
	patch, err := json.Marshal(map[string]object.Edit{"metadata": {Finalizers: new(m.FinalizersWithout(finalizer))}})
	if err != nil {
		return err
	}
	_, err = s.Clients.Objects(m.Resource, m.Namespace).Patch(ctx, m.Name, types.MergePatchType, patch,
		metav1.PatchOptions{DryRun: dryRun, FieldManager: v1alpha1.FieldManager})
	return err
}

// tryDelete returns the error with which the API server would refuse to delete an object. It changes nothing.
func (s *Session) tryDelete(ctx context.Context, m *object.Meta) error {
	return s.Clients.Objects(m.Resource, m.Namespace).Delete(ctx, m.Name, metav1.DeleteOptions{DryRun: dryRun})
}

// tryVersions returns the error with which an object cannot be converted to
// another version. Kubernetes' own controllers need not use the stored one.
func (s *Session) tryVersions(ctx context.Context, m *object.Meta, p *config.Policy) error {
	for _, version := range p.Served {
		if other := *m.Resource; other.Version != version {
			other.Version = version
			if _, err := s.Clients.Objects(&other, m.Namespace).Get(ctx, m.Name, metav1.GetOptions{}); kube.IsConversionFailure(err) {
				return err
			}
		}
	}
	return nil
}

var apiServices = &object.Resource{Group: "apiregistration.k8s.io", Version: "v1", Plural: "apiservices", Kind: "APIService"}

// apiFailures returns the message of each APIService that does not answer.
func (s *Session) apiFailures(ctx context.Context) (map[*object.Meta]string, error) {
	unavailable := map[*object.Meta]string{}
	_, err := kube.SourceOf(s.Clients.Dynamic.Resource(apiServices.GVR()), metav1.ListOptions{}).Each(ctx, func(obj runtime.Object) error {
		var service struct {
			Status struct {
				Conditions []metav1.Condition `json:"conditions"`
			} `json:"status"`
		}
		whole, _ := obj.(*unstructured.Unstructured)
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(whole.Object, &service); err != nil {
			return err
		}
		for _, condition := range service.Status.Conditions {
			if condition.Type == "Available" && condition.Status != metav1.ConditionTrue {
				unavailable[config.Trim(apiServices, whole)] = condition.Message
			}
		}
		return nil
	})
	return unavailable, err
}

// deadWebhooks lists the fail-closed webhooks whose Service is missing or has no ready endpoint.
func (s *Session) deadWebhooks(ctx context.Context) ([]bypass.Webhook, error) {
	configurations, err := s.Clients.WebhookConfigurations(ctx)
	var dead []bypass.Webhook
	for _, configuration := range configurations {
		for _, hook := range configuration.Webhooks {
			if hook.FailurePolicy != nil && *hook.FailurePolicy == admissionv1.Ignore {
				continue
			}
			if w, failure := s.Reader.Diagnoser.Webhook(ctx, configuration, hook); failure != nil {
				err = failure
			} else if w.ServiceMissing || !w.UnreadySince.IsZero() {
				dead = append(dead, w)
			}
		}
	}
	return dead, err
}

// served returns the resource by which the garbage collector would look up an
// owner of this apiVersion and kind. It returns nil if there is none.
func (s *Session) served(apiVersion, kind string) (*object.Resource, error) {
	version, err := schema.ParseGroupVersion(apiVersion)
	if err != nil || !object.ValidName(version.Version) || version.Group != "" && !object.ValidName(version.Group) {
		return nil, nil // Nothing is served under a malformed name.
	}
	list, err := s.Clients.Kube.Discovery().ServerResourcesForGroupVersion(apiVersion)
	if apierrors.IsNotFound(err) {
		return nil, nil // Absence is an answer.
	} else if err != nil {
		return nil, fmt.Errorf("discovering %s: %w", apiVersion, err)
	}
	// A subresource has the same kind, and a slash in its name.
	i := slices.IndexFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Kind == kind && object.ValidName(r.Name) })
	if i < 0 {
		return nil, nil // Absence is an answer.
	}
	r := list.APIResources[i]
	return &object.Resource{Group: version.Group, Version: version.Version, Plural: r.Name, Kind: kind, Namespaced: r.Namespaced}, nil
}

// updaters inspects every ServiceAccount whose own role names an owner's kind, and that may update it.
func (s *Session) updaters(ctx context.Context, owner *object.Meta) ([]operator.Candidate, error) {
	const maxAge = time.Minute
	accounts, err := s.Reader.Operators.Granted(ctx, owner, maxAge)
	var candidates []operator.Candidate
	for _, account := range accounts {
		if c := s.Reader.Operators.Inspect(ctx, operator.Candidate{Account: account}, owner, kube.Cached, maxAge); c.MayUpdate || c.Failure != "" {
			candidates = append(candidates, c)
		}
	}
	return candidates, err
}
