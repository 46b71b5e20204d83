package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func TestFinalizerThatGuardsDataHoldsItsOwnerAndEveryDependent(t *testing.T) {
	const rook = "cephcluster.ceph.rook.io"
	s := openShop(harness.Shared(t), childrenByName, releaseAfterGone("1s"), releaseAfter("2s"),
		harness.Set("collect-timeout", "1s"))
	f := s.everyFamily("a", func(name string, _ ...harness.Edit) *harness.Object {
		return s.operator.AddFinalizer(s.owner(name), rook)
	})
	s.operator.Uninstall()

	s.deleteEach(f.owners)

	record := s.AwaitPhase(f.owners[0], v1alpha1.PhaseHeld)
	if finalizer := harness.FinalizerIn(record, rook); finalizer.State != v1alpha1.FinalizerProtected {
		t.Errorf("the record does not show the finalizer as protected: %+v", finalizer)
	}
	expectMention(t, "the record", record.Status.Message, rook, v1alpha1.AllowFinalizersKey)
	s.Untouched(f.children...)
	for _, owner := range f.owners {
		if finalizers := s.Get(owner).GetFinalizers(); !slices.Contains(finalizers, rook) {
			t.Errorf("%s has the finalizers %q", owner.GetName(), finalizers)
		}
	}
	s.Configure(s.memcached, "allow-finalizers", rook)
	s.AwaitGone(f.all()...)
}

func TestUsersOwnObjectThatMatchesTheRuleIsNeverLinked(t *testing.T) {
	s := openShop(harness.Shared(t), harness.Set("owner-label", "strimzi.io/cluster"),
		harness.Set("extra-dependents", "secrets"))
	cache, label := s.finalizedOwner("cache", withSpec), harness.Label("strimzi.io/cluster", "cache")
	pipeline := s.Account(s.namespace, "pipeline")
	pipeline.Grant(s.namespace, harness.Rights("", "secrets"))

	users := []*harness.Object{
		s.Create(harness.Secret(s.namespace, "created", label)),
		s.Apply(harness.Secret(s.namespace, "applied", label)),
		pipeline.Create(harness.Secret(s.namespace, "from-a-pipeline", label)),
		s.Update(s.Create(harness.Secret(s.namespace, "labelled-later")), label),
		s.operator.Update(s.Create(harness.Secret(s.namespace, "edited-by-the-operator", label)),
			harness.Annotation("generation", "1")),
		s.operator.Update(s.Create(harness.Secret(s.namespace, "labelled-by-the-operator")), label),
		s.operator.Update(s.Create(harness.Secret(s.namespace, "filled-by-the-operator", label)),
			harness.Field("stringData.token", "1")),
	}
	operators := s.operator.Create(harness.Secret(s.namespace, "operators", label))

	s.Untouched(users...)
	expectFreeOfSexton(t, users...)
	s.Delete(cache)
	s.operator.RemoveFinalizer(cache, memcachedFinalizer)
	s.AwaitGone(cache, operators)
	s.Untouched(users...)
}

var keepMarks = []harness.Edit{
	harness.Annotation(v1alpha1.KeepKey, "True"),
	harness.Annotation("helm.sh/resource-policy", "keep"),
	harness.Annotation("argocd.argoproj.io/sync-options", "ServerSideApply=true, Prune=false"),
	harness.Annotation("argocd.argoproj.io/sync-options", "Delete=confirm"),
	harness.Annotation("kustomize.toolkit.fluxcd.io/prune", "disabled"),
	harness.Label("kustomize.toolkit.fluxcd.io/prune", "disabled"),
	harness.Annotation("strimzi.io/delete-claim", "false"),
	harness.Annotation("services.k8s.aws/deletion-policy", "retain"),
	harness.Annotation("kapp.k14s.io/delete-strategy", "orphan"),
	harness.Annotation("cnrm.cloud.google.com/deletion-policy", "abandon"),
}

