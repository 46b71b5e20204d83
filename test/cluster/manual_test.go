//go:build cluster

package cluster

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// gitOpsPage installs a Sexton of its own. The other how-tos use the start page's.
const gitOpsPage = "gitops.md"

func TestStartPageAndHowTosDoWhatTheySay(t *testing.T) {
	howTos := map[string]func(t *testing.T, name string, cloud corev1.Pod){
		"roll-out.md":              rollOut,
		"ci-namespaces.md":         tearDownCINamespace,
		"uninstall-an-operator.md": uninstallAnOperator,
		"protect-data.md":          protectData,
		"after-a-release.md":       afterARelease,
	}
	files, err := os.ReadDir(filepath.Join(harness.Root(t), "docs", "how-to"))
	must(t, err)
	for _, file := range files {
		if howTos[file.Name()] == nil && file.Name() != gitOpsPage {
			t.Fatalf("no test follows docs/how-to/%s", file.Name())
		}
	}

	t.Run("with Helm", func(t *testing.T) {
		c := connect(t)
		c.Create(harness.Build(&corev1.Pod{
			Spec: corev1.PodSpec{Containers: []corev1.Container{imitation("cloud", cloudPassword)}},
		}, c.shop, "cloud"))
		// Other tests' kinds are named Memcached too.
		start := c.open("start.md", "memcached/", "memcacheds.cache.example.com/")
		start.leaveOut("docker push")
		c.newRelease(*helm4)
		start.run("helm install", "Succeeded")
		c.awaitService()
		finishSampleDeletion(start)

		c.Eventually("the cloud runs", func() bool { return every(c.pods(c.shop, nil), ready) })
		cloud := c.pods(c.shop, nil)[0]
		for name, follow := range howTos {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				follow(t, name, cloud)
			})
		}
	})
	t.Run(gitOpsPage, renderAndApply)
}

// howTo opens a page with the test's own namespace and kind in place of the page's. names come first.
func (c *cluster) howTo(name string, names ...string) *page {
	c.t.Helper()
	return c.open("how-to/"+name,
		append(names, "shop", c.shop, "cache.example.com", c.memcached.Group, "memcached/", c.memcached.Name+"/")...)
}

func (c *cluster) awaitHeld(owner *harness.Object) *harness.Object {
	c.t.Helper()
	return c.Await(owner, "has Sexton's finalizer", harness.Held)
}

func (c *cluster) awaitLink(dependent, owner *harness.Object) *harness.Object {
	c.t.Helper()
	return c.Await(dependent, "is linked", func(o *harness.Object) bool { return harness.Linked(o, owner) })
}

// unblockAfterwards takes the finalizers off owners that no operator will, and whose namespace would outlive the test.
func (c *cluster) unblockAfterwards(owners ...*harness.Object) {
	c.t.Cleanup(func() {
		for _, owner := range owners {
			unblock := client.RawPatch("application/merge-patch+json", []byte(`{"metadata": {"finalizers": null}}`))
			must(c.t, client.IgnoreNotFound(c.API.Patch(c.afterwards(), owner.DeepCopy(), unblock)))
		}
	})
}

func finishSampleDeletion(p *page) {
	sample := &harness.Kind{
		GroupVersionKind: schema.GroupVersionKind{Group: "cache.example.com", Version: "v1", Kind: "Memcached"},
		Namespaced:       true,
	}
	p.run("kubectl apply")
	cache := p.awaitHeld(sample.New("shop", "cache"))
	settings := p.awaitLink(harness.ConfigMap("shop", "settings"), cache)
	statistics := p.Get(harness.ConfigMap("shop", "statistics"))

	p.run("sexton why", "Down", "release")
	p.run("sexton leaks", "statistics", operatorFinalizer)
	p.AwaitGone(cache, settings)
	p.expectReleasedAsGone(cache)
	p.Survive(statistics)

	p.run("kubectl delete -f")
	p.AwaitGone(harness.Namespace("shop"), harness.Namespace("ops"))
	if records := p.Records(sample); len(records) > 0 {
		p.t.Errorf("records are left: %+v", records)
	}
}

