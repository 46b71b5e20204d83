package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// awaitReleaseAs checks, once the owner has gone, by which state its finalizer was released.
func (s memcachedShop) awaitReleaseAs(
	t *testing.T, owner *harness.Object, state v1alpha1.OperatorState,
) v1alpha1.FinalizerStatus {
	t.Helper()
	s.AwaitGone(owner)
	finalizer := harness.FinalizerIn(s.AwaitPhase(owner, v1alpha1.PhaseFinished), memcachedFinalizer)
	if finalizer.State != v1alpha1.FinalizerReleased || finalizer.OperatorState != state {
		t.Errorf("want a release with the operator %s, got %+v", state, finalizer)
	}
	return finalizer
}

// localOperator has rights on the kind in the shop's namespace alone, and runs in home.
func (s memcachedShop) localOperator(home string) *harness.Operator {
	account := s.Account(home, "memcached-operator")
	account.Grant(s.namespace, s.memcached.Rights())
	return account.Deploy()
}

func TestNamespaceThatTakesItsOperatorWithItGoes(t *testing.T) {
	t.Parallel()
	for _, declared := range []bool{true, false} {
		t.Run(fmt.Sprint("declared ", declared), func(t *testing.T) {
			env := harness.Shared(t)
			s := memcachedShop{Env: env, namespace: env.Namespace("shop")}
			s.operator = env.Operator(s.namespace, "memcached-operator")
			manage := harness.ManagedBy
			if declared {
				manage = harness.Declare
			}
			s.memcached = env.Kind("Memcached", manage(s.operator), unordered, releaseAfterGone("2s"))
			cache := s.finalizedOwner("cache")
			s.child("settings", harness.OwnedBy(cache), harness.Finalizer(memcachedFinalizer))
			abroad := s.Create(harness.ConfigMap(env.Namespace("elsewhere"), "settings", harness.NamesOwner(cache)))

			s.Delete(harness.Namespace(s.namespace))

			s.awaitReleaseAs(t, cache, v1alpha1.OperatorGone)
			s.AwaitGone(abroad, harness.Namespace(s.namespace))
			if event := s.AwaitEvent(cache, "Released"); event.Namespace != harness.SystemNamespace {
				t.Errorf("the Event is in the namespace %q", event.Namespace)
			}
		})
	}
}

func TestOperatorWhoseRoleBindingWentWithTheNamespaceIsDown(t *testing.T) {
	env := harness.Shared(t)
	s := memcachedShop{Env: env, namespace: env.Namespace("shop")}
	s.memcached = env.Kind("Memcached", unordered, releaseAfterDown("3s"), releaseAfterGone("1s"))
	s.operator = s.localOperator(env.PlainNamespace("ops"))
	cache := s.finalizedOwner("cache")

	s.Delete(harness.Namespace(s.namespace))

	finalizer := s.awaitReleaseAs(t, cache, v1alpha1.OperatorDown)
	expectMention(t, "the evidence", finalizer.Evidence, s.operator.Name, "update")
	expectMention(t, "the deadline", finalizer.Reason, "release-after-down")
	s.AwaitGone(harness.Namespace(s.namespace))
}

func TestHealthyOperatorOfAnotherNamespaceDoesNotCoverForOneThatIsGone(t *testing.T) {
	env := harness.Shared(t)
	memcached := env.Kind("Memcached", unordered, releaseAfterGone("2s"))
	tenant := func(name string) (memcachedShop, *harness.Object) {
		s := memcachedShop{Env: env, namespace: env.Namespace(name), memcached: memcached}
		s.operator = s.localOperator(s.namespace)
		return s, s.finalizedOwner("cache")
	}
	healthy, attended := tenant("healthy")
	uninstalled, abandoned := tenant("uninstalled")
	closed, enclosed := tenant("closed")

	uninstalled.operator.Uninstall()
	env.Delete(attended)
	env.Delete(abandoned)
	env.Delete(harness.Namespace(closed.namespace))

	uninstalled.awaitReleaseAs(t, abandoned, v1alpha1.OperatorGone)
	closed.awaitReleaseAs(t, enclosed, v1alpha1.OperatorGone)
	healthy.staysStuck(attended)
}

func TestOwnerInANamespaceThatWasForcedAwayIsReportedWithARemedyThatWorks(t *testing.T) {
	s := openShop(harness.Shared(t), unordered, releaseAfterGone("1s"))
	cache := s.finalizedOwner("cache")
	s.Delete(harness.Namespace(s.namespace))
	s.Await(cache, "is terminating", harness.Terminating)

	s.Eventually("the namespace is forced away", func() bool {
		namespace := &corev1.Namespace{}
		if s.API.Get(t.Context(), client.ObjectKey{Name: s.namespace}, namespace) != nil {
			return false
		}
		namespace.Spec.Finalizers = nil
		return s.API.SubResource("finalize").Update(t.Context(), namespace) == nil
	})
	s.AwaitGone(harness.Namespace(s.namespace))
	s.operator.Uninstall()

	blocker := s.awaitBlocker(t, cache, v1alpha1.BlockedNamespaceGone, s.namespace)
	before := s.requestsAboutKind(t)
	s.Throughout(2*harness.Quiet, "the owner is stranded", func() bool { return hasOperatorFinalizer(s.Get(cache)) })
	if requests := s.requestsAboutKind(t) - before; requests > 100 {
		t.Errorf("the stranded owner drew %v requests, this test's own few included", requests)
	}
	s.terminal(t).shell(blocker.Fix)
	s.AwaitGone(cache)
}

// requestsAboutKind is the API server's own count, of everybody's requests.
func (s memcachedShop) requestsAboutKind(t *testing.T) (total float64) {
	t.Helper()
	text, err := kubernetes.NewForConfigOrDie(s.Config).RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(text)) {
		aboutKind := strings.Contains(line, `group="`+s.memcached.Group+`"`)
		if aboutKind && strings.HasPrefix(line, "apiserver_request_total{") {
			count, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
			if err != nil {
				t.Fatal(err)
			}
			total += count
		}
	}
	return total
}
