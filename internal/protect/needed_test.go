package protect_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/test/fixture"
)

var deletedSecret = fixture.Object(fixture.Secret, "shop/cloud", fixture.Finalizers(v1alpha1.NeededFinalizer), deleted)

func TestWhichObjectsGetTheNeededFinalizer(t *testing.T) {
	secret := fixture.Object(fixture.Secret, "shop/cloud")
	store := fixture.Object(fixture.Backup, "shop/store", naming(secret))
	owner := memcached("shop/cache", naming(secret))
	ofStore := memcached("shop/cache", naming(store))
	deployed := fixture.With(secret, inApp(release))
	for name, c := range map[string]struct {
		object, owner *object.Meta
		setting       string
		gets          bool
	}{
		"a named Secret":           {secret, owner, "", true},
		"through a sibling":        {secret, ofStore, "", true},
		"the sibling":              {store, ofStore, "", false},
		"the sibling, with needs":  {store, ofStore, "needs=backups=store", true},
		"no operator's finalizer":  {secret, fixture.With(owner, fixture.Finalizers()), "", false},
		"needs: none":              {secret, owner, "needs=none", false},
		"audit":                    {secret, owner, "mode=audit", false},
		"the owner's app":          {deployed, fixture.With(owner, inApp(release)), "", true},
		"another app":              {deployed, owner, "", false},
		"another app, and pending": {deployed, fixture.With(owner, deleted), "", true},
	} {
		decision := newCluster(strings.Fields(c.setting), c.owner, store).Needed(c.object).Decide()
		if gets := decision.Change == link.FinalizerIsMissing; gets != c.gets {
			t.Errorf("%s: got %+v", name, decision)
		}
	}
}

// Such an object gets the finalizer only a moment after its owner's deletion.
func TestGuardHearsOfAnotherAppsObjectAlsoOnceTheCleanUpIsPending(t *testing.T) {
	secret := fixture.Object(fixture.Secret, "shop/cloud")
	deployed := fixture.With(secret, inApp(release))
	owner := memcached("shop/cache", naming(secret))
	for _, owner := range []*object.Meta{owner, fixture.With(owner, deleted)} {
		if scope := newCluster(nil, owner, deployed).Scope(); !scope.Objects.Has(secret.Key()) {
			t.Errorf("for an owner that is terminating (%t), the scope is %+v", owner.Terminating(), scope)
		}
	}
}

func TestHowLongANeededObjectIsHeld(t *testing.T) {
	const none = 0
	secret := deletedSecret
	living := memcached("shop/cache", naming(secret))
	waiting := fixture.With(living, deleted)
	paused := fixture.With(waiting, fixture.Annotation(v1alpha1.PausedKey, "true"))
	cleanedUp := fixture.With(waiting, fixture.Finalizers(v1alpha1.Finalizer, v1alpha1.NeededFinalizer, "orphan"))
	deletedMuchLater := fixture.With(living, fixture.Deleted(fixture.Now.Add(time.Minute)))
	createdLater := fixture.With(waiting, fixture.Created(fixture.Now.Add(time.Second)))
	foreground := fixture.With(waiting, fixture.Finalizers(finalizer, metav1.FinalizerDeleteDependents))
	child := fixture.With(secret, fixture.References(fixture.Controller(living)))
	allowed := fixture.With(secret, fixture.Annotation(v1alpha1.AllowDeleteKey, "true"))
	const unidentified = "operator="
	for name, c := range map[string]struct {
		object, owner *object.Meta
		setting       string
		want          time.Duration
	}{
		"a living owner":             {secret, living, "", protect.NeededGrace},
		"a waiting owner":            {secret, waiting, "", time.Hour},
		"a later release":            {secret, waiting, "release-after=2h", 2 * time.Hour},
		"never a release":            {secret, waiting, "release-after=never", time.Hour},
		"a bad setting":              {secret, waiting, "resync=soon", time.Hour},
		"a pause":                    {secret, paused, "", time.Hour},
		"an owner deleted later":     {secret, deletedMuchLater, "", time.Hour + protect.NeededGrace},
		"an owner created later":     {secret, createdLater, "", none},
		"audit":                      {secret, waiting, "mode=audit", none},
		"allow-delete":               {allowed, waiting, "", none},
		"an operator that is done":   {secret, cleanedUp, "", none},
		"a child":                    {child, waiting, "", time.Hour},
		"perhaps the operator's own": {child, waiting, unidentified, protect.NeededGrace},
		"a child, in the foreground": {child, foreground, unidentified, time.Hour},
	} {
		needed := newCluster(strings.Fields(c.setting), c.owner).Needed(c.object)
		end := fixture.Now.Add(c.want)
		needed.Now = end.Add(-time.Second)
		before := needed.Decide()
		if c.want != none && (before.Change != link.FinalizerStays || !before.Wake.Equal(end)) {
			t.Errorf("%s: want a hold until %s, got %+v", name, end, before)
		}
		needed.Now = end
		if after := needed.Decide(); after.Change != link.FinalizerIsUnwanted {
			t.Errorf("%s: it is not let go after %s: %+v", name, c.want, after)
		}
	}
}

func TestNeededObjectStaysForAnOwnerThatItsNamespaceHasYetToDelete(t *testing.T) {
	owner := memcached("shop/cache", naming(deletedSecret))
	cluster, _ := deleteNamespace(newCluster(nil, owner), "shop", "", time.Minute)
	if decision := cluster.Needed(deletedSecret).Decide(); decision.Hold == nil {
		t.Errorf("got %+v", decision)
	}
}

func TestNeededFinalizerWaitsForUnreadOwnersButNotForEver(t *testing.T) {
	needed := newCluster(nil).Needed(deletedSecret)
	needed.NotSynced = true
	for after, want := range map[time.Duration]link.FinalizerChange{
		time.Minute:      link.FinalizerStays,
		10 * time.Minute: link.FinalizerIsUnwanted,
	} {
		needed.Now = fixture.Now.Add(after)
		if next := needed.Decide(); next.Change != want {
			t.Errorf("after %s, want change %d, got %+v", after, want, next)
		}
	}
}

func TestOwnerNeedsTheNearestThousandOfALongChain(t *testing.T) {
	chain := []*object.Meta{memcached("shop/link-0")}
	for i := range 1500 {
		chain = append(chain, memcached(fmt.Sprint("shop/link-", i+1), naming(chain[i])))
	}

	named := newCluster(nil, chain...).NamedObjects(chain[1500])

	if len(named) != 1000 || named[0] != chain[1499] {
		t.Errorf("it needs %d objects, beginning with %s", len(named), named[0])
	}
}
