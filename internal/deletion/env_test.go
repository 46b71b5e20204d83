package deletion_test

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/store"
	"sexton.dev/sexton/test/fixture"
	"sexton.dev/sexton/test/fixture/stale"
)

const (
	deleteChild = "DELETE configmaps/conf"
	patchOwner  = "PATCH memcacheds/cache"
)

var (
	longAgo = time.Now().Add(-time.Hour)
	living  = fixture.Object(fixture.Memcached, "shop/cache", fixture.Created(longAgo), fixture.Finalizers(ours))
	dying   = fixture.With(living, fixture.Deleted(longAgo))
	stuck   = fixture.With(dying, fixture.Finalizers(theirs, ours))
	child   = fixture.Object(fixture.ConfigMap, "shop/conf", fixture.References(fixture.Controller(living)))

	addedByOperator = fixture.Annotation(v1alpha1.AddedByKey,
		`[{"finalizer": "`+theirs+`", "account": "ops/manager"}]`)
)

func newer(m *object.Meta) { m.ResourceVersion = "2" }

// childByLabel is linked to living by label.
func childByLabel() *object.Meta {
	m := fixture.Object(fixture.ConfigMap, "depot/conf",
		fixture.Created(longAgo), fixture.Annotation(v1alpha1.OwnerKey, living.Key().String()))
	verdict := link.Decide(link.Input{Object: m, Policies: fixture.Policies(), Owners: link.Owners{{Meta: living}}})
	return fixture.With(m, fixture.Edited(verdict.Edit))
}

// witnessSealedWith is living's witness, whose UID is its-own.
func witnessSealedWith(seal string) *object.Meta {
	return fixture.Object(fixture.Lease, "shop/sexton-"+string(living.UID), fixture.UID("its-own"),
		fixture.Label(v1alpha1.WitnessKey, string(living.UID)),
		fixture.Annotation(v1alpha1.WitnessOfKey, living.Key().String()),
		fixture.Annotation(v1alpha1.WitnessSealKey, seal), fixture.References(living.AsOwner()),
		fixture.Finalizers(ours))
}

// A staleEnv has a Runner whose caches were filled once, so that whatever a test changes afterwards is news to them.
type staleEnv struct {
	*fixture.API
	t      *testing.T
	runner *deletion.Runner
}

func newEnv(t *testing.T, objects ...*object.Meta) staleEnv {
	t.Helper()
	return newTimedEnv(t, clock.RealClock{}, 0, objects...)
}

func newTimedEnv(t *testing.T, runnersClock clock.Clock, deadline time.Duration, objects ...*object.Meta) staleEnv {
	t.Helper()
	api := fixture.NewAPI(t, "release-after="+deadline.String())
	api.Define(fixture.Definition(fixture.Backup))
	api.Define(fixture.Definition(fixture.Dashboard))
	api.Define(fixture.Definition(kube.Records))
	api.Put(objects...)
	cached := stale.Store(t, api)

	reader := newReader(cached, clock.RealClock{})
	events := kube.NewEventRecorder(cached.Live.Clients, cached.Policies, "sexton-system", clock.RealClock{})
	return staleEnv{api, t, deletion.NewRunner(deletion.Options{
		Reader:            reader,
		Writer:            bypass.NewWriter(reader.Diagnoser, events),
		Events:            events,
		Clock:             runnersClock,
		Home:              "sexton-system",
		ReleasesPerMinute: 600,
	})}
}

func newReader(cached *store.Store, now clock.Clock) *deletion.Reader {
	clients := cached.Live.Clients
	operators := operator.New(clients, operator.NewMemory(cached), "sexton", now)
	return deletion.NewReader(cached, operators, bypass.NewDiagnoser(clients, cached.Policies, "sexton", now))
}

// stepOf takes one step for an owner, if the caches know of one.
func (s staleEnv) stepOf(uid types.UID) {
	s.t.Helper()
	owner, found := s.runner.Owner(uid)
	if !found {
		return
	}
	if _, err := s.runner.Step(s.t.Context(), owner, longAgo); err != nil {
		s.t.Fatal(err)
	}
}

// step takes one step for shop/cache, and returns the writes so far.
func (s staleEnv) step() []string {
	s.t.Helper()
	s.stepOf(living.UID)
	return s.writes()
}

// configure replaces the kind's settings, in the caches too.
func (s staleEnv) configure(settings ...string) {
	s.t.Helper()
	s.load(fixture.Enforced(fixture.Memcached, settings...))
}

// load creates or replaces a CRD, in the caches too.
func (s staleEnv) load(definition *config.Definition) {
	s.t.Helper()
	s.Define(definition)
	if err := s.runner.Reader.Settings.Load(s.t.Context()); err != nil {
		s.t.Fatal(err)
	}
}

// fill reads every object of some resources into the caches.
func (s staleEnv) fill(resources ...*object.Resource) {
	s.t.Helper()
	stale.Fill(s.t, s.runner.Reader.Cache, resources...)
}

func (s staleEnv) writes() []string {
	var writes []string
	for _, write := range s.Writes() {
		writes = append(writes, write.What)
	}
	return writes
}
