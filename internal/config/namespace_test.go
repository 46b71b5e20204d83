package config_test

import (
	"strings"
	"testing"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/test/fixture"
)

// annotated is one of the fixture's namespaces with settings of the form KEY=VALUE.
func annotated(name string, settings ...string) config.Namespace {
	metadata := fixture.NamespaceNamed(name)
	metadata.Annotations = fixture.Definition(fixture.Memcached, settings...).Annotations
	return config.NamespaceOf(metadata)
}

func TestNamespaceIsTheLastLayerButUndoesNoNeverOrFalse(t *testing.T) {
	kind := fixture.Memcached.GroupKind()
	quick := annotated("shop", "release-after=2s", "release-after-down=2s", "release-after-gone=2s", "release-finalizers=true", "teardown-timeout=2s")
	const short = config.Deadline(2 * time.Second)

	set := fixture.Policies("release-after=5m").WithNamespace(quick).WithNamespace(annotated("depot", "release-finalizers=No"))
	if p := set.KindIn(kind, "shop"); p.ReleaseAfter != short || p.ReleaseAfterDown != short || p.ReleaseAfterGone != short || p.TeardownTimeout != 2*time.Second {
		t.Errorf("in the quick namespace: %+v", p.Settings)
	}
	if p := set.KindIn(kind, "depot"); p.ReleaseFinalizers || p.ReleaseAfter != config.Deadline(5*time.Minute) {
		t.Errorf("in the careful namespace: %+v", p.Settings)
	}
	if p := set.Kind(kind); !p.ReleaseFinalizers || p.ReleaseAfter != config.Deadline(5*time.Minute) {
		t.Errorf("a namespace changed the kind: %+v", p.Settings)
	}

	strict := fixture.Policies("release-after=never", "release-after-down=never", "release-after-gone=never", "release-finalizers=false")
	p := strict.WithNamespace(quick).KindIn(kind, "shop")
	if min(p.ReleaseAfter, p.ReleaseAfterDown, p.ReleaseAfterGone) != config.Never || p.ReleaseFinalizers {
		t.Errorf("the namespace undid the kind's settings: %+v", p.Settings)
	}
	if said := p.Says(v1alpha1.ReleaseFinalizersKey, "false"); strings.Contains(said, "namespace") {
		t.Errorf("the kind's setting is put down to the namespace: %s", said)
	}
}

func TestBadValueOnANamespaceStopsItFromEnforcingAndNeverOptsItIn(t *testing.T) {
	for name, want := range map[string]config.Mode{"shop": config.Misconfigured, "trial": config.Audit, "plain": config.Off} {
		namespace := annotated(name, "release-after=nevre")
		if namespace.Mode != want || !strings.Contains(namespace.Problem, `sexton.dev/release-after: "nevre"`) {
			t.Errorf("%s: mode %v, want %v; problem %q", name, namespace.Mode, want, namespace.Problem)
		}
	}
}
