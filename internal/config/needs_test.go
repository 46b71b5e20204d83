package config_test

import (
	"fmt"
	"strings"
	"testing"

	"sexton.dev/sexton/test/fixture"
)

func TestNeedsNamesObjectsOrTheCauseOfItsError(t *testing.T) {
	owner := fixture.Object(fixture.Memcached, "shop/cache", fixture.Fields(map[string]string{".spec.secret": "cloud"}))
	for value, want := range map[string]string{
		"secrets=.spec.secret, configmaps={name}-config": "[Secret/shop/cloud ConfigMap/shop/cache-config]",
		"Secret = spec.secret\nsecrets=cloud,":           "[Secret/shop/cloud]",
		"secrets=.spec.unset memcacheds={name}":          "[]",
		"secrets":                                        "is neither",
		"secrets={.spec.secret}":                         "is neither",
		"secrets=.spec.users[0].secret":                  "without a list",
		"secrets={name}-*":                               "no wildcard",
		"secrts=cloud":                                   `no resource "secrts"`,
		"deployments=manager":                            "only Secrets, ConfigMaps and namespaced custom resources",
	} {
		p := fixture.Policies("needs=" + value).Kind(fixture.Memcached.GroupKind())
		if got := fmt.Sprint(p.NeededBy(owner), p.Problems()); !strings.Contains(strings.TrimSuffix(got, " []"), want) || (len(p.Errors) == 0) != (want[0] == '[') {
			t.Errorf("%q: want %s, got %s", value, want, got)
		}
	}
}
