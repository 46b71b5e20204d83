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

// A faultEnv runs one deletion many times over, side by side.
type faultEnv struct {
	*harness.Env
	t     *testing.T
	proxy *proxy
	// parts is in the same API group as memcached, and is not opted in.
	memcached, parts *harness.Kind
	// referencesOnly gives the cases no dependent that Kubernetes would not collect.
	referencesOnly bool
}

// Every owner that the proxy holds up takes a worker.
var faultEnvFlags = []string{unthrottled, "--workers=100"}

func newFaultEnv(t *testing.T) faultEnv {
	env := harness.Private(t)
	e := faultEnv{Env: env, t: t, proxy: startProxy(t, env)}
	e.memcached = env.Kind("Memcached", harness.Set("release-after-gone", "1s"))
	e.parts = env.Kind("Part", harness.NotOptedIn())
	env.AwaitCollector(e.memcached, e.parts)
	e.startSexton()
	return e
}

func (e faultEnv) startSexton() {
	e.Sexton.Start(faultEnvFlags...)
	e.AwaitKind(e.memcached)
}

func (e faultEnv) run(name string, body func(faultEnv)) {
	e.t.Run(name, func(t *testing.T) {
		scoped := e
		scoped.Env = e.Scope(t)
		scoped.t = t
		body(scoped)
	})
}

// A faultCase is an owner whose operator has gone, so that its deletion takes a
// release, a collection, and a release on a dependent.
type faultCase struct {
	// name is in the path or the body of every call that is about this case alone.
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
	caseCount atomic.Int32
	caseName  = regexp.MustCompile(`case-\d{4}`)
)

func nextCaseName() string { return fmt.Sprintf("case-%04d", caseCount.Add(1)) }

func (e faultEnv) newCase() *faultCase {
	c := &faultCase{name: nextCaseName()}
	// With one name for all, Sexton would look up each case's operator for every other.
	c.finalizer = "cache.example.com/" + c.name
	namespace := e.Namespace(c.name)
	e.AwaitWebhook(e.memcached, namespace)
	operator := e.Account(namespace, "operator")
	operator.Grant(namespace, e.memcached.Rights(), e.parts.Rights(), harness.Rights("", "configmaps"))

	c.owner = operator.AddFinalizer(e.Create(e.memcached.New(namespace, c.name)), c.finalizer)
	child := func(name string, edits ...harness.Edit) *harness.Object {
		return e.Create(harness.ConfigMap(namespace, name, append(edits, harness.NamesOwner(c.owner))...))
	}
	byReference := child("by-reference")
	if !harness.References(byReference, c.owner) {
		e.t.Fatalf("%s lacks its reference link", c.name)
	}
	c.collected = []*harness.Object{byReference}
	if e.referencesOnly {
		part := e.parts.New(namespace, "part", harness.MisownedBy(c.owner), harness.Finalizer(c.finalizer))
		c.finalized = operator.Create(part)
	} else {
		byLabel := child("by-label", appliedByArgo)
		if !harness.Linked(byLabel, c.owner) || harness.References(byLabel, c.owner) {
			e.t.Fatalf("%s lacks its label link", c.name)
		}
		c.collected = append(c.collected, byLabel)
		c.finalized = operator.AddFinalizer(child("finalized", appliedByArgo), c.finalizer)
	}
	e.Delete(operator.ServiceAccount)
	c.untouched = []*harness.Object{
		child("kept", mark(v1alpha1.KeepKey, true)),
		e.Create(harness.ConfigMap(namespace, "bystander")),
	}
	return c
}

// appliedByArgo gets a ConfigMap a label link, which only Sexton can follow.
func appliedByArgo(o *harness.Object) {
	harness.Annotation("argocd.argoproj.io/tracking-id", "shop:/ConfigMap:"+o.GetNamespace()+"/"+o.GetName())(o)
}

// newCases returns once Sexton has nothing more to do for them.
func (e faultEnv) newCases(count int) []*faultCase {
	all := make([]*faultCase, count)
	for i := range all {
		all[i] = e.newCase()
	}
	if e.referencesOnly {
		e.CatchUp()
		return all
	}
	e.Eventually("every owner has its witness", func() bool {
		cluster := e.look()
		return !slices.ContainsFunc(all, func(c *faultCase) bool { return !cluster.witnessed(c.owner.GetUID()) })
	})
	return all
}

func (e faultEnv) look() view {
	return look(e.Env, e.t, e.memcached.GroupVersionKind, e.parts.GroupVersionKind)
}

func (e faultEnv) deleteOwners(all []*faultCase) {
	for _, c := range all {
		e.Delete(c.owner)
	}
}

// judge compares a case with the one end that it may have.
func (e faultEnv) judge(cluster view, c *faultCase) (v verdict) {
	for _, object := range append([]*harness.Object{c.owner, c.finalized}, c.collected...) {
		v.await(cluster.objects[object.GetUID()] == nil, "%s is still there", harness.Describe(object))
	}
	for _, object := range c.untouched {
		found := cluster.objects[object.GetUID()]
		unchanged := found != nil && found.ResourceVersion == object.GetResourceVersion()
		v.forbid(!unchanged, "%s was deleted or changed", harness.Describe(object))
	}
	v.await(cluster.witnesses[c.owner.GetUID()] == nil, "the witness is still there")

	for _, object := range []*harness.Object{c.owner, c.finalized} {
		releases := e.proxy.releasesOf(object.GetUID())
		v.await(len(releases) == 1, "%s was released %d times", harness.Describe(object), len(releases))
		unrecorded := slices.ContainsFunc(releases, func(done write) bool { return !done.recorded })
		v.forbid(unrecorded, "%s was released without a record", harness.Describe(object))
	}
	record := cluster.records[c.owner.GetUID()]
	v.await(record != nil, "there is no record")
	if record == nil {
		return v
	}
	status := record.Status
	finished := status.Phase == v1alpha1.PhaseFinished && status.Totals.Released == 2 && status.Totals.Left == 0
	complete := finished && record.Spec.ManifestSecret != nil &&
		harness.FinalizerIn(record, c.finalizer).State == v1alpha1.FinalizerReleased &&
		slices.Equal(harness.DependentIn(record, c.finalized).ReleasedFinalizers, []string{c.finalizer})
	v.await(complete, "the record does not show a finished deletion, its manifest and both releases: %+v", status)
	return v
}

// expectTheEnd waits for every case to end as it must. about says what was done to one.
func (e faultEnv) expectTheEnd(all []*faultCase, about func(*faultCase) string) {
	e.t.Helper()
	settle(0, func() map[*faultCase]verdict {
		cluster := e.look()
		verdicts := map[*faultCase]verdict{}
		for _, c := range all {
			verdicts[c] = e.judge(cluster, c)
		}
		return verdicts
	}, func(c *faultCase, complaints string) { e.t.Errorf("%s, %s:\n%s", c.name, about(c), complaints) })
}
