package protect_test

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/test/fixture"
)

func TestHowLongANeededObjectIsHeld(t *testing.T) {
	const timeout, none = 10 * time.Minute, 0
	living := fixture.Object(fixture.Memcached, "shop/cache", fixture.Finalizers("cache.example.com/cleanup"))
	waiting := fixture.With(living, fixture.Deleted(fixture.Now))
	secret := deletedSecret()
	paused := fixture.With(waiting, fixture.Annotation(v1alpha1.PausedKey, "true"))
	cleanedUp := fixture.With(waiting, fixture.Finalizers(v1alpha1.Finalizer, v1alpha1.NeededFinalizer, "orphan"))
	deletedLater := fixture.With(living, fixture.Deleted(fixture.Now.Add(time.Second)))
	foreground := fixture.With(waiting, fixture.Finalizers(waiting.Finalizers[0], metav1.FinalizerDeleteDependents))
	child := fixture.With(secret, fixture.References(fixture.Controller(living)))
	for name, c := range map[string]struct {
		object, owner *object.Meta
		setting       string
		want          time.Duration
	}{
		"a living owner":             {secret, living, "", protect.NeededGrace},
		"a waiting owner":            {secret, waiting, "", time.Hour},
		"short deadlines":            {secret, waiting, "teardown-timeout=2h", 2 * time.Hour},
		"never":                      {secret, waiting, "release-after-down=never", timeout},
		"no releases":                {secret, waiting, "release-finalizers=false", timeout},
		"a protected finalizer":      {secret, waiting, "protect-finalizers=*", timeout},
		"a bad setting":              {secret, waiting, "resync=soon", timeout},
		"a pause":                    {secret, paused, "", timeout},
		"audit":                      {secret, waiting, "mode=audit", none},
		"an operator that is done":   {secret, cleanedUp, "", none},
		"a child, deleted after":     {child, waiting, "", protect.NeededGrace},
		"a child, deleted before":    {child, deletedLater, "", timeout},
		"a child, in the foreground": {child, foreground, "", timeout},
	} {
		settings := []string{"needs=secrets={name}"}
		if c.setting != "" {
			settings = append(settings, c.setting)
		}
		policies := fixture.Policies(settings...)
		needed := protect.NeededObject{Object: c.object, Owners: []*object.Meta{c.owner}, Policies: policies}
		end := fixture.Now.Add(c.want)
		before := needed.Decide(end.Add(-time.Second))
		if c.want != none && (before.Change != link.FinalizerStays || !before.Wake.Equal(end)) {
			t.Errorf("%s: want a hold until %s, got %+v", name, end, before)
		}
		if after := needed.Decide(end); after.Change != link.FinalizerIsUnwanted {
			t.Errorf("%s: it is not let go after %s: %+v", name, c.want, after)
		}
	}
}

func TestNeededFinalizerWaitsForUnreadOwnersButNotForEver(t *testing.T) {
	policies := fixture.Policies("needs=secrets={name}")
	needed := protect.NeededObject{
		Object:    deletedSecret(),
		Policies:  policies,
		NotSynced: []*config.Policy{policies.Kind(fixture.Memcached.GroupKind())},
	}
	for after, want := range map[time.Duration]link.FinalizerChange{
		time.Minute:      link.FinalizerStays,
		10 * time.Minute: link.FinalizerIsUnwanted,
	} {
		if next := needed.Decide(fixture.Now.Add(after)); next.Change != want {
			t.Errorf("after %s, want change %d, got %+v", after, want, next)
		}
	}
}

func deletedSecret() *object.Meta {
	return fixture.Object(fixture.Secret, "shop/cache",
		fixture.Finalizers(v1alpha1.NeededFinalizer), fixture.Deleted(fixture.Now))
}
