package e2e

import (
	"slices"
	"strings"
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func TestFinalizerIsProtectedByItsDomainAndWithOtherCapitals(t *testing.T) {
	domain, _, _ := strings.Cut(memcachedFinalizer, "/")
	for name, entry := range map[string]string{"domain": domain, "capitals": strings.ToUpper(memcachedFinalizer)} {
		t.Run(name, func(t *testing.T) {
			s := openShop(harness.Shared(t), harness.Set("release-after-gone", "1s"),
				harness.Set("protect-finalizers", entry))
			cache := s.finalizedOwner("cache")
			s.operator.Uninstall()

			s.Delete(cache)

			record := s.AwaitPhase(cache, v1alpha1.PhaseHeld)
			expectMention(t, "the record", record.Status.Message, memcachedFinalizer, v1alpha1.ProtectFinalizersKey)
			if !slices.Contains(s.Get(cache).GetFinalizers(), memcachedFinalizer) {
				t.Error("the finalizer was released")
			}
		})
	}
}
