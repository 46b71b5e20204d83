package config_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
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
	if a := fingerprint("self.a"); !strings.Contains(a, "self.a") || a == fingerprint("self.b") || a == fingerprint("") {
		t.Errorf("the fingerprint does not tell expressions apart: %s", a)
	}
}