func TestEveryToolsKeepMarkWinsOverEvidenceOfOwnership(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName)
	elsewhere := s.Namespace("elsewhere")
	s.AwaitCollector(s.memcached)
	cache := s.finalizedOwner("cache")
	unmarked := s.operator.Create(harness.ConfigMap(elsewhere, "cache-unmarked", harness.SDKOwner(cache)))
	kept := []*harness.Object{s.child("misowned", harness.MisownedBy(cache), keepMarks[1])}
	var markedLate []*harness.Object
	for i, mark := range keepMarks {
		kept = append(kept,
			s.operator.Create(harness.ConfigMap(elsewhere, fmt.Sprint("cache-sdk-", i), harness.SDKOwner(cache), mark)),
			s.child(fmt.Sprint("named-", i), harness.NamesOwner(cache), mark),
		)
		markedLate = append(markedLate, s.child(fmt.Sprint("cache-late-", i)))
	}

	s.Delete(cache)
	for i, mark := range keepMarks {
		s.Update(markedLate[i], mark)
	}
	s.operator.RemoveFinalizer(cache, memcachedFinalizer)

	s.AwaitGone(cache, unmarked)
	s.Survive(append(kept, markedLate...)...)
}

func TestEveryToolsPauseMarkStopsARelease(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAfterGone("1s"))
	var paused []*harness.Object
	for i, mark := range []harness.Edit{
		harness.Annotation(v1alpha1.PausedKey, "TRUE"),
		func(o *harness.Object) { o.SetAnnotations(map[string]string{"cluster.x-k8s.io/paused": ""}) },
		harness.Annotation("crossplane.io/paused", "true"),
		harness.Annotation("strimzi.io/pause-reconciliation", "true"),
		harness.Annotation("cnpg.io/reconciliationLoop", "disabled"),
		harness.Annotation("eck.k8s.elastic.co/managed", "false"),
		harness.Annotation("argocd.argoproj.io/skip-reconcile", "true"),
		harness.Label("rabbitmq.com/pauseReconciliation", "true"),
		harness.Label("ceph.rook.io/do-not-reconcile", "true"),
	} {
		paused = append(paused, s.finalizedOwner(fmt.Sprint("paused-", i), mark))
	}
	resumed := s.finalizedOwner("resumed", harness.Annotation("crossplane.io/paused", "false"))
	s.operator.Uninstall()

	s.deleteEach(append(paused, resumed))

	s.AwaitGone(resumed)
	s.Stays("every paused owner has its finalizer", func() bool {
		return !slices.ContainsFunc(paused, func(owner *harness.Object) bool {
			return !hasOperatorFinalizer(s.Get(owner))
		})
	})
}

func TestDependentWithTwoOwnersStaysUntilTheSecondGoes(t *testing.T) {
	withBothLinks(t, harness.Shared, func(_ *testing.T, s memcachedShop) {
		elsewhere := s.Namespace("elsewhere")
		foreign := s.Kind("Alertmanager", harness.NotOptedIn())
		s.AwaitCollector(s.memcached, foreign)
		first, second := s.owner("first"), s.owner("second")
		third := s.Create(foreign.New(s.namespace, "third"))
		builtIn := s.Create(harness.ConfigMap(s.namespace, "fourth"))
		service := func(namespace, name string, edits ...harness.Edit) *harness.Object {
			return s.operator.Create(harness.Service(namespace, name, edits...))
		}
		shared := []*harness.Object{
			service(s.namespace, "referenced", harness.OwnedBy(first), harness.OwnedBy(second)),
			service(s.namespace, "misowned", harness.MisownedBy(first), harness.MisownedBy(second)),
			service(elsewhere, "abroad", harness.OwnedBy(first), harness.OwnedBy(second)),
			s.operator.Update(service(s.namespace, "first-ruled"), harness.OwnedBy(second)),
			service(s.namespace, "with-another-kind", harness.OwnedBy(first), harness.OwnedBy(third)),
			service(s.namespace, "with-a-built-in-kind", harness.OwnedBy(first), harness.OwnedBy(builtIn)),
		}

		s.Delete(first)

		s.AwaitGone(first)
		s.Survive(shared...)
		s.deleteEach([]*harness.Object{second, third, builtIn})
		s.AwaitGone(shared...)
	})
}

