package e2e

import (
	"fmt"
	"testing"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/uninstall"
	"sexton.dev/sexton/test/harness"
)

// expectRelease waits until the owner has gone, and checks its record: the
// operator was in that state, and the release came no sooner than notBefore.
func (s memcachedShop) expectRelease(
	t *testing.T, owner *harness.Object, state v1alpha1.OperatorState, notBefore time.Time,
) *v1alpha1.Cleanup {
	t.Helper()
	s.AwaitGone(owner)
	if early := time.Until(notBefore); early > 0 {
		t.Errorf("the owner went %s before its deadline", early)
	}
	record := s.AwaitPhase(owner, v1alpha1.PhaseFinished)
	got := harness.FinalizerIn(record, memcachedFinalizer)
	onTime := got.ReleasedAt != nil && !got.ReleasedAt.Time.Before(notBefore)
	if got.State != v1alpha1.FinalizerReleased || got.OperatorState != state || !onTime {
		t.Errorf("want a release from an operator that is %s, not before %s; the record has %+v", state, notBefore, got)
	}
	return record
}

func TestFinalizerThatAlwaysFailsIsReleasedAtItsDeadlineAndNotBefore(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, labelLinksOnly,
		releaseAfter("8s"), releaseAfterDown("1s"), releaseAfterGone("1s"))
	cache := s.finalizedOwner("cache")
	child := s.child("cache-settings")
	deadline := time.Now().Add(8 * time.Second)

	s.Delete(cache)
	s.operator.SetStatus(cache, map[string]any{"failure": "the rescued task failed"})

	s.AwaitGone(child)
	if owner := s.Find(cache); owner != nil && hasOperatorFinalizer(owner) {
		t.Error("a dependent was collected while the operator's finalizer remained")
	}
	record := s.expectRelease(t, cache, v1alpha1.OperatorRunning, deadline)
	expectMention(t, "the record's manifest", s.Manifest(record), "the rescued task failed")
	expectMention(t, "the Event", s.AwaitEvent(cache, "Released").Note, memcachedFinalizer)
	s.AwaitMetric(1, "sexton_finalizers_released_total", "kind", s.memcached.Name, "operator_state", "Running")
}

func TestOperatorsOwnWritesDoNotPostponeTheDeadline(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAfter("3s"))
	cache := s.finalizedOwner("cache")
	s.Delete(cache)

	s.Eventually("the owner has gone, although the operator keeps reporting failures", func() bool {
		owner := s.Find(cache)
		if owner != nil {
			harness.Field("status.lastFailure", time.Now().String())(owner)
			_ = s.operator.API.Status().Update(t.Context(), owner) // It may lose the race with the release.
		}
		return owner == nil
	})
}

func TestCrashLoopsReadyMomentDelaysTheReleaseButDoesNotResetTheDownClock(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAfterGone("1s"))
	cache := s.finalizedOwner("cache")
	s.operator.CrashLoop()
	s.Delete(cache)
	first := harness.FinalizerIn(s.awaitOperatorState(cache, v1alpha1.OperatorDown), memcachedFinalizer)
	expectMention(t, "the evidence", first.Evidence, s.operator.Name, "CrashLoopBackOff")

	s.operator.Ready(6, time.Now())
	s.awaitOperatorState(cache, v1alpha1.OperatorRunning)
	// The deadline is now past, but a pod that stays ready has recovered.
	s.Configure(s.memcached, "release-after-down", "5s")
	s.staysStuck(cache)
	s.operator.CrashLoop()

	record := s.expectRelease(t, cache, v1alpha1.OperatorDown, first.DownSince.Add(5*time.Second))
	if since := harness.FinalizerIn(record, memcachedFinalizer).DownSince; !since.Equal(first.DownSince) {
		t.Errorf("the clock ran from %s, and then from %s", first.DownSince, since)
	}
}

func TestOperatorScaledToZeroIsDownAndNotGone(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAfterDown("5s"), releaseAfterGone("1s"))
	cache := s.finalizedOwner("cache")
	s.operator.ScaleToZero()
	deadline := time.Now().Add(5 * time.Second)

	s.Delete(cache)

	s.expectRelease(t, cache, v1alpha1.OperatorDown, deadline)
}

func TestUndeclaredOperatorIsKnownByTheFinalizerThatItAdded(t *testing.T) {
	s := openShop(harness.Shared(t), harness.Set("operator", ""), releaseAfterGone("3s"))
	cache := s.finalizedOwner("cache")
	s.Delete(cache)
	s.staysStuck(cache)
	deadline := time.Now().Add(3 * time.Second)

	s.operator.Undeploy()

	s.expectRelease(t, cache, v1alpha1.OperatorGone, deadline)
}

func TestOperatorOutsideTheClusterIsUnknownAndGetsTheLongDeadline(t *testing.T) {
	s := openShop(harness.Shared(t), harness.Set("operator", ""),
		releaseAfter("6s"), releaseAfterDown("1s"), releaseAfterGone("1s"))
	s.operator.Uninstall()
	cache := s.AddFinalizer(s.owner("cache"), memcachedFinalizer)
	deadline := time.Now().Add(6 * time.Second)

	s.Delete(cache)

	s.expectRelease(t, cache, v1alpha1.OperatorUnknown, deadline)
}

