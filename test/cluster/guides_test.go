//go:build cluster

package cluster

import (
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/registry"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// A guide is a page, and what its reader does and finds.
type guide struct {
	name   string
	follow func(tenant, *page)
}

var (
	everydayGuides = []guide{
		{"roll-out.md", rollOut},
		{"protect-data.md", protectData},
		{"ci-namespaces.md", tearDownCINamespace},
		{"remove-an-operator.md", removeAnOperator},
	}
	troubleGuides = []guide{
		{"recover-a-leak.md", recoverALeak},
		{"alerts.md", answerEachAlert},
	}
)

// These have tests of their own, because they install or remove Sexton.
const (
	quickStartPage = "quick-start.md"
	uninstallPage  = "uninstall.md"
	unstickPage    = "unstick-a-namespace.md"
	gitOpsPage     = "argo-cd-and-flux.md"
)

func TestEverydayGuides(t *testing.T) {
	followed := []string{quickStartPage, uninstallPage, unstickPage, gitOpsPage}
	for _, g := range slices.Concat(everydayGuides, troubleGuides) {
		followed = append(followed, g.name)
	}
	files, err := os.ReadDir(filepath.Join(harness.Root(t), "docs", "guides"))
	must(t, err)
	for _, file := range files {
		if !slices.Contains(followed, file.Name()) {
			t.Errorf("no test follows docs/guides/%s", file.Name())
		}
	}
	followAll(t, everydayGuides)
}

func TestGuidesForTrouble(t *testing.T) { followAll(t, troubleGuides) }

func followAll(t *testing.T, guides []guide) {
	c := attach(t)
	r := c.newRelease(*helm4)
	c.deleteAfterwards(harness.Namespace("cloud"))
	c.Eventually("an earlier test's cloud has gone", func() bool { return c.Find(harness.Namespace("cloud")) == nil })
	cloud := c.startCloud(c.PlainNamespace("cloud"))
	r.helm(r.withChart("install", "0.1.0", nil)...)
	for _, g := range guides {
		t.Run(g.name, func(t *testing.T) {
			c := newWorld(t)
			p := c.open(g.name)
			p.awaitHealth()
			g.follow(tenant{c, cloud}, p)
		})
	}
}

var quiet = log.New(io.Discard, "", 0)

// The node pulls from a registry on the test's loopback, so the two must share a network.
func TestQuickStartDeploysFromACheckoutAndUninstallLeavesNothing(t *testing.T) {
	c := attachAlone(t)
	c.newRelease(*helm4)
	images := httptest.NewServer(registry.New(registry.Logger(quiet)))
	t.Cleanup(images.Close)
	p := c.open(quickStartPage)
	p.sh("rm ~/.local/bin/kubectl-sexton")
	p.enterCheckout()
	p.set("IMAGE", strings.TrimPrefix(images.URL, "http://")+"/sexton")

	p.run("make deploy")
	p.awaitHealth()
	p.run("sexton status")

	sample := &harness.Kind{
		GroupVersionKind: schema.GroupVersionKind{Group: "cache.example.com", Version: "v1", Kind: "Memcached"},
		Namespaced:       true,
	}
	p.run("kubectl apply")
	cache := p.awaitHeld(sample.New("shop", "cache"))
	settings := p.awaitLink(harness.ConfigMap("shop", "settings"), cache)
	statistics := p.Get(harness.ConfigMap("shop", "statistics"))
	p.run("sexton why")
	p.run("allow-delete")
	p.AwaitGone(cache, settings)
	p.expectReleasedAsGone(cache)
	p.Survive(statistics)
	p.run("sexton leaks")
	p.run("kubectl delete -f")
	p.AwaitGone(harness.Namespace("shop"), harness.Namespace("ops"))

	t.Run(uninstallPage, leave)
}

func leave(t *testing.T) {
	c := newWorld(t)
	c.optIn()
	cache := c.awaitHeld(c.Create(c.memcached.New(c.shop, "cache")))
	settings := c.awaitLink(c.Create(harness.ConfigMap(c.shop, "settings", harness.NamesOwner(cache))), cache)
	p := c.open(uninstallPage)

	p.run("sexton leaks")
	p.run("helm uninstall")
	if harness.Held(c.Get(cache)) || harness.Linked(c.Get(settings), cache) {
		t.Error("a finalizer or a link is left")
	}
	p.run("sexton uninstall")
	p.run("sexton disable")
	p.run("delete namespace")
	c.AwaitGone(harness.Namespace(system))
}

func TestGuideUnsticksANamespaceWithoutSexton(t *testing.T) {
	c := newWorld(t)
	p := c.open(unstickPage)
	p.sh("kubectl delete crd cleanups.sexton.dev --ignore-not-found")
	cache := c.Create(c.memcached.New(c.shop, "cache", harness.Field("spec.instanceID", "mc-cache-01")))
	p.sh(`kubectl patch -n shop memcached/cache --field-manager=memcached-operator --type=merge ` +
		`--patch '{"metadata": {"finalizers": ["` + operatorFinalizer + `"]}}'`)
	c.Delete(harness.Namespace(c.shop))
	p.awaitOutput("kubectl get namespace shop -o yaml", "Some content in the namespace has finalizers remaining")

	p.run("sexton why")
	p.run("sexton release")
	c.AwaitGone(cache, harness.Namespace(c.shop))
	p.run("sexton leaks")
}

func TestGuideForArgoCDAndFlux(t *testing.T) {
	c := newWorld(t)
	c.deployOperatorIn("ops", "0s")
	cache, _ := c.managedCache("cache")
	c.awaitOperatorPod("ops")
	p := c.open(gitOpsPage)
	must(t, os.CopyFS(filepath.Join(p.dir, "charts/sexton"), os.DirFS(filepath.Join(harness.Root(t), "charts/sexton"))))
	repository, _ := splitImage(*image)
	p.set("IMAGE", repository)

	p.run("-o values")
	c.Update(harness.Namespace(c.shop), harness.Label(v1alpha1.ModeKey, "audit"))
	t.Cleanup(func() { p.sh("kubectl delete -n " + system + " -f sexton.yaml --ignore-not-found") })
	t.Cleanup(c.showPodsIfFailed)
	p.run("helm template")
	// Only the values opt the kind in.
	c.AwaitEvent(cache, "WouldLink")

	p.run("sexton uninstall")
	c.Eventually("Sexton has stopped", func() bool { return len(c.replicas()) == 0 })
}

func rollOut(s tenant, p *page) {
	s.deleteAfterwards(harness.Namespace(s.PlainNamespace("ci-1")), harness.Namespace(s.PlainNamespace("ci-2")))
	s.deployOperatorIn("ops", "0s")
	cache, deployment := s.managedCache("cache")
	trial, leaked := s.managedCache("trial")
	s.awaitOperatorPod("ops")
	s.Eventually("memcached runs", func() bool { return len(s.pods(s.shop, nil)) == 2 })

	p.run("sexton enable")
	s.AwaitEvent(trial, "WouldLink")
	p.run("sexton preview")
	p.run("kubectl delete")
	s.AwaitRecord(trial, "says what would have gone", func(record *v1alpha1.Cleanup) bool {
		return record.Status.Phase == v1alpha1.PhaseFinished &&
			harness.DependentIn(record, leaked).Outcome == v1alpha1.OutcomeWouldDelete
	})
	p.run("sexton status")
	s.Survive(leaked)
	if harness.Held(s.Get(cache)) {
		s.t.Error("audit mode added a finalizer")
	}

	p.run("--mode enforce")
	s.awaitHeld(cache)
	s.Await(deployment, "has its reference repaired", func(o *harness.Object) bool {
		return harness.References(o, cache)
	})

	p.run("sexton disable")
	s.Await(cache, "has lost Sexton's finalizer", func(o *harness.Object) bool { return !harness.Held(o) })
}

func protectData(s tenant, p *page) {
	s.optIn()
	owner := func(name string, edits ...harness.Edit) *harness.Object {
		return s.Create(s.memcached.New(s.shop, name, append(edits, harness.Field("spec.size", "small"))...))
	}
	dependent := func(name string, of *harness.Object) *harness.Object {
		return s.awaitLink(s.Create(harness.ConfigMap(s.shop, name, harness.NamesOwner(of))), of)
	}
	cache, vault := owner("cache"), owner("vault", harness.Field("spec.storage.keepAfterDelete", true))
	settings, statistics, data := dependent("settings", cache), dependent("statistics", cache), dependent("data", vault)
	awaitNoReference := func(object *harness.Object) {
		s.Await(object, "has lost its reference", func(o *harness.Object) bool {
			return len(o.GetOwnerReferences()) == 0
		})
	}

	p.run("keep=true")
	awaitNoReference(statistics)
	p.run("sexton preview")
	p.run("keep-if")
	awaitNoReference(settings)
	awaitNoReference(data)
	s.AwaitWitness(cache)
	s.Delete(cache)
	s.Delete(vault)
	s.AwaitGone(cache, vault, settings)
	s.Survive(statistics, data)

	// The declared operator's account does not exist, so it is Gone.
	s.Update(s.memcached.CRD, declared)
	stuck := owner("stuck", harness.Finalizer(operatorFinalizer))
	p.run("release-after-gone=4h")
	s.Delete(stuck)
	s.AwaitRecord(stuck, "has a deadline four hours away", func(record *v1alpha1.Cleanup) bool {
		at := harness.FinalizerIn(record, operatorFinalizer).ReleaseAt
		return at != nil && time.Until(at.Time).Round(time.Hour) == 4*time.Hour
	})
	p.run("release-finalizers=false")
	s.AwaitPhase(stuck, v1alpha1.PhaseHeld)
}

func tearDownCINamespace(s tenant, p *page) {
	s.shop = "ci-42"
	s.deleteAfterwards(harness.Namespace(s.shop))

	p.run("mode=enforce")
	p.run("create namespace")
	s.awaitService()
	s.runOperator(s.shop, "cache", "carts")

	p.run("delete namespace")
	s.AwaitGone(harness.Namespace(s.shop))
	s.expectNoLeakAndNoRelease()
}

func removeAnOperator(s tenant, p *page) {
	s.optIn()
	deployment, owners := s.runOperator("ops", "cache", "carts")
	s.awaitGuard(deployment)

	p.run("sexton preview")
	p.run("delete crd")
	p.run("delete memcacheds")
	s.AwaitGone(append(owners, deployment)...)
	s.expectNoLeakAndNoRelease()

	s.awaitNoOperatorPod()
	s.Update(s.memcached.CRD, declared)
	stuck := s.Create(s.memcached.New(s.shop, "cache", harness.Finalizer(operatorFinalizer)))
	s.Delete(stuck)
	p.run("sexton release")
	s.AwaitGone(stuck)
	s.AwaitRecord(stuck, "shows the release", func(record *v1alpha1.Cleanup) bool {
		return record.Status.Totals.Released == 1
	})
}

func recoverALeak(s tenant, p *page) {
	s.optIn(setting("release-after-gone", "2s"))
	deployment, owners := s.runOperator("ops", "cache", "carts")
	s.Delete(deployment)
	s.awaitNoOperatorPod()
	for _, owner := range owners {
		s.Delete(owner)
		s.AwaitPhase(owner, v1alpha1.PhaseFinished)
	}

	p.run("sexton leaks")

	s.Create(deployment)
	s.awaitOperatorPod("ops")
	p.run("sexton restore")
	if left := s.databases(); len(left) != 1 || !left["carts"] {
		s.t.Errorf("only the database of carts should be left: %v", left)
	}

	p.run("sexton resolve")
	for _, owner := range owners {
		s.AwaitRecord(owner, "is resolved", func(record *v1alpha1.Cleanup) bool {
			return record.Status.Resolution != nil
		})
	}
}

// answerEachAlert brings about the cause of each alert, in the page's order.
func answerEachAlert(s tenant, p *page) {
	const status = "kubectl sexton status"
	s.optIn(declared)
	deployment, owners := s.runOperator("ops", "cache", "carts", "orders")
	cache, carts, orders := owners[0], owners[1], owners[2]
	setPassword := func(password string) {
		s.Update(s.credentials()[0], harness.Field("stringData.password", password))
	}

	s.t.Log("The operator is scaled to zero.")
	s.Update(deployment, harness.Field("spec.replicas", int64(0)))
	s.awaitNoOperatorPod()
	s.Delete(cache)
	s.AwaitEvent(cache, "ReleaseScheduled")
	p.another("README.md").run("sexton why")
	p.run("sexton status")
	p.run("sexton pause")
	s.AwaitPhase(cache, v1alpha1.PhaseHeld)
	p.run("sexton resume")

	s.Update(s.memcached.CRD, setting("release-after-down", "2s"), setting("release-limit", "1/1h"))
	s.AwaitPhase(cache, v1alpha1.PhaseFinished)
	s.Delete(carts)
	p.awaitOutput(status, "release-limit")
	p.run("sexton status")
	p.run("sexton leaks")

	s.t.Log("The operator is back, but the cloud refuses it.")
	s.Update(deployment, harness.Field("spec.replicas", int64(1)))
	s.AwaitGone(carts)
	s.awaitOperatorPod("ops")
	s.Update(s.memcached.CRD, setting("release-after-down", ""), setting("release-limit", ""))
	setPassword("expired")
	s.Delete(orders)
	p.run("sexton why")
	setPassword(cloudPassword)
	s.AwaitGone(orders)

	s.t.Log("A finalizer is protected.")
	pool := s.Create(s.memcached.New(s.shop, "pool", harness.Finalizer("cephblockpool.ceph.rook.io"),
		harness.Field("spec.credentials.name", "credentials")))
	s.Await(pool, "has the operator's finalizer", func(o *harness.Object) bool {
		return slices.Contains(o.GetFinalizers(), operatorFinalizer)
	})
	s.Delete(pool)
	s.Await(pool, "has only the protected finalizer", func(o *harness.Object) bool {
		return len(o.GetFinalizers()) == 1
	})
	p.run("sexton status")
	s.Patch(pool, `{"metadata": {"finalizers": null}}`)
	s.AwaitGone(pool)
	p.sh("kubectl sexton resolve --all --yes")

	s.Update(s.memcached.CRD, setting("release-after", "soon"))
	p.run("sexton status")
	s.Update(s.memcached.CRD, setting("release-after", ""), setting("extra-dependents", "storageclasses"))
	p.run("sexton status")
	s.Update(s.memcached.CRD, setting("extra-dependents", ""))

	s.t.Log("The webhook's Service selects no pod.")
	service := harness.Build(&corev1.Service{}, system, "sexton")
	s.Patch(service, `{"spec": {"selector": {"no": "pod"}}}`)
	// The API server would go on using its open connections to the old pods.
	p.sh("kubectl delete pods -n sexton-system --all")
	p.awaitOutput(status, "does not reach its webhooks")
	p.run("sexton status")
	s.Patch(service, `{"spec": {"selector": {"no": null}}}`)

	p.sh("kubectl scale -n sexton-system deployment/sexton --replicas=0")
	s.Eventually("Sexton has stopped", func() bool { return len(s.replicas()) == 0 })
	p.run("sexton status")
}
