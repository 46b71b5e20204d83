//go:build cluster

package cluster

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/test/harness"
)

// byLabelOnly keeps Kubernetes' collector from doing Sexton's work.
var byLabelOnly = harness.Set("inject-owner-references", "false")

func eachHelm(t *testing.T, test func(t *testing.T, helm string)) {
	t.Run("Helm3", func(t *testing.T) { test(t, *helm3) })
	t.Run("Helm4", func(t *testing.T) { test(t, *helm4) })
}

func (c *cluster) webhookConfiguration() *admissionv1.MutatingWebhookConfiguration {
	c.t.Helper()
	var config admissionv1.MutatingWebhookConfiguration
	must(c.t, c.API.Get(c.t.Context(), client.ObjectKey{Name: "sexton"}, &config))
	return &config
}

func TestUpgradeAndRollbackKeepTheRulesAndMissNoCreate(t *testing.T) {
	eachHelm(t, func(t *testing.T, helm string) {
		c := connect(t)
		r := c.install(helm)
		want := c.webhookConfiguration().Webhooks
		expectOnlyTheTimeoutToChange := func(seconds int32, change func()) {
			t.Helper()
			leader := c.leader()
			c.underLoad(change)
			for i := range want {
				want[i].TimeoutSeconds = &seconds
			}
			if diff := cmp.Diff(want, c.webhookConfiguration().Webhooks); diff != "" {
				t.Errorf("the webhooks changed (-want +got):\n%s", diff)
			}
			c.Eventually("a new pod leads", func() bool { return c.leader() != leader && c.leader() != "" })
		}

		expectOnlyTheTimeoutToChange(7, func() { r.upgrade("webhook.timeoutSeconds=7") })
		expectOnlyTheTimeoutToChange(5, func() {
			r.helm("rollback", "sexton", "--wait")
			c.awaitRollout()
		})
	})
}

func TestKillingTheLeaderDuringACollectionLosesNothing(t *testing.T) {
	const slow = "example.com/slow"
	c := connect(t, byLabelOnly, harness.Set("collect-timeout", "10m"))
	c.install(*helm4)
	// Each owner's first dependent is slow to go, which holds every collection open.
	var owners, slowOnes, others []*harness.Object
	for i := range 20 {
		owner := c.Create(c.memcached.New(c.shop, fmt.Sprint("cache-", i)))
		owners = append(owners, owner)
		slowOnes = append(slowOnes,
			c.Create(harness.ConfigMap(c.shop, owner.GetName(), harness.NamesOwner(owner), harness.Finalizer(slow))))
		for j := range 10 {
			others = append(others,
				c.Create(harness.ConfigMap(c.shop, fmt.Sprint(owner.GetName(), "-", j), harness.NamesOwner(owner))))
		}
	}
	bystander := c.Create(harness.ConfigMap(c.shop, "bystander"))
	leader := c.leader()

	for _, owner := range owners {
		c.Delete(owner)
	}
	c.Await(slowOnes[0], "is being collected", harness.Terminating)
	c.kill(leader)

	c.Eventually("another pod leads", func() bool { return c.leader() != leader && c.leader() != "" })
	for i, dependent := range slowOnes {
		c.Await(dependent, "is being collected", harness.Terminating)
		c.Get(owners[i])
		c.RemoveFinalizer(dependent, slow)
	}
	c.AwaitGone(owners...)
	c.AwaitGone(others...)
	c.Untouched(bystander)
}

func TestCreatesSucceedWhileEveryReplicaIsDeadAndAreCaughtUpOn(t *testing.T) {
	c := connect(t, byLabelOnly)
	r := c.install(*helm4)
	repair := c.crashEveryReplica()

	cache := c.Create(c.memcached.New(c.shop, "cache"))
	config := c.Create(harness.ConfigMap(c.shop, "config", harness.NamesOwner(cache)))
	if harness.Held(cache) {
		t.Fatal("a replica is still alive")
	}
	if output, err := r.tryHelm("test", "sexton"); err == nil {
		t.Errorf("helm test passes with the webhook dead:\n%s", output)
	}

	repair()
	c.Await(cache, "has the finalizer", harness.Held)
	c.Await(config, "is linked", func(o *harness.Object) bool { return harness.Linked(o, cache) })
	c.awaitService()
	r.helm("test", "sexton")
	c.Delete(cache)
	c.AwaitGone(cache, config)
}
