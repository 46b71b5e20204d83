//go:build cluster

package cluster

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/test/harness"
)

// release drives one version of Helm.
type release struct {
	*cluster
	program, home string
	// namespace is Sexton's if it is empty.
	namespace string
}

// install takes values as --set does. It returns once the webhook serves the test's kind.
func (c *cluster) install(helm string, values ...string) *release {
	c.t.Helper()
	r := c.newRelease(helm)
	r.helm(r.withChart("install", "0.1.0", values)...)
	c.awaitService()
	return r
}

// newRelease installs nothing, but uninstalls when the test ends.
func (c *cluster) newRelease(helm string) *release {
	r := &release{cluster: c, program: helm, home: c.t.TempDir()}
	c.t.Cleanup(r.uninstallIfPresent)
	return r
}

func (r *release) uninstallIfPresent() {
	if _, err := r.tryHelm("status", "sexton"); err == nil {
		r.showPodsIfFailed()
		r.helm("uninstall", "sexton", "--wait")
	}
}

// upgrade moves to a later version of the chart than install's, which replaces every pod.
func (r *release) upgrade(values ...string) {
	r.t.Helper()
	r.helm(r.withChart("upgrade", "0.1.1", values)...)
	r.awaitRollout()
}

func (r *release) withChart(verb, version string, values []string) []string {
	r.t.Helper()
	r.helm("package", filepath.Join(harness.Root(r.t), "charts", "sexton"),
		"--version", version, "--destination", r.home)
	return chartArguments(verb, filepath.Join(r.home, "sexton-"+version+".tgz"), *image, values)
}

func chartArguments(verb, chart, image string, values []string) []string {
	repository, tag := splitImage(image)
	args := []string{
		verb, "sexton", chart, "--wait",
		"--set", "image.repository=" + repository, "--set-string", "image.tag=" + tag,
	}
	for _, value := range values {
		args = append(args, "--set", value)
	}
	return args
}

func splitImage(image string) (repository, tag string) {
	colon := strings.LastIndex(image, ":")
	return image[:max(colon, 0)], image[colon+1:]
}

func (r *release) helm(args ...string) {
	r.t.Helper()
	if output, err := r.tryHelm(args...); err != nil {
		r.t.Fatalf("helm %s: %v\n%s", strings.Join(args, " "), err, output)
	}
}

// tryHelm passes on none of the caller's environment, where HELM_KUBEAPISERVER could name another cluster.
func (r *release) tryHelm(args ...string) (string, error) {
	cmd := exec.CommandContext(r.afterwards(), r.program,
		append(args, "--namespace", cmp.Or(r.namespace, system), "--kubeconfig", *kubeconfig)...)
	cmd.Env = []string{"HOME=" + r.home, "PATH=" + os.Getenv("PATH")}
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func (c *cluster) replicas() []corev1.Pod {
	c.t.Helper()
	return c.pods(system, client.MatchingLabels{"app.kubernetes.io/component": "controller"})
}

// awaitRollout also waits for the old pods to go, which Helm does not.
func (c *cluster) awaitRollout() {
	c.t.Helper()
	c.Eventually("only new and ready replicas are left", func() bool {
		var d appsv1.Deployment
		must(c.t, c.API.Get(c.t.Context(), client.ObjectKey{Namespace: system, Name: "sexton"}, &d))
		pods := c.replicas()
		return d.Status.ObservedGeneration == d.Generation && d.Status.UpdatedReplicas == *d.Spec.Replicas &&
			len(pods) == int(*d.Spec.Replicas) && every(pods, ready)
	})
}

// awaitService waits out the moment in which a new Service refuses connections.
func (c *cluster) awaitService() {
	c.t.Helper()
	c.awaitRollout()
	c.Eventually("the webhook adds the finalizer", c.webhookAnswers)
}

func (c *cluster) webhookAnswers() bool {
	c.t.Helper()
	// A bare owner gets no finalizer once the kind's operator has shown that it uses one.
	probe := c.memcached.New(c.shop, "probe", harness.Finalizer("example.com/probe"))
	return harness.Held(c.Create(probe, client.DryRunAll))
}

// leader is the name of the pod that holds the lease, if any does.
func (c *cluster) leader() string {
	c.t.Helper()
	var lease coordinationv1.Lease
	must(c.t, c.API.Get(c.t.Context(), client.ObjectKey{Namespace: system, Name: "sexton"}, &lease))
	if lease.Spec.HolderIdentity == nil {
		return ""
	}
	pod, _, _ := strings.Cut(*lease.Spec.HolderIdentity, "_")
	return pod
}

func (c *cluster) kill(pod string) {
	c.t.Helper()
	c.Delete(harness.Build(&corev1.Pod{}, system, pod), client.GracePeriodSeconds(0))
}

// crashEveryReplica leaves them crash-looping on a broken configuration file, until repair is called.
func (c *cluster) crashEveryReplica() (repair func()) {
	c.t.Helper()
	restartWith := func(config string) {
		c.Patch(harness.ConfigMap(system, "sexton-config"), fmt.Sprintf(`{"data": {"config.yaml": %q}}`, config))
		for _, pod := range c.replicas() {
			// Not by force: its container would outlive the Pod, and could make the CA's Secret again.
			c.Delete(harness.Build(&corev1.Pod{}, system, pod.Name))
		}
	}
	restartWith("kinds: [")
	c.Eventually("every replica is crash-looping", func() bool {
		return every(c.replicas(), func(pod corev1.Pod) bool { return restarted(pod) && !ready(pod) })
	})
	c.Eventually("the webhook is dead", func() bool { return !c.webhookAnswers() })
	return func() { restartWith("kinds: {}") }
}

// underLoad creates owners throughout change, and for a moment after it. None
// may fail, and each must come back from the API server with the finalizer.
func (c *cluster) underLoad(change func()) {
	c.t.Helper()
	stop, done := make(chan struct{}), make(chan struct{})
	defer func() {
		close(stop)
		<-done
	}()
	go func() {
		defer close(done)
		for created := 0; ; created++ {
			owner := c.memcached.New(c.shop, "")
			owner.SetGenerateName("load-")
			if err := c.API.Create(c.t.Context(), owner); err != nil {
				c.t.Errorf("create %d failed: %v", created, err)
			} else if !harness.Held(owner) {
				c.t.Errorf("create %d, at %s, missed the webhook", created, time.Now().Format(time.StampMilli))
			}
			select {
			case <-stop:
				c.t.Logf("%d creates", created+1)
				return
			case <-time.After(100 * time.Millisecond):
			}
		}
	}()
	change()
	c.Consistently(harness.Quiet, "the webhook answers", c.webhookAnswers)
}
