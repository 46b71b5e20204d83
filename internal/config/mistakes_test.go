package config_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/test/fixture"
)

func TestEveryKeyOfTheAPIHasAPlace(t *testing.T) {
	source, err := os.ReadFile("../../api/v1alpha1/keys.go")
	if err != nil {
		t.Fatal(err)
	}
	known := slices.Concat(config.Keys(), config.ObjectKeys.Annotations, config.NamespaceKeys.Annotations)
	for _, match := range regexp.MustCompile(`Key += Prefix \+ "(.+)"`).FindAllStringSubmatch(string(source), -1) {
		if !slices.Contains(known, v1alpha1.Prefix+match[1]) {
			t.Errorf("%s would be a mistake wherever it is: add it to a list in mistakes.go", match[1])
		}
	}
}

func TestMistakeKeepsAndPausesAndNamesTheLikelyIntent(t *testing.T) {
	for key, intent := range map[string]string{
		"sexton.dev/pause": "is sexton.dev/paused,", "sexton.dev/Paused": "is sexton.dev/paused,", "SEXTON.DEV/keep": "is sexton.dev/keep,",
		"sexton.dev/kep": "is sexton.dev/keep,", "sexton.dev/keep-me": "is sexton.dev/keep,", "sexton.dev/ownr": "is sexton.dev/owner,",
		"sexton.dev/release-after": "on a CRD or a Namespace", "sexton.dev/mode": "label on a Namespace", "sexton.dev/link.x": "unknown",
	} {
		large := strings.Repeat("x", 1000)
		m := config.Trim(fixture.ConfigMap, &metav1.ObjectMeta{Annotations: map[string]string{key: large}})
		mistake, _ := config.UnknownKeyOn(m)
		_, kept := config.KeepMark(m)
		_, paused := config.PauseMark(m)
		if !kept || !paused || !strings.Contains(mistake.String(), intent) || m.Annotations[key] != "" {
			t.Errorf("%s: kept %t, paused %t, %d bytes cached: %s", key, kept, paused, len(m.Annotations[key]), mistake)
		}
	}
}

func TestSextonsOwnKeysAreNoMistakeWhereverTheyAreCopied(t *testing.T) {
	own := map[string]string{v1alpha1.AddedByKey: "x", v1alpha1.LinkKey + ".2": "x", v1alpha1.OwnerUIDKey: "x", "other.sexton.dev/pause": "x"}
	metadata := &metav1.ObjectMeta{Labels: own, Annotations: own}
	if mistake, found := config.UnknownKeyOn(config.Trim(fixture.ConfigMap, metadata)); found {
		t.Error(mistake)
	}
	if problem := config.NamespaceOf(metadata).Problem; problem != "" {
		t.Error(problem)
	}
}

func TestKeepPausesAnOwnerUnlessItMayBeADependent(t *testing.T) {
	kept := fixture.Object(fixture.Backup, "shop/nightly", fixture.Annotation(v1alpha1.KeepKey, "true"))
	child := fixture.With(kept, fixture.References(fixture.Object(fixture.Memcached, "shop/cache").AsOwner()))
	backups := func(parent string, settings ...string) *config.Policy {
		return fixture.Cluster(config.Options{}, fixture.Enforced(fixture.Memcached, "operator=ops/manager", "owner-label=app", parent),
			fixture.Enforced(fixture.Backup, settings...)).Kind(fixture.Backup.GroupKind())
	}
	_, alone := backups("workers=1").PauseMark(kept)
	_, referenced := backups("workers=1").PauseMark(child)
	_, ruled := backups("extra-dependents=backups").PauseMark(kept)
	_, byField := backups("workers=1", "owned-by=memcacheds.cache.example.com=.spec.cache").PauseMark(kept)
	if !alone || referenced || ruled || byField {
		t.Errorf("paused alone %t, with a reference %t, under a rule %t, with owned-by %t", alone, referenced, ruled, byField)
	}
}

func TestMisplacedKeyStopsANamespaceFromEnforcing(t *testing.T) {
	for _, setting := range []string{"pause=true", "paused=true", "keep=true", "mode=audit", "release-limit=5/1h", "Release-After=1h"} {
		key, _, _ := strings.Cut(setting, "=")
		if namespace := annotated("shop", setting); namespace.Mode != config.Misconfigured || !strings.Contains(namespace.Problem, key) {
			t.Errorf("%s: mode %v, problem %q", setting, namespace.Mode, namespace.Problem)
		}
	}
}

func TestReleaseLimitIsReadAsPeopleTypeItOrRefused(t *testing.T) {
	read := func(value string) *config.Policy {
		return fixture.Policies("release-limit=" + value).Kind(fixture.Memcached.GroupKind())
	}
	for _, value := range []string{"5/1h", " 5 / 60m ", "5/h", "5/1H"} {
		if p := read(value); len(p.Errors) > 0 || p.ReleaseLimit != (config.Limit{Count: 5, Period: time.Hour}) {
			t.Errorf("%q: %v, %v", value, p.ReleaseLimit, p.Errors)
		}
	}
	for _, value := range []string{"5", "5/", "/1h", "0/1h", "-1/1h", "5/0s", "5/never", "5/M", "5 per hour", "1.5/1h", "10001/1h"} {
		if p := read(value); p.Mode != config.Misconfigured {
			t.Errorf("%q was read as %v", value, p.ReleaseLimit)
		}
	}
}
