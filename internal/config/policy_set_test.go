package config_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

func TestWeakestOfFlagKindAndNamespaceApplies(t *testing.T) {
	modes := map[v1alpha1.Mode]config.Mode{
		v1alpha1.ModeOff:     config.Off,
		v1alpha1.ModeAudit:   config.Audit,
		v1alpha1.ModeEnforce: config.Enforce,
	}
	namespaces := map[string]config.Mode{
		"shop": config.Enforce, "": config.Enforce, "trial": config.Audit, "typo": config.Misconfigured,
		"plain": config.Off, "absent": config.Off, "kube-system": config.Off, "sexton-system": config.Off,
	}
	for flag, byFlag := range modes {
		for kind, byKind := range modes {
			definition := fixture.Definition(fixture.Memcached, "mode="+string(kind))
			set := fixture.Cluster(config.Options{Mode: flag}, definition)
			for namespace, byNamespace := range namespaces {
				want := min(byFlag, byKind, byNamespace)
				if got := set.Mode(set.Named(memcacheds), namespace); got != want {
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
		{"extra-dependents=", fixture.PVC, false, false},
		{"extra-dependents=", fixture.ClusterRole, false, false},
		{"extra-dependents=secrets", fixture.Secret, true, true},
		{"extra-dependents=pvc", fixture.Secret, true, false},
		{"extra-dependents=pvc", fixture.PVC, true, true},
		{"extra-dependents=PersistentVolumeClaim", fixture.PVC, true, true},
		{"extra-dependents=clusterroles.rbac.authorization.k8s.io", fixture.ClusterRole, true, true},
		{"extra-dependents=clusterroles.v1.rbac.authorization.k8s.io", fixture.ClusterRole, true, true},
		{"extra-dependents=clusterroles.example.com", fixture.ClusterRole, false, false},
		{"extra-dependents=persistentvolumes", fixture.Volume, false, false},
		{"collect-dependents=false", fixture.Deployment, false, false},
	} {
		p := enforced(append(rule, c.setting)...)
		covered := p.Covers(c.resource.GroupKind())
		byRule := p.RuleCovers(c.resource.GroupKind())
		if covered != c.covered || byRule != c.byRule {
			t.Errorf("%s, %s: covered %t, by the rule %t; want %t, %t",
				c.setting, c.resource, covered, byRule, c.covered, c.byRule)
		}
	}
}

func TestOwnedByMakesTheChildKindADependentOfItsParentOnly(t *testing.T) {
	set := fixture.Cluster(config.Options{}, fixture.Enforced(fixture.Memcached), fixture.Enforced(fixture.Region),
		fixture.Definition(fixture.Backup, "owned-by="+memcacheds+"=.spec.cache"))
	backups := fixture.Backup.GroupKind()
	parent := set.Named(memcacheds).Covers(backups)
	other := set.Kind(fixture.Region.GroupKind()).Covers(backups)
	if !parent || other {
		t.Errorf("the parent covers it: %t; another kind does: %t", parent, other)
	}
}

func TestWorkersVariableWinsUnlessItIsNoNumber(t *testing.T) {
	const variable = "WORKER_MEMCACHED_CACHE_EXAMPLE_COM"
	for value, want := range map[string]int{"5": 5, "five": 3} {
		options := config.Options{Workers: 2, Environment: map[string]string{variable: value}}
		p := fixture.Cluster(options, fixture.Enforced(fixture.Memcached, "workers=3")).Named(memcacheds)
		reported := strings.Contains(fmt.Sprint(p.Warnings), variable)
		if p.Workers != want || reported != (value == "five") {
			t.Errorf("%s: %d workers and warnings %q; want %d", value, p.Workers, p.Warnings, want)
		}
	}
}

// annotated is one of the fixture's namespaces with settings of the form KEY=VALUE.
func annotated(name string, settings ...string) config.Namespace {
	metadata := fixture.NamespaceNamed(name)
	metadata.Annotations = fixture.Definition(fixture.Memcached, settings...).Annotations
	return config.NamespaceOf(metadata)
}

func TestNamespaceIsTheLastLayerButUndoesNoNeverOrFalse(t *testing.T) {
	kind := fixture.Memcached.GroupKind()
	quick := annotated("shop",
		"release-after=2s", "release-after-down=2s", "release-after-gone=2s",
		"release-finalizers=true", "teardown-timeout=2s")
	careful := annotated("depot", "release-finalizers=No")
	const short = config.Deadline(2 * time.Second)

	set := fixture.Policies("release-after=5m").WithNamespace(quick).WithNamespace(careful)
	p := set.KindIn(kind, "shop")
	allShort := p.ReleaseAfter == short && p.ReleaseAfterDown == short && p.ReleaseAfterGone == short
	if !allShort || p.TeardownTimeout != 2*time.Second {
		t.Errorf("in the quick namespace: %+v", p.Settings)
	}
	if p := set.KindIn(kind, "depot"); p.ReleaseFinalizers || p.ReleaseAfter != config.Deadline(5*time.Minute) {
		t.Errorf("in the careful namespace: %+v", p.Settings)
	}
	if p := set.Kind(kind); !p.ReleaseFinalizers || p.ReleaseAfter != config.Deadline(5*time.Minute) {
		t.Errorf("a namespace changed the kind: %+v", p.Settings)
	}

	strict := fixture.Policies(
		"release-after=never", "release-after-down=never", "release-after-gone=never", "release-finalizers=false")
	p = strict.WithNamespace(quick).KindIn(kind, "shop")
	if min(p.ReleaseAfter, p.ReleaseAfterDown, p.ReleaseAfterGone) != config.Never || p.ReleaseFinalizers {
		t.Errorf("the namespace undid the kind's settings: %+v", p.Settings)
	}
	if said := p.DescribeSetting(v1alpha1.ReleaseFinalizersKey, "false"); strings.Contains(said, "namespace") {
		t.Errorf("the kind's setting is put down to the namespace: %s", said)
	}
}

func TestBadValueOnANamespaceStopsItFromEnforcingAndNeverOptsItIn(t *testing.T) {
	for name, want := range map[string]config.Mode{
		"shop":  config.Misconfigured,
		"trial": config.Audit,
		"plain": config.Off,
	} {
		namespace := annotated(name, "release-after=nevre")
		if namespace.Mode != want || !strings.Contains(namespace.Problem, `sexton.dev/release-after: "nevre"`) {
			t.Errorf("%s: mode %v, want %v; problem %q", name, namespace.Mode, want, namespace.Problem)
		}
	}
}

func TestMisplacedKeyStopsANamespaceFromEnforcing(t *testing.T) {
	for _, setting := range []string{
		"pause=true", "keep=true", "mode=audit", "release-limit=5/1h", "Release-After=1h",
	} {
		key, _, _ := strings.Cut(setting, "=")
		namespace := annotated("shop", setting)
		if namespace.Mode != config.Misconfigured || !strings.Contains(namespace.Problem, key) {
			t.Errorf("%s: mode %v, problem %q", setting, namespace.Mode, namespace.Problem)
		}
	}
}

func TestOnlyANamespaceThatEnforcesCountsAsAnother(t *testing.T) {
	policies := fixture.Policies().WithNamespaces(map[string]config.Namespace{
		"shop":        {Name: "shop", Mode: config.Enforce},
		"trial":       {Name: "trial", Mode: config.Audit},
		"gone":        {Name: "gone", Mode: config.Enforce, Gone: true},
		"kube-system": {Name: "kube-system", Mode: config.Enforce},
	})
	if policies.OthersEnforce("shop") || !policies.OthersEnforce("trial") {
		t.Errorf("only shop should count, among %q", policies.Enforcing())
	}
}
