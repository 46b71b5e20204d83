// Package compat checks that, with default settings, nothing goes worse with Sexton than without it.
//
// A habit is a small make-believe operator that does what some real ones do (habits_*_test.go).
// A scenario is a way to delete its resources (scenarios_test.go). Each pair of the two is a cell,
// which runs twice: in a namespace that is opted in, and in a control namespace that is not.
// The judge compares what is left in the two.
//
// All habits go through each scenario together, on one control plane. After each step the test
// waits until the cluster has settled (settle_test.go), so no verdict depends on the machine's speed.
//
// A second test has one well-behaved cloud operator, and varies the tools instead. A way is how people delete
// (ways_test.go), and a site is one installation for it to delete (ways_site_test.go). All sites go through
// the same phases (ways_arena_test.go), and each is then compared with its control (ways_table_test.go).
//
// In both, the plugin's preview and why are compared with what happens (preview_test.go).
package compat

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"sexton.dev/sexton/test/harness"
)

func TestMain(m *testing.M) {
	harness.Main(m)
}

var turn sync.Mutex

// takeTurn keeps the two big tests from running at once. Each keeps
// two cores busy, and a webhook that is starved of time fails open.
func takeTurn(t *testing.T) {
	turn.Lock()
	t.Cleanup(turn.Unlock)
}

func TestNothingGoesWorseThanWithoutSexton(t *testing.T) {
	s := newStage(t)
	s.createOwners()
	for _, scenario := range scenarios {
		s.play(scenario)
	}
	for _, operator := range s.operators {
		t.Run(operator.id+"/habit-shows", func(t *testing.T) { operator.proof(newTrial(t, s.Env, operator)) })
	}
	s.noteDeadlines()
	expectWhyAgreesWithRecords(t, s.Env)
	s.letHoursPass()

	var previews []*answer
	for _, c := range s.cells {
		if c.preview != nil {
			previews = append(previews, c.preview)
		}
		t.Run(c.operator.id+"/"+c.scenario.id, func(t *testing.T) {
			for _, harm := range c.judge() {
				t.Error(harm)
			}
			if len(c.falsehoods) > 0 {
				t.Errorf("%s:\n%s", strings.Join(c.falsehoods, "\n"), c.preview.text)
			}
		})
	}
	expectMostlyCertain(t, previews)
}

func TestCompatibilityPageHasEveryHabitAndItsProfile(t *testing.T) {
	t.Parallel()
	page := compatibilityPage(t)
	for _, h := range habits {
		_, rest, found := strings.Cut(page, "\n| "+h.title+" |")
		row, _, _ := strings.Cut(rest, "\n")
		switch {
		case !found:
			t.Errorf("the page has no row for %q", h.title)
		case h.profile != "" && !strings.Contains(row, "`"+h.profile+"`"):
			t.Errorf("the row for %q does not name the profile %s", h.title, h.profile)
		}
	}
}

func compatibilityPage(t *testing.T) string {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", "reference", "compatibility.md"))
	if err != nil {
		t.Fatal(err)
	}
	return string(page)
}

// A harm is one way in which Sexton's side of a cell went worse than the control.
type harm struct {
	verdict verdict
	what    string
}

type verdict string

const (
	notCreated verdict = "not created"
	lost       verdict = "lost"
	leaked     verdict = "leaked"
	hangs      verdict = "hangs"
	overruled  verdict = "to be released although its operator runs"
	// emptyCell is the test's own fault: the control does not show what the scenario is about.
	emptyCell verdict = "the control shows nothing"
)

func (h harm) String() string { return fmt.Sprintf("%s: %s", h.verdict, h.what) }

// judge compares the two sides of a cell that has been played.
func (c *cell) judge() []harm {
	harms := slices.Concat(c.checkControl(), c.missing(), surplus(c.sexton.afterScenario, c.control.afterScenario))
	for _, h := range surplus(c.sexton.inTheEnd, c.control.inTheEnd) {
		// A release skips the clean-up, which the control's operator does on its return. That is
		// the price of a release, and Sexton must have a record of it.
		recorded := slices.ContainsFunc(c.sexton.released, func(owner string) bool { return goesWith(h.what, owner) })
		accountedFor := h.verdict == leaked && c.scenario.mayRelease && recorded
		if !accountedFor && !slices.Contains(harms, h) {
			harms = append(harms, h)
		}
	}
	for _, deadline := range c.sexton.deadlines {
		harms = append(harms, harm{overruled, deadline})
	}
	return harms
}

// goesWith tells whether an entry of contents is named after an owner.
func goesWith(name, owner string) bool { return strings.Contains(name, " "+owner) }

// surplus finds what has gone in the control, and has not on Sexton's side.
func surplus(sexton, control contents) []harm {
	var harms []harm
	for _, name := range slices.Sorted(maps.Keys(sexton)) {
		switch {
		case control[name] != gone:
		case sexton[name] == terminating:
			harms = append(harms, harm{hangs, name})
		default:
			harms = append(harms, harm{leaked, name})
		}
	}
	return harms
}

// missing finds what the control's operator keeps, and Sexton's side does not.
func (c *cell) missing() []harm {
	control, sexton := c.control.inTheEnd, c.sexton.inTheEnd
	// A clean-up that is stuck by accident keeps nothing on purpose.
	if !c.operator.refuses && slices.Contains(slices.Collect(maps.Values(control)), terminating) {
		return nil
	}
	var harms []harm
	for _, name := range slices.Sorted(maps.Keys(control)) {
		switch {
		case sexton[name] == alive || sexton[name] == control[name]:
		case c.scenario.act == nil:
			harms = append(harms, harm{notCreated, name})
		case c.operator.forgets == "" || !strings.HasSuffix(name, c.operator.forgets):
			harms = append(harms, harm{lost, name})
		}
	}
	return harms
}

// checkControl makes sure that the comparison means something.
func (c *cell) checkControl() []harm {
	var harms []harm
	for _, owner := range c.control.owners {
		name := owner.GetKind() + " " + owner.GetName()
		isChild := func(other string) bool { return other != name && goesWith(other, owner.GetName()) }
		switch contents := c.control.afterScenario; {
		case c.scenario.act == nil && !slices.ContainsFunc(slices.Collect(maps.Keys(contents)), isChild):
			harms = append(harms, harm{emptyCell, "the operator made nothing for " + name})
		case c.scenario.act != nil && contents[name] == alive:
			harms = append(harms, harm{emptyCell, name + " was not deleted"})
		}
	}
	// Only a deleted namespace can take from an operator what its clean-up needs.
	for name, state := range c.control.inTheEnd {
		if state == terminating && !c.operator.refuses && c.control.inTheEnd["the namespace"] == alive {
			harms = append(harms, harm{emptyCell, "the operator never finishes with " + name})
		}
	}
	return harms
}
