package e2e

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/internal/registration"
	"sexton.dev/sexton/test/fixture"
	"sexton.dev/sexton/test/harness"
)

// policiesUnder is what Sexton makes of some CRDs when the chart is installed with these values.
func policiesUnder(t *testing.T, env *harness.Env, values string, resources ...*object.Resource) *config.Set {
	t.Helper()
	path := filepath.Join(t.TempDir(), "values.yaml")
	if err := os.WriteFile(path, []byte(values), 0o600); err != nil {
		t.Fatal(err)
	}
	result := env.Exec(cmp.Or(os.Getenv("SEXTON_TEST_HELM"), "helm"), "template", "sexton", "charts/sexton",
		"--namespace", harness.SystemNamespace,
		"--kube-version", "1.30.0",
		"--set", "image.repository=sexton,image.tag=dev",
		"--values", path,
		"--show-only", "templates/config.yaml")
	objects, err := harness.ParseObjects(strings.NewReader(result.Stdout))
	if err != nil || len(objects) != 1 {
		t.Fatalf("the chart does not take these values: %v %s\n%s", err, result.Stderr, values)
	}
	file, _, _ := unstructured.NestedString(objects[0].Object, "data", "config.yaml")
	cfg, err := config.ParseFile([]byte(file))
	if err != nil {
		t.Fatal(err)
	}
	var definitions []*config.Definition
	for _, resource := range resources {
		definitions = append(definitions, fixture.Definition(resource))
	}
	return fixture.Cluster(config.Options{File: cfg}, definitions...)
}

// The CRDs are not created, which would slow the whole control plane. The benchmarks do that.
func TestThreeLinesOptInTwoHundredKindsAndTheAPIServerTakesTheirWebhooks(t *testing.T) {
	env := harness.Shared(t)
	var resources []*object.Resource
	for i := range 200 {
		resources = append(resources, &object.Resource{
			Group: "compute.cloud.example.com", Version: "v1", Namespaced: true,
			Kind:   fmt.Sprintf("RegionalNetworkEndpointGroup%d", i),
			Plural: fmt.Sprintf("regionalnetworkendpointgroup%ds", i),
		})
	}

	policies := policiesUnder(t, env, "kinds:\n  \"*.cloud.example.com\":\n    mode: enforce\n", resources...)

	scopes := registration.Of(policies, protect.Scope{}, "sexton")
	if rules := scopes[registration.Owners.Name()].Rules; len(rules) != 1 || len(rules[0].Resources) != len(resources) {
		t.Fatalf("not every kind is enforced: %+v", rules)
	}
	for name, s := range scopes {
		webhook := registration.MutatingWebhooks("https://127.0.0.1:1")[0]
		webhook.Name = name
		webhook.Rules = s.Rules
		webhook.NamespaceSelector = s.NamespaceSelector
		webhook.MatchConditions = s.MatchConditions
		configuration := &registrationv1.MutatingWebhookConfiguration{
			ObjectMeta: metav1.ObjectMeta{Name: env.Unique("many-kinds")},
			Webhooks:   []registrationv1.MutatingWebhook{webhook},
		}
		if err := env.API.Create(t.Context(), configuration, client.DryRunAll); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	condition := scopes[registration.Dependents.Name()].MatchConditions[0].Expression
	if !strings.Contains(condition, resources[199].Plural) {
		t.Error("the condition gave way to one that lets unrelated writes reach Sexton")
	}
}

func TestSuggestionsForAGroupAreValuesThatTheChartTakes(t *testing.T) {
	env := harness.Shared(t)
	s := memcachedShop{Env: env, namespace: env.PlainNamespace("shop")}
	s.operator = env.Operator(env.PlainNamespace("ops"), "postgres-operator")
	ownGroup := harness.InGroup("postgres.example.com")
	s.memcached = env.Kind("Postgres", ownGroup, harness.NotOptedIn(), harness.ManagedBy(s.operator))
	pooler := env.Kind("Pooler", ownGroup, harness.NotOptedIn(), harness.ManagedBy(s.operator))
	s.operator.SetStatus(s.owner("orders", harness.Field("spec.instances", int64(2))),
		map[string]any{"phase": "Running"})
	child := s.child("settings", harness.Label("cluster-name", "orders"))
	term := s.terminal(t)

	group := term.ask("suggest", pooler.Group)
	group.expect(report.Setting, pooler.Name)
	group.expectListed(report.Matched, child)
	term.expectError([]string{"suggest", "nowhere.example.com"}, "API group")
	term.expectError([]string{"suggest", "--all", pooler.Group}, "--all")

	var resources []*object.Resource
	for _, kind := range []*harness.Kind{s.memcached, pooler} {
		resources = append(resources, &object.Resource{
			Group:      kind.Group,
			Version:    kind.Version,
			Plural:     kind.Plural,
			Kind:       kind.Kind,
			Namespaced: true,
		})
	}
	values := term.run("suggest", pooler.Group, "-o", "values").Stdout
	expectMention(t, "the values", values, "*."+pooler.Group)
	policies := policiesUnder(t, env, values, resources...)
	for name, label := range map[string]string{s.memcached.Name: "cluster-name", pooler.Name: ""} {
		p := policies.Named(name)
		if p.OptIn != v1alpha1.ModeAudit || p.OwnerLabel != label ||
			!slices.Equal(p.Operators, []config.Account{{Namespace: s.operator.Namespace, Name: s.operator.Name}}) {
			t.Errorf("%s has the settings %+v from\n%s", name, p.Settings, values)
		}
	}
}
