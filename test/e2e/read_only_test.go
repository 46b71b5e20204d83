package e2e

import (
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func TestAuditNeedsNoWriteAndNarrowRightsRaiseNoAlert(t *testing.T) {
	s := openShop(harness.Private(t), childrenByName, harness.Set("release-after-gone", "1s"), harness.Set("extra-dependents", "ingresses"))
	hidden := s.Kind("Vault", harness.InGroup("hidden.example.com"))
	// As the chart has it with rbac.readOnly and two API groups.
	role := &rbacv1.ClusterRole{}
	if err := s.API.Get(t.Context(), client.ObjectKey{Name: "sexton"}, role); err != nil {
		t.Fatal(err)
	}
	own := []string{v1alpha1.GroupVersion.Group, "events.k8s.io", "authentication.k8s.io", "authorization.k8s.io"}
	for i := range role.Rules {
		rule := &role.Rules[i]
		if len(rule.ResourceNames) == 0 && !slices.Contains(own, rule.APIGroups[0]) {
			rule.Verbs = slices.DeleteFunc(rule.Verbs, func(verb string) bool { return verb != "get" && verb != "list" && verb != "watch" })
		}
		if rule.APIGroups[0] == "*" {
			rule.APIGroups = []string{"", s.memcached.Group}
		}
	}
	role.Rules = slices.DeleteFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return len(rule.Verbs) == 0 })
	if err := s.API.Update(t.Context(), role); err != nil {
		t.Fatal(err)
	}
	const declared = "vpn.example.com/exposed"
	s.Sexton.Config = "operators: {vpn: {operator: vpn/uninstalled, operator-finalizers: " + declared + ", release-after-gone: 1s}}"
	cache, service := s.finalizedOwner("cache"), s.Create(harness.Service(s.namespace, "web", harness.Finalizer(declared)))
	s.child("cache-settings")
	s.operator.Uninstall()

	s.Sexton.Start("--mode=audit")
	s.deleteEach([]*harness.Object{cache, service})

	for finalizer, object := range map[string]*harness.Object{memcachedFinalizer: cache, declared: service} {
		s.AwaitRecord(object, "shows what Sexton would release", func(record *v1alpha1.Cleanup) bool {
			return harness.FinalizerIn(record, finalizer).State == v1alpha1.FinalizerWouldRelease
		})
	}
	named := []string{hidden.Name, "ingresses.networking.k8s.io"}
	for _, resource := range named {
		s.AwaitMetric(1, "sexton_watch_failing", "resource", resource)
	}
	s.Stays("no other watch counts as failing", func() bool { return s.Metrics().Sum("sexton_watch_failing") == float64(len(named)) })
	for line := range strings.Lines(s.Sexton.Log()) {
		for _, verb := range []string{"create", "update", "patch", "delete"} {
			if strings.Contains(line, "cannot "+verb+" resource") {
				t.Errorf("Sexton tried to write: %s", line)
			}
		}
	}
}
