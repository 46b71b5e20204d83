// Package chart checks what the chart and the kustomize bases render. It needs
// Helm (`make helm`), and no cluster.
package chart

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"sexton.dev/sexton/test/harness"
)

const chartDir = "../../charts/sexton"

// everything turns on each optional object.
const everything = `
tls: {source: cert-manager}
networkPolicy: {enabled: true}
metrics:
  readers: [{namespace: monitoring, name: prometheus}]
  serviceMonitor: {enabled: true}
  prometheusRule: {enabled: true}
  dashboard: {enabled: true}
`

// manifest holds objects by "Kind/name".
type manifest map[string]*harness.Object

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}

// helm takes values as YAML, and returns what Helm complains of as the error.
func helm(t *testing.T, values string, args ...string) (string, error) {
	t.Helper()
	program, err := exec.LookPath(cmp.Or(os.Getenv("SEXTON_TEST_HELM"), "helm"))
	if err != nil {
		t.Fatalf("Helm is missing; `make test` fetches it: %v", err)
	}
	cmd := exec.CommandContext(t.Context(), program,
		append(args, "--values", "-", "--namespace", harness.SystemNamespace, "--kube-version", "1.30.0")...)
	var stderr bytes.Buffer
	cmd.Env = []string{"HOME=" + t.TempDir()}
	cmd.Stdin = strings.NewReader(values)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%w: %s%s", err, &stderr, output)
	}
	return string(output), nil
}

func template(t *testing.T, values string, args ...string) (string, error) {
	t.Helper()
	return helm(t, values, append([]string{
		"template", "sexton", chartDir, "--set", "image.repository=sexton,image.tag=dev",
	}, args...)...)
}

func render(t *testing.T, values string, args ...string) manifest {
	t.Helper()
	text, err := template(t, values, args...)
	must(t, err)
	return parse(t, text)
}

func parse(t *testing.T, text string) manifest {
	t.Helper()
	objects, err := harness.ParseObjects(strings.NewReader(text))
	must(t, err)
	m := manifest{}
	for _, object := range objects {
		m[object.GetKind()+"/"+object.GetName()] = object
	}
	return m
}

// as fails on a field that the type does not have.
func as[T any](t *testing.T, m manifest, key string) *T {
	t.Helper()
	if m[key] == nil {
		t.Fatalf("there is no %s", key)
	}
	typed := new(T)
	must(t, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(m[key].Object, typed, true))
	return typed
}

func controller(t *testing.T, m manifest) corev1.Container {
	t.Helper()
	return pods(t, m)["controller"].Spec.Containers[0]
}

func pods(t *testing.T, m manifest) map[string]corev1.PodTemplateSpec {
	t.Helper()
	check := as[corev1.Pod](t, m, "Pod/sexton-check")
	return map[string]corev1.PodTemplateSpec{
		"controller": as[appsv1.Deployment](t, m, "Deployment/sexton").Spec.Template,
		"uninstall":  as[batchv1.Job](t, m, "Job/sexton-uninstall").Spec.Template,
		"check":      {ObjectMeta: check.ObjectMeta, Spec: check.Spec},
	}
}
