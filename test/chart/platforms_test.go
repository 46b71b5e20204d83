package chart

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"sexton.dev/sexton/test/harness"
)

func scrapedEndpoint(t *testing.T, m manifest) map[string]any {
	t.Helper()
	endpoints, _, err := unstructured.NestedSlice(m["ServiceMonitor/sexton"].Object, "spec", "endpoints")
	must(t, err)
	if len(endpoints) != 1 {
		t.Fatalf("the endpoints are %v", endpoints)
	}
	return endpoints[0].(map[string]any)
}

func textAt(content map[string]any, path string) string {
	text, _, _ := unstructured.NestedString(content, strings.Split(path, ".")...)
	return text
}

func metricsReaders(t *testing.T, m manifest) []string {
	t.Helper()
	var accounts []string
	for _, subject := range as[rbacv1.ClusterRoleBinding](t, m, "ClusterRoleBinding/sexton-metrics-reader").Subjects {
		accounts = append(accounts, subject.Namespace+"/"+subject.Name)
	}
	return accounts
}

// OpenShift's user-workload Prometheus sets arbitraryFSAccessThroughSMs.deny. The Prometheus
// operator then skips a ServiceMonitor with any of these fields: see its testForArbitraryFSAccess.
var forbiddenOnOpenShift = []string{"bearerTokenFile", "tlsConfig.caFile", "tlsConfig.certFile", "tlsConfig.keyFile"}

func TestServiceMonitorNamesNoFileAndItsTokenMayGetTheMetrics(t *testing.T) {
	t.Parallel()
	for values, others := range map[string][]string{
		"metrics: {serviceMonitor: {enabled: true}}": nil,
		everything: {"monitoring/prometheus"},
	} {
		m := render(t, values)
		endpoint := scrapedEndpoint(t, m)
		for _, field := range forbiddenOnOpenShift {
			if textAt(endpoint, field) != "" {
				t.Errorf("OpenShift rejects %s", field)
			}
		}

		secret := as[corev1.Secret](t, m, "Secret/"+textAt(endpoint, "authorization.credentials.name"))
		key := textAt(endpoint, "authorization.credentials.key")
		if secret.Type != corev1.SecretTypeServiceAccountToken || key != corev1.ServiceAccountTokenKey {
			t.Errorf("Kubernetes would put no token under %s in %+v", key, secret)
		}
		account := as[corev1.ServiceAccount](t, m, "ServiceAccount/"+secret.Annotations[corev1.ServiceAccountNameKey])
		if account.Name == pods(t, m)["controller"].Spec.ServiceAccountName {
			t.Error("Prometheus gets Sexton's own token")
		}
		want := slices.Concat(others, []string{harness.SystemNamespace + "/" + account.Name})
		if diff := cmp.Diff(want, metricsReaders(t, m)); diff != "" {
			t.Errorf("the readers (-want +got):\n%s", diff)
		}
	}
}

func TestChartMakesNoTokenThatNothingUses(t *testing.T) {
	t.Parallel()
	withPrometheusToken := render(t, everything, "--set", "metrics.serviceMonitor.usePrometheusToken=true")
	endpoint := scrapedEndpoint(t, withPrometheusToken)
	if textAt(endpoint, "bearerTokenFile") == "" || endpoint["authorization"] != nil {
		t.Errorf("the endpoint is %v", endpoint)
	}
	if got := metricsReaders(t, withPrometheusToken); !slices.Equal(got, []string{"monitoring/prometheus"}) {
		t.Errorf("the readers are %q", got)
	}

	for name, m := range map[string]manifest{
		"usePrometheusToken": withPrometheusToken,
		"no ServiceMonitor":  render(t, ""),
		"plain HTTP":         render(t, everything, "--set", "metrics.secure=false"),
	} {
		for key := range m {
			if strings.HasPrefix(key, "Secret/") {
				t.Errorf("with %s, there is %s", name, key)
			}
		}
	}
}

// A Flux HelmRelease leaves what Helm does.
func TestNoToolRemovesTheRecordsOrTheirManifestsAlongWithSexton(t *testing.T) {
	t.Parallel()
	const crd = "CustomResourceDefinition/cleanups.sexton.dev"
	kustomized := kustomize(t, "default")
	for name, object := range map[string]*harness.Object{
		"the chart's CRD":       render(t, "")[crd],
		"kustomize's CRD":       kustomized[crd],
		"kustomize's Namespace": kustomized["Namespace/"+harness.SystemNamespace],
	} {
		for key, want := range map[string]string{
			"kustomize.toolkit.fluxcd.io/prune": "disabled",
			"argocd.argoproj.io/sync-options":   "Prune=false,Delete=false",
			"helm.sh/resource-policy":           "keep",
		} {
			if object.GetAnnotations()[key] != want {
				t.Errorf("%s lacks %s: %s", name, key, want)
			}
		}
	}
}
