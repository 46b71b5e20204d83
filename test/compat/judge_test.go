package compat

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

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
