package e2e

import (
	"fmt"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/uninstall"
	"sexton.dev/sexton/test/harness"
)

func TestReleaseLimitHoldsAcrossLeadersAndCrashesUntilTheOperatorIsBack(t *testing.T) {
	const owners, limit = 400, 5
	// Without Sexton's finalizer, each owner costs only three writes.
	s := openShop(harness.Private(t), harness.Set("release-limit", "5/1h"), harness.Set("release-after-gone", "1s"), harness.Set("inject-finalizer", "false"))
	for i := range owners {
		s.operator.Create(s.memcached.New(s.namespace, fmt.Sprint("db-", i), harness.Finalizer(memcachedFinalizer)))
	}
	s.operator.Uninstall()
	example := s.memcached.New(s.namespace, "")
	if err := s.API.DeleteAllOf(t.Context(), example, client.InNamespace(s.namespace)); err != nil {
		t.Fatal(err)
	}
	expectHeldBack := func(want int) {
		t.Helper()
		s.AwaitMetric(float64(want), "sexton_owners_over_release_limit", "kind", s.memcached.Name)
		s.Eventually("the released owners have gone", func() bool { return len(s.List(example)) <= want })
		if left := len(s.List(example)); left != want {
			t.Fatalf("%d owners are left, want %d", left, want)
		}
	}
	leader := func() string {
		lease := s.Get(harness.Build(&coordinationv1.Lease{}, harness.SystemNamespace, uninstall.LeaderLease))
		holder, _, _ := unstructured.NestedString(lease.Object, "spec", "holderIdentity")
		return holder
	}

	s.Sexton.Flags = append(s.Sexton.Flags, "--record-ttl=1s", "--max-records=1")
	s.startSexton("--leader-elect")
	expectHeldBack(owners - limit)
	first := leader()

	s.Sexton.Stop()
	s.startSexton("--leader-elect")
	expectHeldBack(owners - limit)
	if leader() == first {
		t.Errorf("%s still leads", first)
	}

	term, urgent := s.terminal(t), &s.List(example)[0]
	term.ask(target("why", urgent)...).expect(report.WillRelease, "release-limit is 5/1h")
	term.ask(target("release", urgent, "--yes")...)
	s.Sexton.Restart()
	expectHeldBack(owners - limit - 1)
	counting := 0
	for _, record := range s.Records(s.memcached) {
		if record.Status.CountsUntil != nil {
			counting++
		}
	}
	if counting != limit {
		t.Errorf("%d records count toward the limit, want %d", counting, limit)
	}

	reinstalled := s.Operator(s.operator.Namespace, s.operator.Name)
	reinstalled.Grant("", s.memcached.Rights())
	s.AwaitMetric(0, "sexton_owners_over_release_limit", "kind", s.memcached.Name)
	for _, owner := range s.List(example) {
		reinstalled.Patch(&owner, `{"metadata":{"finalizers":null}}`)
	}
	expectHeldBack(0)
	if released := s.Metrics().Sum("sexton_finalizers_released_total"); released != 0 {
		t.Errorf("Sexton released %v more", released)
	}
}
