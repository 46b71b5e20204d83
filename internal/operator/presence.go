package operator

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
)

// presence is what there is of a ServiceAccount in the cluster.
type presence struct {
	exists    bool
	pods      []Pod
	workloads []string
}

func exists(ctx context.Context, clients *kube.Clients, account config.Account) (bool, error) {
	_, err := clients.Kube.CoreV1().ServiceAccounts(account.Namespace).Get(ctx, account.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

func (f *Finder) presence(ctx context.Context, account config.Account, maxAge time.Duration) (presence, error) {
	accountExists, err := exists(ctx, f.clients, account)
	if err != nil {
		return presence{}, err
	}
	var pods []Pod
	if err := f.eachPod(ctx, account, func(pod *corev1.Pod) { pods = append(pods, podOf(pod)) }); err != nil {
		return presence{}, err
	}
	found := presence{exists: accountExists, pods: pods}
	if !accountExists || slices.ContainsFunc(pods, func(p Pod) bool { return p.Ready && p.StopsBy.IsZero() }) {
		return found, nil
	}
	list := func(ctx context.Context) (map[string][]string, error) { return f.listWorkloads(ctx, account.Namespace) }
	workloads, err := f.workloads.Get(ctx, account.Namespace, maxAge, list)
	found.workloads = workloads[account.Name]
	return found, err
}

// eachPod visits an account's pods that have not ended.
func (f *Finder) eachPod(ctx context.Context, account config.Account, visit func(*corev1.Pod)) error {
	selector := fields.OneTermEqualSelector("spec.serviceAccountName", account.Name)
	options := metav1.ListOptions{FieldSelector: selector.String()}
	source := kube.SourceOf(f.clients.Kube.CoreV1().Pods(account.Namespace), options)
	_, err := source.Each(ctx, func(obj runtime.Object) error {
		pod, ok := obj.(*corev1.Pod)
		if ok && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
			visit(pod)
		}
		return nil
	})
	return err
}

func podOf(pod *corev1.Pod) Pod {
	p := Pod{Name: pod.Name}
	if pod.DeletionTimestamp != nil {
		p.StopsBy = pod.DeletionTimestamp.Time
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue {
			p.Ready = true
			p.ReadySince = condition.LastTransitionTime.Time
		}
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		p.Restarted = p.Restarted || container.RestartCount > 0
		if waiting := container.State.Waiting; waiting != nil && p.Problem == "" {
			p.Problem = waiting.Reason
		}
	}
	return p
}

// listWorkloads lists a namespace's workloads, by the name of their ServiceAccount.
func (f *Finder) listWorkloads(ctx context.Context, namespace string) (map[string][]string, error) {
	byAccount := map[string][]string{}
	note := func(kind string, workload metav1.Object, template *corev1.PodTemplateSpec) {
		account := cmp.Or(template.Spec.ServiceAccountName, "default")
		byAccount[account] = append(byAccount[account], kind+" "+namespace+"/"+workload.GetName())
	}
	batch := f.clients.Kube.BatchV1()
	sources := append(f.lastingWorkloads(namespace),
		kube.SourceOf(batch.CronJobs(namespace), metav1.ListOptions{}),
		kube.SourceOf(batch.Jobs(namespace), metav1.ListOptions{}),
	)
	if err := eachWorkload(ctx, sources, note); err != nil {
		return nil, err
	}
	return byAccount, nil
}

// lastingWorkloads are those whose pods keep running.
func (f *Finder) lastingWorkloads(namespace string) []kube.Source {
	apps := f.clients.Kube.AppsV1()
	var all metav1.ListOptions
	return []kube.Source{
		kube.SourceOf(apps.Deployments(namespace), all),
		kube.SourceOf(apps.StatefulSets(namespace), all),
		kube.SourceOf(apps.DaemonSets(namespace), all),
		kube.SourceOf(apps.ReplicaSets(namespace), all),
	}
}

// eachWorkload visits the workloads that may yet start a pod.
func eachWorkload(
	ctx context.Context, sources []kube.Source, visit func(kind string, _ metav1.Object, _ *corev1.PodTemplateSpec),
) error {
	for _, source := range sources {
		if _, err := source.Each(ctx, func(obj runtime.Object) error {
			kind, template := templateOf(obj)
			if workload := kube.MetadataOf(obj); template != nil && workload.GetDeletionTimestamp() == nil {
				visit(kind, workload, template)
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

// templateOf returns a workload's pod template, or nil if it will start no pod or only stands for another workload.
func templateOf(obj runtime.Object) (kind string, template *corev1.PodTemplateSpec) {
	switch w := obj.(type) {
	case *appsv1.Deployment:
		return "Deployment", &w.Spec.Template
	case *appsv1.StatefulSet:
		return "StatefulSet", &w.Spec.Template
	case *appsv1.DaemonSet:
		return "DaemonSet", &w.Spec.Template
	case *batchv1.CronJob:
		return "CronJob", &w.Spec.JobTemplate.Spec.Template
	case *appsv1.ReplicaSet:
		if owner := metav1.GetControllerOf(w); owner == nil || owner.Kind != "Deployment" {
			return "ReplicaSet", &w.Spec.Template
		}
	case *batchv1.Job:
		if !slices.ContainsFunc(w.Status.Conditions, func(c batchv1.JobCondition) bool {
			return (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed) && c.Status == corev1.ConditionTrue
		}) {
			return "Job", &w.Spec.Template
		}
	}
	return "", nil
}

// Warnings lists a policy's own, and one for each declared operator that does not exist.
func Warnings(ctx context.Context, clients *kube.Clients, p *config.Policy) []string {
	warnings := slices.Clone(p.Warnings)
	for _, account := range Missing(ctx, clients, p) {
		const missing = "%s: ServiceAccount %s does not exist, so it counts as Gone"
		warnings = append(warnings, fmt.Sprintf(missing, v1alpha1.OperatorKey, account))
	}
	return warnings
}

// Missing lists the declared operators that do not exist.
func Missing(ctx context.Context, clients *kube.Clients, p *config.Policy) (missing []config.Account) {
	for _, account := range p.Operators {
		if found, err := exists(ctx, clients, account); err == nil && !found {
			missing = append(missing, account)
		}
	}
	return missing
}
