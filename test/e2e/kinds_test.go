package e2e

import (
	"fmt"
	"regexp"
	"testing"

	"sexton.dev/sexton/test/harness"
)

func TestAnnotatingACRDStartsItsWorkersAndRemovingItLeaksNothing(t *testing.T) {
	env := harness.Private(t)
	env.Plane.StopControllerManager() // So that every watch is Sexton's.
	env.Sexton.Start()
	var kinds []*harness.Kind
	for i := range 4 {
		kinds = append(kinds,
			env.Kind(fmt.Sprint("Widget", i), harness.NotOptedIn(), harness.Set("extra-dependents", "limitranges")))
	}
	watching := regexp.MustCompile(
		`(?m)^apiserver_longrunning_requests\{.*resource="(widget\ds|limitranges)".*verb="WATCH".*\} (\d+)$`)
	watches := func() (total int) {
		for _, match := range watching.FindAllStringSubmatch(env.Kubectl("get", "--raw", "/metrics").Stdout, -1) {
			var count int
			if _, err := fmt.Sscan(match[2], &count); err != nil {
				t.Fatal(err)
			}
			total += count
		}
		return total
	}
	idleWatches := watches()
	goroutines := func() float64 { return env.Metrics().Sum("go_goroutines") }
	optInAndOut := func() {
		for _, kind := range kinds {
			env.Configure(kind, "mode", "enforce")
			env.AwaitKind(kind)
		}
		env.Eventually("each kind and the extra resource are watched", func() bool {
			return watches() >= idleWatches+len(kinds)+1
		})
		for _, kind := range kinds {
			env.Configure(kind, "mode", "")
		}
		env.Eventually("no kind has workers", func() bool { return !env.Metrics().Has("sexton_kind_workers") })
		env.Eventually("the watches have ended", func() bool { return watches() == idleWatches })
	}

	optInAndOut()
	baseline := goroutines()
	for _, name := range []string{
		"go_goroutines", "process_resident_memory_bytes", "workqueue_adds_total", "rest_client_requests_total",
	} {
		if env.Metrics().Sum(name) == 0 {
			t.Fatalf("Sexton does not export %s", name)
		}
	}
	const rounds = 3
	for range rounds {
		optInAndOut()
	}

	// Connections come and go. A leak would add at least one for each kind in each round.
	limit := baseline + float64(rounds*len(kinds))/2
	env.Eventually(fmt.Sprintf("at most %v goroutines are left", limit), func() bool { return goroutines() <= limit })
}

func TestWorkersComeFromTheVariableThenTheAnnotationThenTheFlag(t *testing.T) {
	env := harness.Private(t)
	env.Sexton.Env = []string{"WORKER_MEMCACHED_CACHE_EXAMPLE_COM=3", "WORKER_VARNISH_CACHE_EXAMPLE_COM=many"}
	env.Sexton.Start("--workers=2")

	memcached := env.Kind("Memcached", harness.Set("workers", "5"))
	redis := env.Kind("Redis", harness.Set("workers", "5"))
	valkey := env.Kind("Valkey")
	varnish := env.Kind("Varnish")

	env.AwaitMetric(3, "sexton_kind_workers", "kind", memcached.Name)
	env.AwaitMetric(5, "sexton_kind_workers", "kind", redis.Name)
	env.AwaitMetric(2, "sexton_kind_workers", "kind", valkey.Name)
	expectMention(t, "the Event", env.AwaitEvent(varnish.CRD, "SettingsWarning").Note,
		"WORKER_VARNISH_CACHE_EXAMPLE_COM", "many")

	env.Configure(redis, "workers", "7")
	env.AwaitMetric(7, "sexton_kind_workers", "kind", redis.Name)
	cache := env.Create(redis.New(env.Namespace("shop"), "cache"))
	env.Delete(env.Await(cache, "has Sexton's finalizer", harness.Held))
	env.AwaitGone(cache)
}

func TestEachKindHasItsOwnResyncPeriod(t *testing.T) {
	s := openShop(harness.Shared(t))
	brisk := s.Kind("Redis", harness.Set("resync", "1s"))
	cache, store := s.owner("cache"), s.Create(brisk.New(s.namespace, "store"))
	looks := func(kind *harness.Kind) float64 { return s.Metrics().Sum("workqueue_adds_total", "name", kind.Name) }
	awaitResyncs := func() {
		goal := looks(brisk) + 3
		s.Eventually("the brisk kind's owner was looked at three more times", func() bool {
			return looks(brisk) >= goal
		})
	}
	awaitResyncs()
	before := looks(s.memcached)

	awaitResyncs()

	if more := looks(s.memcached) - before; more >= 3 {
		t.Errorf("the other kind's owner was looked at %v times meanwhile", more)
	}
	s.Untouched(cache, store)
}
