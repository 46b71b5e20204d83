package kube

import (
	"slices"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

func fromYAML[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func TestMissingDefaultIsFoundWhereverTheAPIServerWouldAddIt(t *testing.T) {
	schema := fromYAML[*apiextensionsv1.JSONSchemaProps](t, `
properties:
  spec: {properties: {tier: {default: cold}}}
  list: {items: {properties: {port: {default: 80}}}}
  map: {additionalProperties: {properties: {port: {default: 80}}}}
`)
	for content, want := range map[string]bool{
		"{}":                             false,
		"spec: {}":                       true,
		"spec: {tier: hot}":              false,
		"list: [{port: 1}, {}]":          true,
		"list: [{port: 1}]":              false,
		"map: {a: {port: 1}, other: {}}": true,
		"map: {a: {port: 1}}":            false,
	} {
		if got := lacksDefault(fromYAML[any](t, content), schema); got != want {
			t.Errorf("%s: got %t", content, got)
		}
	}
}

func TestVersionThatHidesAnyFieldDoesNotIncludeTheObject(t *testing.T) {
	current := fromYAML[any](t, "{size: 3, ports: [{port: 80}], tls: {}}")
	for shown, want := range map[string]bool{
		"{size: 3, ports: [{port: 80}], tls: {}}":                    true,
		"{size: 3, ports: [{port: 80, old: 1}], tls: {}, old: true}": true,
		"{ports: [{port: 80}], tls: {}}":                             false,
		"{size: 3, ports: [{}], tls: {}}":                            false,
		"{size: 3, ports: [{port: 80}]}":                             false,
		"{size: 4, ports: [{port: 80}], tls: {}}":                    false,
	} {
		if got := includes(fromYAML[any](t, shown), current); got != want {
			t.Errorf("%s: got %t", shown, got)
		}
	}
}

func TestLastStoredVersionIsTriedFirstAndAWebhookGetsNoOthers(t *testing.T) {
	for strategy, want := range map[string][]string{"None": {"v3", "v2", "v0"}, "Webhook": {"v3", "v2"}} {
		crd := fromYAML[*apiextensionsv1.CustomResourceDefinition](t, `
spec:
  conversion: {strategy: `+strategy+`}
  versions:
    - {name: v0, served: true}
    - {name: v1, served: false}
    - {name: v2, served: true}
    - {name: v3, served: true}
    - {name: v4, served: true}
status: {storedVersions: [v1, v2, v3, v4]}
`)
		if got := otherVersions(crd, "v4"); !slices.Equal(got, want) {
			t.Errorf("%s: got %q", strategy, got)
		}
	}
}
