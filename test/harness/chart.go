package harness

import (
	"os"
	"path/filepath"
	"slices"

	"sigs.k8s.io/yaml"
)

// WriteChart makes an empty directory a Helm chart of these objects, and returns it.
func WriteChart(t T, dir string, objects ...*Object) string {
	t.Helper()
	var manifests []byte
	for _, object := range objects {
		manifest, err := yaml.Marshal(object.Object)
		must(t, err, "encoding "+Describe(object))
		manifests = slices.Concat(manifests, []byte("---\n"), manifest)
	}
	must(t, os.Mkdir(filepath.Join(dir, "templates"), 0o700), "writing a chart")
	must(t, os.WriteFile(filepath.Join(dir, "templates", "all.yaml"), manifests, 0o600), "writing a chart")
	must(t, os.WriteFile(filepath.Join(dir, "Chart.yaml"), []byte("apiVersion: v2\nname: shop\nversion: 1.0.0\n"), 0o600), "writing a chart")
	return dir
}
