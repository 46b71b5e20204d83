package config_test

import (
	"testing"

	"sigs.k8s.io/yaml"

	"sexton.dev/sexton/test/fixture"
)

func TestDefaultProtectIfKnowsTheUsualSwitchesAndFailsOnNoSpec(t *testing.T) {
	condition := fixture.Policies().Named(memcacheds).ProtectIf
	for manifest, want := range map[string]bool{
		"spec: {deletionProtection: true}":                   true,
		"spec: {deletionProtection: Enabled}":                true,
		"spec: {terminationProtection: 'true'}":              true,
		"spec: {forProvider: {deletionProtection: true}}":    true,
		"spec: {forProvider: {terminationProtection: true}}": true,
		"spec: {terminationPolicy: DoNotTerminate}":          true,
		"spec: {deletionProtection: false}":                  false,
		"spec: {deletionProtection: disabled}":               false,
		"spec: {deletionProtection: null}":                   false,
		"spec: {deletionProtection: [1]}":                    false,
		"spec: {terminationPolicy: Delete}":                  false,
		"spec: {terminationPolicy: {a: 1}, forProvider: x}":  false,
		"spec: text": false,
		"spec: null": false,
		"status: {}": false,
	} {
		var self map[string]any
		if err := yaml.Unmarshal([]byte(manifest), &self); err != nil {
			t.Fatal(err)
		}
		if got, err := condition.Eval(self); got != want || err != nil {
			t.Errorf("%s: %t, %v", manifest, got, err)
		}
	}
}
