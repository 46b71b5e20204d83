//go:build cluster

package cluster

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

const operatorFinalizer = "cache.example.com/cleanup"

func imitation(args ...string) corev1.Container {
	return corev1.Container{
		Name: "main", Image: *imitationImage, ImagePullPolicy: corev1.PullIfNotPresent, Args: args,
		Env: []corev1.EnvVar{{Name: "IMAGE", Value: *imitationImage}},
	}
}

// operator is a real pod. The CRD does not declare it.
type operator struct {
	*harness.Account
	deployment *harness.Object
}

func (c *cluster) deployOperator(cleanupTime string) operator {
	c.t.Helper()
	return c.deployOperatorIn(c.shop, cleanupTime)
}

func (c *cluster) deployOperatorIn(home, cleanupTime string) operator {
	c.t.Helper()
	account := c.Account(home, "memcached-operator")
	account.Grant("", c.memcached.Rights(), harness.Rights("apps", "deployments", "create"))
	c.deleteAfterwards(account.Grants...)
	return operator{account, c.Apply(operatorDeployment(account, "operator", c.memcached.Group, cleanupTime))}
}

func operatorDeployment(account *harness.Account, args ...string) *harness.Object {
	podSpec := harness.Build(&corev1.Pod{
		Spec: corev1.PodSpec{Containers: []corev1.Container{imitation(args...)}},
	}, "", "").Object["spec"]
	return harness.Deployment(account.Namespace, account.Name,
		harness.Field("spec.template.spec", podSpec),
		harness.Field("spec.template.spec.serviceAccountName", account.Name),
		harness.Field("spec.strategy.type", string(appsv1.RecreateDeploymentStrategyType)))
}

// managedCache returns a Memcached that the operator has taken on, and its Deployment.
func (c *cluster) managedCache(name string) (cache, deployment *harness.Object) {
	c.t.Helper()
	cache = c.Await(c.Create(c.memcached.New(c.shop, name)),
		"has the operator's finalizer", func(o *harness.Object) bool {
			return controllerutil.ContainsFinalizer(o, operatorFinalizer)
		})
	return cache, c.Get(harness.Deployment(c.shop, name))
}

func (c *cluster) awaitOperatorState(owner *harness.Object, state v1alpha1.OperatorState) v1alpha1.FinalizerStatus {
	c.t.Helper()
	return harness.FinalizerIn(c.AwaitRecord(owner, "says "+string(state), func(record *v1alpha1.Cleanup) bool {
		return harness.FinalizerIn(record, operatorFinalizer).OperatorState == state
	}), operatorFinalizer)
}

func (c *cluster) expectReleasedAsGone(owner *harness.Object) {
	c.t.Helper()
	got := harness.FinalizerIn(c.AwaitPhase(owner, v1alpha1.PhaseFinished), operatorFinalizer)
	if got.OperatorState != v1alpha1.OperatorGone || got.ReleasedAt == nil {
		c.t.Errorf("the record does not show a release from an operator that is gone: %+v", got)
	}
}

func TestDeletionsFinishWhileAnOperatorWorksCrashesAndIsUninstalled(t *testing.T) {
	c := connect(t)
	c.install(*helm4, "defaults.release-after-gone=3s")
	operator := c.deployOperator("0s")

	t.Log("A Deployment with a malformed reference goes with its owner, and so does its pod.")
	cache, deployment := c.managedCache("first")
	if !harness.References(deployment, cache) {
		t.Errorf("the reference was not repaired: %+v", deployment.GetOwnerReferences())
	}
	running := client.MatchingLabels{"memcached": "first"}
	c.Eventually("memcached runs", func() bool { return every(c.pods(c.shop, running), ready) })
	c.Delete(cache)
	c.AwaitGone(cache, deployment)
	c.Eventually("memcached has stopped", func() bool { return len(c.pods(c.shop, running)) == 0 })

	t.Log("A crash-looping operator is Down, and keeps its finalizer until that deadline.")
	cache, deployment = c.managedCache("second")
	c.Apply(operatorDeployment(operator.Account, "crash"))
	c.Eventually("the operator is crash-looping", func() bool {
		return every(c.pods(c.shop, client.MatchingLabels{"app": operator.Name}), restarted)
	})
	c.Delete(cache)
	down := c.awaitOperatorState(cache, v1alpha1.OperatorDown)
	if down.ReleasedAt != nil || !strings.Contains(down.Evidence, operator.Name) {
		t.Errorf("want an unreleased finalizer, and evidence that names the operator: %+v", down)
	}
	c.Survive(deployment)

	t.Log("Once it is uninstalled it is Gone.")
	c.DeleteAnyway(operator.deployment)
	c.DeleteAnyway(operator.ServiceAccount)
	c.AwaitGone(cache, deployment)
	c.expectReleasedAsGone(cache)
}

func TestNamespaceGoesAlthoughItsOperatorWentFirst(t *testing.T) {
	c := connect(t, harness.Set("order-teardown", "false"), harness.Set("release-after-gone", "3s"))
	c.install(*helm4)
	c.deployOperator("1h")
	cache, _ := c.managedCache("cache")

	c.Delete(harness.Namespace(c.shop))

	c.AwaitGone(harness.Namespace(c.shop))
	c.expectReleasedAsGone(cache)
	if event := c.AwaitEvent(cache, "Released"); event.Namespace != system {
		t.Errorf("the Event is in %s, not in %s", event.Namespace, system)
	}
}
