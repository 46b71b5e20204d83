package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"sexton.dev/sexton/test/harness"
)

const (
	memoryBudget = 256 * mib
	// One in objectsPerOwner of a fleet's objects is an owner.
	objectsPerOwner = 10
)

// A fleet is the result for one size of cluster.
type fleet struct {
	owners  int
	startUp time.Duration
	// started is taken when Sexton has read everything, and ended after the teardown.
	started, ended usage
	teardown
	scanPeak size
	scanTook time.Duration
}

func (f *fleet) timePerOwner() time.Duration { return f.took / time.Duration(f.owners) }

func (f *fleet) callsPerOwner() float64 { return f.calls / float64(f.owners) }

func measureFleet(b *bench) {
	full, tenth := fleet{owners: b.scaled(10_000)}, fleet{owners: b.scaled(1000)}
	b.apart(full.measure)
	b.apart(tenth.measure)

	objects := full.owners * objectsPerOwner
	b.section("%s owners among %s objects", count(full.owners), count(objects))
	b.add(row{measure: "Time to start", baseline: seconds(tenth.startUp), result: seconds(full.startUp)})
	each := (full.started.resident - tenth.started.resident) / size(full.owners-tenth.owners)
	b.add(row{measure: "Resident memory per owner, with its dependents and six others", result: each.String()})
	b.add(within(memoryBudget, "Peak memory while starting", tenth.started.peak.String(), full.started.peak))
	b.add(within(memoryBudget, "Peak memory while deleting all owners", tenth.ended.peak.String(), full.ended.peak))
	b.add(atMost(1.3, "Time to delete, per owner", tenth.timePerOwner(), full.timePerOwner(), millis))
	b.add(atMost(1.3, "API calls per owner", tenth.callsPerOwner(), full.callsPerOwner(), decimal))

	b.add(within(200*mib, "Peak memory of `kubectl sexton scan -A`", tenth.scanPeak.String(), full.scanPeak))
	b.add(row{measure: "Time of that scan", baseline: seconds(tenth.scanTook), result: seconds(full.scanTook)})
}

func (f *fleet) measure(b *bench) {
	c := b.newCluster()
	b.progress("making " + count(f.owners*objectsPerOwner) + " objects")
	owners := c.populate(c.kind, c.Namespace("shop"), f.owners, held)
	others := c.Namespace("others")
	b.each(f.owners*(objectsPerOwner-1-dependentsPerOwner), func(i int) {
		build := []func(string, string, ...harness.Edit) *harness.Object{harness.ConfigMap, harness.Secret}[i%2]
		c.Create(build(others, fmt.Sprint("app", i, "-settings"), typical))
	})
	c.startCollector()
	b.awaitQuietMachine()

	b.progress("starting Sexton")
	f.startUp = timed(func() { c.startSexton() })
	f.started = b.settled(c.Sexton)
	b.progress("scanning")
	f.scanTook = timed(func() { f.scanPeak = c.scan(f.owners * objectsPerOwner) })
	b.progress("deleting " + count(f.owners) + " owners")
	f.teardown = c.tearDown(owners)
	f.ended = b.usage(c.Sexton)
}

// scan returns the plugin's peak memory. It is sampled, because the figure that
// the kernel gives for an ended child is never less than its parent's.
func (c *cluster) scan(objects int) (peak size) {
	path := harness.Binary(c, "kubectl-sexton")
	plugin := c.startProgram(path, "scan", "-A")
	for ; plugin.Running(); c.pass(5 * time.Millisecond) {
		if u, err := readUsage(plugin.PID()); err == nil { // It may just have ended.
			peak = max(peak, u.peak)
		}
	}
	status, err := plugin.Wait(c.Context())
	c.must(err, "awaiting the scan")
	output, err := os.ReadFile(c.logOf(path))
	c.must(err, "reading the scan's output")
	_, summary, _ := strings.Cut(string(output), "Scanned ")
	var scanned int
	_, err = fmt.Sscan(strings.ReplaceAll(summary, ",", ""), &scanned)
	if status != 0 || err != nil || scanned < objects {
		c.Fatalf("the scan ended with status %d after %d of %d objects:\n%.2000s", status, scanned, objects, output)
	}
	return peak
}
