package e2e

import (
	"maps"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func TestAnnotatedChildInAnotherNamespaceIsCollectedOnlyIfThatEnforcesToo(t *testing.T) {
	s := openShop(harness.Shared(t))
	cache := s.owner("cache")
	childIn := func(namespace string) *harness.Object {
		return s.operator.Create(harness.Deployment(namespace, "cache-in-"+namespace, harness.SDKOwner(cache)))
	}
	enforced := childIn(s.Namespace("enforced"))
	spared := []*harness.Object{
		childIn(s.PlainNamespace("plain")),
		childIn(s.NamespaceIn(v1alpha1.ModeAudit, "audited")),
	}

	s.Delete(cache)

	s.AwaitGone(cache, enforced)
	for _, child := range spared {
		expectMention(t, "the report", s.awaitReport(cache, child), "enforce")
	}
	s.Untouched(spared...)
}

func TestAnnotatedChildThatMayBeSharedStaysWhileTheKindHasOtherOwners(t *testing.T) {
	s := openShop(harness.Shared(t))
	elsewhere := s.Namespace("elsewhere")
	cache, other := s.owner("cache"), s.owner("other")
	own := s.operator.Create(harness.ConfigMap(elsewhere, "cache-dashboard", harness.SDKOwner(cache)))
	shared := s.operator.Create(harness.ConfigMap(elsewhere, "dashboards", harness.SDKOwner(cache)))
	controller := s.Create(harness.ConfigMap(elsewhere, "controller"))
	controlled := s.Create(harness.ConfigMap(elsewhere, "cache-controlled",
		harness.SDKOwner(cache), blockingReferenceTo(controller)))

	s.Delete(cache)

	s.AwaitGone(cache, own)
	s.awaitReport(cache, shared)
	s.Survive(shared, controlled)
	s.Delete(other)
	s.AwaitGone(other, shared)
}

// clusterRoleOf grants a right that Sexton lacks, so only admission can put a label on it.
func (s memcachedShop) clusterRoleOf(owner *harness.Object, edits ...harness.Edit) *harness.Object {
	role := &rbacv1.ClusterRole{Rules: []rbacv1.PolicyRule{harness.Rights("", "configmaps", "create")}}
	return s.operator.Create(harness.Build(role, "", s.Unique(owner.GetName()), edits...))
}

// grantingClusterRoles lets Sexton write the ClusterRoles of some owners, as rbac.extraResources would.
func grantingClusterRoles(open func(*testing.T) *harness.Env, owners ...string) func(*testing.T) *harness.Env {
	return func(t *testing.T) *harness.Env {
		env := open(t)
		var names []string
		for _, owner := range owners {
			names = append(names, env.Unique(owner))
		}
		env.AddExtraResource(rbacv1.GroupName, "clusterroles", names...)
		return env
	}
}

func TestClusterRoleOfANamespacedOwnerIsCollectedOnlyIfItsKindIsNamed(t *testing.T) {
	open := grantingClusterRoles(harness.Shared, "cache", "front", "sdk", "store")
	s := openShop(open(t), harness.Set("extra-dependents", "clusterroles"))
	unnamed := s.Kind("Redis", harness.Declare(s.operator))
	s.AwaitCollector(s.memcached)
	cache := s.owner("cache")
	front := s.owner("front")
	sdk := s.owner("sdk")
	store := s.Create(unnamed.New(s.namespace, "store"))
	collected := []*harness.Object{
		s.clusterRoleOf(cache, harness.OwnedBy(cache)),
		s.clusterRoleOf(front, blockingReferenceTo(front)),
		s.clusterRoleOf(sdk, harness.SDKOwner(sdk)),
	}
	spared := s.clusterRoleOf(store, harness.OwnedBy(store))
	expectLabelLink(t, collected[0], cache)
	if harness.Linked(spared, store) || !harness.References(spared, store) {
		t.Errorf("Sexton changed a kind that is not named: %v", spared.Object["metadata"])
	}

	s.deleteEach([]*harness.Object{cache, sdk, store})
	s.Delete(front, harness.Foreground)

	s.AwaitGone(append(collected, cache, front, sdk, store)...)
	s.Untouched(spared)
}

func TestCrossNamespaceReferenceBecomesALabelLinkBeforeKubernetesPunishesIt(t *testing.T) {
	s := openShop(harness.Shared(t))
	elsewhere := s.Namespace("elsewhere")
	s.AwaitCollector(s.memcached)
	cache := s.owner("cache")

	children := []*harness.Object{
		s.operator.Create(harness.Secret(elsewhere, "correct", blockingReferenceTo(cache))),
		s.operator.Create(harness.Secret(elsewhere, "malformed", harness.MisownedBy(cache))),
		s.operator.Update(s.operator.Create(harness.Secret(elsewhere, "added-later")), harness.OwnedBy(cache)),
	}
	// An operator that misses its reference writes it again.
	children[0] = s.operator.Update(children[0], blockingReferenceTo(cache))
	outside := s.operator.Create(harness.Secret(s.PlainNamespace("plain"), "malformed", harness.MisownedBy(cache)))

	for _, child := range children {
		expectLabelLink(t, child, cache)
	}
	s.Survive(children...)
	s.Delete(cache)
	s.AwaitGone(append(children, cache)...)
	s.Untouched(outside)
}

func TestLabelledChildrenOfAnOperatorThatComparesMetadataLookUnchangedAndAreCollected(t *testing.T) {
	byLabel := harness.Set("owner-label", "cluster-name")
	s := openShop(harness.Shared(t), byLabel, labelLinksOnly)
	thorough := s.Kind("Postgres", harness.Declare(s.operator), byLabel, labelLinksOnly,
		harness.Set("extra-dependents", "secrets, pvc"))
	statefulSets := s.Account("kube-system", "statefulset-controller")
	cache, main := s.owner("cache"), s.Create(thorough.New(s.namespace, "main"))
	build := func(owner *harness.Object) (workload, data []*harness.Object) {
		name, label := owner.GetName(), harness.Label("cluster-name", owner.GetName())
		return []*harness.Object{
				s.operator.Create(harness.StatefulSet(s.namespace, name, label)),
				s.operator.Create(harness.Service(s.namespace, name+"-repl", label)),
			}, []*harness.Object{
				s.operator.Create(harness.Secret(s.namespace, "postgres."+name+".credentials", label)),
				statefulSets.Create(harness.Claim(s.namespace, "pgdata-"+name+"-0", label)),
			}
	}
	workload, spared := build(cache)
	namedWorkload, namedData := build(main)

	s.Stays("the operator has no cause to replace a child", func() bool {
		for _, child := range workload {
			current := s.Get(child)
			added := len(current.GetOwnerReferences()) + len(current.GetAnnotations())
			if added > 0 || !maps.Equal(current.GetLabels(), child.GetLabels()) {
				return false
			}
		}
		return true
	})
	s.Delete(cache)
	s.Delete(main)

	s.AwaitGone(append(workload, cache, main)...)
	s.AwaitGone(append(namedWorkload, namedData...)...)
	s.Survive(spared...)
}

func TestCrossNamespaceReferenceIsDisarmedWhileTheAPIServerIsBusy(t *testing.T) {
	s := openShop(harness.Private(t))
	// While the server is busy, open watches go on, but no read of an owner or a Secret is answered.
	var busy, stalled atomic.Bool
	calm := make(chan struct{})
	s.Sexton.Kube = harness.RefusingProxy(t, s.Sexton.Kube, func(r *http.Request) *apierrors.StatusError {
		slow := strings.Contains(r.URL.Path, "/memcacheds") || strings.Contains(r.URL.Path, "/secrets")
		if slow && busy.Load() && r.Method == http.MethodGet && !r.URL.Query().Has("watch") {
			stalled.Store(true)
			select {
			case <-calm:
			case <-r.Context().Done():
			}
		}
		return nil
	})
	elsewhere := s.Namespace("elsewhere")
	s.startSexton()
	s.AwaitCollector(s.memcached)
	s.AwaitWebhook(s.memcached, elsewhere)

	busy.Store(true)
	cache := s.owner("cache")
	child := s.operator.Create(harness.Secret(elsewhere, "credentials", harness.OwnedBy(cache)))
	copied := s.Create(harness.Secret(elsewhere, "perhaps-a-copy", harness.OwnedBy(cache)))
	close(calm)

	if !stalled.Load() {
		t.Fatal("no look-up was held up")
	}
	expectLabelLink(t, child, cache)
	s.Survive(child, copied)
	s.Delete(cache)
	s.AwaitGone(cache, child)
	s.Survive(copied)
}
