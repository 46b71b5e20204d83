package protect

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"sexton.dev/sexton/test/fixture"
)

func TestWhichWorkloadTakesAnothersPlace(t *testing.T) {
	run := func(name, account, image string, later time.Duration, args ...string) workload {
		m := fixture.Object(fixture.Deployment, "depot/"+name, fixture.Created(fixture.Now.Add(later)))
		containers := []corev1.Container{{Image: image, Args: args}}
		return newWorkload(m, corev1.PodSpec{ServiceAccountName: account, Containers: containers})
	}
	old := run("old", "manager", "example.com:5000/cache:v1", 0, "manager", "--v=1")
	for name, c := range map[string]struct {
		workload workload
		succeeds bool
	}{
		"itself":                      {old, false},
		"a new version":               {run("new", "manager", "mirror/cache@sha256:0", time.Hour, "manager"), true},
		"a new version and account":   {run("new", "renamed", "cache:v2", 0, "manager", "--v=1"), true},
		"an operand, much later":      {run("new", "manager", "memcached:v2", time.Hour), false},
		"its webhook":                 {run("new", "manager", "cache:v1", time.Second, "manager", "--webhook"), false},
		"an older one":                {run("new", "manager", "cache:v1", -time.Second, "manager", "--v=1"), false},
		"another program and account": {run("new", "web", "web:v1", time.Hour), false},
	} {
		if got := c.workload.succeeds(old); got != c.succeeds {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestWhichBindingsDoAnothersJob(t *testing.T) {
	grant := func(namespace string, later time.Duration, resources ...string) binding {
		b := binding{namespace: namespace, created: fixture.Now.Add(later)}
		for _, resource := range resources {
			b.rules = append(b.rules,
				rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{resource}, Verbs: []string{"update"}})
		}
		return b
	}
	old := grant("shop", 0, "secrets", "pods", "services")
	for name, c := range map[string]struct {
		others   []binding
		replaced bool
	}{
		"none":                      {nil, false},
		"a cluster-wide one":        {[]binding{grant("", 0, "*")}, true},
		"two together":              {[]binding{grant("shop", 0, "secrets"), grant("", 0, "pods", "services")}, true},
		"a later, narrower one":     {[]binding{grant("shop", time.Hour, "secrets", "pods")}, true},
		"a narrower one":            {[]binding{grant("shop", 0, "secrets", "pods")}, false},
		"a later one for one rule":  {[]binding{grant("shop", time.Hour, "pods")}, false},
		"later, not for the owners": {[]binding{grant("shop", time.Hour, "pods", "services")}, false},
		"one in another namespace":  {[]binding{grant("depot", time.Hour, "*")}, false},
	} {
		if got := old.replacedBy(c.others, fixture.Secret); got != c.replaced {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