func rollOut(t *testing.T, name string, _ corev1.Pod) {
	c := connect(t, harness.NotOptedIn())
	c.Update(harness.Namespace(c.shop), harness.Label(v1alpha1.ModeKey, ""))
	operator := c.deployOperator("0s")
	cache, deployment := c.managedCache("cache")
	trial, leaked := c.managedCache("trial")
	p := c.howTo(name, "ops/", c.shop+"/")

	p.run("sexton suggest", "sexton.dev/operator="+operator.ID())
	p.run("mode=audit")
	c.AwaitEvent(trial, "WouldLink")

	p.run("sexton preview", "Deployment")
	c.AwaitRecord(trial, "says what would have gone", func(record *v1alpha1.Cleanup) bool {
		return harness.DependentIn(record, leaked).Outcome == v1alpha1.OutcomeWouldDelete
	})
	c.Survive(leaked)
	if harness.Held(c.Get(cache)) {
		t.Error("audit mode added a finalizer")
	}

	p.run("sexton status", c.memcached.Name)
	c.awaitHeld(cache)
	c.Await(deployment, "has its reference repaired", func(o *harness.Object) bool {
		return harness.References(o, cache)
	})

	p.run("mode=off")
	c.Await(cache, "has lost Sexton's finalizer", func(o *harness.Object) bool { return !harness.Held(o) })
	c.Delete(cache)
	c.AwaitGone(cache)
}

func tearDownCINamespace(t *testing.T, name string, cloud corev1.Pod) {
	s := tenant{connect(t, harness.NotOptedIn()), cloud}
	s.shop = "ci-" + s.shop
	s.deleteAfterwards(harness.Namespace(s.shop))
	p := s.howTo(name, "ci-42", s.shop)

	p.run("create namespace")
	s.awaitService()
	owners := s.owners(3)
	s.createAll(s.operator(s.shop), s.credentials(), owners)
	s.awaitDatabases(owners)
	s.awaitOperatorPod(s.shop)

	p.run("delete namespace")
	s.AwaitGone(harness.Namespace(s.shop))
	s.expectNoLeakAndNoRelease()
}

func (s tenant) awaitOperatorPod(home string) {
	s.t.Helper()
	s.Eventually("the operator is ready", func() bool {
		return every(s.pods(home, client.MatchingLabels{"app": cloudOperator}), ready)
	})
}

func uninstallAnOperator(t *testing.T, name string, cloud corev1.Pod) {
	s := tenant{connect(t), cloud}
	s.awaitService()
	home := s.elsewhere()
	owners, operator := s.owners(2), s.operator(home)
	deployment := operator[len(operator)-1]
	s.createAll(operator, s.credentials(), owners)
	s.awaitDatabases(owners)
	p := s.howTo(name, "-n ops", "-n "+home, "memcached-operator", cloudOperator)

	p.run("sexton preview", owners[0].GetName())
	s.AwaitGone(append(owners, deployment)...)
	s.expectNoLeakAndNoRelease()

	s.Eventually("the operator has stopped", func() bool { return len(s.pods(home, nil)) == 0 })
	stuck := s.Create(s.memcached.New(s.shop, "cache", harness.Finalizer(operatorFinalizer)))
	s.Delete(stuck)
	p.run("sexton release")
	s.AwaitGone(stuck)
	s.AwaitRecord(stuck, "shows the release", func(record *v1alpha1.Cleanup) bool {
		return record.Status.Totals.Released == 1
	})
}

