package soak

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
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
	total := newTally()
	t.Cleanup(func() { t.Log(total) })
	for _, seeds := range chooseSeeds(t) {
		name := fmt.Sprintf("seeds %d to %d", seeds[0], seeds[len(seeds)-1])
		t.Run(name, func(t *testing.T) { playBatch(t, seeds, total) })
	}
}

// fixedCount is the number of the fixed histories, which have every one of model.Cases.
const fixedCount = 20

// chooseSeeds returns those of each batch.
func chooseSeeds(t *testing.T) (batches [][]uint64) {
	first, replay := numberIn(t, "SOAK_SEED")
	count, counted := numberIn(t, "SOAK_HISTORIES")
	switch {
	case replay && !counted:
		count = 1
	case counted && !replay:
		first = rand.Uint64N(1_000_000) * model.BatchSize
	case !counted:
		fixed := model.Covering(fixedCount)
		if fixed == nil {
			t.Fatal("no batch has every case, so one of them is too rare")
		}
		return [][]uint64{fixed}
	}
	if count == 0 {
		t.Fatal("SOAK_HISTORIES must be at least 1")
	}
	for seed := first; seed < first+count; seed++ {
		if seed == first || seed%model.BatchSize == 0 {
			batches = append(batches, nil)
		}
		batches[len(batches)-1] = append(batches[len(batches)-1], seed)
	}
	return batches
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
	*batchEnv
	histories []*history
	// mistyped are the CRDs or namespaces that have a bad setting.
	mistyped []*harness.Object
}

func playBatch(t *testing.T, seeds []uint64, total *tally) {
	b := &batch{batchEnv: newBatchEnv(t, harness.Private(t))}
	for _, seed := range seeds {
		b.histories = append(b.histories, b.newHistory(seed))
	}
	b.startSexton()
	b.awaitMemory()
	rounds := model.Schedule(seeds[0])
	for _, round := range rounds {
		if round.Typo != "" {
			b.mistype(round.Typo)
		}
		b.arrange(round.Conditions)
		if round.Typo == "" {
			b.correctTypos()
		}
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
		if round.Sexton != model.Stopped {
			b.checkRefusals(round)
			b.awaitUninstallsNoted(round)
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
	h.t.Errorf("seed %d: %s\n\n%s\n\nTo replay it: make soak SOAK_SEED=%[1]d SOAK_HISTORIES=1",
		h.Seed, complaints, strings.Join(h.Log, "\n"))
}

// A tally shows how much the histories that passed have proven.
type tally struct {
	mu                                     sync.Mutex
	histories, owners, releases, deletions int
	fates                                  map[model.Fate]int
	cases                                  map[model.Case]int
}

func newTally() *tally { return &tally{fates: map[model.Fate]int{}, cases: map[model.Case]int{}} }

func (t *tally) add(h *history) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.histories++
	t.owners += len(h.Owners)
	for _, o := range h.Owners {
		t.releases += len(h.proxy.releasesOf(h.owners[o].GetUID()))
	}
	for _, d := range h.Dependents {
		t.fates[d.Fate]++
		writes := h.proxy.writesTo(h.dependents[d].GetUID())
		if slices.ContainsFunc(writes, func(done write) bool { return done.finalizer == "" }) {
			t.deletions++
		}
	}
	for _, c := range model.Cases {
		t.cases[c] += h.Count(c)
	}
}

func (t *tally) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%d histories passed, with %d owners and %d releases. ", t.histories, t.owners, t.releases)
	fmt.Fprintf(&text, "Of their other objects %d had to go, %d had to survive and %d were left open; ",
		t.fates[model.Goes], t.fates[model.Survives], t.fates[model.Open]+t.fates[model.Exposed])
	fmt.Fprintf(&text, "Sexton deleted %d. They had:", t.deletions)
	for _, c := range model.Cases {
		fmt.Fprintf(&text, "\n%7d %s", t.cases[c], c)
	}
	return text.String()
}
