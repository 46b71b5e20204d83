package config_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

const (
	zalando   = "postgresqls.acid.zalan.do"
	opstree   = "redisclusters.redis.redis.opstreelabs.in"
	elastic   = "elasticsearches.elasticsearch.k8s.elastic.co"
	cassandra = "cassandradatacenters.cassandra.datastax.com"
)

func profiled(t *testing.T, crd, file string, annotations ...string) *config.Policy {
	t.Helper()
	cfg, err := config.ParseFile([]byte(file))
	if err != nil {
		t.Fatal(err)
	}
	plural, group, _ := strings.Cut(crd, ".")
	resource := &object.Resource{Group: group, Version: "v1", Plural: plural, Kind: "Database", Namespaced: true}
	return fixture.Cluster(config.Options{File: cfg}, fixture.Definition(resource, annotations...)).Named(crd)
}

func TestEveryProfileIsValidAndDocumentedAndOptsNothingIn(t *testing.T) {
	read := func(path string) []byte {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	var file map[string]map[string]map[string]string
	if err := yaml.Unmarshal(read("profiles.yaml"), &file); err != nil || len(file["kinds"]) == 0 {
		t.Fatalf("no profiles: %v", err)
	}
	page := string(read("../../docs/reference/settings.md"))
	for kinds, entry := range file["kinds"] {
		p := profiled(t, strings.Replace(kinds, "*", "things", 1), "", "operator=ops/operator")
		if _, setsMode := entry["mode"]; setsMode || entry["reason"] == "" || len(p.Errors)+len(p.Warnings) > 0 {
			t.Errorf("%s: %v gives errors %v and warnings %q", kinds, entry, p.Errors, p.Warnings)
		}
		if !strings.Contains(fmt.Sprint(p.Profiles), entry["reason"]) || !strings.Contains(page, "`"+kinds+"`") {
			t.Errorf("%s is not in force, or not on the settings page: %v", kinds, p.Profiles)
		}
	}
}

func TestProfileWinsOverDefaultsAndYieldsToAnnotationsAndKinds(t *testing.T) {
	for name, c := range map[string]struct {
		p    *config.Policy
		want bool
	}{
		"defaults":   {profiled(t, zalando, "defaults: {inject-finalizer: true}"), false},
		"the same":   {profiled(t, zalando, "", "inject-finalizer=False"), false},
		"annotation": {profiled(t, zalando, "", "inject-finalizer=true"), true},
		"kinds":      {profiled(t, zalando, `kinds: {"*.zalan.do": {inject-finalizer: true}}`), true},
	} {
		injects := c.p.InjectFinalizer == config.InjectAlways
		overridden := strings.Contains(fmt.Sprint(c.p.Profiles), "overridden")
		if injects != c.want || overridden != c.want || c.p.InjectOwnerReferences {
			t.Errorf("%s: settings %+v, profiles %v", name, c.p.Settings, c.p.Profiles)
		}
	}
	for _, p := range []*config.Policy{
		profiled(t, opstree, "", "keep-if="),
		profiled(t, opstree, "kinds: {"+opstree+": {keep-if: }}"),
	} {
		if p.KeepIf != nil {
			t.Errorf("an empty keep-if left %s", p.KeepIf)
		}
	}
}

func TestProfilesFollowTheOperatorsOwnSwitch(t *testing.T) {
	for _, c := range []struct {
		crd, owner string
		want       bool
	}{
		{opstree, `{"spec": {"storage": {"keepAfterDelete": true}}}`, true},
		{opstree, `{"spec": {"storage": {}}}`, false},
		{opstree, `{}`, false},
		{elastic, `{"spec": {"volumeClaimDeletePolicy": "DeleteOnScaledownOnly"}}`, true},
		{elastic, `{"spec": {"volumeClaimDeletePolicy": "DeleteOnScaledownAndClusterDeletion"}}`, false},
		{elastic, `{"spec": {}}`, false},
		{cassandra, `{"metadata": {"annotations": {"cassandra.datastax.com/delete-pvc": "false"}}}`, true},
		{cassandra, `{"metadata": {"annotations": {"cassandra.datastax.com/delete-pvc": "true"}}}`, false},
		{cassandra, `{"metadata": {}}`, false},
	} {
		var self map[string]any
		if err := json.Unmarshal([]byte(c.owner), &self); err != nil {
			t.Fatal(err)
		}
		if got, err := profiled(t, c.crd, "").KeepIf.Eval(self); got != c.want || err != nil {
			t.Errorf("%s %s: got %t, %v", c.crd, c.owner, got, err)
		}
	}
}

func TestRuleOnZalandosKindDrawsAWarningUntilKeepIfIsSet(t *testing.T) {
	const protected = "self.metadata.?annotations[?'delete-clustername'].orValue('') != self.metadata.name"
	for keepIf, want := range map[string]bool{"": true, protected: false} {
		p := profiled(t, zalando, "", "operator=ops/postgres", "owner-label=cluster-name", "keep-if="+keepIf)
		if strings.Contains(fmt.Sprint(p.Warnings), "keep-if") != want || len(p.Errors) > 0 {
			t.Errorf("%q: warnings %q, errors %v", keepIf, p.Warnings, p.Errors)
		}
	}
}
