package main

import (
	"fmt"
	"runtime"
	"time"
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
	var lifted, sexton samples
	var spent cost
	var serving, available time.Duration
	for round := range rounds {
		b.say(fmt.Sprintf("round %d of %d", round+1, rounds))
		lifted = append(lifted, byCollector(fmt.Sprint("lifted-", round), n, liftedLimit...))

		owners := c.populate(c.kind, c.Namespace(fmt.Sprint("sexton-", round)), n, held)
		c.startCollector()
		c.startSexton()
		t := c.tearDown(owners)
		c.Sexton.Stop()
		c.Plane.StopControllerManager()
		serving, available = serving+t.serving, available+t.took*time.Duration(runtime.NumCPU())
		sexton, spent.calls, spent.writes, spent.cpu = append(sexton, t.took), spent.calls+t.calls, spent.writes+t.writes, spent.cpu+t.cpu
	}
	// The default collector is held by its limit, so fewer owners give the same rate.
	few := b.scaled(50)
	limited := byCollector("limited", few)

	rate := func(owners int, took time.Duration) float64 {
		return float64(owners*dependentsPerOwner) / took.Seconds()
	}
	result := rate(n, sexton.median())
	compare := func(measure string, baseline, least float64) {
		b.add(row{measure: measure, baseline: fmt.Sprintf("%.0f/s", baseline), result: fmt.Sprintf("%.0f/s (%.2fx)", result, result/baseline),
			target: fmt.Sprintf("at least %gx", least), reached: result >= least*baseline})
	}
	b.heading("Collecting %s owners x %d dependents", count(n), dependentsPerOwner)
	compare("Against the collector without its limit", rate(n, lifted.median()), 1.3)
	compare("Against the default collector", rate(few, limited), 20)
	share := func(cpu time.Duration) float64 { return 100 * cpu.Seconds() / available.Seconds() }
	b.add(row{measure: "Share of all cores: API server and etcd, Sexton", result: fmt.Sprintf("%.0f%%, %.0f%%", share(serving), share(spent.cpu))})
	owners := float64(rounds * n)
	b.add(row{measure: "CPU time, API calls per owner",
		result: fmt.Sprintf("%s, %.1f (%.1f writes)", millis(spent.cpu/time.Duration(owners)), spent.calls/owners, spent.writes/owners)})
}
