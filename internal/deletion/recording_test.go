package deletion_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/record"
)

func TestRecordOfTenThousandDependentsIsSmallAndListsWhatNeedsAPerson(t *testing.T) {
	d := newDeletion()
	for i := range 10_000 {
		d.Dependents = append(d.Dependents, referenced(fmt.Sprintf("%s%05d", strings.Repeat("x", 248), i)))
	}
	doubtful := &d.Dependents[9_999]
	doubtful.Against = v1alpha1.ReasonCreatorUnknown
	p := d.at(0)
	for steps := 0; !p.FinalizerOff; steps++ {
		if steps > 100 {
			t.Fatalf("after %d steps: lets go %t, totals %+v", steps, p.FinalizerOff, p.Status.Totals)
		}
		p = d.at(time.Second)
	}
	record := d.at(time.Second).Stored
	encoded, err := json.Marshal(record)
	if err != nil || len(encoded) > 512<<10 {
		t.Errorf("%d bytes, %v", len(encoded), err)
	}
	totals := record.Status.Totals
	entry := entryOf(record.Status, doubtful.Meta)
	if totals != (v1alpha1.Totals{Deleted: 9_999, Left: 1}) || entry.Reason == "" {
		t.Errorf("totals %+v, the doubtful one %+v", totals, entry)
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

func TestDeletionThatHasEndedGetsNoRecordWhenTheModeChanges(t *testing.T) {
	for _, setting := range []string{"mode=audit", "mode=off", "workers=many"} {
		d := newDeletion()
		d.Owner.Gone = true
		finished := d.at(0)
		if finished.Record || finished.Status.Phase != v1alpha1.PhaseFinished {
			t.Fatalf("the deletion was no ordinary one: %+v", finished)
		}
		if p := d.set(setting).at(time.Second); p.Record || p.Status.Mode != v1alpha1.ModeEnforce {
			t.Errorf("%s: got %+v", setting, p)
		}
	}
}

func TestWithdrawalTakesBackOnlyWhatTheCommandDidNotDo(t *testing.T) {
	status := func(state v1alpha1.FinalizerState, by string, fromDependent ...string) v1alpha1.CleanupStatus {
		return v1alpha1.CleanupStatus{
			Finalizers: []v1alpha1.FinalizerStatus{{Name: theirs, State: state, ReleasedBy: by}},
			Dependents: []v1alpha1.DependentStatus{{ReleasedFinalizers: fromDependent}},
		}
	}
	ours := status(v1alpha1.FinalizerReleasing, "admin")
	refused := status(v1alpha1.FinalizerWaiting, "admin")
	for name, c := range map[string]struct {
		record, settled v1alpha1.CleanupStatus
		holding         []string
		forced          bool
	}{
		"the finalizer is still on":   {ours, ours, []string{theirs}, false},
		"refused, and since removed":  {ours, refused, nil, false},
		"the reply was lost":          {ours, ours, nil, true},
		"the controller announced it": {status(v1alpha1.FinalizerReleasing, ""), refused, []string{theirs}, true},
		"a dependent's was refused":   {status(v1alpha1.FinalizerRemoved, "", theirs), refused, nil, false},
		"a dependent's has gone ahead": {
			status(v1alpha1.FinalizerRemoved, "", theirs), status(v1alpha1.FinalizerRemoved, "", theirs), nil, true,
		},
	} {
		if got := deletion.Withdraw(c.record, c.record, c.settled, c.holding, "admin"); record.Forced(got) != c.forced {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
