package explain

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/plugin/report"
)

// Sample is what suggest has gathered.
type Sample struct {
	Background
	Policy *config.Policy
	Owners []*object.Meta
	// Neighbours are the objects beside the owners that could be their dependents.
	Neighbours []*object.Meta
	SpecTexts  []SpecText
	// Updaters are the accounts whose own role lets them update an owner.
	Updaters []operator.Candidate
}

// Suggest proposes the settings that fit a kind's existing objects.
func Suggest(s *Sample) *report.Report {
	r, _ := s.suggest()
	s.suggestNeeds(r)
	for _, profile := range s.Policy.Profiles {
		note(r, "Built in, "+profile.String()+".")
	}
	return r
}

// A setting with no value takes the key away.
type setting struct{ key, value string }

// String is the setting as kubectl annotate takes it.
func (s setting) String() string {
	if s.value == "" {
		return s.key + "-"
	}
	return s.key + "=" + s.value
}

const noRule = "No rule is needed, or none fits: no object of the operator's that lacks a reference has an owner's name in its own or in a label."

func (s *Sample) suggest() (*report.Report, []setting) {
	crd := s.Policy.Name()
	operators, why := s.operators()
	if len(operators) == 0 {
		return s.report(nil, fmt.Sprintf("No settings to suggest for %s: no ServiceAccount has a role of its own to update it, or was seen adding a finalizer.", crd), nil), nil
	}
	trials := newTrials(s, strings.Join(operators, ","))
	settings := []setting{{v1alpha1.OperatorKey, trials.operators}}
	reasons := []report.Finding{fact(report.Setting, "%s: %s", settings[0], why)}
	best := trials.best()
	if best.score() > 0 {
		settings = append(settings, setting{best.key, best.value})
		reasons = append(reasons, fact(report.Setting, "%s=%s: it ties the most of the operator's objects to their owners", best.key, best.value))
		if warning, unsafe := s.Policy.RuleWarning(); unsafe {
			reasons = append(reasons, fact(report.SettingsWarning, "before you apply this rule, mind that %s", warning))
		}
		for _, other := range ruleKeys {
			if _, set := s.Policy.Annotations[other]; set && other != best.key {
				settings = append(settings, setting{key: other})
			}
		}
		if !s.setsReferences() {
			settings = append(settings, setting{v1alpha1.InjectOwnerReferencesKey, "false"})
			reasons = append(reasons, fact(report.Setting, "%s=false: the operator sets no references, and may replace an object that has one", v1alpha1.InjectOwnerReferencesKey))
		}
	}
	r := s.report(nil, fmt.Sprintf("Settings for %s, from %s:", crd, count(len(s.Owners), "owner")), slices.Concat(reasons,
		section(report.Matched, "the rule links", best.linked),
		section(report.Shared, "these look shared or somebody else's, and stay", slices.Concat(best.doubted, s.unmatched(best))),
		section(report.Kept, "these stay too", best.kept)))
	if best.score() == 0 {
		note(r, noRule)
	}
	annotate := []string{"annotate", "--overwrite", "crd", crd}
	for _, setting := range settings {
		annotate = append(annotate, setting.String())
	}
	r.Next = []report.Step{{Purpose: "Apply the settings", Command: object.Kubectl(annotate...)}}
	for _, owner := range s.Owners {
		for _, step := range s.optIn(owner) {
			add(&r.Next, step)
		}
	}
	for _, owner := range s.Owners {
		r.Next = append(r.Next, adoptions(owner, best.adoptable[owner])...)
	}
	if len(best.adoptable) > 0 {
		note(r, "Other programs write under the same field manager's name as the operator, so Sexton cannot tell who made the existing objects. Check them before you adopt them. New ones are linked as the operator creates them.")
	}
	return r, settings
}

// adoptions are the commands that give objects to an owner, one for each namespace.
func adoptions(owner *object.Meta, objects []*object.Meta) (steps []report.Step) {
	byNamespace := map[string][]string{}
	for _, m := range objects {
		byNamespace[m.Namespace] = append(byNamespace[m.Namespace], m.Resource.String()+"/"+m.Name)
	}
	for _, namespace := range slices.Sorted(maps.Keys(byNamespace)) {
		args := []string{"annotate", "--overwrite"}
		if namespace != "" {
			args = append(args, "-n", namespace)
		}
		names := slices.Sorted(slices.Values(byNamespace[namespace]))
		steps = append(steps, report.Step{
			Purpose: fmt.Sprintf("Adopt %s for %s", count(len(names), "object"), owner),
			Command: object.Kubectl(slices.Concat(args, names, []string{v1alpha1.OwnerKey + "=" + owner.Key().String()})...),
		})
	}
	return steps
}

// operators picks the accounts with the best evidence.
func (s *Sample) operators() (accounts []string, why string) {
	managers := s.managers()
	pick := func(fits func(operator.Candidate) bool) {
		for _, c := range s.Updaters {
			if c.Exists && fits(c) {
				accounts = append(accounts, c.Account.String())
			}
		}
	}
	runs := func(c operator.Candidate) bool { return len(c.Pods)+len(c.Workloads) > 0 }
	for _, owner := range s.Owners {
		for _, n := range link.FinalizerSources(owner) {
			if account, err := config.ParseAccount(n.Account); err == nil {
				accounts, why = append(accounts, account.String()), "it was seen adding a finalizer"
			}
		}
	}
	if len(accounts) == 0 {
		why = "its role names this kind, and the writes to the owners carry its name"
		pick(func(c operator.Candidate) bool { return slices.Contains(managers, c.Account.Name) })
	}
	if len(accounts) == 0 {
		why = "its role names this kind, and a workload uses it. Leave out any account that is not the operator"
		pick(runs)
	}
	if len(accounts) == 0 {
		why = "its role names this kind. No workload uses it, so once declared it counts as Gone"
		pick(func(operator.Candidate) bool { return true })
	}
	return slices.Compact(slices.Sorted(slices.Values(accounts))), why
}

// managers are the field managers that stand for the operator.
func (s *Sample) managers() (names []string) {
	for _, owner := range s.Owners {
		names = append(names, link.OperatorManagers(owner)...)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func (s *Sample) setsReferences() bool {
	return slices.ContainsFunc(s.Neighbours, func(m *object.Meta) bool {
		return slices.ContainsFunc(m.References, func(ref metav1.OwnerReference) bool { return ref.Kind == s.Policy.Resource.Kind })
	})
}

// unmatched lists the operator's objects that nothing ties to an owner.
func (s *Sample) unmatched(best trial) (findings []report.Finding) {
	managers := s.managers()
	for _, m := range s.Neighbours {
		if len(m.References) == 0 && !best.seen[m] && slices.ContainsFunc(m.Managers, func(w object.Manager) bool { return slices.Contains(managers, w.Name) }) {
			findings = append(findings, about(m, report.Shared, "the operator wrote it, but nothing ties it to one owner"))
		}
	}
	return findings
}
