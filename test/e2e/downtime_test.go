package e2e

import (
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func TestWhatTheWebhookMissedIsCaughtUp(t *testing.T) {
	withBothLinks(t, grantingClusterRoles(harness.Interruptible, "aruled"), func(t *testing.T, s memcachedShop) {
		var f *families
		var role, users, older *harness.Object
		s.WhileSextonIsDown(func() {
			older = s.child("aruled-older")
			// Creation times are rounded to seconds.
			s.Eventually("a second has passed", func() bool { return olderThanASecond(older) })
			f = s.everyFamily("a", s.finalizedOwner)
			role = s.clusterRoleOf(f.owners[0], harness.OwnedBy(f.owners[0]))
			users = s.Create(harness.ConfigMap(s.namespace, "aruled-users"))
		})

		s.awaitLinks(f)
		for _, owner := range f.owners {
			s.Await(owner, "has Sexton's finalizer", harness.Held)
		}
		for _, doubtful := range []*harness.Object{users, older} {
			expectMention(t, "the report", s.awaitReport(f.owners[0], doubtful), "kubectl annotate", v1alpha1.OwnerKey)
		}
		s.deleteEach(f.owners)
		for _, owner := range f.owners {
			s.operator.RemoveFinalizer(owner, memcachedFinalizer)
		}
		s.AwaitGone(append(f.all(), role)...)
		s.Untouched(users, older)
	}, harness.Set("extra-dependents", "clusterroles"))
}

func TestOwnerDeletedWhileSextonIsDownIsCollectedOnItsReturn(t *testing.T) {
	withBothLinks(t, harness.Interruptible, func(_ *testing.T, s memcachedShop) {
		s.AwaitCollector(s.memcached)
		background, foreground := s.everyFamily("back", s.owner), s.everyFamily("fore", s.owner)
		// Once the owner has gone unseen, only a link or a correct reference still leads to it.
		forced := s.linkedFamilies("forced", s.owner)
		for _, f := range []*families{background, foreground, forced} {
			s.awaitLinks(f)
		}

		s.WhileSextonIsDown(func() {
			s.deleteEach(background.owners)
			s.deleteEach(foreground.owners, harness.Foreground)
			for _, owner := range foreground.owners {
				s.awaitCollectorDone(owner)
			}
			s.deleteEach(forced.owners)
			for _, owner := range forced.owners {
				s.Update(owner, withoutFinalizers)
			}
		})

		for _, f := range []*families{background, foreground, forced} {
			s.AwaitGone(f.all()...)
		}
		s.awaitNoWitness()
	})
}

func TestNamespaceDeletedWhileSextonIsDownGoesOnItsReturn(t *testing.T) {
	s := openShop(harness.Interruptible(t), childrenByName, labelLinksOnly, releaseAfterGone("1s"))
	f := s.everyFamily("a", s.finalizedOwner)
	s.awaitLinks(f)

	s.WhileSextonIsDown(func() {
		s.operator.Uninstall()
		s.Delete(harness.Namespace(s.namespace))
		s.Await(f.owners[0], "is terminating", harness.Terminating)
	})

	s.AwaitGone(harness.Namespace(s.namespace))
	s.AwaitGone(f.children...)
}

func TestMarksAddedWhileSextonIsDownCountOnItsReturn(t *testing.T) {
	withBothLinks(t, harness.Interruptible, func(_ *testing.T, s memcachedShop) {
		s.AwaitCollector(s.memcached)
		kept := s.linkedFamilies("kept", s.owner)
		s.awaitLinks(kept)

		s.WhileSextonIsDown(func() {
			for _, child := range kept.children {
				s.Update(child, harness.Annotation(v1alpha1.KeepKey, "true"))
			}
			s.deleteEach(kept.owners)
		})

		s.AwaitGone(kept.owners...)
		s.Survive(kept.children...)
		s.awaitFreeOfSexton(kept.children...)
	})
}
