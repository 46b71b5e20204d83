package harness

import (
	"context"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Operator imitates an operator: a ServiceAccount, a Deployment and at most one
// current pod. It does nothing by itself; a test makes its writes, through the
// methods of [Client].
type Operator struct {
	*Account
	Deployment *Object
	// Pod is the latest pod that StartPod made.
	Pod *Object
}

// Operator installs one with a ready pod, and with rights everywhere on the
// usual kinds of children. [Declare] or [ManagedBy] adds those on its own kind.
func (e *Env) Operator(namespace, name string) *Operator {
	e.t.Helper()
	account := e.Account(namespace, name)
	account.Grant("",
		Rights("", "configmaps,secrets,services,serviceaccounts,persistentvolumeclaims"),
		Rights("apps", "deployments,statefulsets,daemonsets"),
		Rights("batch", "jobs,cronjobs"),
		Rights("policy", "poddisruptionbudgets"),
		Rights("autoscaling", "horizontalpodautoscalers"),
		Rights("networking.k8s.io", "ingresses,networkpolicies"),
		Rights("rbac.authorization.k8s.io", "roles,rolebindings,clusterroles,clusterrolebindings"),
	)
	return account.Deploy()
}

// Deploy runs the account as an operator, with only the rights that it is granted.
func (a *Account) Deploy() *Operator {
	a.t.Helper()
	o := &Operator{Account: a}
	o.Deployment = a.env.Create(Deployment(a.Namespace, a.Name, Field("spec.template.spec.serviceAccountName", a.Name)))
	o.StartPod()
	return o
}

// StartPod makes a new, ready pod, from which the operator's writes then come.
// An earlier pod stays.
func (o *Operator) StartPod() {
	o.t.Helper()
	_, template := pods(o.Name)
	template.Spec.ServiceAccountName = o.Name
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	o.Pod = o.env.Create(Build(pod, o.Namespace, o.Name+"-"+rand.String(5), OwnedBy(o.Deployment)))
	o.Client = o.clientWith(map[string][]string{
		"authentication.kubernetes.io/pod-name": {o.Pod.GetName()},
		"authentication.kubernetes.io/pod-uid":  {string(o.Pod.GetUID())},
	})
	o.Ready(0, time.Now())
}

// Ready shows the pod as ready since that time, after that many restarts.
func (o *Operator) Ready(restarts int32, since time.Time) {
	o.t.Helper()
	o.setPodStatus(corev1.ConditionTrue, since, corev1.ContainerStatus{
		Ready:        true,
		RestartCount: restarts,
		State:        corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(since)}},
	})
}

// CrashLoop shows the pod as killed for want of memory, again and again.
func (o *Operator) CrashLoop() {
	o.t.Helper()
	o.setPodStatus(corev1.ConditionFalse, time.Now(), corev1.ContainerStatus{
		RestartCount: 5,
		State:        corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}},
		LastTerminationState: corev1.ContainerState{
			Terminated: &corev1.ContainerStateTerminated{Reason: "OOMKilled", ExitCode: 137, FinishedAt: metav1.Now()},
		},
	})
}

func (o *Operator) setPodStatus(ready corev1.ConditionStatus, since time.Time, container corev1.ContainerStatus) {
	o.t.Helper()
	container.Name = "main"
	o.env.SetStatus(o.Pod, map[string]any{
		"phase": corev1.PodRunning,
		"conditions": []corev1.PodCondition{
			{Type: corev1.PodReady, Status: ready, LastTransitionTime: metav1.NewTime(since)},
		},
		"containerStatuses": []corev1.ContainerStatus{container},
	})
}

// ShutDown leaves the pod in its grace period, until StopPod.
func (o *Operator) ShutDown() {
	o.t.Helper()
	// Only a pod on a node gets a grace period.
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: o.Pod.GetName()}}
	binding := &corev1.Binding{
		ObjectMeta: pod.ObjectMeta,
		Target:     corev1.ObjectReference{Kind: "Node", Name: "imaginary"},
	}
	must(o.t, o.env.API.SubResource("binding").Create(o.t.Context(), pod, binding), "putting the pod on a node")
	o.env.Delete(o.Pod, client.GracePeriodSeconds(3600))
}

// StopPod removes the pod at once. The Deployment stays.
func (o *Operator) StopPod() {
	o.t.Helper()
	o.remove(o.Pod)
}

// ReportPods writes the Deployment's status, as its controller does when a pod has come or gone.
// Sexton watches no pods, so this is how it learns of that.
func (o *Operator) ReportPods() {
	o.t.Helper()
	o.env.SetStatus(o.Deployment, map[string]any{"conditions": []appsv1.DeploymentCondition{{
		Type:    appsv1.DeploymentProgressing,
		Status:  corev1.ConditionTrue,
		Message: "report " + rand.String(8),
	}}})
}

// ScaleToZero leaves a Deployment that wants no pod.
func (o *Operator) ScaleToZero() {
	o.t.Helper()
	o.env.Update(o.Deployment, Field("spec.replicas", int64(0)))
	o.StopPod()
}

// Undeploy removes the Deployment and the pod, as [Client.DeleteAnyway] would. The account and its rights stay.
func (o *Operator) Undeploy() {
	o.t.Helper()
	o.remove(o.Deployment, o.Pod)
}

// Uninstall is Undeploy, and also removes the account and its rights.
func (o *Operator) Uninstall() {
	o.t.Helper()
	o.Undeploy()
	o.remove(o.ServiceAccount)
	o.remove(o.Grants...)
}

func (o *Operator) remove(objects ...*Object) {
	o.t.Helper()
	for _, object := range objects {
		err := o.env.TryDeleteAnyway(o.t.Context(), object, client.GracePeriodSeconds(0))
		must(o.t, client.IgnoreNotFound(err), "deleting "+Describe(object))
	}
}

// FollowReplicas stands in for the Deployment controller and the kubelet: once the
// Deployment is scaled to zero, the present pod goes. No new one comes before StartPod.
func (o *Operator) FollowReplicas() {
	ctx, cancel := context.WithCancel(o.t.Context())
	api, deployment, pod := o.env.API, client.ObjectKeyFromObject(o.Deployment), o.Pod.DeepCopy()
	var follower sync.WaitGroup
	follower.Go(func() {
		// It ends with the test, and a failed request is tried again.
		_ = wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
			var current appsv1.Deployment
			return api.Get(ctx, deployment, &current) == nil && *current.Spec.Replicas == 0 &&
				client.IgnoreNotFound(api.Delete(ctx, pod, client.GracePeriodSeconds(0))) == nil, nil
		})
	})
	o.t.Cleanup(func() {
		cancel()
		follower.Wait()
	})
}
