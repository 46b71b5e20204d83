package enable

import (
	"fmt"
	"slices"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/protect"
)

// planDisable lists the marks to take off. A kind's other settings stay, and do nothing without the opt-in.
func planDisable(state cli.ClusterState, kinds []*config.Policy) (marks []cli.Mark, plan *report.Report, err error) {
	for _, p := range kinds {
		mark := cli.Mark{On: kube.CRDOf(p), Key: v1alpha1.ModeKey}
		if state.Policies.Try(withMarks(p, []cli.Mark{mark})).Mode > config.Off {
			return nil, nil, fmt.Errorf("the chart's value kinds opts %s in, so take it out there", p.Name())
		}
		if p.Mode > config.Off {
			marks = append(marks, mark)
		}
	}

	stays := func(p *config.Policy) bool { return !slices.Contains(kinds, p) }
	labelsNeeded := slices.ContainsFunc(state.Policies.Active(), stays) || state.Policies.HasOperatorsWithoutKind()
	everyKind := len(kinds) == len(state.Policies.All())
	for _, namespace := range state.Policies.Namespaces() {
		if namespace.Mode > config.Off && (everyKind || !labelsNeeded) {
			marks = append(marks, cli.Mark{On: protect.Identify(namespace), Label: true, Key: v1alpha1.ModeKey})
		}
	}

	plan = state.NewReport(nil, "Opting out:", cli.MarkFindings(marks))
	if labelsNeeded && !everyKind {
		plan.AddNote("The namespaces stay opted in, for the other operators.")
	}
	noteUnseenConfig(&state, plan)
	return marks, plan, nil
}

// disabled is what to print once the marks are off.
func disabled(state cli.ClusterState) *report.Report {
	summary := "Opted out."
	if state.Sexton == cli.Present {
		summary += " Sexton takes back its finalizers and links."
	}
	return &report.Report{Summary: summary, Findings: report.Merge(nil)}
}
