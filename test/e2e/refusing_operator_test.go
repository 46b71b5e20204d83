package e2e

import (
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/harness"
)

// backdate shortens the hour, by making a record say that its deletion has waited that long.
func (s memcachedShop) backdate(t *testing.T, record *v1alpha1.Cleanup) {
	t.Helper()
	since := time.Now().Add(-61 * time.Minute).UTC().Format("2006-01-02T15:04:05.000000Z")
	patch := fmt.Appendf(nil, `[{"op": "replace", "path": "/status/finalizers/0/waitingSince", "value": %q}]`, since)
	if err := s.API.Patch(t.Context(), record, client.RawPatch(types.JSONPatchType, patch)); err != nil {
		t.Fatalf("backdating the record: %v", err)
	}
}

func TestRunningOperatorIsNotOverruledAndAPersonIsAskedAfterAnHour(t *testing.T) {
	s := openShop(harness.Shared(t))
	owner := s.finalizedOwner("cache")
	s.Delete(owner)
	record := s.awaitOperatorState(owner, v1alpha1.OperatorRunning)
	if entry := harness.FinalizerIn(record, memcachedFinalizer); entry.ReleaseAt != nil {
		t.Fatalf("a release is due at %s, although the operator runs", entry.ReleaseAt)
	}
	why := s.Exec(harness.Binary(t, "kubectl-sexton"), "why", "-n", s.namespace, s.memcached.Name+"/cache")
	expectMention(t, "why", why.Stdout, "will not release", v1alpha1.ReleaseAfterKey)

	s.backdate(t, record)
	s.AwaitPhase(owner, v1alpha1.PhaseHeld)
	expectMention(t, "the Event", s.AwaitEvent(owner, "Held").Note, "kubectl sexton why", "kubectl sexton release")
	s.AwaitMetric(1, "sexton_owners_overdue", "kind", s.memcached.Name)
	s.staysStuck(owner)

	s.Configure(s.memcached, "release-after", "1s")
	s.AwaitGone(owner)
}

func TestProtectedOwnerIsReleasedByNoDeadline(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAfter("1s"), releaseAfterGone("1s"))
	refusing := s.finalizedOwner("refusing", harness.Field("spec.terminationPolicy", "DoNotTerminate"))
	cloud := s.finalizedOwner("cloud", harness.Field("spec.forProvider.deletionProtection", true))
	unprotected := s.finalizedOwner("unprotected", harness.Field("spec.deletionProtection", false))
	for _, owner := range []*harness.Object{refusing, cloud, unprotected} {
		s.Delete(owner)
	}
	s.AwaitGone(unprotected)
	s.operator.Uninstall()
	s.staysStuck(refusing)
	s.staysStuck(cloud)
	s.terminal(t).ask(target("why", cloud)...).expect(report.Held, v1alpha1.ProtectIfKey)

	s.Update(refusing, harness.Field("spec.terminationPolicy", "Delete"))
	s.AwaitGone(refusing)

	release := []string{"release", "--yes", "-n", s.namespace, s.memcached.Name + "/cloud"}
	refused := s.Exec(harness.Binary(t, "kubectl-sexton"), release...)
	expectMention(t, "release", refused.Stdout+refused.Stderr, v1alpha1.ProtectIfKey, "--ignore-pause")
	s.staysStuck(cloud)
	s.Exec(harness.Binary(t, "kubectl-sexton"), append(release, "--ignore-pause")...)
	s.AwaitGone(cloud)
}

func TestProtectIfReplacesTheUsualSwitches(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAfter("1s"), harness.Set("protect-if", "self.spec.tier == 'gold'"))
	gold := s.finalizedOwner("gold", harness.Field("spec.tier", "gold"))
	unreadable := s.finalizedOwner("no-tier")
	tin := s.finalizedOwner("tin", harness.Field("spec.tier", "tin"), harness.Field("spec.deletionProtection", true))
	for _, owner := range []*harness.Object{gold, unreadable, tin} {
		s.Delete(owner)
	}
	s.AwaitGone(tin)
	s.staysStuck(gold)
	s.staysStuck(unreadable)
}
