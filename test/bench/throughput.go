package main

import (
	"fmt"
	"runtime"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"sexton.dev/sexton/test/harness"
)

// liftedLimit leaves the collector bound by the API server alone.
var liftedLimit = []string{"--kube-api-qps=100000", "--kube-api-burst=100000"}

func measureCollection(b *bench) {
	const rounds = 3
	c, n := b.newCluster(), b.scaled(1000)
	b.awaitQuietMachine()

	byCollector := func(namespace string, n int, flags ...string) time.Duration {
		owners := c.populate(c.kind, c.PlainNamespace(namespace), n)
		c.startCollector(flags...)
		defer c.Plane.StopControllerManager()
		return c.collect(c.kind, owners)
	}
	// So that the bare client has Sexton's rights to the kind, which Sexton grants itself only once it runs.
	c.AddExtraResource(c.kind.Group, c.kind.Plural)
	var lifted, bare, confined, sexton samples
	var spent cost
	var serving, available time.Duration
	for round := range rounds {
		b.progress(fmt.Sprintf("round %d of %d", round+1, rounds))
		lifted = append(lifted, byCollector(fmt.Sprint("lifted-", round), n, liftedLimit...))

		c.startCollector()
		bare = append(bare, c.collectByHand(c.Plane.Config, fmt.Sprint("bare-", round), n))
		confined = append(confined, c.collectByHand(c.Sexton.Kube, fmt.Sprint("confined-", round), n))
		owners := c.populate(c.kind, c.Namespace(fmt.Sprint("sexton-", round)), n, held)
		c.startCollector()
		c.startSexton()
		t := c.tearDown(owners)
		c.Sexton.Stop()
		c.Plane.StopControllerManager()
		// Their match conditions would slow the next round's baselines.
		c.Delete(harness.Build(&admissionv1.MutatingWebhookConfiguration{}, "", "sexton"))
		c.Delete(harness.Build(&admissionv1.ValidatingWebhookConfiguration{}, "", "sexton"))
		serving += t.serving
		available += t.took * time.Duration(runtime.NumCPU())
		sexton = append(sexton, t.took)
		spent.calls += t.calls
		spent.writes += t.writes
		spent.cpu += t.cpu
	}
	// The default collector is held by its limit, so fewer owners give the same rate.
	few := b.scaled(50)
	limited := byCollector("limited", few)

	rate := func(owners int, took time.Duration) float64 {
		return float64(owners*dependentsPerOwner) / took.Seconds()
	}
	result := rate(n, sexton.median())
	against := func(measure string, baseline float64) row {
		return row{
			measure:  measure,
			baseline: fmt.Sprintf("%.0f/s", baseline),
			result:   fmt.Sprintf("%.0f/s (%.2fx)", result, result/baseline),
		}
	}
	const least = 0.8
	b.section("Collecting %s owners x %d dependents", count(n), dependentsPerOwner)
	unlimited := against("Against the collector without its limit", rate(n, lifted.median()))
	unlimited.target = fmt.Sprintf("at least %gx", least)
	unlimited.reached = result >= least*rate(n, lifted.median())
	b.add(unlimited)
	b.add(against("Against the same writes from a bare client", rate(n, bare.median())))
	b.add(against("The same, under Sexton's account and admission policy", rate(n, confined.median())))
	b.add(against("Against the default collector", rate(few, limited)))
	share := func(cpu time.Duration) float64 { return 100 * cpu.Seconds() / available.Seconds() }
	b.add(row{
		measure: "Share of all cores: API server and etcd, Sexton",
		result:  fmt.Sprintf("%.0f%%, %.0f%%", share(serving), share(spent.cpu)),
	})
	owners := float64(rounds * n)
	cpuPerOwner := millis(spent.cpu / time.Duration(owners))
	b.add(row{
		measure: "CPU time, API calls per owner",
		result:  fmt.Sprintf("%s, %.1f (%.1f writes)", cpuPerOwner, spent.calls/owners, spent.writes/owners),
	})
}

// collectByHand is the floor for any program that holds owners by a finalizer. It makes only the writes: for each
// owner that is deleted, a delete of each dependent, and then a patch that takes the finalizer off.
func (c *cluster) collectByHand(account *rest.Config, name string, n int) time.Duration {
	namespace := c.Namespace(name)
	owners := c.populate(c.kind, namespace, n, held)
	account = rest.CopyConfig(account)
	account.QPS = -1
	client, err := metadata.NewForConfig(account)
	c.must(err, "making a client")
	dependents := client.Resource(configMaps).Namespace(namespace)
	ofKind := client.Resource(c.kind.GroupVersion().WithResource(c.kind.Plural)).Namespace(namespace)
	return timed(func() {
		c.each(n, func(i int) {
			c.Delete(owners[i])
			for j := range dependentsPerOwner {
				dependent := fmt.Sprint(owners[i].GetName(), "-", j)
				c.must(dependents.Delete(c.Context(), dependent, metav1.DeleteOptions{}), "deleting "+dependent)
			}
			patch := []byte(`{"metadata": {"finalizers": null}}`)
			_, err := ofKind.Patch(c.Context(), owners[i].GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
			c.must(err, "taking a finalizer off")
		})
	})
}

// measureBacklog deletes owners of one kind, one at a time, while Sexton works through those of another.
func measureBacklog(b *bench) {
	const probes, tolerable = 40, time.Second
	c, n := b.newCluster(), b.scaled(5000)
	other := c.Kind("Database", harness.InGroup("db.example.com"))
	b.progress("making the backlog")
	crowded := c.Namespace("crowded")
	// Deleted while Sexton is stopped, all of them are in its queue at once.
	c.deleteAll(c.populate(c.kind, crowded, n, held))
	waiting := c.populate(other, c.Namespace("other"), 2*probes+1, held)
	c.startCollector()
	b.awaitQuietMachine()

	probe := func() time.Duration {
		owner := waiting[:1]
		waiting = waiting[1:]
		return c.collect(other, owner)
	}
	drained := c.expectDeletions(c.kind.GroupVersion().WithResource(c.kind.Plural), crowded, n)
	var beside, alone samples
	c.Sexton.Start()
	took := timed(func() {
		probe() // This one waits for Sexton's first lists.
		for len(drained) == 0 && len(beside) < probes {
			beside = append(beside, probe())
		}
		b.must(<-drained, "awaiting the end of the backlog")
	})
	if len(beside) == 0 {
		b.Fatalf("the backlog of %d had gone before anything was deleted beside it; raise -scale", n)
	}
	b.settled(c.Sexton)
	for range probes {
		alone = append(alone, probe())
	}

	both := func(s samples) string { return millis(s.median()) + ", " + millis(s.percentile(100)) }
	b.section("A backlog of %s owners", count(n))
	b.add(row{measure: "Time to finish it", result: seconds(took)})
	b.add(row{
		measure:  "Another kind's deletion meanwhile: median, slowest",
		baseline: both(alone),
		result:   both(beside),
		target:   "under " + seconds(tolerable),
		reached:  beside.percentile(100) < tolerable,
	})
}
