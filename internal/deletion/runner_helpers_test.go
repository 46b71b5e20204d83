package deletion_test

import (
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

const ours, theirs = v1alpha1.Finalizer, "cache.example.com/cleanup"

var (
	longAgo = time.Now().Add(-time.Hour)
	living  = fixture.Object(fixture.Memcached, "shop/cache", fixture.Created(longAgo), fixture.Finalizers(ours))
	dying   = fixture.With(living, fixture.Deleted(longAgo))
	stuck   = fixture.With(dying, fixture.Finalizers(theirs, ours))
	child   = fixture.Object(fixture.ConfigMap, "shop/conf", fixture.References(fixture.Controller(living)))
	newer   = func(m *object.Meta) { m.ResourceVersion = "2" }
)

// labelled is linked to living by label.
var labelled = func() *object.Meta {
	m := fixture.Object(fixture.ConfigMap, "depot/conf", fixture.Created(longAgo), fixture.Annotation(v1alpha1.OwnerKey, living.Key().String()))
	verdict := link.Decide(link.Input{Object: m, Policies: fixture.Policies(), Owners: link.Owners{{Meta: living}}})
	return fixture.With(m, fixture.Edited(verdict.Edit))
}()

// A scene is an engine whose caches were filled once, so that whatever a test changes afterwards is news to them.
type scene struct {
	*fixture.API
	t        *testing.T
	observer *deletion.Reader
	engine   *deletion.Runner
	actor    *act.Actor
}

func newScene(t *testing.T, objects ...*object.Meta) scene {
	t.Helper()
	return newTimedScene(t, clock.RealClock{}, 0, objects...)
}

func newTimedScene(t *testing.T, engineClock clock.Clock, deadline time.Duration, objects ...*object.Meta) scene {
	t.Helper()
	api := fixture.NewAPI(t, "release-after="+deadline.String())
	api.Define(fixture.Definition(fixture.Backup))
	api.Define(fixture.Definition(fixture.Dashboard))
	api.Define(fixture.Definition(kube.Records))
	api.Put(objects...)
	clients, err := kube.New(&rest.Config{Host: api.URL, QPS: -1})
	if err != nil {
		t.Fatal(err)
	}
	observer := deletion.NewReader(clients, config.Options{Namespace: "sexton-system"}, "sexton", clock.RealClock{})
	if err := observer.Settings.Load(t.Context()); err != nil {
		t.Fatal(err)
	}
	for _, resource := range append(observer.Settings.Policies().Kind(fixture.Memcached.GroupKind()).Dependents(), fixture.Memcached) {
		if err := observer.Cache.Fill(t.Context(), resource, "", func(*object.Meta) bool { return true }); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := observer.Cache.FillWitnesses(t.Context(), ""); err != nil {
		t.Fatal(err)
	}
	actor := act.New(clients, "sexton", "sexton-system", observer.Diagnoser, clock.RealClock{})
	return scene{api, t, observer, deletion.NewRunner(observer, actor, kube.NewEventRecorder(clients, "sexton-system", clock.RealClock{}), deletion.Options{Clock: engineClock, ReleasesPerMinute: 600}), actor}
}

// step takes one step for the owner, and returns the writes so far.
func (s scene) step() []string {
	s.t.Helper()
	if _, err := s.engine.Owner(s.t.Context(), living.UID, longAgo); err != nil {
		s.t.Fatal(err)
	}
	var writes []string
	for _, write := range s.Writes() {
		writes = append(writes, write.What)
	}
	return writes
}

const deleteChild, patchOwner = "DELETE configmaps/conf", "PATCH memcacheds/cache"
