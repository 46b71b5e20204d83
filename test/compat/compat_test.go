// Package compat checks that, with default settings, nothing goes worse with Sexton than without it.
//
// A habit is a small make-believe operator that does what some real ones do (habits_*_test.go).
// A scenario is a way to delete its resources (scenarios_test.go). Each pair of the two is a cell,
// which runs twice: in a namespace that is opted in, and in a control namespace that is not.
// The judge compares what is left in the two (judge_test.go).
//
// All habits go through each scenario together, on one control plane. After each step the test
// waits until the cluster has settled (settle_test.go), so no verdict depends on the machine's speed.
package compat

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sexton.dev/sexton/test/harness"
)

func TestMain(m *testing.M) {
	harness.Main(m)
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
	s.letHoursPass()

	for _, c := range s.cells {
		t.Run(c.operator.id+"/"+c.scenario.id, func(t *testing.T) {
			for _, harm := range c.judge() {
				t.Error(harm)
			}
		})
	}
}

func TestCompatibilityPageHasEveryHabitAndItsProfile(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", "compatibility.md"))
	if err != nil {
		t.Fatal(err)
	}
	for _, h := range habits {
		_, rest, found := strings.Cut(string(page), "\n| "+h.title+" |")
		row, _, _ := strings.Cut(rest, "\n")
		switch {
		case !found:
			t.Errorf("the page has no row for %q", h.title)
		case h.profile != "" && !strings.Contains(row, "`"+h.profile+"`"):
			t.Errorf("the row for %q does not name the profile %s", h.title, h.profile)
		}
	}
}
