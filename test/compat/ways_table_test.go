package compat

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"sexton.dev/sexton/test/harness"
)

// TestNoWayOfDeletingGoesWorseThanWithoutSexton prints the table that `make compat` shows.
func TestNoWayOfDeletingGoesWorseThanWithoutSexton(t *testing.T) {
	a := newArena(t)
	var rows [][]comparison
	for _, w := range ways {
		rows = append(rows, a.newRow(w))
	}
	phases := []func(){a.install, a.preview, a.deleteWhileTheCloudIsSlow, a.askWhy, a.letTheOperatorsWork, a.finish}
	for i, phase := range phases {
		began := time.Now()
		phase()
		t.Logf("phase %d took %s", i+1, time.Since(began).Round(time.Second))
	}

	v := a.survey()
	leaks := a.Exec(harness.Binary(t, "kubectl-sexton"), "leaks", "--all-namespaces").Stdout
	outcomes := map[*site]outcome{}
	for _, s := range a.sites {
		outcomes[s] = s.outcome(v, leaks)
	}
	var previews []*answer
	for _, c := range slices.Concat(rows...) {
		previews = append(previews, c.sexton.preview)
		t.Run(c.sexton.way.id+"/"+c.sexton.setup.id, func(t *testing.T) {
			for _, fault := range judge(outcomes[c.sexton], outcomes[c.control], c.sexton.abandonsOwners()) {
				t.Errorf("%s:\n%#v\nThe tools said:\n%s", fault, outcomes[c.sexton], c.sexton.stderr)
			}
			if found := c.sexton.previewFalsehoods(); len(found) > 0 {
				t.Errorf("%s:\n%s", strings.Join(found, "\n"), c.sexton.preview.text)
			}
		})
	}
	expectMostlyCertain(t, previews)

	table := tabulate(rows, outcomes)
	fmt.Printf("\nEach cell reads: without Sexton → with Sexton.\n\n%s\n", table)
	if !strings.Contains(compatibilityPage(t), "\n\n"+table+"\n") {
		t.Error("docs/reference/compatibility.md does not have the table that was measured")
	}
}

// A comparison is a cell of the table: one way in one setup, with Sexton and without.
type comparison struct{ sexton, control *site }

func (a *arena) newRow(w *way) []comparison {
	var row []comparison
	controls := map[setup]*site{}
	for _, setup := range setups {
		// A control is never opted in, so there the age of an owner makes no difference.
		twin := setup
		if setup == older {
			twin = outside
		}
		if controls[twin] == nil {
			controls[twin] = a.newSite(w, twin, true)
		}
		row = append(row, comparison{sexton: a.newSite(w, setup, false), control: controls[twin]})
	}
	return row
}

// An outcome is how a site has ended.
type outcome struct {
	// lost was meant to stay. leaked are databases that were meant to go.
	// hanging is terminating, or was meant to go.
	lost, leaked, hanging []string
	// keepsOwners is true if the owners were meant to stay.
	keepsOwners bool
	// refused is true if the tool's last run failed, and ranTwice if that was its second.
	refused, ranTwice bool
	// warned is true if the tool showed Sexton's warning, and listed if `kubectl sexton leaks` names the owner.
	warned, listed bool
}

func (s *site) outcome(v survey, leaks string) outcome {
	o := outcome{
		hanging:     s.leftOver(v),
		keepsOwners: !s.isToGo(s.owners[0]),
		refused:     s.refused,
		ranTwice:    s.ranTwice,
		warned:      strings.Contains(s.stderr, "Warning: ") && strings.Contains(s.stderr, "is part of the operator"),
		listed:      slices.Contains(strings.Fields(leaks), "db-"+s.name),
	}
	for _, object := range append(s.all(), s.pod) {
		if v.find(object) == nil && !s.isToGo(object) {
			o.lost = append(o.lost, harness.Describe(object))
		}
	}
	for _, owner := range s.owners {
		database := "the database of " + harness.Describe(owner)
		switch exists := s.databases[owner.GetName()]; {
		case exists && !o.keepsOwners:
			o.leaked = append(o.leaked, database)
		case !exists && o.keepsOwners:
			o.lost = append(o.lost, database)
		}
	}
	return o
}