func TestMistypedOperatorIsNotAnUninstall(t *testing.T) {
	s := openShop(harness.Shared(t), harness.Set("operator", "ops/memcached-opertor"), releaseAfterGone("1s"))
	cache := s.owner("cache", harness.Finalizer(memcachedFinalizer))

	s.Delete(cache)

	s.staysStuck(cache)
}

func TestOldBacklogGetsItsFullDeadlineAfterTheOptIn(t *testing.T) {
	s := openShop(harness.Shared(t), harness.NotOptedIn(), releaseAfterGone("4s"))
	cache := s.finalizedOwner("cache")
	s.operator.Uninstall()
	s.Delete(cache)
	s.staysStuck(cache)
	deadline := time.Now().Add(4 * time.Second)

	s.Configure(s.memcached, "mode", "enforce")

	s.expectRelease(t, cache, v1alpha1.OperatorGone, deadline)
}

func TestClocksSurviveARestart(t *testing.T) {
	s := openShop(harness.Private(t))
	s.startSexton()
	cache := s.finalizedOwner("cache")
	s.operator.CrashLoop()
	s.Delete(cache)
	before := harness.FinalizerIn(s.awaitOperatorState(cache, v1alpha1.OperatorDown), memcachedFinalizer)

	s.Sexton.Restart()
	s.Configure(s.memcached, "release-after-down", "20m")

	record := s.AwaitRecord(cache, "has the new deadline", func(record *v1alpha1.Cleanup) bool {
		return !harness.FinalizerIn(record, memcachedFinalizer).ReleaseAt.Equal(before.ReleaseAt)
	})
	after := harness.FinalizerIn(record, memcachedFinalizer)
	sameDownClock := before.DownSince != nil && after.DownSince.Equal(before.DownSince)
	if !sameDownClock || !after.WaitingSince.Equal(before.WaitingSince) {
		t.Fatalf("the clocks were %+v, and are %+v", before, after)
	}
	s.AwaitMetric(float64(before.DownSince.Add(20*time.Minute).Unix()),
		"sexton_next_release_timestamp_seconds", "kind", s.memcached.Name)
}

func TestDependentThatCannotBeDeletedDoesNotTrapItsOwner(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, labelLinksOnly, harness.Set("collect-timeout", "3s"))
	cache := s.owner("cache")
	plain, guarded := s.child("cache-plain"), s.child("cache-guarded", harness.Label("guarded", s.namespace))
	guard := s.forbidDeletion(t, guarded)

	s.Delete(cache)

	s.AwaitGone(cache, plain)
	record := s.Record(cache)
	if record == nil {
		t.Fatal("Sexton let go of the owner without a record of what is left")
	}
	entry := harness.DependentIn(record, guarded)
	if entry.Outcome != v1alpha1.OutcomePending || entry.Reason != v1alpha1.ReasonDeleteFailed {
		t.Errorf("the record has %+v", entry)
	}
	expectMention(t, "the record", entry.Message, "this must stay")

	s.Delete(guard)
	s.AwaitGone(guarded)
	s.AwaitPhase(cache, v1alpha1.PhaseFinished)
}

// forbidDeletion guards the ConfigMaps that have the object's label `guarded`,
// until the binding that it returns is deleted.
func (s memcachedShop) forbidDeletion(t *testing.T, object *harness.Object) *harness.Object {
	t.Helper()
	deletions := registrationv1.RuleWithOperations{
		Operations: []registrationv1.OperationType{registrationv1.Delete},
		Rule:       coreRule("configmaps"),
	}
	binding := s.denyByPolicy(deletions, map[string]string{"guarded": object.GetLabels()["guarded"]}, "this must stay")
	s.Eventually("the policy is in force", func() bool {
		return s.API.Delete(t.Context(), object.DeepCopy(), client.DryRunAll) != nil
	})
	return binding
}

// An owner that has waited for half a minute is no longer polled by itself.
func TestOwnerThatHasWaitedLongStillFollowsItsOperator(t *testing.T) {
	s := openShop(harness.Shared(t))
	cache := s.finalizedOwner("cache")
	s.Delete(cache)
	s.awaitOperatorState(cache, v1alpha1.OperatorRunning)
	s.CatchUp()

	s.operator.CrashLoop()

	s.awaitOperatorState(cache, v1alpha1.OperatorDown)
}

func TestReleaseLimitHoldsAcrossLeadersAndCrashesUntilTheOperatorIsBack(t *testing.T) {
	// Another namespace enforces too, so two of the five releases are kept for others.
	const owners, limit = 400, 3
	// Without Sexton's finalizer, each owner costs only three writes.
	s := openShop(harness.Private(t), harness.Set("release-limit", "5/1h"),
		releaseAfterGone("1s"), harness.Set("inject-finalizer", "false"))
	s.Namespace("other")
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
