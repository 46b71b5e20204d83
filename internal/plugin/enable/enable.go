package enable

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/plugin/suggest"
	"sexton.dev/sexton/internal/protect"
)

// A request asks that some kinds be opted in, in some namespaces.
//
// The weaker of a kind's and a namespace's mode applies, and operators share namespaces. So a request raises each only
// as far as it must, and never lowers a namespace's.
type request struct {
	cli.ClusterState
	kinds      []*config.Policy
	namespaces []config.Namespace
	// mode is empty if none was given. Whatever enforces then goes on doing so, and the rest audits.
	mode      v1alpha1.Mode
	operators map[*config.Policy]suggest.Operator
}

// chooseNamespaces picks those that match a pattern and are among the selected. Without either it picks those that
// are opted in. Only its own name picks one that was opted out on purpose.
func chooseNamespaces(
	policies *config.Set, patterns []string, selected sets.Set[string],
) (chosen []config.Namespace, err error) {
	all := policies.Namespaces()
	matching := sets.New[string]()
	named := sets.New[string]()
	for _, pattern := range patterns {
		pattern = strings.TrimSpace(pattern)
		if pattern == "" {
			continue
		}
		names, err := namesMatching(pattern, all)
		if err != nil {
			return nil, err
		}
		if slices.Contains(policies.Excluded(), pattern) {
			return nil, fmt.Errorf("namespace %s cannot be opted in: Sexton never acts there", pattern)
		}
		matching.Insert(names...)
		named.Insert(pattern)
	}
	for _, namespace := range all {
		name := namespace.Name
		wanted := (len(patterns) == 0 || matching.Has(name)) && (selected == nil || selected.Has(name))
		if len(patterns) == 0 && selected == nil {
			wanted = namespace.Mode > config.Off
		}
		optedOut := namespace.Labelled && namespace.Mode == config.Off && !named.Has(name)
		if wanted && !optedOut && !slices.Contains(policies.Excluded(), name) {
			chosen = append(chosen, namespace)
		}
	}
	return chosen, nil
}

// namesMatching fails for a name that does not exist. A wildcard may match nothing, as ci-* does between two jobs.
func namesMatching(pattern string, all []config.Namespace) (names []string, err error) {
	for _, namespace := range all {
		matches, err := path.Match(pattern, namespace.Name)
		if err != nil {
			return nil, fmt.Errorf("--namespaces: %.100q is neither a name nor a pattern", pattern)
		}
		if matches {
			names = append(names, namespace.Name)
		}
	}
	if len(names) == 0 && !strings.Contains(pattern, "*") {
		return nil, fmt.Errorf("--namespaces: there is no namespace %.100q", pattern)
	}
	return names, nil
}

func (r *request) check() error {
	namespaced := slices.ContainsFunc(r.kinds, func(p *config.Policy) bool { return p.Resource.Namespaced })
	if namespaced && len(r.namespaces) == 0 {
		return errors.New("no namespace is chosen: name some that exist with --namespaces, or select them with -l")
	}
	return nil
}

// modeFor is the mode that a kind is to have.
func (r *request) modeFor(p *config.Policy) v1alpha1.Mode {
	if p.OptIn != v1alpha1.ModeEnforce || r.mode == v1alpha1.ModeEnforce {
		return cmp.Or(r.mode, v1alpha1.ModeAudit)
	}
	// A kind that enforces elsewhere can audit here, by these namespaces' own mode.
	enforcesHere := !p.Resource.Namespaced || slices.ContainsFunc(r.namespaces, enforces)
	if r.mode == v1alpha1.ModeAudit && enforcesHere {
		return v1alpha1.ModeAudit
	}
	return v1alpha1.ModeEnforce
}

func enforces(namespace config.Namespace) bool { return namespace.Mode >= config.Misconfigured }

// kindMarks has the settings that a kind is to have, whether it has them already or not.
func (r *request) kindMarks(p *config.Policy) []cli.Mark {
	var marks []cli.Mark
	// The operator comes first, so that no deadline runs without it.
	if found := r.operators[p]; found.Certain && len(p.Operators) == 0 {
		accounts := strings.Join(found.Accounts, ",")
		marks = append(marks,
			cli.Mark{On: kube.CRDOf(p), Key: v1alpha1.OperatorKey, Value: accounts, Because: found.Evidence})
	}
	return append(marks, cli.Mark{On: kube.CRDOf(p), Key: v1alpha1.ModeKey, Value: string(r.modeFor(p))})
}

func (r *request) namespaceMarks() (marks []cli.Mark) {
	mode := cmp.Or(r.mode, v1alpha1.ModeAudit)
	for _, namespace := range r.namespaces {
		if !enforces(namespace) && namespace.Mode.Shown() != mode {
			on := protect.Identify(namespace)
			marks = append(marks, cli.Mark{On: on, Label: true, Key: v1alpha1.ModeKey, Value: string(mode)})
		}
	}
	return marks
}

