package e2e

import (
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func TestReleaseNeverCostsAVolume(t *testing.T) {
	s := openShop(harness.Shared(t), harness.Set("release-after-down", "1s"))
	s.AwaitCollector(s.memcached)
	cache, other := s.finalizedOwner("cache"), s.owner("other")
	servers := s.operator.Create(harness.StatefulSet(s.namespace, "servers", harness.OwnedBy(cache)))
	claims := []*harness.Object{
		s.operator.Create(harness.Claim(s.namespace, "data", harness.OwnedBy(cache))),
		s.operator.Create(harness.Claim(s.namespace, "data-servers-0", harness.OwnedBy(servers))),
	}
	others := s.operator.Create(harness.Claim(s.namespace, "others", harness.OwnedBy(other)))
	s.operator.ScaleToZero()

	s.Delete(cache)
	s.AwaitGone(cache, servers)

	s.Survive(claims...)
	record := s.AwaitPhase(cache, v1alpha1.PhaseFinished)
	for _, claim := range claims {
		expectFreeOfSexton(t, s.Get(claim))
		if entry := harness.DependentIn(record, claim); entry.Outcome != v1alpha1.OutcomeKept || entry.Reason != v1alpha1.ReasonVolume {
			t.Errorf("the record has %+v for %s", entry, harness.Describe(claim))
		}
	}
	s.Untouched(others)
}

func TestClaimThatTheKindNamesGoesAfterAReleaseUnlessItIsKept(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAtOnce, harness.Set("extra-dependents", "pvc"))
	s.AwaitCollector(s.memcached)
	cache := s.finalizedOwner("cache")
	named := s.operator.Create(harness.Claim(s.namespace, "named", harness.OwnedBy(cache)))
	kept := s.operator.Create(harness.Claim(s.namespace, "kept", harness.OwnedBy(cache), harness.Annotation(v1alpha1.KeepKey, "true")))

	s.Delete(cache)

	s.AwaitGone(cache, named)
	s.Survive(kept)
}

func TestNothingIsReleasedWhileAClaimCannotBeDetached(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAtOnce)
	cache := s.finalizedOwner("cache")
	claim := s.operator.Create(harness.Claim(s.namespace, "data", harness.OwnedBy(cache), harness.Label("guarded", s.namespace)))
	backend, _ := s.DenyingBackend("claims are frozen")
	webhook := harness.Webhook(s.memcached, backend)
	webhook.Rules[0].Rule = registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"*"}, Resources: []string{"persistentvolumeclaims"}}
	webhook.ObjectSelector = &metav1.LabelSelector{MatchLabels: claim.GetLabels()}
	configuration := s.Validating(webhook)
	s.AwaitRefusal(claim)

	s.Delete(cache)

	s.awaitBlocker(t, cache, v1alpha1.BlockedWebhookDenied, webhook.Name)
	if !hasOperatorFinalizer(s.Get(cache)) {
		t.Fatal("the finalizer was released")
	}
	s.Delete(configuration)
	s.AwaitGone(cache)
	expectFreeOfSexton(t, s.Get(claim))
}
