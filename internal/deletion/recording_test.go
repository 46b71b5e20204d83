package deletion_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/record"
	"sexton.dev/sexton/test/fixture"
)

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

func TestRecordOfTenThousandDependentsIsSmallAndListsWhatNeedsAPerson(t *testing.T) {
	d := newDeletion()
	for i := range 10_000 {
		d.Dependents = append(d.Dependents, referenced(fmt.Sprintf("%s%05d", strings.Repeat("x", 248), i)))
	}
	doubtful := &d.Dependents[9_999]
	doubtful.Against = v1alpha1.ReasonCreatorUnknown
	p := d.at(0)
	for steps := 0; !p.LetGo; steps++ {
		if steps > 100 {
			t.Fatalf("after %d steps: lets go %t, totals %+v", steps, p.LetGo, p.Status.Totals)
		}
		p = d.at(time.Second)
	}
	record := d.at(time.Second).Stored
	encoded, err := json.Marshal(record)
	if err != nil || len(encoded) > 512<<10 || record.Status.Totals != (v1alpha1.Totals{Deleted: 9_999, Left: 1}) || entryOf(record.Status, doubtful.Meta).Reason == "" {
		t.Errorf("%d bytes, %v, totals %+v, the doubtful one %+v", len(encoded), err, record.Status.Totals, entryOf(record.Status, doubtful.Meta))
	}
}

func TestStoredRecordIsOutdatedOnlyByNews(t *testing.T) {
	d := waiting(downOperator)
	encoded, err := json.Marshal(d.at(time.Minute + time.Nanosecond).Status)
	var stored v1alpha1.CleanupStatus
	if err != nil || json.Unmarshal(encoded, &stored) != nil {
		t.Fatalf("%s: %v", encoded, err)
	}
	if deletion.Outdated(stored, d.at(10*time.Minute).Status, d.Policy) {
		t.Error("waiting alone causes a write")
	}
	if !deletion.Outdated(stored, d.operatedBy(goneOperator).at(11*time.Minute).Status, d.Policy) {
		t.Error("the start of a clock would be lost in a restart")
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

func TestWithdrawalTakesBackOnlyWhatTheCommandDidNotDo(t *testing.T) {
	status := func(state v1alpha1.FinalizerState, by string, fromDependent ...string) v1alpha1.CleanupStatus {
		return v1alpha1.CleanupStatus{
			Finalizers: []v1alpha1.FinalizerStatus{{Name: theirs, State: state, ReleasedBy: by}},
			Dependents: []v1alpha1.DependentStatus{{ReleasedFinalizers: fromDependent}},
		}
	}
	ours, refused := status(v1alpha1.FinalizerReleasing, "admin"), status(v1alpha1.FinalizerWaiting, "admin")
	for name, c := range map[string]struct {
		record, settled v1alpha1.CleanupStatus
		holding         []string
		forced          bool
	}{
		"the finalizer is still on":    {ours, ours, []string{theirs}, false},
		"refused, and since removed":   {ours, refused, nil, false},
		"the reply was lost":           {ours, ours, nil, true},
		"the controller announced it":  {status(v1alpha1.FinalizerReleasing, ""), refused, []string{theirs}, true},
		"a dependent's was refused":    {status(v1alpha1.FinalizerRemoved, "", theirs), refused, nil, false},
		"a dependent's has gone ahead": {status(v1alpha1.FinalizerRemoved, "", theirs), status(v1alpha1.FinalizerRemoved, "", theirs), nil, true},
	} {
		if got := deletion.Withdraw(c.record, c.record, c.settled, c.holding, "admin"); record.Forced(got) != c.forced {
			t.Errorf("%s: got %+v", name, got)
		}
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
		finished("new", time.Minute, 0), finished("released", year, 1), finished("old", year, 1), finished("expired", year, 1),
	}
	records[3].Status.Resolution = &v1alpha1.Resolution{At: metav1.NewTime(start.Add(-time.Hour))}
	records[4].Status.Resolution = &v1alpha1.Resolution{At: metav1.NewTime(start.Add(-48 * time.Hour))}
	for most, want := range map[int][]string{
		10: {"expired"}, 4: {"expired"}, 3: {"expired", "old"}, 2: {"expired", "old", "new"}, 1: {"expired", "old", "new"}, 0: {"expired", "old", "new", "released"},
	} {
		var got []string
		for _, record := range record.Expired(records, 24*time.Hour, most, start) {
			got = append(got, record.Name)
		}
		if !slices.Equal(got, want) {
			t.Errorf("at most %d: got %q, want %q", most, got, want)
		}
	}
}
