package e2e

import (
	"slices"
	"strconv"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// expectOperatorState asks the plugin, which judges as the controller does, and need not wait for a record.
func (s memcachedShop) expectOperatorState(t *testing.T, owner *harness.Object, want v1alpha1.OperatorState) {
	t.Helper()
	s.terminal(t).ask(target("why", owner)...).expect("Operator", "is "+string(want))
}

func TestPipelineThatAddedTheFinalizerProvesNothingByItsAbsence(t *testing.T) {
	s := memcachedShop{Env: harness.Shared(t)}
	s.namespace, s.memcached = s.Namespace("shop"), s.Kind("Memcached", releaseAfterGone("1s"))
	pipeline := s.Account(s.PlainNamespace("ci"), "deployer")
	pipeline.Grant(s.namespace, s.memcached.Rights())

	withItsSpec := pipeline.Create(s.memcached.New(s.namespace, "with-its-spec", withSpec))
	pipeline.AddFinalizer(withItsSpec, memcachedFinalizer)
	throughATool := s.owner("through-a-tool", withSpec)
	harness.Finalizer(memcachedFinalizer)(throughATool)
	if err := pipeline.API.Update(t.Context(), throughATool, client.FieldOwner("helm")); err != nil {
		t.Fatal(err)
	}
	s.Delete(pipeline.ServiceAccount)

	for _, owner := range []*harness.Object{withItsSpec, throughATool} {
		s.Delete(owner)
		s.expectOperatorState(t, owner, v1alpha1.OperatorUnknown)
	}
	s.staysStuck(throughATool)
}

func TestOperatorReinstalledUnderANewNameWithAWildcardRoleIsRunning(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAfterGone("1s"))
	cache := s.finalizedOwner("cache")
	s.operator.Uninstall()
	successor := s.Account(s.operator.Namespace, "renamed").Deploy()
	successor.Grant("", harness.Rights(s.memcached.Group, "*"))

	s.Delete(cache)

	s.expectOperatorState(t, cache, v1alpha1.OperatorRunning)
	s.staysStuck(cache)
}

func TestFinalizerOfTheSameNameFromAnotherWriterStaysOnADependent(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAfterGone("1s"), harness.Set("collect-timeout", "2s"))
	neighbour := s.Operator(s.operator.Namespace, "backup-operator")
	cache := s.finalizedOwner("cache", withSpec)
	own := s.operator.AddFinalizer(s.child("own", harness.OwnedBy(cache)), memcachedFinalizer)
	foreign := neighbour.AddFinalizer(s.child("foreign", harness.OwnedBy(cache)), memcachedFinalizer)
	s.operator.Uninstall()

	s.Delete(cache)

	s.AwaitGone(cache, own)
	s.AwaitRecord(cache, "waits for the other operator", func(record *v1alpha1.Cleanup) bool {
		return record.Status.Phase == v1alpha1.PhaseRetrying &&
			harness.DependentIn(record, foreign).Reason == v1alpha1.ReasonFinalizer
	})
	s.staysStuck(foreign)
}

func TestOnlyTheStaleFinalizerGoesAndTheRealCleanUpRuns(t *testing.T) {
	const stale = "cache.example.com/dependency-of-something"
	// After the first release, the test has this long to see it and to remove the other finalizer.
	s := openShop(harness.Shared(t), releaseAfter("15s"))
	cache := s.operator.AddFinalizer(s.finalizedOwner("cache"), stale)

	s.Delete(cache)
	s.Await(cache, "has lost the stale finalizer", func(o *harness.Object) bool {
		return !slices.Contains(o.GetFinalizers(), stale)
	})
	s.operator.RemoveFinalizer(cache, memcachedFinalizer)

	record := s.AwaitPhase(cache, v1alpha1.PhaseFinished)
	own := harness.FinalizerIn(record, memcachedFinalizer)
	if record.Status.Totals.Released != 1 || own.State != v1alpha1.FinalizerRemoved {
		t.Errorf("the operator's own finalizer was released too: %+v", record.Status)
	}
}

func TestFinalizersRemovedByHandRestartNobodysClocks(t *testing.T) {
	t.Parallel()
	for name, stop := range map[string]func(*harness.Operator){
		"Gone": (*harness.Operator).Uninstall,
		"Down": (*harness.Operator).CrashLoop,
	} {
		t.Run(name, func(t *testing.T) {
			options := []harness.KindOption{releaseAfterGone("4s"), releaseAfterDown("4s")}
			if name == "Down" {
				// Such an operator may have done it between two crashes. Only an owner that
				// outlasts the write shows who did.
				options = append(options, harness.Set("inject-finalizer", "true"))
			}
			s := openShop(harness.Shared(t), options...)
			var earlier []*harness.Object
			for i := range 20 {
				paused := harness.Annotation(v1alpha1.PausedKey, "true")
				earlier = append(earlier,
					s.owner("earlier-"+strconv.Itoa(i), harness.Finalizer(memcachedFinalizer), paused))
			}
			cache := s.finalizedOwner("cache")
			stop(s.operator)
			s.deleteEach(append(earlier, cache))

			for _, owner := range earlier {
				if s.Find(cache) == nil {
					return
				}
				next := s.Create(harness.ConfigMap(s.namespace, owner.GetName()))
				s.RemoveFinalizer(owner, memcachedFinalizer)
				s.Eventually("a second has passed", func() bool { return olderThanASecond(next) })
				s.CatchUp()
			}
			t.Error("the owner waited for as long as somebody kept removing finalizers")
		})
	}
}
