package soak

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func TestLaggingWatchChangesOnlyTheTiming(t *testing.T) {
	e := newFaultEnv(t)
	for _, resource := range []string{e.memcached.Plural, "configmaps", "leases", "cleanups", "namespaces"} {
		e.run(resource, func(e faultEnv) {
			known := e.newCases(1)[0]
			catchUp := e.proxy.lag(e.t, resource)
			// Of this one, the watch has shown nothing at all.
			unknown := e.newCase()
			all := []*faultCase{known, unknown}
			e.deleteOwners(all)
			e.Throughout(2*harness.Quiet, "nothing wrong has happened", func() bool {
				cluster := e.look()
				return len(e.judge(cluster, known).wrong)+len(e.judge(cluster, unknown).wrong) == 0
			})
			catchUp()
			e.expectTheEnd(all, func(c *faultCase) string {
				if c == unknown {
					return "created during the lag"
				}
				return "created before the lag"
			})
		})
	}
	e.run("spares a dependent that got a keep mark", sparesNewlyKept)
	e.run("spares a dependent that got a keep mark while Sexton was down", unheld(sparesKeptWhileDown))
	e.run("spares the namesake of a dependent", sparesNamesake)
	e.run("spares the dependents in a namespace that was paused", sparesNewlyPausedNamespace)
	e.run("neither releases nor collects for a paused owner", sparesNewlyPaused)
	e.run("collects for a deleted CRD", collectsForDeletedCRD)
	e.run("links a child to the namesake of an owner", unheld(linksToNamesake))
	e.run("holds up the barrier", barrierOutlastsALaggingWatch)
	e.run("as a frozen Sexton does", barrierOutlastsAFrozenSexton)
}

// A family has label links only, so Kubernetes deletes nothing of it. Sexton has seen all of it.
type family struct {
	kind           *harness.Kind
	namespace      string
	owner          *harness.Object
	child, sibling *harness.Object
}

func (e faultEnv) newFamily(options ...harness.KindOption) family {
	f := family{namespace: e.Namespace("shop")}
	options = append(options, harness.Set("inject-owner-references", "false"), harness.Set("collect-timeout", "3s"))
	f.kind = e.Kind("Redis", options...)
	f.owner = e.Create(f.kind.New(f.namespace, "cache"))
	f.child = e.Create(harness.ConfigMap(f.namespace, "child", harness.NamesOwner(f.owner)))
	f.sibling = e.Create(harness.ConfigMap(f.namespace, "sibling", harness.NamesOwner(f.owner)))
	// A watch keeps the order of writes, so a witness for a later child shows that it has brought these.
	marker := e.Create(f.kind.New(f.namespace, "marker"))
	e.Create(harness.ConfigMap(f.namespace, "marker", harness.NamesOwner(marker)))
	e.AwaitWitness(marker)
	e.AwaitWitness(f.owner)
	return f
}

func sparesNewlyKept(e faultEnv) {
	f := e.newFamily()
	catchUp := e.proxy.lag(e.t, "configmaps")
	e.Update(f.child, mark(v1alpha1.KeepKey, true))
	e.Delete(f.owner)

	e.AwaitGone(f.sibling, f.owner)
	catchUp()
	e.Survive(f.child)
}

func sparesNewlyPausedNamespace(e faultEnv) {
	f := e.newFamily()
	catchUp := e.proxy.lag(e.t, "namespaces")
	e.Update(harness.Namespace(f.namespace), mark(v1alpha1.PausedKey, true))
	e.Delete(f.owner)

	e.AwaitGone(f.owner) // It had Sexton's finalizer, so Sexton has seen its deletion.
	catchUp()
	e.Survive(f.child, f.sibling)
}

