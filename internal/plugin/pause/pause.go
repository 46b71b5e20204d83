package pause

import (
	"maps"
	"slices"
	"strings"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/report"
)

// The values of sexton.dev/paused that the command writes.
const (
	paused = "true"
	// withNamespace is on the owners of a namespace whose own annotations the user may not write.
	// It lets the namespace's resume leave alone an owner that was paused for itself.
	withNamespace = "namespace"
)

// A change is a pause, or the end of one.
type change struct {
	cli.ClusterState
	pausing bool
	marks   []cli.Mark
	// subjects has the words for what is paused or resumed, and args the arguments that name it.
	subjects, args []string
	// owners are those that were named one by one.
	owners []*object.Meta
	notes  []string
}

// include notes a part of what the change is about.
func (c *change) include(subject string, args ...string) {
	c.subjects = append(c.subjects, subject)
	c.args = append(c.args, args...)
}

// markContainer plans the mark on a Namespace or a CRD, unless that is as it should be.
func (c *change) markContainer(m *object.Meta, isPaused bool) {
	mark := cli.Mark{On: m, Key: v1alpha1.PausedKey}
	if c.pausing {
		mark.Value = paused
	}
	if c.pausing != isPaused {
		c.marks = append(c.marks, mark)
	}
}

// markOwner plans the marks for one owner. value is paused or withNamespace.
func (c *change) markOwner(owner *object.Meta, witness link.Witness, value string) {
	present := slices.Concat(
		marksIn(owner, owner.Annotations, false),
		marksIn(owner, maps.Collect(owner.Labels.All()), true),
	)
	if witness.Meta != nil {
		present = append(present, marksIn(witness.Meta, maps.Collect(witness.Labels.All()), true)...)
	}
	if c.pausing {
		suffices := func(mark cli.Mark) bool { return mark.Value != withNamespace || value == withNamespace }
		if !slices.ContainsFunc(present, suffices) {
			c.marks = append(c.marks, cli.Mark{On: owner, Key: v1alpha1.PausedKey, Value: value})
		}
		return
	}
	for _, mark := range present {
		if value != withNamespace || mark.Value == withNamespace {
			mark.Value = ""
			c.marks = append(c.marks, mark)
		}
	}
}

// marksIn returns the pause among an object's labels or annotations, if there is one.
func marksIn(m *object.Meta, keys map[string]string, label bool) []cli.Mark {
	if !config.AsksForPause(keys) {
		return nil
	}
	return []cli.Mark{{On: m, Label: label, Key: v1alpha1.PausedKey, Value: keys[v1alpha1.PausedKey]}}
}

func (c *change) subject() string {
	const most = 3
	if len(c.subjects) > most {
		return strings.Join(c.subjects[:most], ", ") + " and " + report.Count(len(c.subjects)-most, "other")
	}
	return strings.Join(c.subjects, ", ")
}

func (c *change) explainPlan() *report.Report {
	plan := c.NewReport(nil, "Pausing "+c.subject()+":", cli.MarkFindings(c.marks))
	plan.Notes = c.notes
	if c.pausing {
		plan.AddNote("If a deletion ends during the pause, " +
			"what Sexton would have collected stays, and is put on record.")
	} else {
		plan.Summary = "Resuming " + c.subject() + ":"
		plan.AddNote("Each deadline starts again from its beginning, and then brings its release.")
	}
	return plan
}

func (c *change) explainResult() *report.Report {
	if !c.pausing {
		return c.withOtherPauses("Resumed " + c.subject() + ".")
	}
	result := &report.Report{Summary: "Paused " + c.subject() + ".", Findings: report.Merge(nil)}
	result.Next.Add("To end the pause", object.Kubectl(append([]string{"sexton", "resume"}, c.args...)...))
	return result
}

func (c *change) explainNoChange() *report.Report {
	if c.pausing {
		r := c.NewReport(nil, "There is nothing to change for "+c.subject()+".", nil)
		r.Notes = c.notes
		return r
	}
	return c.withOtherPauses("No pause was made for " + c.subject() + ".")
}

// withOtherPauses lists the pauses that a resume leaves in place.
func (c *change) withOtherPauses(summary string) *report.Report {
	resumed := func(f report.Finding) bool {
		return slices.ContainsFunc(c.marks, func(mark cli.Mark) bool { return mark.On.UID == f.Objects[0].UID })
	}
	others := slices.DeleteFunc(c.Pauses(), resumed)
	for _, owner := range c.owners {
		if key, marked := config.OtherToolsPause(owner); marked {
			others = append(others, report.About(owner, report.Paused, "has another tool's pause mark, "+key))
		}
	}
	findings := report.Section(report.Paused, "these pauses stay", others)
	return &report.Report{Summary: summary, Findings: report.Merge(findings)}
}
