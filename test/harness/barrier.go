package harness

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
)

const watchVersion = "sexton_watch_resource_version"

// CatchUp waits until Sexton has seen every write that bears on this test, has
// done the work that they called for, and has done the same for its own writes.
// Work that Sexton has put off until a later time is not waited for.
//
// It fails if the writes never end. A test that causes such writes on purpose
// cannot catch up, and uses [Client.Throughout].
//
// It returns false, at once, if there is no Sexton to ask.
func (e *Env) CatchUp() bool {
	e.t.Helper()
	var seen versions
	for deadline := time.Now().Add(Patience); e.Sexton.Running(); {
		written := e.written()
		if seen != nil && !written.beyond(seen) {
			return true
		}
		if time.Now().After(deadline) {
			e.t.Fatalf("Sexton cannot catch up, because it or the test keeps writing to %s", written.awaited(seen))
		}
		seen = e.awaitWatches(written)
		if seen == nil {
			return false
		}
		// One Reconciler hands work to another, whose queue may have been idle until then.
		if wasBusy := e.awaitQueues(); wasBusy {
			e.awaitQueues()
		}
	}
	return false
}

func (e *Env) written() versions {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(e.t.Context(), Patience)
	defer cancel()
	written, err := e.journal.of(ctx, e.Plane, e.scope)
	must(e.t, err, "finding the latest writes")
	return written
}

// beyond tells whether any of the watches has a write to bring.
func (v versions) beyond(watches versions) bool {
	return len(v.awaited(watches)) > 0
}

func (v versions) awaited(watches versions) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(watches)), func(watch string) bool {
		return watches[watch] >= v.at(watch)
	})
}

// awaitWatches returns the writes that Sexton has queued the work for, or nil if it does not tell.
func (e *Env) awaitWatches(written versions) versions {
	e.t.Helper()
	var reached versions
	caughtUp := e.poll(Patience, func() bool {
		metrics := e.metricsUnlessEnded()
		reached = versions{}
		for _, sample := range metrics.matching(watchVersion, nil) {
			// A failing watch is the test's doing, and will bring nothing.
			if watch := string(sample.Metric["resource"]); metrics.Sum("sexton_watch_failing", "resource", watch) == 0 {
				reached[watch] = int64(sample.Value)
			}
		}
		return !written.beyond(reached)
	})
	if !caughtUp {
		e.t.Fatalf("gave up waiting until Sexton has seen the writes to %s", written.awaited(reached))
	}
	if len(reached) == 0 {
		return nil
	}
	// What a watch has brought beyond these may not have been worked on yet.
	for watch := range reached {
		reached[watch] = written.at(watch)
	}
	return reached
}

// awaitQueues waits until each queue has worked off what it holds. It reports whether any held something.
func (e *Env) awaitQueues() (wasBusy bool) {
	e.t.Helper()
	var busy []string
	backlogs := map[string]*backlog{}
	if !e.poll(Patience, func() bool {
		busy = nil
		metrics := e.metricsUnlessEnded()
		for _, sample := range metrics.matching("workqueue_adds_total", nil) {
			queue := string(sample.Metric["name"])
			stopped := strings.Contains(queue, ".") && !metrics.Has("sexton_kind_workers", "kind", queue)
			if stopped || !concerns(scopeMark.FindString(queue), e.scope) {
				continue
			}
			if backlogs[queue] == nil {
				backlogs[queue] = &backlog{laps: 2, added: float64(sample.Value), since: time.Now()}
			}
			if !backlogs[queue].workedOff(metrics, queue) {
				busy = append(busy, queue)
			}
		}
		wasBusy = wasBusy || len(busy) > 0
		return len(busy) == 0
	}) {
		e.t.Fatalf("gave up waiting until Sexton has worked off the queues %s", busy)
	}
	return wasBusy
}

// A backlog is what a queue held at some time. On a busy machine a queue of
// waiting owners or namespaces is never idle, since each is due again when its step
// ends. So it is enough that the workers go round twice: a key that was in a
// worker's hands when it was added is queued only after that step.
type backlog struct {
	laps  int
	added float64
	since time.Time
}

func (b *backlog) workedOff(metrics Metrics, queue string) bool {
	const gaugeLag = 500 * time.Millisecond
	added := metrics.Sum("workqueue_adds_total", "name", queue)
	done := metrics.Sum("workqueue_work_duration_seconds_count", "name", queue)
	oldestStep := metrics.Sum("workqueue_longest_running_processor_seconds", "name", queue)
	switch {
	case done >= added:
		b.laps = 0
	case done >= b.added && oldestStep < (time.Since(b.since)-gaugeLag).Seconds():
		b.laps--
		b.added = added
		b.since = time.Now()
	}
	return b.laps <= 0
}

// metricsUnlessEnded waits for a Sexton that has only just been launched.
func (e *Env) metricsUnlessEnded() Metrics {
	e.t.Helper()
	var metrics Metrics
	var err error
	answered := e.poll(Patience, func() bool {
		metrics, err = e.Sexton.scrape(e.t.Context())
		return err == nil || !e.Sexton.Running()
	})
	if !answered {
		e.t.Fatalf("scraping Sexton: %v", err)
	}
	return metrics
}

// catchUpCollector waits until Kubernetes' garbage collector has come as far as the present.
func (e *Env) catchUpCollector() {
	e.t.Helper()
	if e.Plane.Collecting() {
		e.AwaitGone(e.Create(ConfigMap(metav1.NamespaceDefault,
			e.Unique("canary-"+string(uuid.NewUUID())), ownedByNobody)))
	}
}

// ownedByNobody makes a canary: the collector deletes an object whose owner never existed.
func ownedByNobody(o *Object) {
	Reference(metav1.OwnerReference{APIVersion: "v1", Kind: "Namespace", Name: "nobody", UID: uuid.NewUUID()})(o)
}

// shortDeadline is the longest of the durations in the settings that a test can
// mean to outlast, or zero if there is none.
func (e *Env) shortDeadline() time.Duration {
	e.t.Helper()
	const short = 5 * time.Second
	var longest time.Duration
	if e.Sexton.Config != "" {
		longest = Quiet
	}
	for _, kind := range e.kinds.all() {
		crd := e.Find(kind.CRD)
		if crd == nil {
			crd = kind.CRD // Sexton remembers a deleted kind's settings.
		}
		for _, value := range crd.GetAnnotations() {
			if duration, err := time.ParseDuration(value); err == nil && duration <= short {
				longest = max(longest, duration)
			}
		}
	}
	return longest
}
