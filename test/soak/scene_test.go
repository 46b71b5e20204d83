package soak

import (
	"fmt"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// A theatre plays one deletion many times over, side by side.
type theatre struct {
	*harness.Env
	t     *testing.T
	proxy *proxy
	// parts is in the same API group as memcached, and is not opted in.
	memcached, parts *harness.Kind
	// referencesOnly gives the scenes no dependent that Kubernetes would not collect.
	referencesOnly bool
}

// Every owner that the proxy holds up takes a worker.
var theatreFlags = []string{unthrottled, "--workers=100"}

func openTheatre(t *testing.T) theatre {
	env := harness.Private(t)
	th := theatre{Env: env, t: t, proxy: interpose(t, env)}
	th.memcached = env.Kind("Memcached", harness.Set("release-after-gone", "1s"))
	th.parts = env.Kind("Part", harness.NotOptedIn())
	env.AwaitCollector(th.memcached, th.parts)
	th.startSexton()
	return th
}

func (th theatre) startSexton() {
	th.Sexton.Start(theatreFlags...)
	th.AwaitKind(th.memcached)
}

func (th theatre) run(name string, body func(theatre)) {
	th.t.Run(name, func(t *testing.T) {
		scoped := th
		scoped.Env, scoped.t = th.Scope(t), t
		body(scoped)
	})
}

// A scene is an owner whose operator has gone, so that its deletion takes a
// release, a collection, and a release on a dependent.
type scene struct {
	// name is in the path or the body of every call that is about this scene alone.
	name      string
	finalizer string
	owner     *harness.Object
	// finalized has the owner's finalizer too. It must go, as must the collected.
	finalized *harness.Object
	collected []*harness.Object
	// untouched must stay as they are.
	untouched []*harness.Object
}

var (
	scenes    atomic.Int32
	sceneName = regexp.MustCompile(`scene-\d{4}`)
)

func (th theatre) newScene() *scene {
	s := &scene{name: fmt.Sprintf("scene-%04d", scenes.Add(1))}
	// With one name for all, Sexton would look up each scene's operator for every other.
	s.finalizer = "cache.example.com/" + s.name
	namespace := th.Namespace(s.name)
	th.AwaitWebhook(th.memcached, namespace)
	operator := th.Account(namespace, "operator")
	operator.Grant(namespace, th.memcached.Rights(), th.parts.Rights(), harness.Rights("", "configmaps"))

	s.owner = operator.AddFinalizer(th.Create(th.memcached.New(namespace, s.name)), s.finalizer)
	child := func(name string, edits ...harness.Edit) *harness.Object {
		return th.Create(harness.ConfigMap(namespace, name, append(edits, harness.NamesOwner(s.owner))...))
	}
	byReference := child("by-reference")
	if !harness.References(byReference, s.owner) {
		th.t.Fatalf("%s lacks its reference link", s.name)
	}
	s.collected = []*harness.Object{byReference}
	if th.referencesOnly {
		s.finalized = operator.Create(th.parts.New(namespace, "part", harness.MisownedBy(s.owner), harness.Finalizer(s.finalizer)))
	} else {
		byLabel := child("by-label", appliedByArgo)
		if !harness.Linked(byLabel, s.owner) || harness.References(byLabel, s.owner) {
			th.t.Fatalf("%s lacks its label link", s.name)
		}
		s.collected = append(s.collected, byLabel)
		s.finalized = operator.AddFinalizer(child("finalized", appliedByArgo), s.finalizer)
	}
	th.Delete(operator.ServiceAccount)
	s.untouched = []*harness.Object{child("kept", mark(v1alpha1.KeepKey, true)), th.Create(harness.ConfigMap(namespace, "bystander"))}
	return s
}

// appliedByArgo gets a ConfigMap a label link, which only Sexton can follow.
func appliedByArgo(o *harness.Object) {
	harness.Annotation("argocd.argoproj.io/tracking-id", "shop:/ConfigMap:"+o.GetNamespace()+"/"+o.GetName())(o)
}

// newScenes returns once Sexton has nothing more to do for them.
func (th theatre) newScenes(count int) []*scene {
	all := make([]*scene, count)
	for i := range all {
		all[i] = th.newScene()
	}
	if th.referencesOnly {
		th.CatchUp()
		return all
	}
	th.Eventually("every owner has its witness", func() bool {
		cluster := th.look()
		return !slices.ContainsFunc(all, func(s *scene) bool { return !cluster.witnessed(s.owner.GetUID()) })
	})
	return all
}

func (th theatre) look() view {
	return look(th.Env, th.t, th.memcached.GroupVersionKind, th.parts.GroupVersionKind)
}

func (th theatre) deleteOwners(all []*scene) {
	for _, s := range all {
		th.Delete(s.owner)
	}
}

// judge compares a scene with the one end that it may have.
func (th theatre) judge(cluster view, s *scene) (v verdict) {
	for _, object := range append([]*harness.Object{s.owner, s.finalized}, s.collected...) {
		v.await(cluster.objects[object.GetUID()] == nil, "%s is still there", harness.Describe(object))
	}
	for _, object := range s.untouched {
		found := cluster.objects[object.GetUID()]
		v.forbid(found == nil || found.ResourceVersion != object.GetResourceVersion(), "%s was deleted or changed", harness.Describe(object))
	}
	v.await(cluster.witnesses[s.owner.GetUID()] == nil, "the witness is still there")

	for _, object := range []*harness.Object{s.owner, s.finalized} {
		releases := th.proxy.releasesOf(object.GetUID())
		v.await(len(releases) == 1, "%s was released %d times", harness.Describe(object), len(releases))
		v.forbid(slices.ContainsFunc(releases, func(done deed) bool { return !done.recorded }), "%s was released without a record", harness.Describe(object))
	}
	record := cluster.records[s.owner.GetUID()]
	if v.await(record != nil, "there is no record"); record == nil {
		return v
	}
	status := record.Status
	v.await(status.Phase == v1alpha1.PhaseFinished && status.Totals.Released == 2 && status.Totals.Left == 0 && record.Spec.ManifestSecret != nil &&
		harness.FinalizerIn(record, s.finalizer).State == v1alpha1.FinalizerReleased &&
		slices.Equal(harness.DependentIn(record, s.finalized).ReleasedFinalizers, []string{s.finalizer}),
		"the record does not show a finished deletion, its manifest and both releases: %+v", status)
	return v
}

// expectTheEnd waits for every scene to end as it must. about says what was done to one.
func (th theatre) expectTheEnd(all []*scene, about func(*scene) string) {
	th.t.Helper()
	settle(0, func() map[*scene]verdict {
		cluster, verdicts := th.look(), map[*scene]verdict{}
		for _, s := range all {
			verdicts[s] = th.judge(cluster, s)
		}
		return verdicts
	}, func(s *scene, complaints string) { th.t.Errorf("%s, %s:\n%s", s.name, about(s), complaints) })
}
