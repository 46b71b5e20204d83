package chart

import (
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Argo CD up to 3.3 waits for a delete hook to become healthy, which only a Job or a Pod does.
func TestEveryHookRunsToAnEnd(t *testing.T) {
	t.Parallel()
	hooks := 0
	for name, object := range render(t, everything) {
		if hook := object.GetAnnotations()["helm.sh/hook"]; hook != "" {
			hooks++
			if kind := object.GetKind(); kind != "Job" && kind != "Pod" {
				t.Errorf("%s is a %s hook", name, hook)
			}
		}
	}
	if hooks == 0 {
		t.Error("the chart has no hook")
	}
}

func TestUninstallHookPurgesOnlyIfAsked(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]bool{"{}": false, "uninstallHook: {purge: true}": true} {
		containers, _, err := unstructured.NestedSlice(render(t, values)["Job/sexton-uninstall"].Object, "spec", "template", "spec", "containers")
		must(t, err)
		args, _, err := unstructured.NestedStringSlice(containers[0].(map[string]any), "args")
		must(t, err)
		if slices.Contains(args, "--purge") != want {
			t.Errorf("with %s the hook runs %q", values, args)
		}
	}
}
