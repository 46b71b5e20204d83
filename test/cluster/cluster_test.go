//go:build cluster

// Package cluster tests the packaged chart on a disposable cluster with real
// pods. `make test-cluster` runs it. A cluster has room for one Sexton, so the
// tests take turns, and each installs its own.
package cluster

import (
	"context"
	"flag"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/test/harness"
)

var (
	kubeconfig     = flag.String("cluster", "", "kubeconfig of a disposable cluster; there is no default")
	image          = flag.String("image", "", "Sexton's image, as REPOSITORY:TAG")
	earlierImage   = flag.String("earlier-image", "", "an earlier Sexton's image, to upgrade from; else -image")
	imitationImage = flag.String("imitation-image", "", "image of ./imitation")
	helm3          = flag.String("helm3", "", "path of Helm 3")
	helm4          = flag.String("helm4", "", "path of Helm 4")
	plugin         = flag.String("plugin", "", "path of kubectl-sexton")
	certManager    = flag.String("cert-manager", "", "path of ./certmanager, for a cluster that has no cert-manager")
)

const system = harness.SystemNamespace

// cluster is one test's view of the cluster.
type cluster struct {
	*harness.Env
	t     *testing.T
	typed kubernetes.Interface
	// shop is an enforced namespace, and memcached an enforced kind. Each test has its own.
	shop      string
	memcached *harness.Kind
}

// connect makes the test's own namespace and kind.
func connect(t *testing.T, options ...harness.KindOption) *cluster {
	t.Helper()
	c := attach(t)
	unique := rand.String(5)
	c.shop = c.Namespace("shop-" + unique)
	c.memcached = c.Kind("Memcached", append(options, harness.InGroup(unique+".example.com"))...)
	c.deleteAfterwards(harness.Namespace(c.shop), c.memcached.CRD)
	return c
}

// attach makes Sexton's namespace, which admits only restricted pods.
func attach(t *testing.T) *cluster {
	t.Helper()
	if *kubeconfig == "" {
		t.Fatal("no cluster was named: run `make test-cluster CLUSTER_KUBECONFIG=FILE`")
	}
	config, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	must(t, err)
	config.QPS = -1
	c := &cluster{Env: harness.Attach(t, config), t: t}
	c.typed, err = kubernetes.NewForConfig(config)
	must(t, err)

	c.Apply(harness.Namespace(system, harness.Label("pod-security.kubernetes.io/enforce", "restricted")))
	return c
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// afterwards is the context of clean-ups, when the test's own has ended.
func (c *cluster) afterwards() context.Context {
	return context.WithoutCancel(c.t.Context())
}

func (c *cluster) deleteAfterwards(objects ...*harness.Object) {
	c.t.Cleanup(func() {
		for _, object := range objects {
			err := c.TryDeleteAnyway(c.afterwards(), object)
			if client.IgnoreNotFound(err) != nil {
				c.t.Errorf("deleting %s: %v", harness.Describe(object), err)
			}
		}
	})
}

func (c *cluster) pods(namespace string, labels client.MatchingLabels) []corev1.Pod {
	c.t.Helper()
	var pods corev1.PodList
	must(c.t, c.API.List(c.afterwards(), &pods, client.InNamespace(namespace), labels))
	return pods.Items
}

func (c *cluster) log(namespace, pod string) string {
	text, err := c.typed.CoreV1().Pods(namespace).GetLogs(pod, &corev1.PodLogOptions{}).DoRaw(c.afterwards())
	if err != nil {
		return "no log: " + err.Error()
	}
	return string(text)
}

func (c *cluster) showPodsIfFailed() {
	if !c.t.Failed() {
		return
	}
	for _, pod := range c.pods(system, nil) {
		lines := strings.Split(c.log(system, pod.Name), "\n")
		c.t.Logf("pod %s is %s:\n%s", pod.Name, pod.Status.Phase, strings.Join(lines[max(0, len(lines)-40):], "\n"))
	}
}

func ready(pod corev1.Pod) bool {
	return len(pod.Status.ContainerStatuses) > 0 && pod.Status.ContainerStatuses[0].Ready &&
		pod.DeletionTimestamp == nil
}

func restarted(pod corev1.Pod) bool {
	return len(pod.Status.ContainerStatuses) > 0 && pod.Status.ContainerStatuses[0].RestartCount > 0
}

func every[T any](items []T, holds func(T) bool) bool {
	for _, item := range items {
		if !holds(item) {
			return false
		}
	}
	return len(items) > 0
}
