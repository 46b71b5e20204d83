package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/test/harness"
)

// measureManyKinds opts in many CRDs, each with a rule, and takes one owner of each through its life.
func measureManyKinds(b *bench) {
	const kindsPerOperator = 10
	c := b.newCluster()
	kinds := make([]*harness.Kind, b.scaled(200))
	operators := make([]*harness.Operator, (len(kinds)+kindsPerOperator-1)/kindsPerOperator)
	b.progress("making " + count(len(kinds)) + " CRDs")
	b.each(len(operators), func(i int) { operators[i] = c.Operator(c.operator.Namespace, fmt.Sprint("operator-", i)) })
	// An operator's grants are not safe for concurrent use.
	b.each(len(operators), func(o int) {
		for i := o * kindsPerOperator; i < min(len(kinds), (o+1)*kindsPerOperator); i++ {
			kinds[i] = c.Kind(fmt.Sprint("Widget", i), harness.InGroup(fmt.Sprintf("vendor%d.example.com", o)),
				harness.Declare(operators[o]), harness.Set("dependent-names", "{name}-*"))
		}
	})
	c.startSexton()

	namespace := c.Namespace("shop")
	b.each(len(kinds), func(i int) { c.AwaitWebhook(kinds[i], namespace) })
	b.section("%s opted-in CRDs", count(len(kinds)))
	b.add(c.conditionsRow())
	b.add(row{measure: "Resident memory", result: b.settled(c.Sexton).resident.String()})

	b.progress("deleting an owner of each")
	var linked [][]*harness.Object
	for i, kind := range kinds {
		owner := c.Create(newOwner(kind, namespace, fmt.Sprint("widget", i)))
		dependent := operators[i/kindsPerOperator].Create(newConfigMap(namespace, owner.GetName()+"-config"))
		if harness.Held(owner) && harness.References(dependent, owner) {
			linked = append(linked, []*harness.Object{owner, dependent})
		}
	}
	// No controller manager runs, so only Sexton can make a dependent go.
	b.each(len(linked), func(i int) {
		c.Delete(linked[i][0])
		c.AwaitGone(linked[i]...)
	})
	b.add(row{
		measure: "Kinds held and linked at admission, and collected",
		result:  count(len(linked)),
		target:  "all",
		reached: len(linked) == len(kinds),
	})

	b.awaitQuietMachine()
	without, with := c.unrelated(c.PlainNamespace("plain")), c.unrelated(namespace)
	c.interleave(without, with)
	b.add(atMost(1.1, "Median of an unrelated create", without.single.median(), with.single.median(), millis))

	owners := b.scaled(10_000)
	b.progress("making " + count(owners) + " owners")
	b.each(owners, func(i int) { c.Create(newOwner(kinds[i%len(kinds)], namespace, fmt.Sprint("cache", i))) })
	b.settled(c.Sexton)
	b.add(c.statusRow(owners))
}

// statusRow compares the medians of three alternating runs. The owners have no dependents, which favours the scan.
func (c *cluster) statusRow(owners int) row {
	var scans, statuses []time.Duration
	for range 3 {
		scans = append(scans, timed(func() { c.scan(owners) }))
		statuses = append(statuses, timed(func() { c.status(owners) }))
	}
	slices.Sort(scans)
	slices.Sort(statuses)
	measure := "`kubectl sexton status` with " + count(owners) + " owners, against `scan -A`"
	return atMost(1, measure, scans[1], statuses[1], seconds)
}

func (c *cluster) status(owners int) {
	result := c.Exec(harness.Binary(c, "kubectl-sexton"), "status", "-o", "json")
	var report struct{ Operators []struct{ Owners int } }
	c.must(json.Unmarshal([]byte(result.Stdout), &report), "reading the status: "+result.Stderr)
	var counted int
	for _, operator := range report.Operators {
		counted += operator.Owners
	}
	if counted != owners {
		c.Fatalf("status counts %d of %d owners", counted, owners)
	}
}

func (c *cluster) conditionsRow() row {
	// Kubernetes' limits, for each webhook and for each CEL expression.
	const maxConditions, maxLength = 64, 100_000
	var configuration admissionv1.MutatingWebhookConfiguration
	err := c.API.Get(c.Context(), client.ObjectKey{Name: "sexton"}, &configuration)
	c.must(err, "reading the webhook configuration")
	var most, longest int
	for _, webhook := range configuration.Webhooks {
		most = max(most, len(webhook.MatchConditions))
		for _, condition := range webhook.MatchConditions {
			longest = max(longest, len(condition.Expression))
		}
	}
	return row{
		measure: "Match conditions per webhook; characters in the longest",
		result:  count(most) + "; " + count(longest),
		target:  "at most " + count(maxConditions) + "; " + count(maxLength),
		reached: most <= maxConditions && longest <= maxLength,
	}
}
