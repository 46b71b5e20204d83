package config_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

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
			t.Errorf("%s would be unknown wherever it is: add it to settings.go or unknown_keys.go", match[1])
		}
	}
}

func TestUnknownKeyKeepsAndPausesAndNamesTheLikelyIntent(t *testing.T) {
	for key, intent := range map[string]string{
		"sexton.dev/pause":         "is sexton.dev/paused,",
		"sexton.dev/Paused":        "is sexton.dev/paused,",
		"SEXTON.DEV/keep":          "is sexton.dev/keep,",
		"sexton.dev/kep":           "is sexton.dev/keep,",
		"sexton.dev/keep-me":       "is sexton.dev/keep,",
		"sexton.dev/ownr":          "is sexton.dev/owner,",
		"sexton.dev/release-after": "on a CRD or a Namespace",
		"sexton.dev/mode":          "label on a Namespace",
		"sexton.dev/link.x":        "unknown",
	} {
		large := strings.Repeat("x", 1000)
		m := config.Trim(fixture.ConfigMap, &metav1.ObjectMeta{Annotations: map[string]string{key: large}})
		unknown, _ := config.UnknownKeyOn(m)
		_, kept := config.KeepMark(m)
		_, paused := config.PauseMark(m)
		if !kept || !paused || !strings.Contains(unknown.String(), intent) || m.Annotations[key] != "" {
			t.Errorf("%s: kept %t, paused %t, %d bytes cached: %s", key, kept, paused, len(m.Annotations[key]), unknown)
		}
	}
}

func TestSextonsOwnKeysAreKnownWhereverTheyAreCopied(t *testing.T) {
	own := map[string]string{
		v1alpha1.AddedByKey:      "x",
		v1alpha1.LinkKey + ".2":  "x",
		v1alpha1.OwnerUIDKey:     "x",
		"other.sexton.dev/pause": "x",
	}
	metadata := &metav1.ObjectMeta{Labels: own, Annotations: own}
	if unknown, found := config.UnknownKeyOn(config.Trim(fixture.ConfigMap, metadata)); found {
		t.Error(unknown)
	}
	if problem := config.NamespaceOf(metadata).Problem; problem != "" {
		t.Error(problem)
	}
}

func TestKeepPausesAnOwnerUnlessItMayBeADependent(t *testing.T) {
	kept := fixture.Object(fixture.Backup, "shop/nightly", fixture.Annotation(v1alpha1.KeepKey, "true"))
	child := fixture.With(kept, fixture.References(fixture.Object(fixture.Memcached, "shop/cache").AsOwner()))
	backups := func(parent string, settings ...string) *config.Policy {
		return fixture.Cluster(config.Options{},
			fixture.Enforced(fixture.Memcached, "operator=ops/manager", "owner-label=app", parent),
			fixture.Enforced(fixture.Backup, settings...),
		).Kind(fixture.Backup.GroupKind())
	}
	_, alone := backups("workers=1").PauseMark(kept)
	_, referenced := backups("workers=1").PauseMark(child)
	_, ruled := backups("extra-dependents=backups").PauseMark(kept)
	_, byField := backups("workers=1", "owned-by=memcacheds.cache.example.com=.spec.cache").PauseMark(kept)
	if !alone || referenced || ruled || byField {
		t.Errorf("paused alone %t, with a reference %t, under a rule %t, with owned-by %t",
			alone, referenced, ruled, byField)
	}
}
