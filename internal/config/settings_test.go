package config_test

import (
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/google/go-cmp/cmp"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/test/fixture"
)

const memcacheds = "memcacheds.cache.example.com"

func enforced(settings ...string) *config.Policy {
	return fixture.Policies(settings...).Named(memcacheds)
}

func settingsDiff(want, got config.Settings) string {
	return cmp.Diff(want, got,
		cmp.Transformer("text", config.Pattern.String),
		cmp.Transformer("text", (*config.Condition).String),
	)
}

func TestKindWithoutSettingsIsOffAndHasTheDocumentedDefaults(t *testing.T) {
	p := fixture.Cluster(config.Options{}, fixture.Definition(fixture.Memcached)).Named(memcacheds)
	want := config.Settings{
		OptIn:                 v1alpha1.ModeOff,
		InjectFinalizer:       config.InjectAuto,
		InjectOwnerReferences: true,
		CollectDependents:     true,
		ReleaseFinalizers:     true,
		BypassDeadWebhooks:    true,
		ReleaseAfterGone:      config.Deadline(2 * time.Minute),
		ReleaseAfterDown:      config.Deadline(15 * time.Minute),
		ReleaseAfter:          config.Deadline(time.Hour),
		GuardOperator:         config.GuardAuto,
		CollectTimeout:        time.Minute,
		OrderTeardown:         true,
		TeardownTimeout:       10 * time.Minute,
		LongestTeardown:       time.Hour,
		Workers:               8,
		Resync:                10 * time.Minute,
	}
	want.ProtectIf = p.ProtectIf // It has a test of its own.
	if diff := settingsDiff(want, p.Settings); diff != "" || p.Mode != config.Off {
		t.Errorf("mode %v, settings (-want +got):\n%s", p.Mode, diff)
	}
}

func TestEachKeySetsItsOwnSettingHoweverItIsTyped(t *testing.T) {
	releaseAfter := func(deadline config.Deadline) func(*config.Settings) {
		return func(s *config.Settings) { s.ReleaseAfter, s.ReleaseAfterSet = deadline, true }
	}
	twoAccounts := func(s *config.Settings) {
		s.Operators = []config.Account{{Namespace: "ops", Name: "a"}, {Namespace: "ops", Name: "b"}}
	}
	for typed, set := range map[string]func(*config.Settings){
		"mode= Audit\n":                 func(s *config.Settings) { s.OptIn = v1alpha1.ModeAudit },
		"mode=OFF":                      func(s *config.Settings) { s.OptIn = v1alpha1.ModeOff },
		"mode=false":                    func(s *config.Settings) { s.OptIn = v1alpha1.ModeOff },
		"inject-finalizer=False":        func(s *config.Settings) { s.InjectFinalizer = config.InjectNever },
		"inject-finalizer=yes":          func(s *config.Settings) { s.InjectFinalizer = config.InjectAlways },
		"inject-finalizer= Auto":        func(*config.Settings) {},
		"protect-if=":                   func(s *config.Settings) { s.ProtectIf = nil },
		"inject-owner-references=no":    func(s *config.Settings) { s.InjectOwnerReferences = false },
		"collect-dependents= FALSE ":    func(s *config.Settings) { s.CollectDependents = false },
		"release-finalizers=off":        func(s *config.Settings) { s.ReleaseFinalizers = false },
		"bypass-dead-webhooks=false\n":  func(s *config.Settings) { s.BypassDeadWebhooks = false },
		"operator=ops/a , ops/b,":       twoAccounts,
		"operator=ops/a\r\n  ops/b\r\n": twoAccounts,

		"operator=system:serviceaccount:ops:a,ops/b": twoAccounts,

		"release-after=1d":     releaseAfter(config.Deadline(24 * time.Hour)),
		"release-after=1d 12h": releaseAfter(config.Deadline(36 * time.Hour)),
		"release-after=0.5d":   releaseAfter(config.Deadline(12 * time.Hour)),

		"release-after-gone=90s":   func(s *config.Settings) { s.ReleaseAfterGone = config.Deadline(90 * time.Second) },
		"release-after-down=Never": func(s *config.Settings) { s.ReleaseAfterDown = config.Never },
		"collect-timeout=5 m":      func(s *config.Settings) { s.CollectTimeout = 5 * time.Minute },
		"workers= 3\n":             func(s *config.Settings) { s.Workers = 3 },
		"resync=1h30m":             func(s *config.Settings) { s.Resync = 90 * time.Minute },

		"owner-label= example.com/Cluster\n": func(s *config.Settings) {
			s.OwnerLabel = "example.com/Cluster"
		},
		"extra-dependents=ClusterRoles, pvc": func(s *config.Settings) {
			s.ExtraDependents = []string{"clusterroles", "pvc"}
		},
		"protect-finalizers=a.io/*,\nmyFin,": func(s *config.Settings) {
			s.ProtectFinalizers = []config.Glob{"a.io/*", "myFin"}
		},
		"allow-finalizers=*.ceph.rook.io": func(s *config.Settings) {
			s.AllowFinalizers = []config.Glob{"*.ceph.rook.io"}
		},
		"owned-by=a.b.io = .spec.serviceName": func(s *config.Settings) {
			s.OwnedBy = []config.OwnedBy{{CRD: "a.b.io", Path: ".spec.serviceName"}}
		},
	} {
		want := enforced().Settings
		p := enforced(typed)
		set(&want)
		if diff := settingsDiff(want, p.Settings); diff != "" || len(p.Errors) > 0 {
			t.Errorf("%q: errors %v, settings (-want +got):\n%s", typed, p.Errors, diff)
		}
	}
}

