package main

import (
	"fmt"
	"strings"

	"sexton.dev/sexton/test/harness"
)

func measureLargeObjects(b *bench) {
	c := b.newCluster()
	fill := func(namespace string, n int, edits ...harness.Edit) usage {
		c.Namespace(namespace)
		b.each(n, func(i int) { c.Create(newConfigMap(namespace, fmt.Sprint("app", i, "-settings"), edits...)) })
		c.startSexton()
		defer c.Sexton.Stop()
		return b.settled(c.Sexton)
	}
	text := func(length size) string { return strings.Repeat("x", int(length)) }
	applied := func(length size) harness.Edit {
		return harness.Annotation("kubectl.kubernetes.io/last-applied-configuration", text(length))
	}

	// Lists go by namespace, so the huge objects come just when small ones have suggested long pages.
	const huge = 200 * kib
	few := b.scaled(500)
	small := fill("dashboards-1", b.scaled(200))
	mixed := fill("dashboards-2", few, applied(huge/2), harness.Annotation("argocd.argoproj.io/sync-options", text(huge/2)))

	b.heading("Large objects")
	b.add(within(memoryBudget, fmt.Sprintf("Peak memory while starting, with %s objects with %v of annotations", count(few), huge), small.peak.String(), mixed.peak))
}
