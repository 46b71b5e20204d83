package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func measureTeardown(b *bench) {
	c, n := b.newCluster(), b.scaled(50)
	b.awaitQuietMachine()
	c.startCollector()
	// remove deletes a namespace, and returns when it went.
	remove := func(namespace string) time.Time {
		gone := c.expectDeletions(corev1.SchemeGroupVersion.WithResource("namespaces"), "", 1)
		c.Delete(harness.Namespace(namespace))
		c.must(<-gone, "awaiting the namespace's deletion")
		return time.Now()
	}
	ordinary := func(namespace string) time.Duration {
		c.each(n, func(i int) { c.Create(newConfigMap(namespace, fmt.Sprint("settings", i))) })
		return timed(func() { remove(namespace) })
	}
	ordinary(c.Namespace("warm-up"))
	without := ordinary(c.Namespace("without"))
	c.startSexton()
	optedIn := ordinary(c.Namespace("with"))
	notOptedIn := ordinary(c.PlainNamespace("plain"))

	namespace := c.Namespace("held")
	cloud := c.Account(namespace, "cloud-operator").Deploy().Cloud(c.kind, namespace)
	c.each(n, func(i int) { cloud.Provision(fmt.Sprint("db", i)) })
	after := remove(namespace).Sub(cloud.LastCleanup())
	leaked := len(cloud.Databases())

	b.section("Deleting a namespace with %s objects", count(n))
	unhindered := func(measure string, with time.Duration) row {
		return row{
			measure:  measure,
			baseline: seconds(without),
			result:   seconds(with),
			target:   "at most 1 s more",
			reached:  with-without <= time.Second,
		}
	}
	b.add(unhindered("With nothing to wait for", optedIn))
	b.add(unhindered("The same, not opted in", notOptedIn))
	b.add(row{
		measure: "With its operator inside, from the last clean-up",
		result:  fmt.Sprintf("%s, %d leaked", seconds(after), leaked),
		target:  "at most 15 s",
		reached: after <= 15*time.Second && leaked == 0,
	})
	b.add(c.verdictRow())
}

// verdictRow asks the webhook about a namespace that stays held. Meanwhile the leader makes a few calls
// of its own, so the row has the median of some bursts. They are too far apart to share a live read.
func (c *cluster) verdictRow() row {
	const bursts, verdicts, apart = 9, 25, time.Second
	namespace := c.Namespace("asked")
	cloud := c.Account(namespace, "cloud-operator").Deploy().Cloud(c.kind, namespace)
	cloud.Freeze()
	cloud.Provision("db")
	c.Delete(harness.Namespace(namespace))
	refused := func() bool {
		err := c.API.DeleteAllOf(c.Context(), &corev1.Secret{}, client.InNamespace(namespace), client.DryRunAll)
		return err != nil && strings.Contains(err.Error(), "Sexton holds")
	}
	c.Eventually("the namespace is held", refused)

	var calls []float64
	for range bursts {
		c.pass(apart)
		spent := c.costOf(func() {
			for range verdicts {
				if !refused() {
					c.Fatalf("the hold on namespace %s has ended", namespace)
				}
			}
		})
		calls = append(calls, spent.calls)
	}
	slices.Sort(calls)
	median := int(calls[bursts/2])
	return row{
		measure: fmt.Sprintf("API calls for %d verdicts on a held namespace", verdicts),
		result:  count(median),
		target:  "none",
		reached: median == 0,
	}
}

// measureTenants has one owner wait in each of many namespaces, for that namespace's own operator.
func measureTenants(b *bench) {
	const most = 12
	sizes := []int{b.scaled(20), b.scaled(200)}
	calls := make([]float64, len(sizes))
	b.each(len(sizes), func(i int) {
		b.apart(func(b *bench) { calls[i] = b.callsWithTenants(sizes[i]) })
	})
	b.section("%s namespaces whose own operators are Down, against %s", count(sizes[1]), count(sizes[0]))
	whole := func(calls float64) string { return count(int(calls)) }
	b.add(atMost(most, fmt.Sprintf("API calls in %v", window), calls[0], calls[1], whole))
}

func (b *bench) callsWithTenants(n int) float64 {
	c := b.newCluster()
	kind := c.Kind("Database", harness.InGroup("db.example.com"))
	c.startSexton()
	c.AwaitKind(kind)
	b.each(n, func(i int) {
		namespace := c.Namespace(fmt.Sprint("tenant-", i))
		operator := c.Account(namespace, "operator").Deploy()
		operator.Grant(namespace, kind.Rights())
		owner := operator.AddFinalizer(c.Create(newOwner(kind, namespace, "db")), "db.example.com/cleanup")
		operator.CrashLoop()
		c.Delete(owner)
	})
	c.Eventually("every operator is Down", func() bool {
		down := slices.DeleteFunc(c.Records(kind), func(record v1alpha1.Cleanup) bool {
			return harness.FinalizerIn(&record, "db.example.com/cleanup").OperatorState != v1alpha1.OperatorDown
		})
		return len(down) == n
	})
	b.pass(window) // Sexton looks at a new operator once more, when that has settled.
	return c.costOf(func() { b.pass(window) }).calls
}
