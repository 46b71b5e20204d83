package config_test

import (
	"fmt"
	"strings"
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

func TestWeakestOfFlagKindAndNamespaceApplies(t *testing.T) {
	modes := map[v1alpha1.Mode]config.Mode{v1alpha1.ModeOff: config.Off, v1alpha1.ModeAudit: config.Audit, v1alpha1.ModeEnforce: config.Enforce}
	namespaces := map[string]config.Mode{
		"shop": config.Enforce, "": config.Enforce, "trial": config.Audit, "typo": config.Misconfigured,
		"plain": config.Off, "absent": config.Off, "kube-system": config.Off, "sexton-system": config.Off,
	}
	for flag, byFlag := range modes {
		for kind, byKind := range modes {
			set := fixture.Cluster(config.Options{Mode: flag}, fixture.Definition(fixture.Memcached, "mode="+string(kind)))
			for namespace, byNamespace := range namespaces {
				if got, want := set.Mode(set.Named(memcacheds), namespace), min(byFlag, byKind, byNamespace); got != want {
					t.Errorf("--mode=%s, kind %s, namespace %q: mode %v, want %v", flag, kind, namespace, got, want)
				}
			}
		}
	}
}

func TestAssumingAnOptInKeepsTheOtherGuardsAndTheOriginalSet(t *testing.T) {
	kind := fixture.Memcached.GroupKind()
	for _, c := range []struct {
		setting, namespace string
		want               config.Mode
	}{
		{"workers=1", "plain", config.Enforce},
		{"workers=many", "plain", config.Misconfigured},
		{"workers=1", "kube-system", config.Off},
	} {
		original := fixture.Policies("mode=off", c.setting)
		assumed := original.Assuming(kind, c.namespace)
		if got := assumed.Mode(assumed.Kind(kind), c.namespace); got != c.want {
			t.Errorf("%s in %s: mode %v, want %v", c.setting, c.namespace, got, c.want)
		}
		if original.Kind(kind).Mode != config.Off || original.Namespace("plain").Mode != config.Off {
			t.Error("the original set changed")
		}
	}
}

func TestOnlyDefaultKindsAreCoveredWithoutConsent(t *testing.T) {
	rule := []string{"operator=ops/manager", "owner-label=app"}
	for _, c := range []struct {
		setting         string
		resource        *object.Resource
		covered, byRule bool
	}{
		{"extra-dependents=", fixture.Deployment, true, true},
		{"extra-dependents=", fixture.Secret, true, false},
		{"extra-dependents=", fixture.Claim, false, false},
		{"extra-dependents=", fixture.ClusterRole, false, false},
		{"extra-dependents=secrets", fixture.Secret, true, true},
		{"extra-dependents=pvc", fixture.Secret, true, false},
		{"extra-dependents=pvc", fixture.Claim, true, true},
		{"extra-dependents=PersistentVolumeClaim", fixture.Claim, true, true},
		{"extra-dependents=clusterroles.rbac.authorization.k8s.io", fixture.ClusterRole, true, true},
		{"extra-dependents=clusterroles.v1.rbac.authorization.k8s.io", fixture.ClusterRole, true, true},
		{"extra-dependents=clusterroles.example.com", fixture.ClusterRole, false, false},
		{"extra-dependents=persistentvolumes", fixture.Volume, false, false},
		{"collect-dependents=false", fixture.Deployment, false, false},
	} {
		p, kind := enforced(append(rule, c.setting)...), c.resource.GroupKind()
		if p.Covers(kind) != c.covered || p.RuleCovers(kind) != c.byRule {
			t.Errorf("%s, %s: covered %t, by the rule %t; want %t, %t", c.setting, c.resource, p.Covers(kind), p.RuleCovers(kind), c.covered, c.byRule)
		}
	}
}

func TestOwnedByMakesTheChildKindADependentOfItsParentOnly(t *testing.T) {
	set := fixture.Cluster(config.Options{}, fixture.Enforced(fixture.Memcached), fixture.Enforced(fixture.Region),
		fixture.Definition(fixture.Backup, "owned-by="+memcacheds+"=.spec.cache"))
	backups := fixture.Backup.GroupKind()
	if parent, other := set.Named(memcacheds).Covers(backups), set.Kind(fixture.Region.GroupKind()).Covers(backups); !parent || other {
		t.Errorf("the parent covers it: %t; another kind does: %t", parent, other)
	}
}

func TestWorkersVariableWinsUnlessItIsNoNumber(t *testing.T) {
	const variable = "WORKER_MEMCACHED_CACHE_EXAMPLE_COM"
	for value, want := range map[string]int{"5": 5, "five": 3} {
		options := config.Options{Workers: 2, Environment: map[string]string{variable: value}}
		p := fixture.Cluster(options, fixture.Enforced(fixture.Memcached, "workers=3")).Named(memcacheds)
		if reported := strings.Contains(fmt.Sprint(p.Warnings), variable); p.Workers != want || reported != (value == "five") {
			t.Errorf("%s: %d workers and warnings %q; want %d", value, p.Workers, p.Warnings, want)
		}
	}
}
