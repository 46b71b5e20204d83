package e2e

import (
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// expectRelease waits until the owner has gone, and checks its record: the
// operator was in that state, and the release came no sooner than notBefore.
func (s memcachedShop) expectRelease(t *testing.T, owner *harness.Object, state v1alpha1.OperatorState, notBefore time.Time) *v1alpha1.Cleanup {
	t.Helper()
	s.AwaitGone(owner)
	if early := time.Until(notBefore); early > 0 {
		t.Errorf("the owner went %s before its deadline", early)
	}
	record := s.AwaitPhase(owner, v1alpha1.PhaseFinished)
	got := harness.FinalizerIn(record, memcachedFinalizer)
	if got.State != v1alpha1.FinalizerReleased || got.OperatorState != state || got.ReleasedAt == nil || got.ReleasedAt.Time.Before(notBefore) {
		t.Errorf("want a release from an operator that is %s, not before %s; the record has %+v", state, notBefore, got)
	}
	return record
}

func TestFinalizerThatAlwaysFailsIsReleasedAtItsDeadlineAndNotBefore(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, labelLinksOnly,
		harness.Set("release-after", "8s"), harness.Set("release-after-down", "1s"), harness.Set("release-after-gone", "1s"))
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
	s := openShop(harness.Shared(t), harness.Set("release-after", "3s"))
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
	s := openShop(harness.Shared(t), harness.Set("release-after-gone", "1s"))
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
	s := openShop(harness.Shared(t), harness.Set("release-after-down", "5s"), harness.Set("release-after-gone", "1s"))
	cache := s.finalizedOwner("cache")
	s.operator.ScaleToZero()
	deadline := time.Now().Add(5 * time.Second)

	s.Delete(cache)

	s.expectRelease(t, cache, v1alpha1.OperatorDown, deadline)
}

func TestUndeclaredOperatorIsKnownByTheFinalizerThatItAdded(t *testing.T) {
	s := openShop(harness.Shared(t), harness.Set("operator", ""), harness.Set("release-after-gone", "3s"))
	cache := s.finalizedOwner("cache")
	s.Delete(cache)
	s.staysStuck(cache)
	deadline := time.Now().Add(3 * time.Second)

	s.operator.Undeploy()

	s.expectRelease(t, cache, v1alpha1.OperatorGone, deadline)
}

func TestOperatorOutsideTheClusterIsUnknownAndGetsTheLongDeadline(t *testing.T) {
	s := openShop(harness.Shared(t), harness.Set("operator", ""),
		harness.Set("release-after", "6s"), harness.Set("release-after-down", "1s"), harness.Set("release-after-gone", "1s"))
	s.operator.Uninstall()
	cache := s.AddFinalizer(s.owner("cache"), memcachedFinalizer)
	deadline := time.Now().Add(6 * time.Second)

	s.Delete(cache)

	s.expectRelease(t, cache, v1alpha1.OperatorUnknown, deadline)
}

func TestMistypedOperatorIsNotAnUninstall(t *testing.T) {
	s := openShop(harness.Shared(t), harness.Set("operator", "ops/memcached-opertor"), harness.Set("release-after-gone", "1s"))
	cache := s.owner("cache", harness.Finalizer(memcachedFinalizer))

	s.Delete(cache)

	s.staysStuck(cache)
}

func TestOldBacklogGetsItsFullDeadlineAfterTheOptIn(t *testing.T) {
	s := openShop(harness.Shared(t), harness.NotOptedIn(), harness.Set("release-after-gone", "4s"))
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
	if before.DownSince == nil || !after.DownSince.Equal(before.DownSince) || !after.WaitingSince.Equal(before.WaitingSince) {
		t.Fatalf("the clocks were %+v, and are %+v", before, after)
	}
	s.AwaitMetric(float64(before.DownSince.Add(20*time.Minute).Unix()), "sexton_next_release_timestamp_seconds", "kind", s.memcached.Name)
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
	name := s.Unique("guard")
	s.Create(harness.Build(&admissionv1.ValidatingAdmissionPolicy{Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{
			ObjectSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"guarded": object.GetLabels()["guarded"]}},
			ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: admissionv1.RuleWithOperations{
				Operations: []admissionv1.OperationType{admissionv1.Delete},
				Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
			}}},
		},
		Validations: []admissionv1.Validation{{Expression: "false", Message: "this must stay"}},
	}}, "", name))
	binding := s.Create(harness.Build(&admissionv1.ValidatingAdmissionPolicyBinding{Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName:        name,
		ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
	}}, "", name))
	s.Eventually("the policy is in force", func() bool { return s.API.Delete(t.Context(), object.DeepCopy(), client.DryRunAll) != nil })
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
