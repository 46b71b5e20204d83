package e2e

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

var (
	namesClaims     = harness.Set("extra-dependents", "pvc")
	keepIfAsked     = harness.Set("keep-if", "self.spec.storage.keepAfterDelete")
	keepAfterDelete = harness.Field("spec.storage.keepAfterDelete", true)
	dropAfterDelete = harness.Field("spec.storage.keepAfterDelete", false)
)

func (s memcachedShop) claimOf(owner *harness.Object) *harness.Object {
	claim := harness.Claim(s.namespace, owner.GetName()+"-data")
	// Only the webhook can link a claim, and a kind without Sexton's finalizer gives no other sign that it is served.
	s.Eventually("the webhook links "+harness.Describe(claim), func() bool {
		probe := claim.DeepCopy()
		return s.operator.API.Create(context.Background(), probe, client.DryRunAll) == nil &&
			harness.Linked(probe, owner)
	})
	return s.operator.Create(claim)
}

func TestKeepIfCarriesAnOperatorsOwnSwitch(t *testing.T) {
	t.Parallel()
	for name, held := range map[string]string{"with Sexton's finalizer": "true", "without it": "false"} {
		t.Run(name, func(t *testing.T) {
			s := openShop(harness.Shared(t), childrenByName, namesClaims, keepIfAsked,
				harness.Set("inject-finalizer", held))
			dropped := s.owner("dropped", dropAfterDelete)
			asked := s.owner("asked", keepAfterDelete)
			late := s.owner("late", dropAfterDelete)
			unreadable := s.owner("unreadable")
			goes := s.claimOf(dropped)
			stay := []*harness.Object{s.claimOf(asked), s.claimOf(late), s.claimOf(unreadable)}
			expectLabelLink(t, s.Await(goes, "is linked", linkedTo(dropped)), dropped)

			s.Update(late, keepAfterDelete)
			owners := []*harness.Object{dropped, asked, late, unreadable}
			s.deleteEach(owners)

			s.AwaitGone(append(owners, goes)...)
			s.awaitFreeOfSexton(stay...)
			s.Survive(stay...)
		})
	}
}

func TestKeepIfHoldsForAnOwnerThatWentWhileSextonWasDown(t *testing.T) {
	s := openShop(harness.Interruptible(t), childrenByName, namesClaims, keepIfAsked,
		harness.Set("inject-finalizer", "false"))
	cache := s.owner("cache", dropAfterDelete)
	claim := s.claimOf(cache)
	s.AwaitWitness(cache)

	s.WhileSextonIsDown(func() { s.Delete(s.Update(cache, keepAfterDelete)) })

	s.awaitFreeOfSexton(claim)
	s.Survive(claim)
}

func TestWiderSettingsNeverDeleteWhatAFinishedDeletionKept(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, labelLinksOnly)
	elsewhere := s.PlainNamespace("elsewhere")
	cache := s.operator.SetStatus(s.owner("cache", withSpec), map[string]any{"ready": true})
	stay := []*harness.Object{
		s.operator.Create(harness.Claim(s.namespace, "data", harness.NamesOwner(cache))),
		s.Create(harness.ConfigMap(elsewhere, "abroad", harness.NamesOwner(cache))),
		s.child("settings-of-cache"),
	}
	s.Eventually("they are older than the deletion", func() bool { return olderThanASecond(stay[2]) })
	s.Delete(cache)
	s.AwaitGone(cache)
	s.AwaitPhase(cache, v1alpha1.PhaseFinished)

	s.Configure(s.memcached, "dependent-names", "{name}-*, *-{name}")
	s.Configure(s.memcached, "extra-dependents", "pvc")
	s.Update(harness.Namespace(elsewhere), harness.Label(v1alpha1.ModeKey, string(v1alpha1.ModeEnforce)))
	s.CatchUp()

	// The next deletion shows that the new settings are in force.
	next := s.owner("next")
	goes := []*harness.Object{
		s.Create(harness.Claim(s.namespace, "next", harness.NamesOwner(next))),
		s.Create(harness.ConfigMap(elsewhere, "next", harness.NamesOwner(next))),
	}
	s.AwaitWitness(next)
	s.Delete(next)
	s.AwaitGone(goes...)
	s.Survive(stay...)
}

func TestOwnerThatCannotBeReadForKeepIfIsReadAgain(t *testing.T) {
	s := openShop(harness.Private(t), harness.Set("keep-if", "self.?spec.?keep.orValue(false)"))
	var failing, failed atomic.Bool
	s.Sexton.Kube = harness.RefusingProxy(t, s.Sexton.Kube, func(r *http.Request) *apierrors.StatusError {
		whole := !strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadata")
		readsOwner := r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/memcacheds/cache")
		if whole && readsOwner && failing.Swap(false) {
			failed.Store(true)
			return apierrors.NewInternalError(errors.New("etcd is busy"))
		}
		return nil
	})
	s.startSexton()
	owner := s.owner("cache")
	child := s.child("config", harness.NamesOwner(owner))
	s.AwaitWitness(owner)
	s.CatchUp()

	failing.Store(true)
	s.Delete(owner)
	s.AwaitGone(owner, child)
	if !failed.Load() {
		t.Error("no read of the owner failed")
	}
}
