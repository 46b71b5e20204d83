package e2e

import (
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func TestFieldManagerThatManyProgramsShareShowsNoCreator(t *testing.T) {
	s := openShop(harness.Shared(t), harness.NotOptedIn())
	// Its namesake elsewhere is another program.
	stranger := s.Account(s.PlainNamespace("other"), "manager")
	stranger.Grant(s.namespace, harness.Rights("", "configmaps"))
	s.operator.API = client.WithFieldOwner(s.operator.API, "manager")
	cache := s.operator.AddFinalizer(s.owner("cache", harness.Field("spec.size", int64(1))), memcachedFinalizer)
	s.operator.SetStatus(cache, map[string]any{"phase": "Running"})
	own := []*harness.Object{s.child("cache-config"), s.operator.Create(harness.Service(s.namespace, "cache-peers"))}
	term := s.terminal(t)

	suggestion := term.ask("suggest", s.memcached.Name)
	expectMention(t, "the command", suggestion.next("kubectl annotate"), v1alpha1.DependentNamesKey)
	theirs := stranger.Create(harness.ConfigMap(s.namespace, "cache-dashboard"))
	s.Configure(s.memcached, "dependent-names", "{name}-*")
	s.Configure(s.memcached, "mode", "enforce")

	s.Eventually("the other program's object is reported", func() bool {
		for _, event := range s.Events(cache) {
			if event.Reason == "NotLinked" && strings.Contains(event.Note, theirs.GetName()) {
				return true
			}
		}
		return harness.Linked(s.Get(theirs), cache)
	})
	expectFreeOfSexton(t, s.Get(theirs), s.Get(own[0]), s.Get(own[1]))
	term.paste(suggestion.Next[len(suggestion.Next)-1].Command)
	s.Delete(s.operator.RemoveFinalizer(cache, memcachedFinalizer))
	s.AwaitGone(append(own, cache)...)
	s.Untouched(theirs)
}

// statefulSetController writes as Kubernetes does when it creates a StatefulSet's claims.
func (s memcachedShop) statefulSetController(t *testing.T) *harness.Client {
	t.Helper()
	config := rest.CopyConfig(s.Config)
	config.Impersonate = rest.ImpersonationConfig{UserName: "system:serviceaccount:kube-system:statefulset-controller"}
	kubernetes := harness.Attach(t, config).Client
	kubernetes.API = client.WithFieldOwner(kubernetes.API, "kube-controller-manager")
	return kubernetes
}

func TestClaimOfSomebodyElsesStatefulSetIsNotTheOperators(t *testing.T) {
	s := openShop(harness.Shared(t), harness.NotOptedIn(), harness.Set("dependent-names", "{name}, data-{name}-*"), harness.Set("extra-dependents", "pvc"))
	kubernetes := s.statefulSetController(t)
	cache := s.finalizedOwner("cache", harness.Field("spec.size", int64(1)))
	s.operator.Create(harness.StatefulSet(s.namespace, "cache"))
	s.Create(harness.StatefulSet(s.namespace, "cache-warmer"))
	claim := func(name string) *harness.Object { return kubernetes.Create(harness.Claim(s.namespace, name)) }
	own, users := []*harness.Object{claim("data-cache-0"), claim("data-cache-retired-0")}, []*harness.Object{claim("data-cache-warmer-0")}

	s.Configure(s.memcached, "mode", "enforce")
	for _, old := range own {
		s.Await(old, "is linked", func(o *harness.Object) bool { return harness.Linked(o, cache) })
	}
	s.Eventually("the webhook has its rule for claims", func() bool {
		return harness.Linked(kubernetes.Create(harness.Claim(s.namespace, "data-cache-1"), client.DryRunAll), cache)
	})
	own, users = append(own, claim("data-cache-1")), append(users, claim("data-cache-warmer-1"))
	expectReferenceLink(t, own[2], cache)
	expectFreeOfSexton(t, users[1])

	s.Delete(s.operator.RemoveFinalizer(cache, memcachedFinalizer))
	s.AwaitGone(append(own, cache)...)
	s.Untouched(users...)
}
