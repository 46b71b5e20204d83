package deletion_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/record"
	"sexton.dev/sexton/test/fixture"
)

// announcements plans every ten seconds, and returns when a release was announced.
func announcements(t *testing.T, d *scenario, from, to time.Duration) (times []time.Duration) {
	t.Helper()
	for elapsed := from; elapsed < to; elapsed += 10 * time.Second {
		next := d.at(elapsed)
		d.Countdown = next.Countdown
		for _, event := range next.Events {
			if event.Reason != kube.ReleaseScheduled {
				continue
			}
			times = append(times, elapsed)
			at := next.Status.Finalizers[0].ReleaseAt.Format(time.RFC3339)
			if !strings.Contains(event.Message, at) || !strings.Contains(event.Fix, "kubectl sexton pause") {
				t.Errorf("the event lacks %s or the way to stop it: %s", at, event)
			}
		}
	}
	return times
}

func TestReleaseIsAnnouncedEarlyAndRarely(t *testing.T) {
	for name, c := range map[string]struct {
		deletion *scenario
		want     []time.Duration
	}{
		"gone":    {waiting(goneOperator), []time.Duration{0}},
		"down":    {waiting(downOperator), []time.Duration{0}},
		"running": {waiting(runningOperator), []time.Duration{30 * time.Second, 30*time.Minute + 30*time.Second}},
		"paused":  {waiting(goneOperator).change(pausedMark), nil},
	} {
		if got := announcements(t, c.deletion, 0, time.Hour); !slices.Equal(got, c.want) {
			t.Errorf("%s: announced at %v, want %v", name, got, c.want)
		}
	}
}

func TestDeadlineThatComesForwardIsAnnouncedAtOnce(t *testing.T) {
	d := waiting(runningOperator)
	announcements(t, d, 0, time.Minute)
	got := announcements(t, d.operatedBy(goneOperator), time.Minute, time.Hour)
	if !slices.Equal(got, []time.Duration{time.Minute}) {
		t.Errorf("announced at %v", got)
	}
}

func TestRestoredOwnerIsNotReleasedButOneThatCopiedItsMarkIs(t *testing.T) {
	for record, want := range map[string]int{record.Name(memcached): 0, "cluster-cache-b57633f67739": 1} {
		d := waiting(goneOperator).change(fixture.Annotation(v1alpha1.RestoredFromKey, record))
		d.at(0)
		if got := len(d.at(year).Releases); got != want {
			t.Errorf("%s: %d releases, want %d", record, got, want)
		}
	}
}

// Kubernetes keeps an Event for an hour.
func TestCountdownIsRepeatedInTimeInALargeBacklog(t *testing.T) {
	d := waiting(runningOperator, "release-after=2h")
	d.Backlog = 10_000
	var announced []time.Duration
	for elapsed := time.Duration(0); elapsed < 2*time.Hour; {
		next := d.at(elapsed)
		d.Countdown = next.Countdown
		if slices.ContainsFunc(next.Events, func(e kube.Event) bool { return e.Reason == kube.ReleaseScheduled }) {
			announced = append(announced, elapsed.Truncate(time.Minute))
		}
		elapsed = max(next.Wake.Sub(start), elapsed+time.Second)
	}
	if want := []time.Duration{0, 30 * time.Minute, time.Hour, 90 * time.Minute}; !slices.Equal(announced, want) {
		t.Errorf("announced at %v, want %v", announced, want)
	}
}