func TestDependentGoesWhenItsTwoOwnersAreDeletedTogether(t *testing.T) {
	s := openShop(harness.Shared(t))
	first, second := s.owner("first"), s.owner("second")
	shared := s.operator.Create(harness.Service(s.Namespace("elsewhere"), "shared",
		harness.OwnedBy(first), harness.OwnedBy(second)))

	s.deleteEach([]*harness.Object{first, second})

	s.AwaitGone(first, second, shared)
}

func TestThirdPartysFinalizerStaysOnAChildAndTheOwnerGoesAtTheTimeout(t *testing.T) {
	const theirs, timeout = "backup.example.com/upload", 4 * time.Second
	withBothLinks(t, harness.Shared, func(t *testing.T, s memcachedShop) {
		cache := s.finalizedOwner("cache")
		child := s.child("cache-data", harness.Finalizer(theirs), harness.Finalizer(memcachedFinalizer))
		s.operator.Uninstall()
		began := time.Now()

		s.Delete(cache)

		s.AwaitGone(cache)
		// Kubernetes follows a reference by itself, so Sexton's finalizer stays only for a label link.
		if waited := time.Since(began); waited < timeout && !harness.References(child, cache) {
			t.Errorf("the owner waited only %v for its child", waited)
		}
		s.AwaitRecord(cache, "names the finalizer that the child waits for", func(r *v1alpha1.Cleanup) bool {
			return r.Status.Phase == v1alpha1.PhaseRetrying &&
				strings.Contains(harness.DependentIn(r, child).Message, theirs)
		})
		s.Await(child, "has only the third party's finalizer", func(o *harness.Object) bool {
			return slices.Equal(o.GetFinalizers(), []string{theirs})
		})
		s.Untouched(s.Get(child))
		s.RemoveFinalizer(child, theirs)
		s.AwaitPhase(cache, v1alpha1.PhaseFinished)
	}, harness.Set("collect-timeout", timeout.String()), releaseAfterGone("1s"), releaseAfter("1s"))
}

func TestWellBehavedOperatorNoticesNothing(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName)
	cache := s.finalizedOwner("cache")
	children := []*harness.Object{
		s.child("cache-settings", blockingReferenceTo(cache)),
		s.operator.Create(harness.Deployment(s.namespace, "cache-server", blockingReferenceTo(cache))),
	}
	for _, child := range children {
		if len(child.GetLabels())+len(child.GetAnnotations()) > 0 || len(child.GetOwnerReferences()) != 1 {
			t.Errorf("Sexton changed %s: %v", harness.Describe(child), child.Object["metadata"])
		}
	}
	// A write of Sexton's in between would cost the operator a conflict.
	s.Untouched(append(children, cache)...)

	s.Delete(cache)

	// Sexton's only write takes its own finalizer off, which has no job here.
	s.Untouched(append(children, s.awaitSextonsFinalizerOff(cache))...)
	s.operator.RemoveFinalizer(cache, memcachedFinalizer)
	s.AwaitGone(append(children, cache)...)
	// The barriers above may have made that deletion slow enough for a record.
	prompt := s.finalizedOwner("prompt")
	s.Delete(prompt)
	s.operator.RemoveFinalizer(prompt, memcachedFinalizer)
	s.AwaitGone(prompt)
	s.Stays("there is no record", func() bool { return s.Record(prompt) == nil })
	if warnings := s.operator.Warnings(); len(warnings) > 0 {
		t.Errorf("the operator was warned: %s", strings.Join(warnings, "\n"))
	}
}

func TestFinalizerIsProtectedByItsDomainAndWithOtherCapitals(t *testing.T) {
	t.Parallel()
	domain, _, _ := strings.Cut(memcachedFinalizer, "/")
	for name, entry := range map[string]string{"domain": domain, "capitals": strings.ToUpper(memcachedFinalizer)} {
		t.Run(name, func(t *testing.T) {
			s := openShop(harness.Shared(t), releaseAfterGone("1s"),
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
