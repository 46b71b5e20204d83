package soak

import (
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func TestLaggingWatchChangesOnlyTheTiming(t *testing.T) {
	th := openTheatre(t)
	for _, resource := range []string{th.memcached.Plural, "configmaps", "leases", "cleanups", "namespaces"} {
		th.run(resource, func(th theatre) {
			known := th.newScenes(1)[0]
			catchUp := th.proxy.lag(th.t, resource)
			// Of this one, the watch has shown nothing at all.
			unknown := th.newScene()
			all := []*scene{known, unknown}
			th.deleteOwners(all)
			th.Throughout(2*harness.Quiet, "nothing wrong has happened", func() bool {
				cluster := th.look()
				return len(th.judge(cluster, known).wrong)+len(th.judge(cluster, unknown).wrong) == 0
			})
			catchUp()
			th.expectTheEnd(all, func(s *scene) string {
				if s == unknown {
					return "created during the lag"
				}
				return "created before the lag"
			})
		})
	}
	th.run("spares a dependent that got a keep mark", sparesNewlyKept)
	th.run("spares a dependent that got a keep mark while Sexton was down", unheld(sparesKeptWhileDown))
	th.run("spares the namesake of a dependent", sparesNamesake)
	th.run("neither releases nor collects for a paused owner", sparesNewlyPaused)
	th.run("links a child to the namesake of an owner", unheld(linksToNamesake))
	th.run("holds up the barrier", barrierOutlastsALaggingWatch)
	th.run("as a frozen Sexton does", barrierOutlastsAFrozenSexton)
}

// A family has label links only, so Kubernetes deletes nothing of it. Sexton has seen all of it.
type family struct {
	kind           *harness.Kind
	namespace      string
	owner          *harness.Object
	child, sibling *harness.Object
}

func (th theatre) newFamily(options ...harness.KindOption) family {
	f := family{namespace: th.Namespace("shop")}
	f.kind = th.Kind("Redis", append(options, harness.Set("inject-owner-references", "false"), harness.Set("collect-timeout", "3s"))...)
	f.owner = th.Create(f.kind.New(f.namespace, "cache"))
	f.child = th.Create(harness.ConfigMap(f.namespace, "child", harness.NamesOwner(f.owner)))
	f.sibling = th.Create(harness.ConfigMap(f.namespace, "sibling", harness.NamesOwner(f.owner)))
	// A watch keeps the order of writes, so a witness for a later child shows that it has brought these.
	marker := th.Create(f.kind.New(f.namespace, "marker"))
	th.Create(harness.ConfigMap(f.namespace, "marker", harness.NamesOwner(marker)))
	th.AwaitWitness(marker)
	th.AwaitWitness(f.owner)
	return f
}

func sparesNewlyKept(th theatre) {
	f := th.newFamily()
	catchUp := th.proxy.lag(th.t, "configmaps")
	th.Update(f.child, mark(v1alpha1.KeepKey, true))
	th.Delete(f.owner)

	th.AwaitGone(f.sibling, f.owner)
	catchUp()
	th.Survive(f.child)
}

// unheld plays with owners that never get Sexton's finalizer. By default that
// would depend on which owners of the kind this process of Sexton's has seen.
func unheld(play func(th theatre, namespace string)) func(theatre) {
	return func(th theatre) {
		namespace := th.Namespace("shop")
		th.AwaitWebhook(th.memcached, namespace)
		th.Configure(th.memcached, "inject-finalizer", "false")
		defer th.Configure(th.memcached, "inject-finalizer", "")
		th.CatchUp()
		play(th, namespace)
	}
}

// The owner does not wait for Sexton, which is slow to take its reference back.
func sparesKeptWhileDown(th theatre, namespace string) {
	owner := th.Create(th.memcached.New(namespace, "cache"))
	kept := th.Create(harness.ConfigMap(namespace, "kept", harness.NamesOwner(owner)))
	sibling := th.Create(harness.ConfigMap(namespace, "sibling", harness.NamesOwner(owner)))
	if harness.Held(owner) || !harness.References(kept, owner) {
		th.t.Fatal("the owner has Sexton's finalizer, or the dependent lacks its reference link")
	}
	th.Sexton.Kill()
	th.Update(kept, mark(v1alpha1.KeepKey, true))
	var mayWrite atomic.Bool
	th.proxy.intercept(func(c call, send forward) (*http.Response, error) {
		if c.Method == http.MethodPatch && strings.HasSuffix(c.URL.Path, namespace+"/configmaps/kept") && !mayWrite.Load() {
			return refusal(c, http.StatusInternalServerError)
		}
		return send()
	})
	th.startSexton()

	th.Delete(owner)
	th.AwaitGone(owner, sibling)
	th.Throughout(harness.Quiet, "the kept dependent exists", func() bool { return th.Find(kept) != nil })
	mayWrite.Store(true)
	th.Await(kept, "has lost its reference", func(o *harness.Object) bool { return !harness.References(o, owner) })
	th.Survive(kept)
}

func sparesNamesake(th theatre) {
	f := th.newFamily()
	catchUp := th.proxy.lag(th.t, "configmaps")
	th.Delete(f.child)
	namesake := th.Create(harness.ConfigMap(f.namespace, f.child.GetName()))
	th.Delete(f.owner)

	th.AwaitGone(f.sibling, f.owner)
	catchUp()
	th.Untouched(namesake)
}

func sparesNewlyPaused(th theatre) {
	operator := th.Operator(th.PlainNamespace("ops"), "redis-operator")
	f := th.newFamily(harness.Declare(operator), harness.Set("release-after-gone", "1s"))
	waiting, unpaused := th.Create(f.kind.New(f.namespace, "waiting")), th.Create(f.kind.New(f.namespace, "unpaused"))
	for _, owner := range []*harness.Object{f.owner, waiting, unpaused} {
		th.Delete(operator.AddFinalizer(owner, operatorFinalizer))
	}
	th.AwaitMetric(3, "sexton_owners_terminating", "kind", f.kind.Name)

	catchUp := th.proxy.lag(th.t, f.kind.Plural)
	th.Update(waiting, mark(v1alpha1.PausedKey, true))
	th.Update(f.owner, mark(v1alpha1.PausedKey, true), without(operatorFinalizer))
	operator.Uninstall()

	stillHeld := func(owner *harness.Object) bool {
		return slices.Contains(th.Get(owner).GetFinalizers(), operatorFinalizer)
	}
	th.Eventually("the owner without a pause mark is released", func() bool { return len(th.proxy.deedsTo(unpaused.GetUID())) > 0 })
	th.Throughout(harness.Quiet, "the paused owner has its finalizer", func() bool { return stillHeld(waiting) })
	catchUp()
	th.AwaitGone(f.owner)
	th.Survive(f.child, f.sibling)
	if !stillHeld(waiting) {
		th.t.Error("the paused owner was released once the watch had caught up")
	}
}

func linksToNamesake(th theatre, namespace string) {
	old := th.Create(th.memcached.New(namespace, "cache"))
	th.Create(harness.ConfigMap(namespace, "marker", harness.NamesOwner(old), appliedByArgo))
	th.AwaitWitness(old) // So the cache has the old UID.

	catchUp := th.proxy.lag(th.t, th.memcached.Plural)
	th.Delete(old)
	th.AwaitGone(old)
	namesake := th.Create(th.memcached.New(namespace, "cache"))
	child := th.Create(harness.ConfigMap(namespace, "child", harness.NamesOwner(namesake)))

	if !harness.Linked(child, namesake) || !harness.References(child, namesake) || harness.References(child, old) {
		th.t.Errorf("the child is not linked to %s alone: %v", namesake.GetUID(), child.Object["metadata"])
	}
	catchUp()
	th.Untouched(child)
}
