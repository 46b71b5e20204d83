package deletion_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
)

func limitedDeletion() *scenario {
	return newDeletion(theirs).set("release-after=0s", "release-limit=2/1h").operatedBy(goneOperator)
}

func TestLimitHasRoomOnceEnoughOthersHaveStoppedCounting(t *testing.T) {
	counted := deletion.Counted{"old": start, "a": start.Add(time.Minute), "b": start.Add(2 * time.Minute), "c": start.Add(3 * time.Minute)}
	for count, want := range map[int]time.Time{1: counted["c"], 3: counted["a"], 4: {}} {
		if got := counted.RoomAt("new", config.Limit{Count: count, Period: time.Hour}, start); !got.Equal(want) {
			t.Errorf("a limit of %d has room at %v, want %v", count, got, want)
		}
	}
	if got := counted.RoomAt("a", config.Limit{Count: 3, Period: time.Hour}, start); !got.IsZero() {
		t.Errorf("an owner's second finalizer waits for its first until %v", got)
	}
}

func TestReleaseWaitsForTheLimitAndThenCountsTowardIt(t *testing.T) {
	d := limitedDeletion()
	d.RoomAt = start.Add(time.Minute)
	if s := d.at(2 * time.Second); len(s.Releases) > 0 || !s.Status.OverLimit || !strings.Contains(s.Status.Message, v1alpha1.ReleaseLimitKey) {
		t.Fatalf("with no room: %+v", s.Status)
	}
	if s := d.at(time.Minute); len(s.Releases) != 1 || s.Status.OverLimit || !s.Status.CountsUntil.Time.Equal(start.Add(time.Minute+time.Hour)) {
		t.Errorf("with room: %+v", s.Status)
	}
}

func TestRefusedReleaseAndAPersonsDoNotCount(t *testing.T) {
	if s := limitedDeletion().attempt(2*time.Second, bypass.Outcome{Err: errors.New("denied"), Refused: true}); len(s.Releases) != 1 || s.Status.CountsUntil != nil {
		t.Errorf("refused: %+v", s.Status)
	}
	if s := limitedDeletion().attempt(2*time.Second, bypass.Outcome{Err: errors.New("no reply")}); s.Status.CountsUntil == nil {
		t.Errorf("a release that may have happened: %+v", s.Status)
	}
	d := limitedDeletion()
	d.Forced, d.RoomAt = true, start.Add(time.Hour)
	if s := d.at(2 * time.Second); len(s.Releases) != 1 || s.Status.CountsUntil != nil {
		t.Errorf("a person's: %+v", s.Status)
	}
}
