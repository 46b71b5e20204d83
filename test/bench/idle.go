package main

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// Calls are counted for a window, in which an operator is looked up several times.
const window = 30 * time.Second

var frequentResync = harness.Set("resync", (window / 3).String())

func measureIdle(b *bench) {
	c := b.newCluster(frequentResync)
	manager := c.startBareManager()
	c.startSexton()
	b.pass(window)
	b.section("At rest")
	b.add(within(64*mib, "Resident memory, idle", b.usage(manager).resident.String(), b.usage(c.Sexton).resident))

	n := b.scaled(1000)
	c.populate(c.kind, c.Namespace("shop"), n)
	b.settled(c.Sexton)
	spent := c.costOf(func() { b.pass(window) })
	b.add(row{
		measure: fmt.Sprintf("Writes in %v, with %s owners", window, count(n)),
		result:  fmt.Sprintf("%.0f (%.0f reads)", spent.writes, spent.calls-spent.writes),
		target:  "none",
		reached: spent.writes == 0,
	})
}

// measureStrays counts the requests of a Sexton that has nothing to do but search the kinds that are not opted in.
func measureStrays(b *bench) {
	const most = 10
	c, n := b.newCluster(), b.scaled(300)
	b.each(n, func(i int) {
		group := harness.InGroup(fmt.Sprintf("vendor%d.example.com", i/10))
		c.Kind(fmt.Sprint("Widget", i), group, harness.NotOptedIn())
	})
	c.startSexton()
	b.settled(c.Sexton)
	spent := c.costOf(func() { b.pass(time.Minute) })
	b.section("At rest, with %s CRDs that are not opted in", count(n))
	b.add(row{
		measure: "API calls in a minute",
		result:  count(int(spent.calls)),
		target:  "at most " + count(most),
		reached: spent.calls <= most,
	})
}

// measureWaiting has owners wait for an operator that is down, which Sexton must keep looking up.
func measureWaiting(b *bench) {
	c := b.newCluster()
	c.startSexton("--max-records=30000") // The row is about owners that each have a record.
	namespace := c.Namespace("shop")
	c.operator.CrashLoop()

	waiting := 0
	growTo := func(n int) cost {
		b.progress(count(n) + " owners wait")
		b.each(n-waiting, func(i int) {
			finalizer := harness.Finalizer("cache.example.com/cleanup")
			c.Delete(c.Create(newOwner(c.kind, namespace, fmt.Sprint("cache", waiting+i), finalizer)))
		})
		waiting = n
		// Each deletion gets its record once, after half a minute.
		records := c.metadata.Resource(v1alpha1.GroupVersion.WithResource("cleanups"))
		c.Eventually("every owner has a record", func() bool {
			list, err := records.List(b.Context(), metav1.ListOptions{Limit: 1})
			b.must(err, "listing records")
			return len(list.Items)+int(ptr.Deref(list.RemainingItemCount, 0)) == n
		})
		c.AwaitMetric(float64(n), "sexton_owners_terminating", "phase", string(v1alpha1.PhaseWaiting))
		b.settled(c.Sexton)
		return c.costOf(func() { b.pass(window) })
	}
	tenth, full := growTo(b.scaled(1000)), growTo(b.scaled(10_000))

	// A window's edges fall anywhere between two rounds of look-ups, so it may hold one round more or less.
	const edges = 1.5
	b.section("While %s owners wait on a deadline", count(waiting))
	whole := func(calls float64) string { return count(int(calls)) }
	b.add(atMost(edges, fmt.Sprintf("API calls in %v", window), tenth.calls, full.calls, whole))
	b.add(atMost(2, fmt.Sprintf("CPU time in %v", window), tenth.cpu, full.cpu, millis))

	// A change of settings has every owner planned again.
	again := c.costOf(func() {
		c.Configure(c.kind, "collect-timeout", "2m")
		c.CatchUp()
	})
	b.add(row{
		measure: "CPU time, writes when all are planned again",
		result:  fmt.Sprintf("%s, %.0f", millis(again.cpu), again.writes),
		target:  "no write",
		reached: again.writes == 0,
	})
}