func protectData(t *testing.T, name string, _ corev1.Pod) {
	c := connect(t)
	c.awaitService()
	p := c.howTo(name)
	owner := func(name string, edits ...harness.Edit) *harness.Object {
		return c.Create(c.memcached.New(c.shop, name, append(edits, harness.Field("spec.size", "small"))...))
	}
	dependent := func(name string, of *harness.Object) *harness.Object {
		return c.awaitLink(c.Create(harness.ConfigMap(c.shop, name, harness.NamesOwner(of))), of)
	}
	plain, vault := owner("plain"), owner("vault", harness.Field("spec.storage.keepAfterDelete", true))
	settings, statistics, data := dependent("settings", plain), dependent("statistics", plain), dependent("data", vault)

	p.run("keep-if")
	for _, object := range []*harness.Object{settings, statistics, data} {
		c.Await(object, "has lost its reference", func(o *harness.Object) bool {
			return len(o.GetOwnerReferences()) == 0
		})
	}
	c.AwaitWitness(plain)
	c.Delete(plain)
	c.Delete(vault)
	c.AwaitGone(plain, vault, settings)
	c.Survive(statistics, data)

	// The declared operator's account does not exist, so it is Gone.
	c.Update(c.memcached.CRD, harness.Annotation(v1alpha1.OperatorKey, c.shop+"/memcached-operator"))
	cache := owner("cache", harness.Finalizer(operatorFinalizer))
	other := owner("other", harness.Finalizer(operatorFinalizer))
	c.unblockAfterwards(cache, other)
	p.run("release-after-gone=4h")
	for _, stuck := range []*harness.Object{cache, other} {
		c.Delete(stuck)
	}
	c.AwaitRecord(other, "has a deadline four hours away", func(record *v1alpha1.Cleanup) bool {
		at := harness.FinalizerIn(record, operatorFinalizer).ReleaseAt
		return at != nil && time.Until(at.Time).Round(time.Hour) == 4*time.Hour
	})

	p.run("paused=true")
	c.AwaitRecord(cache, "is held by the pause", func(record *v1alpha1.Cleanup) bool {
		return record.Status.Paused && record.Status.Phase == v1alpha1.PhaseHeld
	})

	p.run("release-finalizers=false")
	c.AwaitPhase(other, v1alpha1.PhaseHeld)
}

func afterARelease(t *testing.T, name string, cloud corev1.Pod) {
	s := tenant{connect(t, harness.Set("release-after-gone", "2s")), cloud}
	s.awaitService()
	owners, operator := s.owners(2), s.operator(s.elsewhere())
	deployment := operator[len(operator)-1]
	s.createAll(operator, s.credentials(), owners)
	s.awaitDatabases(owners)
	s.Delete(deployment)
	s.Eventually("the operator has stopped", func() bool { return len(s.pods(deployment.GetNamespace(), nil)) == 0 })
	for i, owner := range owners {
		owners[i] = s.Get(owner)
		s.Delete(owner)
	}
	restored, byHand := s.AwaitPhase(owners[0], v1alpha1.PhaseFinished), s.AwaitPhase(owners[1], v1alpha1.PhaseFinished)
	p := s.howTo(name)

	p.run("sexton leaks", restored.Name, byHand.Name)

	s.Create(deployment)
	p.set("RECORD", restored.Name)
	p.run("sexton restore")
	if left := s.databases(); len(left) != 1 || !left[owners[1].GetName()] {
		t.Errorf("only the database of %s should be left: %v", owners[1].GetName(), left)
	}

	p.set("RECORD", byHand.Name)
	p.run("sexton resolve")
	for _, owner := range owners {
		s.AwaitRecord(owner, "is resolved", func(record *v1alpha1.Cleanup) bool {
			return record.Status.Resolution != nil
		})
	}
}

func renderAndApply(t *testing.T) {
	c := connect(t, harness.NotOptedIn())
	cache := c.Create(c.memcached.New(c.shop, "cache"))
	c.Create(harness.ConfigMap(c.shop, "settings", harness.NamesOwner(cache)))
	p := c.howTo(gitOpsPage)

	p.run("-o values")
	t.Cleanup(func() { p.shell("kubectl delete -n " + system + " -f sexton.yaml --ignore-not-found") })
	t.Cleanup(c.showPodsIfFailed)
	p.run("helm template")
	// Only the values opt the kind in.
	c.AwaitEvent(cache, "WouldLink")

	p.run("sexton uninstall")
	c.Eventually("Sexton has stopped", func() bool { return len(c.replicas()) == 0 })
}
