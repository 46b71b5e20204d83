package bypass_test

import (
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/test/fixture"
)

func announcing(m *object.Meta, finalizer string, state v1alpha1.FinalizerState) *v1alpha1.Cleanup {
	return &v1alpha1.Cleanup{
		Spec:   v1alpha1.CleanupSpec{Owner: m.Identity()},
		Status: v1alpha1.CleanupStatus{Finalizers: []v1alpha1.FinalizerStatus{{Name: finalizer, State: state}}},
	}
}

func TestWriterRefusesWhatNoPlanMayAskFor(t *testing.T) {
	const theirs = "cache.example.com/cleanup"
	const releasing, waiting = v1alpha1.FinalizerReleasing, v1alpha1.FinalizerWaiting
	living := fixture.Object(fixture.Memcached, "shop/cache", fixture.Finalizers(theirs))
	stuck := fixture.With(living, fixture.Deleted(fixture.Now))
	other := fixture.Object(fixture.Memcached, "shop/other")
	namespace := fixture.Object(fixture.Namespace, "shop", fixture.Deleted(fixture.Now))

	api := fixture.NewAPI(t)
	api.Put(stuck)
	clients, err := kube.New(&rest.Config{Host: api.URL, QPS: -1})
	if err != nil {
		t.Fatal(err)
	}
	policies := func() *config.Set { return fixture.Policies() }
	w := bypass.NewWriter(bypass.NewDiagnoser(clients, policies, "sexton", clock.RealClock{}), nil)

	ctx := t.Context()
	for name, err := range map[string]error{
		"no record":                  w.Release(ctx, stuck, theirs, nil),
		"a record that still waits":  w.Release(ctx, stuck, theirs, announcing(stuck, theirs, waiting)),
		"another finalizer's record": w.Release(ctx, stuck, theirs, announcing(stuck, "example.com/x", releasing)),
		"another owner's record":     w.Release(ctx, stuck, theirs, announcing(other, theirs, releasing)),
		"a living object":            w.Release(ctx, living, theirs, announcing(living, theirs, releasing)),
		"Kubernetes' own finalizer":  w.Release(ctx, stuck, "orphan", announcing(stuck, "orphan", releasing)),
		"a Namespace's finalizer":    w.Release(ctx, namespace, theirs, announcing(namespace, theirs, releasing)),
		"deleting a Namespace":       w.DeleteDependent(ctx, namespace),
		"deleting a living owner":    w.DeleteInBackground(ctx, living),
	} {
		if outcome := w.Outcome(ctx, "patch", stuck, err); !outcome.Refused {
			t.Errorf("%s: got %+v", name, outcome)
		}
	}
	if writes := api.Writes(); len(writes) > 0 {
		t.Errorf("writes %+v", writes)
	}
}
