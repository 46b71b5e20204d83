package gather

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/explain"
	"sexton.dev/sexton/internal/record"
)

// scalable are the workloads that a restore can stop.
var scalable = []*object.Resource{
	{Group: appsv1.GroupName, Version: "v1", Plural: "deployments", Kind: "Deployment", Namespaced: true},
	{Group: appsv1.GroupName, Version: "v1", Plural: "statefulsets", Kind: "StatefulSet", Namespaced: true},
}

// FindOperator finds whatever would act on a restored owner. That includes the operators of finalizers that
// came off in time, which would provision it just the same.
func (s *Session) FindOperator(ctx context.Context, r *explain.Restore) error {
	var named []config.Account
	if p := s.policies.Kind(r.Owner.Resource.GroupKind()); p != nil {
		named = slices.Clone(p.Operators)
	}
	recorded := config.Trim(r.Owner.Resource, r.Recorded)
	for _, note := range link.FinalizerSources(recorded) {
		if account, err := config.ParseAccount(note.Account); err == nil && !link.AddedByPipeline(recorded, note.Finalizer) {
			named = append(named, account)
		}
	}
	allFound := len(named) > 0
	for _, account := range named {
		found, err := s.addAccount(ctx, r, account)
		if err != nil {
			return err
		}
		allFound = allFound && found
	}
	if allFound {
		return nil
	}

	// The operator may be back under another account.
	updaters, err := s.updaters(ctx, r.Owner)
	if err != nil {
		return fmt.Errorf("looking for the operator, which must not see the owner alive: %w", err)
	}
	for _, c := range updaters {
		if c.Account == (config.Account{Namespace: s.controller.Namespace, Name: InstallationName}) {
			continue
		}
		if _, err := s.addAccount(ctx, r, c.Account); err != nil {
			return err
		}
	}
	return nil
}

// addAccount adds what runs as an account, and reports whether anything does.
func (s *Session) addAccount(ctx context.Context, r *explain.Restore, account config.Account) (bool, error) {
	if slices.Contains(r.Accounts, account) {
		return true, nil
	}
	pods, err := s.PodsOf(ctx, account)
	if err != nil {
		return false, err
	}
	workloads, selectors, err := s.WorkloadsOf(ctx, account)
	if err != nil || len(pods)+len(workloads) == 0 {
		return false, err
	}
	r.Accounts = append(r.Accounts, account)
	r.Workloads = append(r.Workloads, workloads...)
	for _, pod := range pods {
		selected := slices.ContainsFunc(selectors, func(s labels.Selector) bool { return s.Matches(labels.Set(pod.Labels)) })
		if !selected && pod.DeletionTimestamp == nil {
			r.Unstoppable = append(r.Unstoppable, pod.Namespace+"/"+pod.Name)
		}
	}
	return true, nil
}

// PodsOf lists the pods of an account that have not ended. One that is shutting down can still act.
func (s *Session) PodsOf(ctx context.Context, account config.Account) ([]corev1.Pod, error) {
	using := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.serviceAccountName", account.Name).String()}
	pods, err := s.Clients.Kube.CoreV1().Pods(account.Namespace).List(ctx, using)
	if err != nil {
		return nil, fmt.Errorf("looking for the pods of %s, which must not see the owner alive: %w", account, err)
	}
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	}), nil
}

// WorkloadsOf lists the workloads of an account that can be scaled, and the selectors of their pods.
func (s *Session) WorkloadsOf(ctx context.Context, account config.Account) ([]record.Workload, []labels.Selector, error) {
	var workloads []record.Workload
	var selectors []labels.Selector
	for _, resource := range scalable {
		objects := s.Clients.Dynamic.Resource(resource.GVR()).Namespace(account.Namespace)
		_, err := kube.SourceOf(objects, metav1.ListOptions{}).Each(ctx, func(obj runtime.Object) error {
			whole, _ := obj.(*unstructured.Unstructured)
			var workload appsv1.Deployment // A StatefulSet has the same fields, as far as they are read here.
			if err := runtime.DefaultUnstructuredConverter.FromUnstructured(whole.Object, &workload); err != nil {
				return err
			}
			if cmp.Or(workload.Spec.Template.Spec.ServiceAccountName, "default") != account.Name {
				return nil
			}
			selector, err := metav1.LabelSelectorAsSelector(workload.Spec.Selector)
			selectors = append(selectors, selector)
			w := record.Workload{Meta: config.Trim(resource, whole), Replicas: *workload.Spec.Replicas}
			if w.Replicas == 0 { // Otherwise somebody has started it since.
				w.Stopped = record.StopOf(workload.Annotations)
			}
			workloads = append(workloads, w)
			return err
		})
		if err != nil {
			return nil, nil, fmt.Errorf("looking for the %s of %s: %w", resource.Plural, account, err)
		}
	}
	return workloads, selectors, nil
}

// findWebhooks finds the operator's own fail-closed webhooks for the owner, which stop answering with it.
// Anybody else's, and any policy engine's, must hold.
func (s *Session) findWebhooks(ctx context.Context, r *explain.Restore) error {
	configurations, err := s.Clients.WebhookConfigurations(ctx)
	if err != nil {
		return fmt.Errorf("looking for the operator's webhooks: %w", err)
	}
	for _, configuration := range configurations {
		for _, hook := range configuration.Webhooks {
			failsOpen := hook.FailurePolicy != nil && *hook.FailurePolicy == admissionv1.Ignore
			if failsOpen || !slices.ContainsFunc(hook.Rules, func(rule admissionv1.RuleWithOperations) bool {
				return slices.Contains(rule.APIGroups, r.Owner.Resource.Group)
			}) {
				continue
			}
			w, _ := s.Reader.Diagnoser.Webhook(ctx, configuration, hook) // The state of its Service does not matter.
			service := hook.ClientConfig.Service
			beside := service != nil && slices.ContainsFunc(r.Accounts, func(a config.Account) bool { return a.Namespace == service.Namespace })
			if w.Leftover() || beside && !config.PolicyEngine(w.Name, w.Object, w.Service) {
				r.Webhooks = append(r.Webhooks, w)
			}
		}
	}
	return nil
}
