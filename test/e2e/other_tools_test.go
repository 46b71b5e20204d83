package e2e

import (
	"fmt"
	"strings"
	"testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func (s memcachedShop) awaitFinalizerState(owner *harness.Object, finalizer string, want v1alpha1.FinalizerState) {
	s.AwaitRecord(owner, "shows "+finalizer+" as "+string(want), func(record *v1alpha1.Cleanup) bool {
		return harness.FinalizerIn(record, finalizer).State == want
	})
}

func TestStorageAndCloudOperatorsFinalizersAndMarksAreRespected(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, releaseAfterGone("1s"))
	var held, kept []*harness.Object
	for i, edit := range []harness.Edit{
		harness.Finalizer("objectbucket.io/finalizer"),
		harness.Finalizer("mongodbatlas/finalizer"),
		harness.Label("ceph.rook.io/do-not-reconcile", "osd"),
		harness.Label("do_not_reconcile", "true"),
		harness.Annotation("baremetalhost.metal3.io/paused", "metal3.io/capm3"),
		harness.Annotation("serviceoperator.azure.com/reconcile-policy", "skip"),
	} {
		held = append(held, s.finalizedOwner(fmt.Sprint("held-", i), edit))
	}
	cache := s.finalizedOwner("cache")
	for i, mark := range []harness.Edit{
		harness.Annotation("mongodb.com/atlas-resource-policy", "keep"),
		harness.Annotation("kustomize.toolkit.fluxcd.io/reconcile", "disabled"),
		harness.Annotation("kustomize.toolkit.fluxcd.io/ssa", "Ignore"),
	} {
		kept = append(kept, s.child(fmt.Sprint("cache-", i), mark))
	}
	unmarked := s.child("cache-unmarked")
	s.operator.Uninstall()

	for _, owner := range append(held, cache) {
		s.Delete(owner)
	}

	s.AwaitGone(cache, unmarked)
	s.Consistently(2*harness.Quiet, "every protected or paused owner stays", func() bool {
		for _, owner := range held {
			if s.Find(owner) == nil {
				return false
			}
		}
		return true
	})
	s.Survive(kept...)
}

func TestGatewayFinalizerIsProtectedUntilItsDomainIsAllowed(t *testing.T) {
	const gateway, claims = "gateway-exists-finalizer.gateway.networking.k8s.io", "kubernetes.io/pvc-protection"
	s := openShop(harness.Shared(t), releaseAfter("1s"), harness.Set("allow-finalizers", "*"))
	class := s.owner("class", harness.Finalizer(gateway),
		harness.Finalizer(claims), harness.Finalizer(memcachedFinalizer))
	s.Delete(class)
	s.awaitFinalizerState(class, memcachedFinalizer, v1alpha1.FinalizerReleased)
	s.awaitFinalizerState(class, gateway, v1alpha1.FinalizerProtected)

	s.Configure(s.memcached, "allow-finalizers", gateway+", "+claims)

	s.awaitFinalizerState(class, gateway, v1alpha1.FinalizerReleased)
	s.awaitFinalizerState(class, claims, v1alpha1.FinalizerProtected)
	expectMention(t, "the warning", strings.Join(s.Warnings(), "\n"), claims, "never released")
	s.RemoveFinalizer(class, claims)
}

func TestObjectThatArgoCDTracksByLabelIsLinkedByLabelOnly(t *testing.T) {
	t.Parallel()
	for _, label := range []string{"app.kubernetes.io/instance", "argocd.argoproj.io/instance"} {
		t.Run(label, func(t *testing.T) { trackByLabel(t, label) })
	}
}

func trackByLabel(t *testing.T, label string) {
	s := openShop(harness.Shared(t), childrenByName)
	tool := func(name string) *harness.Account {
		account := s.Account(s.operator.Namespace, name)
		account.Grant(s.namespace, harness.Rights("", "configmaps"))
		return account
	}
	argo, helm := tool("argocd-controller"), tool("helm")
	cache := s.owner("cache")
	instance := harness.Label(label, "shop")
	referenced := referencing(cache)

	tracked := argo.Create(harness.ConfigMap(s.namespace, "tracked", instance, harness.NamesOwner(cache)))
	installed := helm.Create(harness.ConfigMap(s.namespace, "installed", instance, harness.NamesOwner(cache)))
	child := s.child("cache-settings", instance)

	expectLabelLink(t, tracked, cache)
	expectReferenceLink(t, child, cache)
	s.Await(installed, "has a reference", referenced)
	expectLabelLink(t, s.Update(tracked, harness.Label("edited", "true")), cache)
	expectReferenceLink(t, s.Update(child, harness.Label("edited", "true")), cache)

	argo.Update(installed, harness.Label(label, "adopted"))
	installed = s.Await(installed, "has lost its reference", not(referenced))
	expectLabelLink(t, installed, cache)
	s.Untouched(installed, s.Get(tracked), s.Get(child))

	s.Delete(cache)
	s.AwaitGone(tracked, installed, child)
}
