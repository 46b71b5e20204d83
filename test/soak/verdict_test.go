package soak

import (
	"fmt"
	"strings"
	"time"

	"sexton.dev/sexton/test/harness"
)

// A verdict has what can never come right, and what has not yet.
type verdict struct{ wrong, awaited []string }

func (v *verdict) forbid(happened bool, format string, args ...any) {
	if happened {
		v.wrong = append(v.wrong, fmt.Sprintf(format, args...))
	}
}

func (v *verdict) await(holds bool, format string, args ...any) {
	if !holds {
		v.awaited = append(v.awaited, fmt.Sprintf(format, args...))
	}
}

// settle lets dwell pass, and then judges many things again and again, until
// nothing is awaited. A thing fails once: when something is wrong with it, or when it is
// stuck, which is that nothing at all has come closer for a long while.
func settle[T comparable](dwell time.Duration, judge func() map[T]verdict, fail func(thing T, complaints string)) {
	time.Sleep(dwell)
	longWhile, failed := harness.Patience/2, map[T]bool{}
	for fewest, progressed := -1, time.Now(); ; {
		looked := time.Now()
		awaited, stuck := 0, looked.Sub(progressed) > longWhile
		for thing, v := range judge() {
			switch {
			case failed[thing]:
			case len(v.wrong) > 0:
				failed[thing] = true
				fail(thing, strings.Join(v.wrong, "\n"))
			case len(v.awaited) > 0 && stuck:
				failed[thing] = true
				fail(thing, "stuck: "+strings.Join(v.awaited, "\n"))
			default:
				awaited += len(v.awaited)
			}
		}
		if awaited == 0 {
			return
		}
		if fewest < 0 || awaited < fewest {
			fewest, progressed = awaited, time.Now()
		}
		// On a busy machine, looking must not starve what is being looked at.
		time.Sleep(min(time.Second/2+5*time.Since(looked), 5*time.Second))
	}
}
