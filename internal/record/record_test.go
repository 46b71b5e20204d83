package record_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/record"
	"sexton.dev/sexton/test/fixture"
)

const year = 365 * 24 * time.Hour

var start = fixture.Now

// A Sexton that named records differently would lose the clocks of the one before it.
func TestRecordNamesNeverChange(t *testing.T) {
	for name, want := range map[string]string{
		"cache":                        "memcached-cache-b57633f67739",
		"cache.v2":                     "memcached-cache-v2-b57633f67739",
		strings.Repeat("x", 253):       "memcached-" + strings.Repeat("x", 38) + "-b57633f67739",
		strings.Repeat("x", 37) + ".y": "memcached-" + strings.Repeat("x", 37) + "-b57633f67739",
	} {
		owner := fixture.Object(fixture.Memcached, "shop/"+name, fixture.UID("0b5c7a1e-6f2d-4c3b-9a8e-1d2f3a4b5c6d"))
		if got := record.Name(owner); got != want || !object.ValidName(got) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestManifestIsReadOnlyFromAnIntactSecretOfTheSameOwner(t *testing.T) {
	owner := &unstructured.Unstructured{Object: map[string]any{
		"metadata": map[string]any{"uid": "a"}, "spec": map[string]any{"quota": int64(1<<53 + 1), "text": "<é>"},
	}}
	cleanup := &v1alpha1.Cleanup{Spec: v1alpha1.CleanupSpec{Owner: v1alpha1.ObjectReference{UID: "a"}}}
	secret, err := record.ManifestSecret(cleanup, "sexton-system", owner)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := record.ManifestIn(secret, cleanup); err != nil || !reflect.DeepEqual(got, owner) {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := record.ManifestIn(secret, &v1alpha1.Cleanup{}); err == nil {
		t.Error("another owner's manifest is accepted")
	}
	packed := secret.Data[v1alpha1.ManifestSecretKey]
	secret.Data[v1alpha1.ManifestSecretKey] = packed[:len(packed)-1]
	if _, err := record.ManifestIn(secret, cleanup); err == nil {
		t.Error("a damaged manifest is accepted")
	}
}

func TestOldRecordsExpireOpenOnesNeverAndThoseOfUnresolvedReleasesLast(t *testing.T) {
	finished := func(name string, ago time.Duration, released int32) *v1alpha1.Cleanup {
		return &v1alpha1.Cleanup{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: v1alpha1.CleanupStatus{
			FinishedAt: &metav1.Time{Time: start.Add(-ago)}, Totals: v1alpha1.Totals{Released: released},
		}}
	}
	records := []*v1alpha1.Cleanup{
		{ObjectMeta: metav1.ObjectMeta{Name: "open"}},
		finished("new", time.Minute, 0),
		finished("released", year, 1),
		finished("old", year, 1),
		finished("expired", year, 1),
	}
	records[3].Status.Resolution = &v1alpha1.Resolution{At: metav1.NewTime(start.Add(-time.Hour))}
	records[4].Status.Resolution = &v1alpha1.Resolution{At: metav1.NewTime(start.Add(-48 * time.Hour))}
	for most, want := range map[int][]string{
		10: {"expired"},
		4:  {"expired"},
		3:  {"expired", "old"},
		2:  {"expired", "old", "new"},
		1:  {"expired", "old", "new"},
		0:  {"expired", "old", "new", "released"},
	} {
		var got []string
		for _, cleanup := range record.Expired(records, 24*time.Hour, most, start) {
			got = append(got, cleanup.Name)
		}
		if !slices.Equal(got, want) {
			t.Errorf("at most %d: got %q, want %q", most, got, want)
		}
	}
}

func TestNamespaceWithTheMostRecordsMakesRoom(t *testing.T) {
	// Each record is NAMESPACE/SORT, and the oldest comes first.
	for name, c := range map[string]struct {
		records string
		want    []int
	}{
		"the only leak stays":        {"a/leak b/leak b/leak b/leak b/leak", []int{1, 2}},
		"among equals, the oldest":   {"a/leak b/leak a/leak b/leak", []int{0}},
		"one each is still too many": {"a/leak b/leak c/leak d/leak", []int{0}},
		"the only report stays":      {"a/plain b/plain b/plain b/plain", []int{1}},
		"open ones cost their own":   {"a/plain b/plain b/open b/open b/open b/open", []int{1}},
		"so do leaks":                {"a/plain b/leak b/leak b/leak b/plain", []int{4}},
	} {
		var records []*v1alpha1.Cleanup
		for i, text := range strings.Fields(c.records) {
			namespace, sort, _ := strings.Cut(text, "/")
			cleanup := &v1alpha1.Cleanup{}
			cleanup.Spec.Owner.Namespace = namespace
			if sort != "open" {
				cleanup.Status.FinishedAt = &metav1.Time{Time: start.Add(time.Duration(i) * time.Second)}
			}
			if sort == "leak" {
				cleanup.Status.Totals.Released = 1
			}
			records = append(records, cleanup)
		}
		var got []int
		for _, cleanup := range record.Expired(records, year, 3, start.Add(time.Hour)) {
			got = append(got, slices.Index(records, cleanup))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: the records %v go, want %v", name, got, c.want)
		}
	}
}

func TestRoomForOpenRecords(t *testing.T) {
	for name, c := range map[string]struct {
		inCluster, inNamespace, most int
		want                         record.Room
	}{
		"a backlog in a quiet cluster":   {2499, 2499, 5000, record.RoomForAll},
		"half of all":                    {2500, 2500, 5000, record.RoomForWrites},
		"all":                            {5000, 5000, 5000, record.NoRoom},
		"a few beside a crowd":           {50_000, 99, 5000, record.RoomForAll},
		"a crowd never stops a release":  {50_000, 4999, 5000, record.RoomForWrites},
		"nor does a tiny limit, at once": {199, 199, 1, record.RoomForWrites},
	} {
		if got := record.RoomAmong(c.inCluster, c.inNamespace, c.most); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestRecordIsKeptWhileItCounts(t *testing.T) {
	records := []*v1alpha1.Cleanup{{Status: v1alpha1.CleanupStatus{
		FinishedAt: &metav1.Time{Time: start}, CountsUntil: &metav1.MicroTime{Time: start.Add(time.Hour)},
	}}}
	if expired := record.Expired(records, time.Second, 0, start.Add(time.Minute)); len(expired) > 0 {
		t.Error("it expired while it counted")
	}
	if expired := record.Expired(records, time.Second, 0, start.Add(time.Hour)); len(expired) != 1 {
		t.Error("it outlasted its count")
	}
}

// A record that began with the namespace's deletion would otherwise pass for that of an undone one.
func TestRecordFollowsItsOwnersDeletionWithoutAManifest(t *testing.T) {
	clients, err := kube.New(&rest.Config{Host: fixture.NewAPI(t).URL, QPS: -1})
	if err != nil {
		t.Fatal(err)
	}
	owner := fixture.Object(fixture.Memcached, "shop/cache", fixture.Deleted(start))
	store := func(deletedAt time.Time, over *v1alpha1.Cleanup) *v1alpha1.Cleanup {
		stored, err := record.NewClient(clients).Store(t.Context(), &v1alpha1.Cleanup{
			ObjectMeta: metav1.ObjectMeta{Name: "record"},
			Spec:       v1alpha1.CleanupSpec{Owner: owner.Identity(), DeletedAt: metav1.NewTime(deletedAt)},
			Status:     v1alpha1.CleanupStatus{Finalizers: []v1alpha1.FinalizerStatus{{Name: "example.com/cleanup"}}},
		}, over)
		if err != nil {
			t.Fatal(err)
		}
		return stored
	}
	cleanup := store(start, store(start.Add(-time.Minute), nil))
	if record.Undone(cleanup, link.Owner{Meta: owner}) {
		t.Errorf("the record still says %v, not %v", cleanup.Spec.DeletedAt, start)
	}
}
