package engine_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/test/fixture"
)

func TestSlowStepsLeaveTheRateOfReleasesAsItIs(t *testing.T) {
	const perSecond = 10
	var others []*object.Meta
	for i := range 3 * perSecond {
		others = append(others, fixture.Object(fixture.Memcached, fmt.Sprint("shop/other-", i), fixture.Deleted(longAgo), fixture.Finalizers(theirs)))
	}
	unheld := fixture.Object(fixture.Memcached, "shop/unheld", fixture.Deleted(longAgo), fixture.Finalizers(ours))
	now := clocktesting.NewFakeClock(time.Now())
	s := newTimedScene(t, now, 0, append(others, stuck, unheld)...)
	stepAll := func(owners []*object.Meta) {
		for _, owner := range owners {
			s.Fail("PATCH memcacheds/" + owner.Name) // It may have happened, so it counts.
			if _, err := s.engine.Owner(t.Context(), owner.UID, longAgo); err != nil {
				t.Fatal(err)
			}
		}
	}
	// While one step is under way, others use up the allowance. It then fails, and gives back its own release.
	s.engine.Approve = func(plan.Sequence) error {
		s.engine.Approve = nil
		now.Step(time.Minute)
		stepAll(others[:perSecond])
		s.Fail("GET memcacheds/cache")
		return nil
	}
	s.step()
	// Another has nothing to release, and read the clock long before it planned.
	now.Step(-time.Minute)
	stepAll([]*object.Meta{unheld})
	now.Step(time.Minute)
	stepAll(others[perSecond:])

	releases := slices.DeleteFunc(s.Writes(), func(w fixture.Write) bool { return !strings.Contains(w.Body, `"Releasing"`) })
	if len(releases) != perSecond+1 {
		t.Errorf("%d releases in one instant, at %d a second", len(releases), perSecond)
	}
}

// A record that began with the namespace's deletion would otherwise pass for that of an undone one.
func TestRecordFollowsItsOwnersDeletionWithoutAManifest(t *testing.T) {
	s := newScene(t, stuck)
	store := func(deletedAt time.Time, over *v1alpha1.Cleanup) *v1alpha1.Cleanup {
		record := &v1alpha1.Cleanup{
			ObjectMeta: metav1.ObjectMeta{Name: "record"},
			Spec:       v1alpha1.CleanupSpec{Owner: stuck.Identity(), DeletedAt: metav1.NewTime(deletedAt)},
			Status:     v1alpha1.CleanupStatus{Finalizers: []v1alpha1.FinalizerStatus{{Name: theirs}}},
		}
		result := s.actor.Apply(t.Context(), plan.Sequence{plan.Record{On: plan.On{Object: stuck}, Cleanup: record, Over: over}})[0]
		if result.Err != nil {
			t.Fatal(result.Err)
		}
		return result.Stored
	}
	deleted := longAgo.Truncate(time.Second)
	record := store(deleted, store(deleted.Add(-time.Minute), nil))
	if plan.Undone(record, link.Owner{Meta: fixture.With(stuck, fixture.Deleted(deleted))}) {
		t.Errorf("the record still says %v, not %v", record.Spec.DeletedAt, deleted)
	}
}
