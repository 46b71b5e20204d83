package soak

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"sexton.dev/sexton/test/harness"
	"sexton.dev/sexton/test/soak/model"
)

// TestRandomHistoriesKeepEveryPromise plays a few fixed histories, or
// SOAK_HISTORIES new ones. SOAK_SEED is the first seed; alone, it replays one history.
func TestRandomHistoriesKeepEveryPromise(t *testing.T) {
	t.Parallel()
	first, count := chooseSeeds(t)
	total := newTally()
	t.Cleanup(func() {
		t.Log(total)
		if missing := total.missing(); first == shortFirst && count == shortCount && !t.Failed() && len(missing) > 0 {
			t.Errorf("the fixed histories have no %q, so choose other seeds", missing)
		}
	})
	for seed, end := first, first+count; seed < end; {
		from, to := seed, min(end, (seed/model.BatchSize+1)*model.BatchSize)
		t.Run(fmt.Sprintf("seeds %d to %d", from, to-1), func(t *testing.T) { playBatch(t, from, to, total) })
		seed = to
	}
}

// The fixed histories have every one of model.Cases.
const shortFirst, shortCount = 223179, 20

func chooseSeeds(t *testing.T) (first, count uint64) {
	first, replay := numberIn(t, "SOAK_SEED")
	count, counted := numberIn(t, "SOAK_HISTORIES")
	switch {
	case replay && !counted:
		count = 1
	case counted && !replay:
		first = rand.Uint64N(1_000_000) * model.BatchSize
	case !counted:
		first, count = shortFirst, shortCount
	}
	if count == 0 {
		t.Fatal("SOAK_HISTORIES must be at least 1")
	}
	return first, count
}

func numberIn(t *testing.T, variable string) (uint64, bool) {
	text := os.Getenv(variable)
	if text == "" {
		return 0, false
	}
	number, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		t.Fatalf("%s must be a whole number: %v", variable, err)
	}
	return number, true
}

// A batch is the histories that share a control plane and a schedule.
type batch struct {
	*stage
	histories []*history
}

func playBatch(t *testing.T, from, to uint64, total *tally) {
	b := &batch{stage: newStage(t, harness.Private(t))}
	for seed := from; seed < to; seed++ {
		b.histories = append(b.histories, b.newHistory(seed))
	}
	b.startSexton()
	rounds := model.Schedule(from)
	for _, round := range rounds {
		b.arrange(round.Conditions)
		if round.Activity == model.CloseDown {
			b.deleteCRD(round.Doomed)
		}
		b.move(round)
		if round.Sexton == model.Crashing {
			b.Sexton.Kill()
			b.startSexton()
		}
		if round.Sexton != model.Stopped || round.Activity != model.Pause {
			b.settle(round, harness.Quiet)
		}
	}
	last := rounds[len(rounds)-1]
	if !t.Failed() {
		b.AwaitGone(b.kinds[last.Doomed].CRD)
	}
	// What has survived so far must also survive all that Sexton has yet to work off.
	b.CatchUp()
	b.settle(last, 0)
	for _, h := range b.passing() {
		total.add(h)
	}
}

func (b *batch) move(round model.Round) {
	const atOnce = 8
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, h := range b.passing() {
		group.Go(func() error {
			for _, move := range h.Play(round) {
				if err := h.perform(move); err != nil {
					h.fail(fmt.Sprintf("could not %s: %v", move, err))
					break
				}
			}
			return nil
		})
	}
	_ = group.Wait() // A failure is its history's.
}

// settle waits until every history is where its model is, and has had time to go too far.
func (b *batch) settle(round model.Round, dwell time.Duration) {
	settle(dwell, func() map[*history]verdict {
		b.seen = b.look()
		verdicts := map[*history]verdict{}
		for _, h := range b.passing() {
			verdicts[h] = h.judge(b.seen, round)
		}
		return verdicts
	}, (*history).fail)
}

func (b *batch) passing() []*history {
	return slices.DeleteFunc(slices.Clone(b.histories), func(h *history) bool { return h.failed })
}

func (h *history) fail(complaints string) {
	h.failed = true
	h.t.Errorf("seed %d: %s\n\n%s\n\nTo replay it: make soak SOAK_SEED=%[1]d SOAK_HISTORIES=1", h.Seed, complaints, strings.Join(h.Log, "\n"))
}
