package e2e

import (
	"slices"
	"strings"
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/harness"
)

// stuckBehindDeadWebhook deletes an owner whose operator is uninstalled, and has left its webhook behind.
func (s memcachedShop) stuckBehindDeadWebhook(owner *harness.Object) (webhook *harness.Object) {
	s.operator.Uninstall()
	webhook = s.Validating(s.leftoverWebhook())
	s.AwaitRefusal(owner)
	s.Delete(owner)
	return webhook
}

// expectPauseHolds makes every deadline pass, and sees that the owner stays. Each test then resumes it, and
// sees it go.
func (s memcachedShop) expectPauseHolds(owner *harness.Object) {
	s.Configure(s.memcached, "release-after-gone", "1s")
	s.staysStuck(owner)
}

// expectFluxLeavesMarks checks that no field manager of kubectl's, whose fields Flux takes away, has a key of Sexton's.
func expectFluxLeavesMarks(t *testing.T, object *harness.Object) {
	t.Helper()
	for _, entry := range object.GetManagedFields() {
		if strings.HasPrefix(entry.Manager, "kubectl") && strings.Contains(entry.FieldsV1.String(), v1alpha1.Prefix) {
			t.Errorf("%s has a mark by %s", harness.Describe(object), entry.Manager)
		}
	}
}

func TestPauseCommandOfAnEventHoldsBehindADeadWebhook(t *testing.T) {
	s := openShop(harness.Shared(t), patient...)
	term, cache := s.terminal(t), s.finalizedOwner("cache")
	child := s.child("settings", harness.NamesOwner(cache))
	webhook := s.stuckBehindDeadWebhook(cache)

	term.follow(s.AwaitEvent(cache, "ReleaseScheduled").Note)

	s.awaitAsItBegan(webhook)
	expectFluxLeavesMarks(t, s.Get(cache))
	s.expectPauseHolds(cache)
	s.AwaitRecord(cache, "is held by the pause", func(r *v1alpha1.Cleanup) bool {
		return r.Status.Paused && r.Status.Phase == v1alpha1.PhaseHeld && r.Status.ReleaseAt == nil
	})
	s.Survive(child)

	term.shell(term.ask(target("why", cache)...).expect(report.Held, "paused").Command + " --yes")
	s.AwaitGone(cache, child)
	s.awaitAsItBegan(webhook)
}

func TestPauseHoldsForANamespaceAKindAndEverything(t *testing.T) {
	env := harness.Private(t)
	env.Sexton.Start()
	s := openShop(env, patient...)
	term := s.terminal(t)
	scopes := [][]string{{"-n", s.namespace}, {s.memcached.Group}, {"--all"}}
	var owners, children []*harness.Object
	for _, name := range []string{"first", "second", "third"} {
		owners = append(owners, s.finalizedOwner(name))
		children = append(children, s.child(name+"-settings", harness.NamesOwner(owners[len(owners)-1])))
	}
	alone := s.finalizedOwner("alone", harness.Annotation(v1alpha1.PausedKey, "true"))
	s.stuckBehindDeadWebhook(alone)

	for i, scope := range scopes {
		pause := append([]string{"pause"}, scope...)
		term.expectError(pause, "--yes")
		term.ask(append(pause, "--dry-run")...).expect(report.Marked, v1alpha1.PausedKey)
		resume := term.ask(append(pause, "--yes")...).next("kubectl sexton resume")
		// Kubernetes would follow a reference of Sexton's, pause or not.
		s.Await(children[i], "is linked by label", not(referencing(owners[i])))
		s.Delete(owners[i])

		s.expectPauseHolds(owners[i])
		term.ask("status").expect(report.Paused)
		term.ask(target("why", owners[i])...).expect(report.Held, "paused")
		s.Survive(children[i])

		term.shell(resume + " --yes")
		s.AwaitGone(owners[i], children[i])
	}
	s.staysStuck(alone)
}

func TestResumeNamesThePausesThatStay(t *testing.T) {
	s := openShop(harness.Shared(t), patient...)
	term := s.terminal(t)
	cache := s.finalizedOwner("cache", harness.Annotation("crossplane.io/paused", "true"))
	term.ask("pause", "-n", s.namespace, "--yes")
	term.ask("pause", "-n", s.namespace, s.memcached.Name, "cache", "--yes")

	resumed := term.ask(target("resume", cache, "--yes")...)

	resumed.expect(report.Paused, "crossplane.io/paused")
	resumed.expectListed(report.Paused, s.Get(harness.Namespace(s.namespace)))
	term.expectError([]string{"pause"}, "TYPE/NAME", "--all")
	term.expectError([]string{"pause", s.memcached.Group, "-n", s.namespace}, "every namespace")
	term.expectError([]string{"pause", "-n", "no-such-namespace"}, "does not exist")
}