// isToGo tells whether the way is meant to remove an object, its namespace, or the pod's Deployment.
func (s *site) isToGo(object *harness.Object) bool {
	if object == s.pod {
		object = s.deployment
	}
	namespace := harness.Namespace(object.GetNamespace())
	return slices.ContainsFunc(s.toGo, func(other *harness.Object) bool {
		return keyOf(other) == keyOf(object) || keyOf(other) == keyOf(namespace)
	})
}

// leftOver describes the objects that are terminating, or that are meant to go and have not.
func (s *site) leftOver(v survey) []string {
	var left []string
	for _, object := range slices.Concat(s.toGo, s.all(), []*harness.Object{s.crd, s.pod}) {
		if v.isTerminating(object) || v.find(object) != nil && s.isToGo(object) {
			left = append(left, harness.Describe(object))
		}
	}
	slices.Sort(left)
	return slices.Compact(left)
}

func (o outcome) ends() bool { return len(o.hanging) == 0 && !o.refused }

// judge lists what is wrong with Sexton's side. Every operator is healthy
// until the deletion, so any leak counts, whatever the control shows.
func judge(sexton, control outcome, mayLeak bool) []string {
	var faults []string
	if len(sexton.lost) > 0 {
		faults = append(faults, "something was lost that was meant to stay")
	}
	if control.ends() && !sexton.ends() {
		faults = append(faults, "the deletion ends without Sexton, and not with it")
	}
	switch {
	case len(sexton.leaked) == 0:
	case !mayLeak:
		faults = append(faults, "a database has leaked although its operator was healthy")
	case !sexton.warned:
		faults = append(faults, "the operator's deletion drew no warning")
	case !sexton.listed:
		faults = append(faults, "the release is not listed")
	}
	return faults
}

// String gives the words that docs/reference/compatibility.md explains.
func (o outcome) String() string {
	var words []string
	say := func(holds bool, word string) {
		if holds {
			words = append(words, word)
		}
	}
	say(len(o.lost) > 0, "loses")
	say(len(o.leaked) > 0, "leaks")
	say(len(o.hanging) > 0, "hangs")
	if len(words) == 0 {
		say(o.keepsOwners, "kept")
		say(!o.keepsOwners, "clean")
	}
	say(len(o.leaked) > 0 && o.warned, "warned")
	say(o.listed, "listed")
	say(o.ranTwice, "second run")
	say(o.refused, "refused")
	return strings.Join(words, ", ")
}

// tabulate writes Markdown whose columns line up, so that a terminal can show it too.
func tabulate(rows [][]comparison, outcomes map[*site]outcome) string {
	header := []string{"What is deleted, and how"}
	for _, setup := range setups {
		header = append(header, setup.title)
	}
	lines := [][]string{header}
	for _, row := range rows {
		line := []string{row[0].sexton.way.title}
		for _, c := range row {
			line = append(line, fmt.Sprintf("%s → %s", outcomes[c.control], outcomes[c.sexton]))
		}
		lines = append(lines, line)
	}

	widths := make([]int, len(header))
	for _, line := range lines {
		for i, text := range line {
			widths[i] = max(widths[i], utf8.RuneCountInString(text))
		}
	}
	var rule []string
	for _, width := range widths {
		rule = append(rule, strings.Repeat("-", width))
	}
	var table strings.Builder
	for _, line := range slices.Insert(lines, 1, rule) {
		for i, text := range line {
			fmt.Fprintf(&table, "| %-*s ", widths[i], text)
		}
		table.WriteString("|\n")
	}
	return table.String()
}