func TestBadSettingIsNamedAndLeavesTheKindAuditing(t *testing.T) {
	for typed, cause := range map[string]string{
		"mode=enforec":                       `"enforec" is not a mode`,
		"mode=":                              "is not a mode",
		"mode=true":                          "is not a mode",
		"release-finalizers=flase":           `"flase" is neither true nor false`,
		"release-finalizers=":                "neither true nor false",
		"release-finalizer=false":            "the closest is sexton.dev/release-finalizers",
		"protect-finalisers=*":               "the closest is sexton.dev/protect-finalizers",
		"Release-After=never":                "the closest is sexton.dev/release-after",
		"release-after=60":                   "not a duration",
		"release-after=0":                    "write never, or 0s",
		"release-after=1M":                   "minutes or months",
		"release-after=-1h":                  "not a duration",
		"release-after=1d-23h":               "not a duration",
		"release-after=1w":                   "not a duration",
		"release-after=infd":                 "not a duration",
		"release-after=":                     "not a duration",
		"release-after=999999999999d":        "limit of 3650d",
		"collect-timeout=never":              "not a duration",
		"resync=1ms":                         "minimum of 1s",
		"workers=0":                          "from 1 to 256",
		"workers=many":                       "from 1 to 256",
		"operator=manager":                   "NAMESPACE/NAME",
		"operator=ops/*":                     "NAMESPACE/NAME",
		`operator=ops/a"b`:                   "NAMESPACE/NAME",
		"owner-label=app=cache":              "without a value",
		"dependent-names=*":                  "needs {name} once",
		"dependent-names={name}-{name}":      "needs {name} once",
		"dependent-names={name}-[0-9]":       "only letters, digits",
		"owned-by=services=.spec.name":       "PLURAL.GROUP=.path",
		"owned-by=a.b.io=.spec.list[0]":      "PLURAL.GROUP=.path",
		`protect-finalizers=["a.io/x"]`:      "cannot match a finalizer",
		"protect-finalizers=- a.io/x":        "cannot match a finalizer",
		"keep-if=self.spec.":                 "does not compile at 1:11",
		"keep-if=spec.keep":                  "undeclared reference to 'spec'",
		"keep-if='yes'":                      "of type string, not bool",
		"keep-if=self.?spec.?keep":           "of type optional",
		"keep-if='a'.matches('(')":           "does not compile",
		"extra-dependents=widgets":           `no resource "widgets"`,
		"extra-dependents=namespaces":        "never collected",
		"extra-dependents=persistentvolumes": "never collected",

		"operator=" + strings.Repeat("ops/a,", 65):           "limit of 64",
		"protect-finalizers=" + strings.Repeat("a", 250<<10): "limit of 8192 bytes",
	} {
		p := enforced(typed)
		key, _, _ := strings.Cut(typed, "=")
		problems := strings.Join(p.Problems(), "\n")
		if p.Mode != config.Misconfigured || !strings.Contains(problems, key) || !strings.Contains(problems, cause) {
			t.Errorf("%.50q: mode %v and problems %q; want Misconfigured and %q", typed, p.Mode, problems, cause)
		}
	}
}

func TestBadSettingNeverOptsAKindIn(t *testing.T) {
	for mode, want := range map[string]config.Mode{"off": config.Off, "audit": config.Audit} {
		if got := enforced("mode="+mode, "workers=many").Mode; got != want {
			t.Errorf("mode %s: mode %v, want %v", mode, got, want)
		}
	}
}

func TestRuleWithoutAnOperatorDrawsAWarningAndLinksNothing(t *testing.T) {
	p := enforced("owner-label=app")
	if p.HasRule() || p.Mode != config.Enforce || !strings.Contains(fmt.Sprint(p.Warnings), v1alpha1.OperatorKey) {
		t.Errorf("rule %t, mode %v, warnings %q", p.HasRule(), p.Mode, p.Warnings)
	}
}

func FuzzSettings(f *testing.F) {
	for _, key := range config.Keys() {
		for _, value := range []string{"", "1d 12h", "ops/a,\n", "{name}-*", "a.b=.c", "\x1b[2J\xff"} {
			f.Add(strings.TrimPrefix(key, v1alpha1.Prefix), value)
		}
	}
	f.Fuzz(func(t *testing.T, key, value string) {
		p := enforced(key + "=" + value)
		if len(p.Errors) > 0 && p.Mode == config.Enforce {
			t.Errorf("the kind enforces despite %v", p.Errors)
		}
		negativeDeadline := min(p.ReleaseAfter, p.ReleaseAfterDown, p.ReleaseAfterGone) < 0
		shortPeriod := min(p.CollectTimeout, p.Resync) < time.Second
		if negativeDeadline || shortPeriod || p.Workers < 1 {
			t.Errorf("out of range: %+v", p.Settings)
		}
		for _, message := range append(p.Problems(), p.Warnings...) {
			if len(message) > 1024 || strings.ContainsFunc(message, unicode.IsControl) {
				t.Errorf("unfit for a terminal or an Event: %q", message)
			}
		}
	})
}

func TestReleaseLimitIsReadAsPeopleTypeItOrRefused(t *testing.T) {
	for _, value := range []string{"5/1h", " 5 / 60m ", "5/h", "5/1H"} {
		p := enforced("release-limit=" + value)
		if len(p.Errors) > 0 || p.ReleaseLimit != (config.Limit{Count: 5, Period: time.Hour}) {
			t.Errorf("%q: %v, %v", value, p.ReleaseLimit, p.Errors)
		}
	}
	for _, value := range []string{
		"5", "5/", "/1h", "0/1h", "-1/1h", "5/0s", "5/never", "5/M", "5 per hour", "1.5/1h", "10001/1h",
	} {
		if p := enforced("release-limit=" + value); p.Mode != config.Misconfigured {
			t.Errorf("%q was read as %v", value, p.ReleaseLimit)
		}
	}
}