// Sexton's finalizer looks idle, and comes off. But Kubernetes cannot follow a reference to a kind that has gone.
func collectsForDeletedCRD(e faultEnv) {
	namespace := e.Namespace("shop")
	kind := e.Kind("Redis")
	owner := e.Create(kind.New(namespace, "cache", harness.Finalizer(operatorFinalizer)))
	child := e.Create(harness.ConfigMap(namespace, "child", harness.OwnedBy(owner)))
	part := e.Create(e.parts.New(namespace, "part", harness.OwnedBy(owner)))
	e.CatchUp()

	catchUp := e.proxy.lag(e.t, "customresourcedefinitions")
	e.DeleteAnyway(kind.CRD)
	e.Await(owner, "has lost Sexton's finalizer", func(o *harness.Object) bool { return !harness.Held(o) })
	e.RemoveFinalizer(owner, operatorFinalizer)
	e.AwaitGone(kind.CRD)
	catchUp()
	e.AwaitGone(child, part)
}

// unheld plays with owners that never get Sexton's finalizer. By default that
// would depend on which owners of the kind this process of Sexton's has seen.
func unheld(play func(e faultEnv, namespace string)) func(faultEnv) {
	return func(e faultEnv) {
		namespace := e.Namespace("shop")
		e.AwaitWebhook(e.memcached, namespace)
		e.Configure(e.memcached, "inject-finalizer", "false")
		defer e.Configure(e.memcached, "inject-finalizer", "")
		e.CatchUp()
		play(e, namespace)
	}
}

// The owner does not wait for Sexton, which is slow to take its reference back.
func sparesKeptWhileDown(e faultEnv, namespace string) {
	owner := e.Create(e.memcached.New(namespace, "cache"))
	kept := e.Create(harness.ConfigMap(namespace, "kept", harness.NamesOwner(owner)))
	sibling := e.Create(harness.ConfigMap(namespace, "sibling", harness.NamesOwner(owner)))
	if harness.Held(owner) || !harness.References(kept, owner) {
		e.t.Fatal("the owner has Sexton's finalizer, or the dependent lacks its reference link")
	}
	e.Sexton.Kill()
	e.Update(kept, mark(v1alpha1.KeepKey, true))
	var mayWrite atomic.Bool
	e.proxy.intercept(func(c call, send forward) (*http.Response, error) {
		patchesKept := c.Method == http.MethodPatch && strings.HasSuffix(c.URL.Path, namespace+"/configmaps/kept")
		if patchesKept && !mayWrite.Load() {
			return refusal(c, http.StatusInternalServerError)
		}
		return send()
	})
	e.startSexton()

	e.Delete(owner)
	e.AwaitGone(owner, sibling)
	e.Throughout(harness.Quiet, "the kept dependent exists", func() bool { return e.Find(kept) != nil })
	mayWrite.Store(true)
	e.Await(kept, "has lost its reference", func(o *harness.Object) bool { return !harness.References(o, owner) })
	e.Survive(kept)
}

func sparesNamesake(e faultEnv) {
	f := e.newFamily()
	catchUp := e.proxy.lag(e.t, "configmaps")
	e.Delete(f.child)
	namesake := e.Create(harness.ConfigMap(f.namespace, f.child.GetName()))
	e.Delete(f.owner)

	e.AwaitGone(f.sibling, f.owner)
	catchUp()
	e.Untouched(namesake)
}