// plan lists the marks to write, and says what they will bring about.
func (r *request) plan() (marks []cli.Mark, plan *report.Report, err error) {
	var problems []report.Finding
	for _, p := range r.kinds {
		wanted := r.kindMarks(p)
		after := r.Policies.Try(withMarks(p, wanted))
		if after.OptIn != r.modeFor(p) {
			return nil, nil, fmt.Errorf("the chart's value kinds sets the mode of %s, and wins over an annotation. "+
				"Change it there: -o values prints what to put in", p.Name())
		}
		for _, mark := range wanted {
			if mark.Key != v1alpha1.ModeKey || p.OptIn != after.OptIn {
				marks = append(marks, mark)
			}
		}
		for _, problem := range after.Problems() {
			problems = append(problems, report.About(kube.CRDOf(p), report.BadSettings, problem))
		}
	}
	for _, namespace := range r.namespaces {
		if namespace.Problem != "" {
			on := protect.Identify(namespace)
			problems = append(problems, report.About(on, report.BadSettings, namespace.Problem))
		}
	}
	marks = append(marks, r.namespaceMarks()...)

	summary := fmt.Sprintf("Opting in %s in %s:",
		report.Count(len(r.kinds), "kind"), report.Count(len(r.namespaces), "namespace"))
	plan = r.NewReport(nil, summary, slices.Concat(cli.MarkFindings(marks), r.undeclared(), r.reach(), problems))
	if r.Sexton == cli.Absent {
		plan.AddNote("Sexton is not installed. The opt-ins count once it is.")
	} else if r.Mode != v1alpha1.ModeEnforce {
		plan.AddNote("Sexton runs with --mode=" + string(r.Mode) + ", which no opt-in can exceed.")
	}
	noteUnseenConfig(&r.ClusterState, plan)
	return marks, plan, nil
}

func noteUnseenConfig(state *cli.ClusterState, plan *report.Report) {
	if state.ConfigUnseen {
		plan.AddNote("Sexton runs outside the cluster. If its --config opts kinds in, give it as --sexton-config.")
	}
}

// withMarks is a kind's CRD as it will be.
func withMarks(p *config.Policy, marks []cli.Mark) *config.Definition {
	definition := *p.Definition
	definition.Annotations = map[string]string{}
	maps.Copy(definition.Annotations, p.Annotations)
	for _, mark := range marks {
		definition.Annotations[mark.Key] = mark.Value
		if mark.Value == "" {
			delete(definition.Annotations, mark.Key)
		}
	}
	return &definition
}

// undeclared lists the kinds whose operator is in doubt. An account that is declared by mistake could be Gone while
// the real operator runs, and so bring a release.
func (r *request) undeclared() (findings []report.Finding) {
	for _, p := range r.kinds {
		found := r.operators[p]
		if found.Certain || len(p.Operators) > 0 {
			continue
		}
		message := "no operator was found, so no deadline runs until Sexton has seen one"
		if len(found.Accounts) > 0 {
			message = "its operator may be " + strings.Join(found.Accounts, " or ") + ", and is not declared. See:"
		}
		f := report.About(kube.CRDOf(p), report.Unchanged, message)
		if len(found.Accounts) > 0 {
			f.Command = object.Kubectl("sexton", "suggest", p.Name())
		}
		findings = append(findings, f)
	}
	return findings
}

// result is what to print once the marks are written. targets are as the user named them.
func (r *request) result(targets []string) *report.Report {
	result := r.NewReport(nil, "Opted in. Where Sexton audits, it changes nothing of yours.", nil)
	purpose := "See what enforcing would do"
	if r.mode == v1alpha1.ModeEnforce {
		result.Summary = "Opted in to enforce."
		purpose = "See how it goes"
	}
	result.Unread = nil // The plan has said it.
	result.Next.Add(purpose, object.Kubectl(append([]string{"sexton", "status"}, targets...)...))
	return result
}

// values are the kinds' opt-ins as the chart takes them.
func (r *request) values() cli.ChartValues {
	values := cli.ChartValues{Kinds: map[string]map[string]string{}}
	for _, p := range r.kinds {
		settings := map[string]string{}
		for _, mark := range r.kindMarks(p) {
			settings[strings.TrimPrefix(mark.Key, v1alpha1.Prefix)] = mark.Value
		}
		values.Kinds[p.Name()] = settings
	}
	return values
}

// valuesComment gives the namespaces' opt-ins, which the chart cannot make.
func (r *request) valuesComment() (lines []string) {
	for i, mark := range r.namespaceMarks() {
		if i == 0 {
			lines = append(lines, fmt.Sprintf("Also give these Namespaces the label %s: %s", mark.Key, mark.Value))
		}
		lines = append(lines, "- "+mark.On.Name)
	}
	return lines
}

// valuesWarnings says what the plan would have said beside its marks.
func (r *request) valuesWarnings() (warnings []string) {
	for _, f := range r.reach() {
		warnings = append(warnings, f.Objects[0].Kind+" "+f.Objects[0].Name+": "+f.Message)
	}
	return append(warnings, r.UnreadWarnings()...)
}
