package main

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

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
	with := ordinary(c.Namespace("with"))

	namespace := c.Namespace("held")
	cloud := c.Account(namespace, "cloud-operator").Deploy().Cloud(c.kind, namespace)
	c.each(n, func(i int) { cloud.Provision(fmt.Sprint("db", i)) })
	after := remove(namespace).Sub(cloud.LastCleanup())
	leaked := len(cloud.Databases())

	b.heading("Deleting a namespace with %s objects", count(n))
	b.add(row{measure: "With nothing to wait for", baseline: seconds(without), result: seconds(with),
		target: "at most 1 s more", reached: with-without <= time.Second})
	b.add(row{measure: "With its operator inside, from the last clean-up", result: fmt.Sprintf("%s, %d leaked", seconds(after), leaked),
		target: "at most 15 s", reached: after <= 15*time.Second && leaked == 0})
}
