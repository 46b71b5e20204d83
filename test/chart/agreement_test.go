package chart

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"sexton.dev/sexton/internal/metrics"
)

func kustomize(t *testing.T, dir string) manifest {
	t.Helper()
	built, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), "../../config/"+dir)
	must(t, err)
	text, err := built.AsYaml()
	must(t, err)
	// The generated ConfigMap's name does the job of the chart's checksum annotation.
	text = regexp.MustCompile(`sexton-config-[a-z0-9]+`).ReplaceAll(text, []byte("sexton-config"))
	text = regexp.MustCompile(`image: sexton\n`).ReplaceAll(text, []byte("image: sexton:dev\n"))
	return parse(t, string(text))
}

func TestKustomizeInstallsWhatTheChartDoes(t *testing.T) {
	t.Parallel()
	helmsOwn := regexp.MustCompile(`^(helm\.sh/|argocd\.argoproj\.io/|app\.kubernetes\.io/(instance|managed-by)$)`)
	ignoreHelmsOwn := cmpopts.IgnoreMapEntries(func(key string, _ any) bool { return helmsOwn.MatchString(key) })

	for dir, source := range map[string]string{"default": "self-signed", "certmanager": "cert-manager"} {
		t.Run(dir, func(t *testing.T) {
			kustomized := kustomize(t, dir)
			maps.Copy(kustomized, kustomize(t, "uninstall"))
			delete(kustomized, "Namespace/sexton-system")
			// Kustomize does not know that these have no namespace. The API server drops it.
			kustomized["ValidatingAdmissionPolicy/sexton"].SetNamespace("")
			kustomized["ValidatingAdmissionPolicyBinding/sexton"].SetNamespace("")

			chart := render(t, "tls: {source: "+source+"}", "--skip-tests")
			unstructured.RemoveNestedField(chart["Job/sexton-uninstall"].Object, "metadata", "annotations")
			unstructured.RemoveNestedField(chart["Deployment/sexton"].Object,
				"spec", "template", "metadata", "annotations")

			if diff := cmp.Diff(chart, kustomized, ignoreHelmsOwn); diff != "" {
				t.Errorf("-chart +kustomize:\n%s", diff)
			}
		})
	}
}

func TestChartHasTheGeneratedFiles(t *testing.T) {
	t.Parallel()
	for copied, generated := range map[string]string{
		"crd.yaml":         "crd/bases/sexton.dev_cleanups.yaml",
		"role.yaml":        "rbac/role.yaml",
		"confinement.yaml": "rbac/confinement.yaml",
	} {
		if read(t, chartDir+"/files/"+copied) != read(t, "../../config/"+generated) {
			t.Errorf("the chart's %s is out of date: run `make chart-files`", copied)
		}
	}
}

var metricName = regexp.MustCompile(`sexton_[a-z_]+`)

func metricNames() []string {
	registry, descriptions := prometheus.NewRegistry(), make(chan *prometheus.Desc)
	metrics.Register(registry)
	go func() {
		registry.Describe(descriptions)
		close(descriptions)
	}()
	var names []string
	for description := range descriptions {
		names = append(names, metricName.FindString(description.String()))
	}
	return names
}

func TestAlertsDashboardAndManualUseOnlyMetricsThatExist(t *testing.T) {
	t.Parallel()
	names := metricNames()
	for _, path := range []string{
		chartDir + "/files/alerts.yaml", chartDir + "/files/dashboard.json", "../../docs/reference/metrics.md",
	} {
		for _, name := range metricName.FindAllString(read(t, path), -1) {
			if !slices.Contains(names, strings.TrimSuffix(name, "_bucket")) {
				t.Errorf("%s: there is no metric %s", path, name)
			}
		}
	}
}

func TestEveryMetricIsDocumented(t *testing.T) {
	t.Parallel()
	manual := read(t, "../../docs/reference/metrics.md")
	for _, name := range metricNames() {
		if !strings.Contains(manual, "| `"+name+"` |") {
			t.Errorf("docs/reference/metrics.md lacks %s", name)
		}
	}
}

func TestEveryAlertNamesItsRunbook(t *testing.T) {
	t.Parallel()
	manual := read(t, "../../docs/guides/alerts.md")
	for _, rule := range strings.Split(read(t, chartDir+"/files/alerts.yaml"), "- alert: ")[1:] {
		name, _, _ := strings.Cut(rule, "\n")
		if !strings.Contains(rule, "runbook: docs/guides/alerts.md#"+strings.ToLower(name)+"\n") {
			t.Errorf("%s does not name its runbook", name)
		}
		if !strings.Contains(manual, "\n## "+name+"\n") {
			t.Errorf("docs/guides/alerts.md lacks %s", name)
		}
	}
}
