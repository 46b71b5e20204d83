package config_test

import (
	"testing"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/test/fixture"
)

func TestWidestPauseHoldsAndNoNarrowerMarkLiftsIt(t *testing.T) {
	for name, c := range map[string]struct {
		all, kind, namespace string
		want                 config.Pause
	}{
		"none":                   {"false", "no", "off", config.NotPaused},
		"the namespace":          {"false", "false", "true", config.NamespacePaused},
		"a mistyped value":       {"false", "false", "ture", config.NamespacePaused},
		"the kind":               {"false", "true", "false", config.KindPaused},
		"everything":             {"true", "false", "false", config.AllPaused},
		"the kind and namespace": {"false", "true", "true", config.KindPaused},
	} {
		set := fixture.Cluster(config.Options{},
			fixture.Enforced(fixture.Memcached, "paused="+c.kind), fixture.Definition(kube.Records, "paused="+c.all),
		).WithNamespace(annotated("shop", "paused="+c.namespace))
		owner := fixture.Object(fixture.Memcached, "shop/cache")
		secret := fixture.Object(kube.Secrets, "shop/password")

		p := set.KindIn(fixture.Memcached.GroupKind(), "shop")

		if _, paused := p.PauseMark(owner); p.Pause != c.want || paused != (c.want != config.NotPaused) {
			t.Errorf("%s: the pause is %d, want %d; the owner is paused: %t", name, p.Pause, c.want, paused)
		}
		if mode := set.Mode(p, "shop"); mode != config.Enforce {
			t.Errorf("%s: the mode is %v, so the mark counts as a mistake", name, mode)
		}
		_, paused := set.BuiltInPolicy(secret, nil, nil).PauseMark(secret)
		if want := c.all == "true" || c.namespace != "false" && c.namespace != "off"; paused != want {
			t.Errorf("%s: a built-in object in the namespace is paused: %t", name, paused)
		}
	}
}