func sparesNewlyPaused(e faultEnv) {
	operator := e.Operator(e.PlainNamespace("ops"), "redis-operator")
	f := e.newFamily(harness.Declare(operator), harness.Set("release-after-gone", "1s"))
	waiting := e.Create(f.kind.New(f.namespace, "waiting"))
	unpaused := e.Create(f.kind.New(f.namespace, "unpaused"))
	for _, owner := range []*harness.Object{f.owner, waiting, unpaused} {
		e.Delete(operator.AddFinalizer(owner, operatorFinalizer))
	}
	e.AwaitMetric(3, "sexton_owners_terminating", "kind", f.kind.Name)
	// Sexton takes its idle finalizer off, and does nothing more until its watch has shown that write.
	e.Await(unpaused, "has lost Sexton's finalizer", func(o *harness.Object) bool { return !harness.Held(o) })
	e.CatchUp()

	catchUp := e.proxy.lag(e.t, f.kind.Plural)
	e.Update(waiting, mark(v1alpha1.PausedKey, true))
	e.Update(f.owner, mark(v1alpha1.PausedKey, true), without(operatorFinalizer))
	operator.Uninstall()

	stillHeld := func(owner *harness.Object) bool {
		return slices.Contains(e.Get(owner).GetFinalizers(), operatorFinalizer)
	}
	e.Eventually("the owner without a pause mark is released", func() bool {
		return len(e.proxy.writesTo(unpaused.GetUID())) > 0
	})
	e.Throughout(harness.Quiet, "the paused owner has its finalizer", func() bool { return stillHeld(waiting) })
	catchUp()
	e.AwaitGone(f.owner)
	e.Survive(f.child, f.sibling)
	if !stillHeld(waiting) {
		e.t.Error("the paused owner was released once the watch had caught up")
	}
}

func linksToNamesake(e faultEnv, namespace string) {
	old := e.Create(e.memcached.New(namespace, "cache"))
	e.Create(harness.ConfigMap(namespace, "marker", harness.NamesOwner(old), appliedByArgo))
	e.AwaitWitness(old) // So the cache has the old UID.

	catchUp := e.proxy.lag(e.t, e.memcached.Plural)
	e.Delete(old)
	e.AwaitGone(old)
	namesake := e.Create(e.memcached.New(namespace, "cache"))
	child := e.Create(harness.ConfigMap(namespace, "child", harness.NamesOwner(namesake)))

	if !harness.Linked(child, namesake) || !harness.References(child, namesake) || harness.References(child, old) {
		e.t.Errorf("the child is not linked to %s alone: %v", namesake.GetUID(), child.Object["metadata"])
	}
	catchUp()
	e.Untouched(child)
}

// undeclaredOperator returns an operator, its kind and one owner, once Sexton has learnt who writes to that owner.
func (e faultEnv) undeclaredOperator(deadline harness.KindOption) (*harness.Operator, *harness.Kind, *harness.Object) {
	namespace := e.Namespace("shop")
	operator := e.Operator(e.PlainNamespace("ops"), "redis-operator")
	kind := e.Kind("Redis", harness.ManagedBy(operator), deadline)
	owner := e.Create(kind.New(namespace, "cache", harness.Finalizer(operatorFinalizer)))
	owner = operator.SetStatus(owner, map[string]any{"phase": "Creating"})
	awaitRemembered(e.Env, operator, `"managers":["redis-operator"]`)
	return operator, kind, owner
}

// endsLook reports whether a call is the last of a look: the one for the Lease that remembers the operator.
func endsLook(c call) bool { return strings.Contains(c.URL.Path, "/leases/sexton-operator-") }

// Sexton looks at an operator live, and so can find its pods gone before the watch has shown when they went.
func TestOperatorsLastWriteIsNotTakenForASuccessorsWhenAWatchLags(t *testing.T) {
	e := newFaultEnv(t)
	operator, _, owner := e.undeclaredOperator(harness.Set("release-after-gone", "1s"))
	e.CatchUp()

	// Sexton looks again once a new pod is 30 seconds old, and takes an operator to run for 15 after a look.
	e.Eventually("Sexton's last look is long past", func() bool {
		return time.Since(operator.Pod.GetCreationTimestamp().Time) > 50*time.Second
	})
	owner = operator.SetStatus(owner, map[string]any{"phase": "Ready"})
	catchUp := e.proxy.lag(t, "deployments")
	operator.Undeploy()
	var looked atomic.Bool
	e.proxy.intercept(func(c call, send forward) (*http.Response, error) {
		if endsLook(c) {
			defer looked.Store(true)
		}
		return send()
	})
	e.Delete(operator.ServiceAccount)
	e.Eventually("Sexton has looked at the operator", looked.Load)
	catchUp()

	e.Delete(owner)
	e.AwaitGone(owner)
}

