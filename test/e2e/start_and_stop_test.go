package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/controlplane"
	"sexton.dev/sexton/test/harness"
)

// The commands are the documented ones word for word, so this test needs the ports 9443 and 8081.
func TestDocumentedCommandsRunSextonOutsideAClusterAndTheSamplesWork(t *testing.T) {
	t.Parallel()
	env := harness.Bare(t, controlplane.Options{})
	kubectl := func(command string) string { return env.Kubectl(strings.Fields(command)...).Stdout }

	kubectl("apply -f config/crd/bases")
	kubectl("create namespace sexton-system")
	flags := append([]string{"--kubeconfig", env.Plane.Kubeconfig}, strings.Fields(`
		--namespace sexton-system --webhook-url https://127.0.0.1:9443
		--webhook-bind-address 127.0.0.1:9443 --health-probe-bind-address 127.0.0.1:8081 --metrics-bind-address 0`)...)
	sexton, err := controlplane.StartProcess(harness.Binary(t, "sexton"), flags, nil,
		filepath.Join(env.Plane.Dir, "sexton.log"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(sexton.Kill)
	for _, probe := range []string{"/healthz", "/readyz"} {
		if err := sexton.Await(t.Context(), controlplane.Answers("http://127.0.0.1:8081"+probe)); err != nil {
			t.Fatal(err)
		}
	}

	kubectl("apply -f config/samples/operator.yaml -f config/samples/crd.yaml")
	// kubectl wait fails at once on a CRD whose conditions are still null.
	env.Eventually("the CRD has conditions", func() bool {
		return strings.Contains(kubectl("get crd memcacheds.cache.example.com -o yaml"), "NamesAccepted")
	})
	kubectl("wait --for=condition=Established crd/memcacheds.cache.example.com")
	kubectl("apply -f config/samples/shop.yaml")
	settings := env.Await(harness.ConfigMap("shop", "settings"), "is linked", not(freeOfSexton))
	kubectl("-n shop delete memcached cache --wait=false")
	kubectl("-n ops delete deployment memcached-operator")
	env.Eventually("the owner has gone", func() bool { return kubectl("-n shop get memcacheds -o name") == "" })
	env.AwaitGone(settings) // With a reference link, it goes after its owner.
	if left := kubectl("-n shop get configmaps -o name"); left != "configmap/statistics\n" {
		t.Errorf("the ConfigMaps left are:\n%s", left)
	}
	expectMention(t, "kubectl get cleanups", kubectl("get cleanups -o wide"), "Memcached", "shop", "Gone")

	sexton.Signal(syscall.SIGTERM)
	if status, err := sexton.Wait(t.Context()); status != 0 || err != nil {
		t.Errorf("after SIGTERM: exit status %d, %v", status, err)
	}
}

func TestSextonFinishesWhatATerminatedOperatorAbandoned(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, labelLinksOnly, releaseAfterDown("3s"))
	cache := s.finalizedOwner("cache")
	first, second := s.child("cache-first"), s.child("cache-second")
	s.Delete(cache)
	s.operator.Delete(first)
	deadline := time.Now().Add(3 * time.Second)

	s.operator.StopPod()

	s.expectRelease(t, cache, v1alpha1.OperatorDown, deadline)
	s.AwaitGone(second)
}

func TestRollingRestartOfTheOperatorIsNotAnUninstall(t *testing.T) {
	s := openShop(harness.Shared(t), childrenByName, labelLinksOnly, releaseAfterGone("1s"))
	cache := s.finalizedOwner("cache")
	child := s.child("cache-settings")
	s.Delete(cache)

	s.operator.ShutDown()
	s.staysStuck(cache)
	s.operator.StopPod()
	s.staysStuck(cache)
	s.operator.StartPod()
	s.Survive(child)
	s.operator.RemoveFinalizer(cache, memcachedFinalizer)

	s.AwaitGone(cache, child)
	if released := s.Metrics().Sum("sexton_finalizers_released_total", "kind", s.memcached.Name); released > 0 {
		t.Errorf("Sexton released %v finalizers", released)
	}
}

func TestUninstalledOperatorIsRunningWhileItsPodShutsDown(t *testing.T) {
	s := openShop(harness.Shared(t), releaseAfterGone("1s"), releaseAfterDown("1s"))
	cache := s.finalizedOwner("cache")
	s.operator.ShutDown()
	s.Delete(s.operator.Deployment)

	s.Delete(cache)
	s.staysStuck(cache)

	deadline := time.Now().Add(time.Second)
	s.operator.StopPod()
	s.expectRelease(t, cache, v1alpha1.OperatorGone, deadline)
}

// beginLongCollection returns an owner once Sexton has deleted the first of its dependents.
func (s memcachedShop) beginLongCollection(t *testing.T, dependents int, flags ...string) *harness.Object {
	t.Helper()
	s.startSexton()
	cache := s.owner("cache")
	for i := range dependents {
		expectLabelLink(t, s.child(fmt.Sprintf("cache-%03d", i)), cache)
	}
	s.Sexton.Stop()
	s.startSexton(flags...)
	s.Delete(cache)
	s.Eventually("the collection has begun", func() bool { return s.configMapsLeft() < dependents })
	return cache
}

func (s memcachedShop) configMapsLeft() int {
	return len(s.List(harness.ConfigMap(s.namespace, "")))
}

func TestSIGTERMFinishesTheCollectionInFlightAndServesAdmissionMeanwhile(t *testing.T) {
	s := openShop(harness.Private(t), childrenByName, labelLinksOnly)
	cache := s.beginLongCollection(t, 200, "--kube-api-qps=20", "--graceful-shutdown-timeout=2m")

	s.Sexton.Signal(syscall.SIGTERM)

	s.Eventually("Sexton is unready", func() bool { return s.Sexton.Ready(t.Context()) != nil })
	admitted := 0
	s.Eventually("the collection is over", func() bool {
		newcomer := s.owner(fmt.Sprint("newcomer-", admitted))
		if s.Find(cache) == nil || !s.Sexton.Running() {
			return true
		}
		if !harness.Held(newcomer) {
			t.Errorf("%s missed the webhook while work was in flight", harness.Describe(newcomer))
		}
		admitted++
		return false
	})
	if status := s.Sexton.Wait(); status != 0 {
		t.Errorf("the exit status is %d", status)
	}
	if left := s.configMapsLeft(); left > 0 || s.Find(cache) != nil {
		t.Errorf("Sexton exited before the owner had gone, with %d dependents left", left)
	}
	if admitted == 0 {
		t.Error("no request was made while the collection was in flight")
	}
}

func TestGracefulShutdownTimeoutCutsACollectionShortAndTheNextStartFinishesIt(t *testing.T) {
	s := openShop(harness.Private(t), childrenByName, labelLinksOnly)
	cache := s.beginLongCollection(t, 200, "--kube-api-qps=5", "--graceful-shutdown-timeout=1s")

	s.Sexton.Stop()

	if s.configMapsLeft() == 0 || !harness.Held(s.Get(cache)) {
		t.Fatal("the timeout did not leave the owner held, with work to do")
	}
	s.Sexton.Start()
	s.AwaitGone(cache)
	if left := s.configMapsLeft(); left > 0 {
		t.Errorf("%d dependents are left", left)
	}
}

func TestShutdownDelayServesAdmissionWhileUnreadyAndCreatesSucceedAfterIt(t *testing.T) {
	s := openShop(harness.Private(t))
	s.startSexton("--shutdown-delay=10s")

	s.Sexton.Signal(syscall.SIGTERM)

	s.Eventually("Sexton is unready", func() bool { return s.Sexton.Ready(t.Context()) != nil })
	if !harness.Held(s.owner("during")) {
		t.Error("a create during the delay missed the webhook")
	}
	if status := s.Sexton.Wait(); status != 0 {
		t.Errorf("the exit status is %d", status)
	}
	expectFreeOfSexton(t, s.owner("after"))
}
