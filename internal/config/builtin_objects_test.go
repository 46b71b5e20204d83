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

func TestBuiltInObjectGoesByTheMostCarefulOfItsFinalizerOwners(t *testing.T) {
	const (
		finalizer = "cache.example.com/cleanup"
		owns      = "operator-finalizers=cache.example.com/*"
	)
	type outcome struct {
		mode     config.Mode
		deadline config.Deadline
		held     bool
	}
	usual := config.Deadline(2 * time.Minute)
	var (
		off           = outcome{config.Off, config.Never, false}
		audited       = outcome{config.Audit, usual, false}
		misconfigured = outcome{config.Misconfigured, usual, false}
		released      = outcome{config.Enforce, usual, false}
		waiting       = outcome{config.Enforce, config.Never, false}
		held          = outcome{config.Enforce, usual, true}
	)
	secret := fixture.Object(fixture.Secret, "shop/login")
	owner := fixture.Object(fixture.Backup, "shop/nightly",
		fixture.Deleted(time.Unix(1, 0)), fixture.Finalizers(finalizer))
	for name, c := range map[string]struct {
		memcached, backup []string
		want              outcome
	}{
		"no kind owns the finalizer":     {nil, nil, off},
		"one kind does":                  {[]string{owns}, nil, released},
		"one that is not opted in":       {[]string{owns, "mode=off"}, nil, off},
		"another only audits":            {[]string{owns}, []string{owns, "mode=audit"}, audited},
		"another has a bad setting":      {[]string{owns}, []string{owns, "workers=some"}, misconfigured},
		"another waits for ever":         {[]string{owns}, []string{owns, "release-after-gone=never"}, waiting},
		"that kind protects it":          {[]string{owns, "protect-finalizers=*/cleanup"}, nil, held},
		"its owner protects it":          {[]string{owns}, []string{"protect-finalizers=*/cleanup"}, held},
		"its owner only audits":          {[]string{owns}, []string{"mode=audit"}, audited},
		"its owner is not opted in":      {[]string{owns}, []string{"mode=off"}, released},
		"its owner has a typing error":   {[]string{owns}, []string{"release-finalizer=false"}, misconfigured},
		"its owner waits for ever":       {[]string{owns}, []string{"release-after-gone=never"}, waiting},
		"its owner's release is limited": {[]string{owns}, []string{"release-limit=5/1h"}, waiting},
		"its owner releases nothing":     {[]string{owns}, []string{"release-finalizers=false"}, held},
	} {
		set := fixture.Cluster(config.Options{},
			fixture.Enforced(fixture.Memcached, c.memcached...),
			fixture.Enforced(fixture.Backup, c.backup...),
		)
		p := set.BuiltInPolicy(secret, []string{finalizer}, []*object.Meta{owner})
		got := outcome{
			mode:     p.Mode,
			deadline: p.ReleaseAfterGone,
			held:     !p.ReleaseFinalizers || p.Protection(finalizer) != config.Unprotected,
		}
		if got != c.want || p.CollectDependents || min(p.ReleaseAfter, p.ReleaseAfterDown) != config.Never {
			t.Errorf("%s: got %+v, want %+v; settings %+v", name, got, c.want, p.Settings)
		}
	}
}

func TestBuiltInObjectIsRedactedByItsFinalizerOwnersAndItsOwners(t *testing.T) {
	set := fixture.Cluster(config.Options{},
		fixture.Enforced(fixture.Memcached, "operator-finalizers=cache.example.com/*", "redact=.spec.pin"),
		fixture.Enforced(fixture.Backup, "redact=.spec.code"),
	)
	pvc := fixture.Object(fixture.PVC, "shop/data")
	owner := fixture.Object(fixture.Backup, "shop/nightly")
	p := set.BuiltInPolicy(pvc, []string{"cache.example.com/cleanup"}, []*object.Meta{owner})
	if got := fmt.Sprint(p.Redact); !strings.Contains(got, "pin") || !strings.Contains(got, "code") {
		t.Errorf("the paths to redact are %s", got)
	}
}

func TestOperatorFinalizersLiftsNoProtection(t *testing.T) {
	set := fixture.Policies("operator-finalizers=*.io/*, *.dev/*")
	pvc := &object.Meta{Resource: fixture.PVC, Namespace: "shop"}
	for _, name := range []string{
		"kubernetes.io/pvc-protection", "longhorn.io/volume", "gateway.networking.k8s.io/in-use",
	} {
		if set.BuiltInPolicy(pvc, []string{name}, nil).Protection(name) == config.Unprotected {
			t.Errorf("%s is not protected", name)
		}
	}
	if set.IsOperatorFinalizer("sexton.dev/cleanup") {
		t.Error("Sexton's own finalizer counts as an operator's")
	}
}