// Sexton looks for no successor while it remembers an operator as installed, and its memory comes by a watch.
func TestSuccessorIsFoundAlthoughItsPredecessorsEndIsSeenLate(t *testing.T) {
	e := newFaultEnv(t)
	operator, kind, _ := e.undeclaredOperator(harness.Set("release-after-gone", "never"))
	e.CatchUp()

	catchUp := e.proxy.lag(t, "leases")
	operator.Uninstall()
	successor := e.Operator(operator.Namespace, "renamed")
	successor.Grant("", kind.Rights())
	awaitRemembered(e.Env, operator, `"gone":true`)
	e.Throughout(2*harness.Quiet, "the successor is unknown", func() bool { return remembered(e.Env, successor) == "" })
	catchUp()

	awaitRemembered(e.Env, successor, `"hasPods":true`)
}

// A slow look finds no pod, and the operator is back and has written before Sexton stores that.
func TestWriteAfterALookIsNotTakenForASuccessors(t *testing.T) {
	e := newFaultEnv(t)
	operator, kind, owner := e.undeclaredOperator(harness.Set("release-after-down", "1s"))
	operator.StopPod()
	operator.ReportPods()
	e.Eventually("Sexton has seen the pod go", func() bool {
		return !strings.Contains(remembered(e.Env, operator), `"hasPods":true`)
	})
	stopped := time.Now()

	var looked atomic.Bool
	resumed := make(chan struct{})
	resume := sync.OnceFunc(func() { close(resumed) })
	t.Cleanup(resume)
	e.proxy.intercept(func(c call, send forward) (*http.Response, error) {
		if endsLook(c) {
			looked.Store(true)
			<-resumed
		}
		return send()
	})
	operator.ReportPods()
	e.Eventually("Sexton has looked again, and the next second has begun", func() bool {
		return looked.Load() && time.Since(stopped) > time.Second
	})
	operator.StartPod()
	operator.CrashLoop()
	owner = operator.SetStatus(owner, map[string]any{"phase": "Failed"})
	// The same watch brings this later deletion, so it shows that Sexton has seen the write.
	paused := harness.Annotation(v1alpha1.PausedKey, "true")
	e.Delete(e.Create(kind.New(owner.GetNamespace(), "later", harness.Finalizer(operatorFinalizer), paused)))
	e.AwaitMetric(1, "sexton_owners_terminating", "kind", kind.Name)
	resume()
	operator.ReportPods()

	awaitRemembered(e.Env, operator, `"hasPods":true`)
	if stored := remembered(e.Env, operator); strings.Contains(stored, "otherWriter") {
		t.Errorf("its own write counts as another's: %s", stored)
	}
	e.Delete(owner)
	e.AwaitGone(owner)
}

// Every check that nothing happens rests on CatchUp. It must outlast a Sexton
// that is slower than any fixed wait, and return only once the work is done.

func barrierOutlastsALaggingWatch(e faultEnv) {
	f := e.newFamily()
	e.expectBarrierToHold(f, e.proxy.lag(e.t, f.kind.Plural))
}

func barrierOutlastsAFrozenSexton(e faultEnv) {
	f := e.newFamily()
	e.Sexton.Signal(syscall.SIGSTOP)
	e.expectBarrierToHold(f, func() { e.Sexton.Signal(syscall.SIGCONT) })
}

func (e faultEnv) expectBarrierToHold(f family, resume func()) {
	var resumed atomic.Bool
	time.AfterFunc(harness.Quiet+time.Second, func() {
		resumed.Store(true)
		resume()
	})
	e.Delete(f.owner)

	if !e.CatchUp() || !resumed.Load() {
		e.t.Error("the barrier did not wait for Sexton")
	}
	if e.Find(f.child) != nil {
		e.t.Error("the barrier let the test go on before Sexton had acted")
	}
}
