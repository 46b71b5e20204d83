package chart

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/test/fixture"
)

func TestValuesOfTheFirstReleaseStillWork(t *testing.T) {
	t.Parallel()
	values := read(t, "testdata/first-values.yaml")
	m := render(t, values)

	cfg, err := config.ParseFile([]byte(as[corev1.ConfigMap](t, m, "ConfigMap/sexton-config").Data["config.yaml"]))
	must(t, err)
	p := fixture.Cluster(config.Options{File: cfg}, fixture.Definition(fixture.Memcached)).Kind(fixture.Memcached.GroupKind())
	if p.Mode != config.Enforce || p.ReleaseAfter != config.Never || p.ReleaseFinalizers || !p.HasRule() || p.Workers != 4 {
		t.Errorf("the settings came out as %+v, with the errors %v", p.Settings, p.Errors)
	}
	args := controller(t, m).Args
	for _, want := range []string{"--mode=audit", "--workers=16", "--webhook-bind-address=:10260"} {
		if !slices.Contains(args, want) {
			t.Errorf("the arguments lack %s: %q", want, args)
		}
	}
	if replicas := *as[appsv1.Deployment](t, m, "Deployment/sexton").Spec.Replicas; replicas != 3 {
		t.Errorf("%d replicas", replicas)
	}

	// With --reuse-values, no value that has been added since has its default.
	chart := t.TempDir()
	must(t, os.CopyFS(chart, os.DirFS(chartDir)))
	must(t, os.WriteFile(filepath.Join(chart, "values.yaml"), []byte(read(t, "testdata/first-defaults.yaml")), 0o600))
	text, err := helm(t, values, "template", "sexton", chart)
	must(t, err)
	reused := parse(t, text)
	if diff := cmp.Diff(slices.Sorted(maps.Keys(m)), slices.Sorted(maps.Keys(reused))); diff != "" {
		t.Fatalf("with --reuse-values, the objects differ:\n%s", diff)
	}
	if diff := cmp.Diff(m, reused); diff != "" {
		t.Errorf("with --reuse-values:\n%s", diff)
	}
}