func TestTenantCanAskPauseAndResumeBehindADeadWebhook(t *testing.T) {
	s := openShop(harness.Shared(t), patient...)
	term := s.terminal(t)
	tenant := s.Account(s.namespace, "tenant")
	tenant.Grant(s.namespace, s.memcached.Rights(), harness.Rights("coordination.k8s.io", "leases"))
	as := "--as=" + tenant.User()
	cache, store := s.finalizedOwner("cache"), s.finalizedOwner("store")
	living := s.finalizedOwner("living")

	term.ask("pause", "-n", s.namespace, "--yes", as)
	term.ask(target("pause", living, "--yes", as)...)
	term.ask("resume", "-n", s.namespace, "--yes", as)
	isPaused := func(o *harness.Object) bool { return s.Get(o).GetAnnotations()[v1alpha1.PausedKey] != "" }
	if isPaused(cache) || !isPaused(living) {
		t.Fatal("resuming the namespace must end its own pause, and no other")
	}

	webhook := s.stuckBehindDeadWebhook(cache)
	s.Delete(store)
	term.ask(target("why", cache, as)...).expect(report.Finalizer, memcachedFinalizer)
	term.ask(target("pause", cache, "--yes", as)...)
	s.awaitAsItBegan(webhook)

	s.expectPauseHolds(cache)
	s.AwaitGone(store)
	term.ask(target("why", cache, as)...).expect(report.Held, "paused")
	term.ask(target("resume", cache, "--yes", as)...)
	s.AwaitGone(cache)
	if refused := term.run("pause", "--all", "--yes", as); refused.Status != 1 {
		t.Errorf("a tenant has paused everything:\n%s", refused.Stdout)
	}
}

func TestPauseOnAWitnessAlsoHoldsTheOwnersBuiltInObjects(t *testing.T) {
	env := harness.Shared(t)
	theirs := env.Unique("proxy") + ".example.com/exposed"
	s := openShop(env, append(patient, harness.Set("operator-finalizers", theirs))...)
	term, cache := s.terminal(t), s.finalizedOwner("cache")
	owned := s.Create(harness.Service(s.namespace, "owned", harness.Finalizer(theirs), harness.OwnedBy(cache)))
	other := s.Create(harness.Service(s.namespace, "other", harness.Finalizer(theirs)))
	tenant := s.Account(s.namespace, "tenant")
	tenant.Grant(s.namespace, s.memcached.Rights(), harness.Rights("coordination.k8s.io", "leases"))
	s.stuckBehindDeadWebhook(cache)
	term.ask(target("pause", cache, "--yes", "--as="+tenant.User())...)

	s.deleteEach([]*harness.Object{owned, other})
	s.expectPauseHolds(cache)

	s.AwaitGone(other)
	s.Stays("the paused owner's Service remains", func() bool { return s.Find(owned) != nil })
	term.ask(target("resume", cache, "--yes")...)
	s.AwaitGone(cache, owned)
}

func TestPauseOfAKindThatIsNotOptedInHoldsItsObjectsAsDependents(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAfterGone("1s"))
	term, cache, shards := s.terminal(t), s.finalizedOwner("cache"), s.Kind("Shard", harness.NotOptedIn(),
		harness.ManagedBy(s.operator))
	shard := s.operator.Create(shards.New(s.namespace, "shard", harness.OwnedBy(cache)))
	s.operator.AddFinalizer(shard, memcachedFinalizer)
	term.ask("pause", shards.Name, "--yes")
	s.operator.Uninstall()

	s.Delete(cache)

	s.AwaitEvent(cache, "Released")
	s.Await(shard, "is being deleted", harness.Terminating)
	s.Stays("the shard remains", func() bool { return s.Find(shard) != nil })
}

func TestPauseOfANamespaceHoldsTheFinalizersOfAClusterScopedOwnersDependents(t *testing.T) {
	s := openShop(harness.Shared(t))
	pools := s.Kind("Pool", harness.ClusterScoped(), harness.Declare(s.operator), releaseAfterGone("1s"))
	pool := s.operator.AddFinalizer(s.Create(pools.New("", s.Unique("pool"))), memcachedFinalizer)
	dependentIn := func(namespace string) *harness.Object {
		dependent := s.Create(harness.ConfigMap(namespace, "member", harness.OwnedBy(pool)))
		return s.operator.AddFinalizer(dependent, memcachedFinalizer)
	}
	paused, other := dependentIn(s.namespace), dependentIn(s.Namespace("other"))
	s.terminal(t).ask("pause", "-n", s.namespace, "--yes")
	s.operator.Uninstall()

	s.Delete(pool)

	s.AwaitGone(other)
	s.Await(paused, "is being deleted", harness.Terminating)
	s.Stays("the dependent in the paused namespace remains", func() bool { return s.Find(paused) != nil })
}

func TestCleanupsShowWhenAReleaseIsDue(t *testing.T) {
	s := openShop(harness.Shared(t), patient...)
	cache := s.finalizedOwner("cache")
	s.operator.Uninstall()
	s.Delete(cache)
	record := s.awaitOperatorState(cache, v1alpha1.OperatorGone)

	header, row, _ := strings.Cut(s.Kubectl("get", "cleanup", record.Name).Stdout, "\n")

	due := harness.FinalizerIn(record, memcachedFinalizer).ReleaseAt.UTC().Format("2006-01-02T15:04:05Z")
	if column := slices.Index(strings.Fields(header), "DUE"); column < 0 || strings.Fields(row)[column] != due {
		t.Errorf("want %s under DUE:\n%s\n%s", due, header, row)
	}
}
