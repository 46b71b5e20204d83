package config_test

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

// namedIn lists what the Memcached shop/cache names with a spec, and what is wrong with the settings.
func namedIn(t *testing.T, spec string, settings ...string) string {
	t.Helper()
	provider := &object.Resource{Group: "example.com", Version: "v1", Plural: "providerconfigs", Kind: "ProviderConfig"}
	foreign := &object.Resource{Group: "other.org", Version: "v1", Plural: "vaults", Kind: "Vault", Namespaced: true}
	policies := fixture.Cluster(config.Options{}, fixture.Enforced(fixture.Memcached, settings...),
		fixture.Definition(fixture.Backup), fixture.Definition(provider), fixture.Definition(foreign))
	whole := &unstructured.Unstructured{}
	manifest := "{metadata: {namespace: shop, name: cache}, spec: " + spec + "}"
	if err := yaml.Unmarshal([]byte(manifest), &whole.Object); err != nil {
		t.Fatal(err)
	}
	p := policies.Kind(fixture.Memcached.GroupKind())
	named := policies.NamedBy(p.TrimWhole(whole))
	return strings.Trim(fmt.Sprint(named), "[]") + strings.Join(p.Problems(), " ")
}

func TestSearchFindsWhatSpecsUsuallyName(t *testing.T) {
	const secret = "Secret/shop/a"
	for spec, want := range map[string]string{
		"{authSecretRef: {name: a}}":                             secret,
		"{token: {secretKeyRef: {name: a, key: b}}}":             secret,
		"{passwordRef: {name: a, key: b}}":                       secret,
		"{connectionSecretRef: {name: a, namespace: depot}}":     "Secret/depot/a",
		"{githubConfigSecret: a}":                                secret,
		"{tlsSecretName: a}":                                     secret,
		"{credentials: {name: a}}":                               secret,
		"{users: [{passwordSecret: {name: a}}, {secret: b}]}":    secret + " Secret/shop/b",
		"{imagePullSecrets: [{name: a}], secretNames: [a]}":      secret,
		"{valuesFrom: [{kind: ConfigMap, name: a}]}":             "ConfigMap/shop/a",
		"{configMapRef: {name: a}, serviceAccountName: b}":       "ConfigMap/shop/a ServiceAccount/shop/b",
		"{backupRefs: [{name: a}]}":                              "Backup.cache.example.com/shop/a",
		"{providerConfigRef: {name: a}}":                         "ProviderConfig.example.com/a",
		"{storeRefs: [{kind: Vault, name: a}]}":                  "Vault.other.org/shop/a",
		"{vaultRef: {name: a}}":                                  "",
		"{ref: {kind: Vault, apiVersion: else.org/v1, name: a}}": "",
		"{target: {kind: Deployment, name: a}}":                  "",
		"{containers: [{name: a}], secret: 'Not A Name'}":        "",
		"{memcachedRef: cache}":                                  "",
	} {
		if got := namedIn(t, spec); got != want {
			t.Errorf("%s: got %q", spec, got)
		}
	}
}

func TestSearchStopsAtItsLimits(t *testing.T) {
	var many []string
	for i := range 1000 {
		many = append(many, fmt.Sprint("s", i))
	}
	if got := len(strings.Fields(namedIn(t, "{secrets: ["+strings.Join(many, ",")+"]}"))); got != 100 {
		t.Errorf("%d names were found", got)
	}
	if got := namedIn(t, strings.Repeat("{a: ", 40)+"{secret: a}"+strings.Repeat("}", 40)); got != "" {
		t.Errorf("found %s", got)
	}
}

func TestNeedsAsPeopleTypeIt(t *testing.T) {
	const spec = "{login: cloud, users: [{login: a}, {login: b}], tlsSecret: tls}"
	const tls = "Secret/shop/tls"
	for value, want := range map[string]string{
		"secrets=.spec.login, configmaps={name}-config": "Secret/shop/cloud " + tls + " ConfigMap/shop/cache-config",
		"Secret = spec.login\nsecrets=cloud,":           "Secret/shop/cloud " + tls,
		"secrets=.spec.users[*].login":                  "Secret/shop/a Secret/shop/b " + tls,
		"None, secrets=.spec.users[].login":             "Secret/shop/a Secret/shop/b",
		"none":                                          "",
		"secrets=.spec.unset memcacheds={name}":         tls,
	} {
		if got := namedIn(t, spec, "needs="+value); got != want {
			t.Errorf("%q: got %s", value, got)
		}
	}
	for value, want := range map[string]string{
		"secrets":                       "is neither",
		"secrets={.spec.secret}":        "is neither",
		"secrets=.spec.users[0].secret": "with [*] after each list",
		"secrets={name}-*":              "no wildcard",
		"secrts=cloud":                  `no resource "secrts"`,
		"deployments=manager":           "only Secrets, ConfigMaps, ServiceAccounts and custom resources",
	} {
		if got := namedIn(t, spec, "needs="+value); !strings.Contains(got, want) {
			t.Errorf("%q: got %s", value, got)
		}
	}
}

func TestWhichAppTakesAnObjectAlong(t *testing.T) {
	type marks = map[string]string
	helm := func(key, value string) marks {
		return marks{"meta.helm.sh/release-name": "a", "meta.helm.sh/release-namespace": "shop", key: value}
	}
	const tracking, prune = "argocd.argoproj.io/tracking-id", "kustomize.toolkit.fluxcd.io/prune"
	flux := marks{"kustomize.toolkit.fluxcd.io/name": "a", "kustomize.toolkit.fluxcd.io/namespace": "flux"}
	for name, c := range map[string]struct {
		labels, annotations marks
		want                string
	}{
		"Helm":                   {nil, helm(prune, "disabled"), "Helm release shop/a"},
		"Helm keeps it":          {nil, helm("helm.sh/resource-policy", "keep"), ""},
		"Flux":                   {flux, nil, "Flux Kustomization flux/a"},
		"Flux keeps it":          {flux, marks{prune: "disabled"}, ""},
		"Argo CD":                {nil, marks{tracking: "a:/Secret:shop/x"}, "Argo CD Application a"},
		"Argo CD, elsewhere":     {nil, marks{tracking: "team_a:/Secret:shop/x"}, "Argo CD Application team/a"},
		"Argo CD, by label":      {marks{"argocd.argoproj.io/instance": "a"}, nil, "Argo CD Application a"},
		"another object's mark":  {nil, marks{tracking: "a:/Secret:shop/y"}, ""},
		"a label that many set":  {marks{"app.kubernetes.io/instance": "a"}, nil, ""},
		"a name that is no name": {nil, helm("meta.helm.sh/release-name", "../a"), ""},
	} {
		metadata := &metav1.ObjectMeta{Namespace: "shop", Name: "x", Labels: c.labels, Annotations: c.annotations}
		got := ""
		if app := config.GoesWithApp(config.Trim(fixture.Secret, metadata)); app != nil {
			got = app.String()
		}
		if got != c.want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
