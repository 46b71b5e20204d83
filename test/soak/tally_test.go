package soak

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"sexton.dev/sexton/test/soak/model"
)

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
		if slices.ContainsFunc(h.proxy.deedsTo(h.dependents[d].GetUID()), func(done deed) bool { return done.finalizer == "" }) {
			t.deletions++
		}
	}
	for _, c := range model.Cases {
		t.cases[c] += h.Count(c)
	}
}

func (t *tally) missing() []model.Case {
	return slices.DeleteFunc(slices.Clone(model.Cases), func(c model.Case) bool { return t.cases[c] > 0 })
}

func (t *tally) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%d histories passed, with %d owners and %d releases. Of their other objects %d had to go, %d had to survive and %d were left open; Sexton deleted %d. They had:",
		t.histories, t.owners, t.releases, t.fates[model.Goes], t.fates[model.Survives], t.fates[model.Open]+t.fates[model.Exposed], t.deletions)
	for _, c := range model.Cases {
		fmt.Fprintf(&text, "\n%7d %s", t.cases[c], c)
	}
	return text.String()
}
