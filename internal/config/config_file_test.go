package config_test

import (
	"encoding/binary"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/test/fixture"
)

const cleanConfig = `defaults:
  release-after: "2h"
kinds:
  memcacheds.cache.example.com:
    mode: "enforce"
    inject-finalizer: "false"
    workers: "8"
    operator: "ops/a,ops/b"
`

func configured(t *testing.T, file string, annotations ...string) *config.Policy {
	t.Helper()
	cfg, err := config.ParseFile([]byte(file))
	if err != nil {
		t.Fatalf("reading %q: %v", file, err)
	}
	options := config.Options{File: cfg, Workers: 1}
	return fixture.Cluster(options, fixture.Definition(fixture.Memcached, annotations...)).Named(memcacheds)
}

func inUTF16(text string) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		encoded = binary.LittleEndian.AppendUint16(encoded, unit)
	}
	return string(encoded)
}

func TestConfigMeansTheSameHoweverItIsSaved(t *testing.T) {
	want := enforced("release-after=2h", "inject-finalizer=false", "workers=8", "operator=ops/a,ops/b").Settings
	retyped := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(cleanConfig) }
	for name, file := range map[string]string{
		"clean":             cleanConfig,
		"CRLF":              retyped("\n", "\r\n"),
		"BOM":               "\ufeff" + cleanConfig,
		"UTF-16":            inUTF16(retyped("\n", "\r\n")),
		"no quotes":         retyped(`"`, ""),
		"off for false":     retyped(`"false"`, "off"),
		"no last newline":   strings.TrimSpace(cleanConfig),
		"document markers":  "---\n# Ours\n" + cleanConfig + "---\n",
		"a YAML list":       retyped(`"ops/a,ops/b"`, "\n    - ops/a\n    - ops/b"),
		"a block of lines":  retyped(`"ops/a,ops/b"`, "|\n      ops/a,\n      ops/b,"),
		"keys with prefix":  retyped("mode", "sexton.dev/mode"),
		"capitals in a key": retyped("kinds", "Kinds", "memcacheds", "Memcacheds"),
		"JSON": `{"defaults": {"release-after": "2h"}, "kinds": {"` + memcacheds +
			`": {"mode": "enforce", "inject-finalizer": false, "workers": 8, "operator": ["ops/a", "ops/b"]}}}`,
	} {
		if diff := settingsDiff(want, configured(t, file).Settings); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestEmptyConfigChangesNothing(t *testing.T) {
	want := enforced("workers=1").Settings
	for _, file := range []string{
		"", "\r\n", "\ufeff", "# Nothing yet\n", "---\n", "{}", "defaults:\nkinds:\n",
		"kinds: {" + memcacheds + ": {}}",
	} {
		if diff := settingsDiff(want, configured(t, file, "mode=enforce").Settings); diff != "" {
			t.Errorf("%q (-want +got):\n%s", file, diff)
		}
	}
}

func TestConfigKindsWinOverAnnotationsWhichWinOverConfigDefaults(t *testing.T) {
	const file = "defaults: {resync: 1h, workers: 2, collect-timeout: 1h}\n" +
		"kinds: {" + memcacheds + ": {mode: off, resync: 3h}}"
	p := configured(t, file, "mode=enforce", "resync=2h", "workers=4")
	if p.Mode != config.Off || p.Resync != 3*time.Hour || p.Workers != 4 || p.CollectTimeout != time.Hour {
		t.Errorf("mode %v, settings %+v", p.Mode, p.Settings)
	}
}

func TestMoreExactKindWinsOverAWildcardKeyByKey(t *testing.T) {
	p := configured(t, `kinds:
  `+memcacheds+`: {resync: 3h}
  "*.cache.example.com": {resync: 2h, workers: 3}
  "*.example.com": {mode: audit, resync: 1h, workers: 2}
  "*.ample.com": {collect-timeout: 1h}
  "*.memcacheds.cache.example.com": {collect-timeout: 1h}
`, "mode=enforce")
	if p.Mode != config.Audit || p.Resync != 3*time.Hour || p.Workers != 3 || p.CollectTimeout != time.Minute {
		t.Errorf("mode %v, settings %+v", p.Mode, p.Settings)
	}
}

func TestBadConfigIsRefusedWithItsLineAndCause(t *testing.T) {
	const kind = "kinds:\n  " + memcacheds + ":\n    "
	for file, want := range map[string][2]string{
		"kind: {}":                          {"line 1", `"kind" is not a section`},
		"- a":                               {"line 1", "expected keys with values"},
		"defaults:\n  mode: enforce":        {"line 2", "must be set for each kind"},
		"kinds:\n  Memcached: {}":           {"line 2", "PLURAL.GROUP"},
		"kinds:\n\ta.b: {}":                 {"line 2", "cannot start any token"},
		"kinds: {}\n---\nkinds: {}":         {"line 2", "more than one YAML document"},
		kind + "mode: enforec":              {"line 3", enforced("mode=enforec").Errors[0].Error()},
		kind + "mode:":                      {"line 3", "is not a mode"},
		kind + "relase-after: never":        {"line 3", "the closest is sexton.dev/release-after"},
		kind + "dependent-names: {name}":    {"line 3", "put quotes around"},
		kind + "mode: off\n    Mode: audit": {"line 4", "given twice"},
		kind + "keep-if: self.spec.":        {"line 3", "does not compile"},
		kind + "keep-if: !has(self.spec)":   {"line 3", "put quotes around"},
		kind + "keep-if: self.a ? b : c":    {"line 3", "put quotes around"},
		"kinds:\n  '*': {}":                 {"line 2", "*.GROUP"},
		"kinds:\n  '*.com': {}":             {"line 2", "*.GROUP"},
		"kinds:\n  'mem*.a.b': {}":          {"line 2", "*.GROUP"},
		kind + "operator: &a [*a]":          {"line 3", "expected text or a list"},

		kind + "operator: [" + strings.Repeat("ops/a,", 65) + "]": {"line 3", "limit of 64"},
	} {
		_, err := config.ParseFile([]byte(file))
		if err == nil || !strings.Contains(err.Error(), want[0]) || !strings.Contains(err.Error(), want[1]) {
			t.Errorf("%.80q: got error %v, want %q", file, err, want)
		}
	}
}

func FuzzConfig(f *testing.F) {
	f.Add(cleanConfig)
	f.Add("defaults: &d {workers: 2}\nkinds: {" + memcacheds + ": *d}")
	f.Add(inUTF16(cleanConfig))
	f.Fuzz(func(t *testing.T, file string) {
		if _, err := config.ParseFile([]byte(file)); err != nil {
			return
		}
		// Only the cluster can say whether a resource exists; any other fault must stop the start.
		for _, err := range configured(t, file).Errors {
			if !strings.Contains(err.Error(), "extra-dependents") {
				t.Errorf("the file was accepted, but: %v", err)
			}
		}
	})
}

func TestErrorInADeclaredOperatorIsNamed(t *testing.T) {
	const vpn = "operators: {vpn: {operator: ops/vpn, "
	for file, want := range map[string]string{
		"operators: [vpn]":                      "expected keys",
		"operators: {vpn: }":                    "needs both",
		"operators: {vpn: {operator: ops/vpn}}": "needs both",

		"operators: {vpn: {operator: '', operator-finalizers: vpn.io/x}}": "needs both",

		vpn + "operator-finalizers: '*'}}":                  "names no operator's finalizer",
		vpn + "operator-finalisers: vpn.io/x}}":             "closest is sexton.dev/operator-finalizers",
		vpn + "operator-finalizers: vpn.io/x, workers: 2}}": "workers is a setting of kinds",
	} {
		if _, err := config.ParseFile([]byte(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", file, err, want)
		}
	}
}
