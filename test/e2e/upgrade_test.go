package e2e

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/meta"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// plant puts the objects of a file into etcd as they are, and returns them by KIND/NAME.
func (s memcachedShop) plant(t *testing.T, file string) map[string]*harness.Object {
	t.Helper()
	stream, err := os.Open(file)
	if err != nil {
		t.Fatal(err)
	}
	defer stream.Close()
	objects, err := harness.ParseObjects(stream)
	if err != nil {
		t.Fatal(err)
	}

	planted := map[string]*harness.Object{}
	for _, object := range objects {
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		key := path.Join(resource.Resource, object.GetNamespace(), object.GetName())
		if !strings.HasSuffix(resource.Group, ".k8s.io") {
			key = path.Join(resource.Group, key)
		}
		stored, err := object.MarshalJSON()
		if err == nil {
			err = s.Plane.Plant(t.Context(), key, stored)
		}
		if err != nil {
			t.Fatal(err)
		}
		planted[object.GetKind()+"/"+object.GetName()] = s.Get(object)
	}
	return planted
}

func TestWhatEarlierVersionsStoredIsFinishedAndRestoredAfterAnUpgrade(t *testing.T) {
	t.Parallel()
	t.Run("format 1", func(t *testing.T) { finishAfterUpgrade(t, "testdata/format-1.yaml", nil) })
	t.Run("format 2", func(t *testing.T) {
		finishAfterUpgrade(t, "testdata/format-2.yaml", []string{".spec.password", ".status.url"})
	})
}

// The file has four families, each with a reference link and a label link: one whose owner was released
// and has a finished record, one that waits with an open record, one that lives, and one whose owner went unseen.
// redacted are the fields that the finished record lacks.
func finishAfterUpgrade(t *testing.T, file string, redacted []string) {
	s := openShop(harness.Private(t), childrenByName, releaseAfterGone("1s"))
	s.Namespace("depot")
	s.operator.Uninstall()
	// Whatever goes is then deleted by Sexton.
	s.Plane.StopControllerManager()
	old := s.plant(t, file)
	var finished v1alpha1.Cleanup
	for _, record := range s.Records(s.memcached) {
		if record.Spec.Owner.Name == "finished" {
			finished = record
		}
	}
	waiting, living := old["Memcached/waiting"], old["Memcached/living"]
	goneSince := harness.FinalizerIn(s.Record(waiting), memcachedFinalizer).GoneSince

	s.startSexton("--record-ttl=3650d")

	s.AwaitGone(waiting, old["ConfigMap/waiting-settings"], old["Secret/waiting-login"], old["Secret/unseen-login"])
	record := s.AwaitPhase(waiting, v1alpha1.PhaseFinished)
	got := harness.FinalizerIn(record, memcachedFinalizer)
	if got.State != v1alpha1.FinalizerReleased || !got.GoneSince.Equal(goneSince) {
		t.Errorf("want a release by the clock that began at %v, got %+v", goneSince, got)
	}
	expectMention(t, "the record", s.Manifest(record), "i-waiting")
	s.Untouched(living, old["ConfigMap/living-settings"],
		old["Secret/living-login"], old["Lease/sexton-"+string(living.GetUID())])

	s.Delete(living)
	s.AwaitGone(living, old["ConfigMap/living-settings"], old["Secret/living-login"])
	s.Eventually("no witness is held", func() bool { return len(s.witnesses()) == 0 })
	for _, now := range s.Records(s.memcached) {
		if diff := cmp.Diff(finished, now); now.Name == finished.Name && diff != "" {
			t.Errorf("the finished record has changed (-before +after):\n%s", diff)
		}
	}
	s.terminal(t).expectNarrow("status")
	s.terminal(t).expectNarrow("leaks", "-A")
	// The owner that went unseen gets a record too, if its turn comes before the first lists are in.
	releases := slices.DeleteFunc(s.Records(s.memcached), func(record v1alpha1.Cleanup) bool {
		return record.Status.Totals.Released != 1
	})
	if len(releases) != 3 {
		t.Errorf("want the records of three releases, got %+v", releases)
	}

	restore := []string{"restore", finished.Name, "--yes", "--wait=false"}
	for i, field := range redacted {
		s.terminal(t).expectError(restore, redacted[i:]...)
		restore = append(restore, "--set", field+"=filled")
	}
	s.terminal(t).ask(restore...)
	s.terminal(t).ask("restore", record.Name, "--yes", "--wait=false")
	for name, filled := range map[string]int{"finished": len(redacted), "waiting": 0} {
		owner := s.Get(s.memcached.New(s.namespace, name))
		text := fmt.Sprint(owner.Object)
		whole := strings.Contains(text, "i-"+name) && !strings.Contains(text, "REDACTED") &&
			strings.Count(text, "filled") == filled
		if !whole || !harness.Terminating(owner) || !hasOperatorFinalizer(owner) {
			t.Errorf("the restored owner is %s", text)
		}
	}
}
