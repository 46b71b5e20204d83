package config_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

func TestUnownedObjectGoesByTheMostCarefulOfItsClaimants(t *testing.T) {
	const finalizer, claim = "cache.example.com/cleanup", "operator-finalizers=cache.example.com/*"
	type outcome struct {
		mode     config.Mode
		deadline config.Deadline
		held     bool
	}
	usual := config.Deadline(2 * time.Minute)
	for name, c := range map[string]struct {
		memcached, backup []string
		want              outcome
	}{
		"nobody claims it":               {nil, nil, outcome{config.Off, config.Never, false}},
		"one kind does":                  {[]string{claim}, nil, outcome{config.Enforce, usual, false}},
		"one that is not opted in":       {[]string{claim, "mode=off"}, nil, outcome{config.Off, config.Never, false}},
		"another only audits":            {[]string{claim}, []string{claim, "mode=audit"}, outcome{config.Audit, usual, false}},
		"another has a bad setting":      {[]string{claim}, []string{claim, "workers=some"}, outcome{config.Misconfigured, usual, false}},
		"another waits for ever":         {[]string{claim}, []string{claim, "release-after-gone=never"}, outcome{config.Enforce, config.Never, false}},
		"its claimant protects it":       {[]string{claim, "protect-finalizers=*/cleanup"}, nil, outcome{config.Enforce, usual, true}},
		"its owner protects it":          {[]string{claim}, []string{"protect-finalizers=*/cleanup"}, outcome{config.Enforce, usual, true}},
		"its owner only audits":          {[]string{claim}, []string{"mode=audit"}, outcome{config.Audit, usual, false}},
		"its owner is not opted in":      {[]string{claim}, []string{"mode=off"}, outcome{config.Enforce, usual, false}},
		"its owner has a typing error":   {[]string{claim}, []string{"release-finalizer=false"}, outcome{config.Misconfigured, usual, false}},
		"its owner waits for ever":       {[]string{claim}, []string{"release-after-gone=never"}, outcome{config.Enforce, config.Never, false}},
		"its owner's release is limited": {[]string{claim}, []string{"release-limit=5/1h"}, outcome{config.Enforce, config.Never, false}},
		"its owner releases nothing":     {[]string{claim}, []string{"release-finalizers=false"}, outcome{config.Enforce, usual, true}},
	} {
		set := fixture.Cluster(config.Options{}, fixture.Enforced(fixture.Memcached, c.memcached...), fixture.Enforced(fixture.Backup, c.backup...))
		secret := fixture.Object(fixture.Secret, "shop/login")
		owner := fixture.Object(fixture.Backup, "shop/nightly", fixture.Deleted(time.Unix(1, 0)), fixture.Finalizers(finalizer))
		p := set.BuiltInPolicy(secret, []string{finalizer}, []*object.Meta{owner})
		got := outcome{p.Mode, p.ReleaseAfterGone, !p.ReleaseFinalizers || p.Protection(finalizer) != config.Unprotected}
		if got != c.want || p.CollectDependents || min(p.ReleaseAfter, p.ReleaseAfterDown) != config.Never {
			t.Errorf("%s: got %+v, want %+v; settings %+v", name, got, c.want, p.Settings)
		}
	}
}

func TestUnownedObjectIsRedactedByItsClaimantsAndItsOwners(t *testing.T) {
	set := fixture.Cluster(config.Options{},
		fixture.Enforced(fixture.Memcached, "operator-finalizers=cache.example.com/*", "redact=.spec.pin"), fixture.Enforced(fixture.Backup, "redact=.spec.code"))
	p := set.BuiltInPolicy(fixture.Object(fixture.Claim, "shop/data"), []string{"cache.example.com/cleanup"}, []*object.Meta{fixture.Object(fixture.Backup, "shop/nightly")})
	if got := fmt.Sprint(p.Redact); !strings.Contains(got, "pin") || !strings.Contains(got, "code") {
		t.Errorf("the paths to redact are %s", got)
	}
}

func TestClaimLiftsNoProtection(t *testing.T) {
	set := fixture.Policies("operator-finalizers=*.io/*, *.dev/*")
	for _, name := range []string{"kubernetes.io/pvc-protection", "longhorn.io/volume", "gateway.networking.k8s.io/in-use"} {
		if set.BuiltInPolicy(&object.Meta{Resource: fixture.Claim, Namespace: "shop"}, []string{name}, nil).Protection(name) == config.Unprotected {
			t.Errorf("%s is not protected", name)
		}
	}
	if set.IsOperatorFinalizer("sexton.dev/cleanup") {
		t.Error("Sexton's own finalizer is claimed")
	}
}

func TestMistakeInADeclaredOperatorIsNamed(t *testing.T) {
	for file, want := range map[string]string{
		"operators: {vpn: {operator: ops/vpn}}":                           "needs both",
		"operators: {vpn: {operator: '', operator-finalizers: vpn.io/x}}": "needs both",
		"operators: {vpn: }": "needs both",
		"operators: {vpn: {operator: ops/vpn, operator-finalizers: '*'}}":                  "names no operator's finalizer",
		"operators: {vpn: {operator: ops/vpn, operator-finalisers: vpn.io/x}}":             "closest is sexton.dev/operator-finalizers",
		"operators: {vpn: {operator: ops/vpn, operator-finalizers: vpn.io/x, workers: 2}}": "workers is a setting of kinds",
		"operators: [vpn]": "expected keys",
	} {
		if _, err := config.ParseFile([]byte(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", file, err, want)
		}
	}
}
