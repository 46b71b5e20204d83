package config_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"sexton.dev/sexton/test/fixture"
)

func TestKeepIfGivesItsAnswerOrSaysWhyItCannot(t *testing.T) {
	self := map[string]any{"spec": map[string]any{
		"keep": true, "size": "2Gi", "replicas": int64(3), "many": slices.Repeat([]any{int64(1)}, 2000),
	}}
	for expression, want := range map[string]string{
		"":                       "false",
		"self.spec.keep":         "true",
		" !self.spec.keep\r\n":   "false",
		"self.spec.replicas > 2": "true",
		"self.spec.storage.keep": "no such key: storage",
		"self.spec.size":         "of type string, not bool",
		"self.spec['a\\nb']":     `no such key: a\nb`,

		"self.spec.?storage.?keep.orValue(false)":                  "false",
		"quantity(self.spec.size).isGreaterThan(quantity('1Gi'))":  "true",
		"self.spec.many.all(a, self.spec.many.all(b, a + b == 2))": "cost limit exceeded",
	} {
		p := enforced("keep-if=" + expression)
		result, err := p.KeepIf.Eval(self)
		got := fmt.Sprint(result)
		if err != nil {
			got = err.Error()
		}
		if len(p.Errors) > 0 || !strings.Contains(got, want) {
			t.Errorf("%q: got %q and errors %v, want %q", expression, got, p.Errors, want)
		}
	}
}

func TestFingerprintFollowsTheTextOfKeepIf(t *testing.T) {
	fingerprint := func(expression string) string {
		p := enforced("keep-if=" + expression)
		p.UID = ""
		return p.Fingerprint()
	}
	a := fingerprint("self.a")
	if !strings.Contains(a, "self.a") || a == fingerprint("self.b") || a == fingerprint("") {
		t.Errorf("the fingerprint does not tell expressions apart: %s", a)
	}
}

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
