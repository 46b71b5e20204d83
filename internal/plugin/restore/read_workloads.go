package restore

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
	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/record"
)

// scalable are the workloads that a restore can stop.
var scalable = []*object.Resource{
	{Group: appsv1.GroupName, Version: "v1", Plural: "deployments", Kind: "Deployment", Namespaced: true},
	{Group: appsv1.GroupName, Version: "v1", Plural: "statefulsets", Kind: "StatefulSet", Namespaced: true},
}

// findOperator finds whatever would act on a restored owner. That includes the operators of finalizers that came
// off in time, which would provision the owner just the same.
func (r *restorer) findOperator(ctx context.Context) error {
	named := r.namedAccounts()
	allFound := len(named) > 0
	for _, account := range named {
		found, err := r.addAccount(ctx, account)
		if err != nil {
			return err
		}
		allFound = allFound && found
	}
	if allFound {
		return nil
	}

	// The operator may be back under another account.
	updaters, err := r.session.Updaters(ctx, r.owner)
	if err != nil {
		return fmt.Errorf("looking for the operator, which must not see the owner alive: %w", err)
	}
	for _, c := range updaters {
		if _, err := r.addAccount(ctx, c.Account); err != nil {
			return err
		}
	}
	return nil
}

// namedAccounts lists the accounts that the settings declare, and those that added the owner's finalizers.
func (r *restorer) namedAccounts() (accounts []config.Account) {
	if p := r.Policies.Kind(r.owner.Resource.GroupKind()); p != nil {
		accounts = slices.Clone(p.Operators)
	}
	recorded := config.Trim(r.owner.Resource, r.recorded)
	for _, source := range link.FinalizerSources(recorded) {
		account, err := config.ParseAccount(source.Account)
		if err == nil && !link.AddedByPipeline(recorded, source.Finalizer) {
			accounts = append(accounts, account)
		}
	}
	return accounts
}

// addAccount adds what runs as an account, and reports whether anything does.
func (r *restorer) addAccount(ctx context.Context, account config.Account) (bool, error) {
	if slices.Contains(r.accounts, account) {
		return true, nil
	}
	pods, err := r.podsOf(ctx, account)
	if err != nil {
		return false, err
	}
	workloads, selectors, err := r.workloadsOf(ctx, account)
	if err != nil || len(pods)+len(workloads) == 0 {
		return false, err
	}
	r.accounts = append(r.accounts, account)
	r.workloads = append(r.workloads, workloads...)
	for _, pod := range pods {
		selects := func(selector labels.Selector) bool { return selector.Matches(labels.Set(pod.Labels)) }
		if !slices.ContainsFunc(selectors, selects) && pod.DeletionTimestamp == nil {
			r.unstoppable = append(r.unstoppable, pod.Namespace+"/"+pod.Name)
		}
	}
	return true, nil
}

// podsOf lists the pods of an account that have not ended. A pod that is shutting down can still act.
func (r *restorer) podsOf(ctx context.Context, account config.Account) ([]corev1.Pod, error) {
	selector := fields.OneTermEqualSelector("spec.serviceAccountName", account.Name).String()
	pods := r.session.Clients.Kube.CoreV1().Pods(account.Namespace)
	list, err := pods.List(ctx, metav1.ListOptions{FieldSelector: selector})
	if err != nil {
		return nil, fmt.Errorf("looking for the pods of %s, which must not see the owner alive: %w", account, err)
	}
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	}), nil
}

// workloadsOf lists the workloads of an account that can be scaled, and the selectors of their pods.
func (r *restorer) workloadsOf(
	ctx context.Context, account config.Account,
) (workloads []record.Workload, selectors []labels.Selector, err error) {
	for _, resource := range scalable {
		err := r.session.EachWhole(ctx, resource, account.Namespace, func(whole *unstructured.Unstructured) error {
			var workload appsv1.Deployment // A StatefulSet has the same fields, as far as they are read here.
			if err := runtime.DefaultUnstructuredConverter.FromUnstructured(whole.Object, &workload); err != nil {
				return err
			}
			if cmp.Or(workload.Spec.Template.Spec.ServiceAccountName, "default") != account.Name {
				return nil
			}
			selector, err := metav1.LabelSelectorAsSelector(workload.Spec.Selector)
			if err != nil {
				return err
			}
			w := record.Workload{Meta: config.Trim(resource, whole), Replicas: *workload.Spec.Replicas}
			if w.Replicas == 0 { // Otherwise somebody has started the workload since any stop.
				w.Stopped = record.StopOf(workload.Annotations)
			}
			workloads = append(workloads, w)
			selectors = append(selectors, selector)
			return nil
		})
		if err != nil {
			return nil, nil, fmt.Errorf("looking for the %s of %s: %w", resource.Plural, account, err)
		}
	}
	return workloads, selectors, nil
}

// stillRunning names a pod of the operator that has not ended. It is empty if there is none.
func (r *restorer) stillRunning(ctx context.Context) (string, error) {
	for _, account := range r.accounts {
		workloads, _, err := r.workloadsOf(ctx, account)
		if err != nil {
			return "", err
		}
		for _, w := range workloads {
			if w.Replicas > 0 {
				return "", fmt.Errorf(
					"something has scaled %s up again, such as an autoscaler or a GitOps tool: suspend that first", w)
			}
		}
		pods, err := r.podsOf(ctx, account)
		if err != nil {
			return "", err
		}
		if len(pods) > 0 {
			return "pod " + pods[0].Namespace + "/" + pods[0].Name + " is still there", nil
		}
	}
	return "", nil
}

// operatorWebhooks finds the operator's own fail-closed webhooks for the owner, which stop answering when the
// operator stops. Anybody else's, and any policy engine's, must hold.
func (r *restorer) operatorWebhooks(ctx context.Context) (own []bypass.Webhook, err error) {
	configurations, err := r.session.Clients.WebhookConfigurations(ctx)
	if err != nil {
		return nil, fmt.Errorf("looking for the operator's webhooks: %w", err)
	}
	namesGroup := func(rule admissionv1.RuleWithOperations) bool {
		return slices.Contains(rule.APIGroups, r.owner.Resource.Group)
	}
	namespaces := sets.New[string]()
	for _, account := range r.accounts {
		namespaces.Insert(account.Namespace)
	}
	for _, configuration := range configurations {
		for _, hook := range configuration.Webhooks {
			failsOpen := hook.FailurePolicy != nil && *hook.FailurePolicy == admissionv1.Ignore
			if failsOpen || !slices.ContainsFunc(hook.Rules, namesGroup) {
				continue
			}
			w, _ := r.session.Reader.Diagnoser.Webhook(ctx, configuration, hook) // Its Service's state does not matter.
			service := hook.ClientConfig.Service
			besideOperator := service != nil && namespaces.Has(service.Namespace)
			if w.Leftover() || besideOperator && !config.PolicyEngine(w.Name, w.Object, w.Service) {
				own = append(own, w)
			}
		}
	}
	return own, nil
}
