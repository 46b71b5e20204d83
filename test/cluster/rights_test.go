//go:build cluster

package cluster

import (
	"net"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/test/harness"
)

// scrapeAs does from a pod what the ServiceMonitor asks of Prometheus, and returns the reply.
func (c *cluster) scrapeAs(account string, env ...corev1.EnvVar) string {
	c.t.Helper()
	var service corev1.Service
	must(c.t, c.API.Get(c.t.Context(), client.ObjectKey{Namespace: system, Name: "sexton-metrics"}, &service))
	container := imitation("prometheus",
		"https://"+net.JoinHostPort(service.Spec.ClusterIP, "8443")+"/metrics", "sexton."+system+".svc")
	container.Env = append([]corev1.EnvVar{{Name: "CA", Value: string(c.authorityIn("sexton-ca"))}}, env...)
	c.Account(c.shop, account)
	c.Create(harness.Build(&corev1.Pod{Spec: corev1.PodSpec{
		ServiceAccountName: account,
		RestartPolicy:      corev1.RestartPolicyNever,
		Containers:         []corev1.Container{container},
	}}, c.shop, account, harness.Label("scraper", account)))
	c.Eventually("the scrape has ended", func() bool {
		return every(c.pods(c.shop, client.MatchingLabels{"scraper": account}), func(pod corev1.Pod) bool {
			return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
		})
	})
	return c.log(c.shop, account)
}

func TestOnlyNamedReadersAndTheServiceMonitorMayScrapeMetrics(t *testing.T) {
	c := connect(t)
	c.deleteAfterwards(c.Kind("ServiceMonitor", harness.NotOptedIn(), harness.InGroup("monitoring.coreos.com")).CRD)
	c.install(*helm4, "tls.source=self-signed", "metrics.serviceMonitor.enabled=true",
		"metrics.readers[0].namespace="+c.shop, "metrics.readers[0].name=prometheus")

	var secret corev1.Secret
	must(t, c.API.Get(t.Context(), client.ObjectKey{Namespace: system, Name: "sexton-scraper"}, &secret))
	token := corev1.EnvVar{Name: "TOKEN", Value: string(secret.Data["token"])}

	for who, reply := range map[string]string{
		"the reader":         c.scrapeAs("prometheus"),
		"the ServiceMonitor": c.scrapeAs("user-workload", token),
	} {
		if !strings.HasPrefix(reply, "200") || !strings.Contains(reply, "sexton_build_info") {
			t.Errorf("%s got:\n%.500s", who, reply)
		}
	}
	if reply := c.scrapeAs("stranger"); !strings.HasPrefix(reply, "403") {
		t.Errorf("a stranger got:\n%.500s", reply)
	}
}

func TestKindOutsideNarrowedRightsIsReportedAndStopsNothingElse(t *testing.T) {
	c := connect(t)
	forbidden := c.Kind("Redis", harness.InGroup("other."+c.memcached.Group))
	c.deleteAfterwards(forbidden.CRD)
	// Deployments, Jobs and the other usual dependents are out of reach too.
	r := c.install(*helm4, "rbac.apiGroups[0]=", "rbac.apiGroups[1]="+c.memcached.Group)

	c.AwaitEvent(forbidden.CRD, "CannotWatch")
	redis := c.Create(forbidden.New(c.shop, "redis"))
	if harness.Held(redis) {
		t.Error("an owner got a finalizer that Sexton has no right to remove")
	}
	cache := c.Create(c.memcached.New(c.shop, "cache"))
	config := c.dependentByLabel(cache, "config")
	c.Delete(cache)
	c.AwaitGone(cache, config)

	objects := c.marked()
	r.helm("uninstall", "sexton", "--wait")
	c.expectNoTrace(append(objects, redis))
}
