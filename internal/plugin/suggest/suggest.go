package suggest

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/report"
)

// A sample is a kind with what the cluster has of it.
type sample struct {
	cli.ClusterState
	policy *config.Policy
	owners []*object.Meta
	// neighbours are the objects beside the owners that could be their dependents.
	neighbours  []*object.Meta
	specStrings []specString
	// updaters are the accounts whose own role lets them update an owner.
	updaters []operator.Candidate
}

// A specString is a string in the spec of an owner in some namespace.
type specString struct{ namespace, path, value string }

// mayOwn reports whether a resource's objects are worth trying as dependents of the sample's owners.
func (s *sample) mayOwn(r *object.Resource) bool {
	kind := r.GroupKind()
	return kind != s.policy.Resource.GroupKind() && (s.policy.Covers(kind) || cli.IsDataKind(kind))
}

// A setting is an annotation of a CRD. One with no value takes the key away.
type setting struct{ key, value string }

// String is the setting as kubectl annotate takes it.
func (s setting) String() string {
	if s.value == "" {
		return s.key + "-"
	}
	return s.key + "=" + s.value
}

const noRule = "No rule is needed, or none fits: no object of the operator's that lacks a reference " +
	"has an owner's name in its own or in a label."

// explain proposes the settings of one kind.
func (s *sample) explain() *report.Report {
	r, _ := s.suggest()
	s.suggestNeeds(r)
	for _, profile := range s.policy.Profiles {
		r.AddNote("Built in, " + profile.String() + ".")
	}
	return r
}

// explainEach proposes the settings of any number of kinds, each in a section of its own.
func explainEach(state cli.ClusterState, samples []*sample) *report.Report {
	all := state.NewReport(nil, fmt.Sprintf("Settings for %s:", report.Count(len(samples), "CRD")), nil)
	for _, sample := range samples {
		r := sample.explain()
		heading := strings.TrimSuffix(r.Summary, ":")
		section := report.Finding{Reason: report.Setting, Message: heading, Details: r.Findings}
		all.Findings = append(all.Findings, section)
		for _, note := range r.Notes {
			if note != noRule {
				all.AddNote(note)
			}
		}
		for _, step := range r.Next {
			// Steps.Add would not do: each kind's command differs, although its purpose is the same.
			if !slices.Contains(all.Next, step) {
				all.Next = append(all.Next, step)
			}
		}
	}
	return all
}

// suggest proposes the operator and the rule.
func (s *sample) suggest() (*report.Report, []setting) {
	crd := s.policy.Name()
	found := s.operator()
	if len(found.Accounts) == 0 {
		summary := fmt.Sprintf("No settings to suggest for %s: no ServiceAccount has a role of its own to update it, "+
			"or was seen adding a finalizer.", crd)
		return s.NewReport(nil, summary, nil), nil
	}
	operators := setting{v1alpha1.OperatorKey, strings.Join(found.Accounts, ",")}
	best := newRuleFinder(s, operators.value).best()
	ruleSettings, ruleReasons := s.settingsFor(best)
	settings := append([]setting{operators}, ruleSettings...)

	summary := fmt.Sprintf("Settings for %s, from %s:", crd, report.Count(len(s.owners), "owner"))
	shared := slices.Concat(best.doubted, s.unmatched(best))
	r := s.NewReport(nil, summary, slices.Concat(
		[]report.Finding{report.Factf(report.Setting, "%s: %s", operators, found.Evidence)},
		ruleReasons,
		report.Section(report.Matched, "the rule links", best.linked),
		report.Section(report.Shared, "these look shared or somebody else's, and stay", shared),
		report.Section(report.Kept, "these stay too", best.kept),
	))
	if best.score() == 0 {
		r.AddNote(noRule)
	}
	if len(best.adoptable) > 0 {
		r.AddNote("Other programs write under the same field manager's name as the operator, " +
			"so Sexton cannot tell who made the existing objects. Check them before you adopt them. " +
			"New ones are linked as the operator creates them.")
	}

	r.Next.Add("Apply the settings", s.annotateCommand(settings...))
	for _, owner := range s.owners {
		s.AddOptInSteps(&r.Next, owner)
	}
	for _, owner := range s.owners {
		r.Next = append(r.Next, adoptions(owner, best.adoptable[owner])...)
	}
	return r, settings
}

// settingsFor gives the settings that put a rule in force, with the reasons for them.
func (s *sample) settingsFor(best trial) (settings []setting, reasons []report.Finding) {
	if best.score() == 0 {
		return nil, nil
	}
	settings = append(settings, best.rule)
	reasons = append(reasons, report.Factf(report.Setting,
		"%s=%s: it ties the most of the operator's objects to their owners", best.rule.key, best.rule.value))
	if warning, unsafe := s.policy.RuleWarning(); unsafe {
		reasons = append(reasons,
			report.Factf(report.SettingsWarning, "before you apply this rule, mind that %s", warning))
	}
	for _, other := range []string{v1alpha1.OwnerLabelKey, v1alpha1.DependentNamesKey} {
		if _, set := s.policy.Annotations[other]; set && other != best.rule.key {
			settings = append(settings, setting{key: other})
		}
	}
	if !s.operatorSetsReferences() {
		noReferences := setting{v1alpha1.InjectOwnerReferencesKey, "false"}
		settings = append(settings, noReferences)
		reasons = append(reasons, report.Factf(report.Setting,
			"%s: the operator sets no references, and may replace an object that has one", noReferences))
	}
	return settings, reasons
}

func (s *sample) annotateCommand(settings ...setting) string {
	args := []string{"annotate", "--overwrite", "crd", s.policy.Name()}
	for _, setting := range settings {
		args = append(args, setting.String())
	}
	return object.Kubectl(args...)
}

// adoptions are the commands that give objects to an owner, one for each namespace.
func adoptions(owner *object.Meta, objects []*object.Meta) (steps []report.Step) {
	byNamespace := map[string][]string{}
	for _, m := range objects {
		byNamespace[m.Namespace] = append(byNamespace[m.Namespace], m.Resource.String()+"/"+m.Name)
	}
	for _, namespace := range slices.Sorted(maps.Keys(byNamespace)) {
		names := slices.Sorted(slices.Values(byNamespace[namespace]))
		args := []string{"annotate", "--overwrite"}
		if namespace != "" {
			args = append(args, "-n", namespace)
		}
		args = append(args, names...)
		args = append(args, v1alpha1.OwnerKey+"="+owner.Key().String())
		steps = append(steps, report.Step{
			Purpose: fmt.Sprintf("Adopt %s for %s", report.Count(len(names), "object"), owner),
			Command: object.Kubectl(args...),
		})
	}
	return steps
}

func (s *sample) operatorSetsReferences() bool {
	toOwner := func(ref metav1.OwnerReference) bool { return ref.Kind == s.policy.Resource.Kind }
	return slices.ContainsFunc(s.neighbours, func(m *object.Meta) bool {
		return slices.ContainsFunc(m.References, toOwner)
	})
}

// unmatched lists the operator's objects that nothing ties to an owner.
func (s *sample) unmatched(best trial) (findings []report.Finding) {
	managers := s.operatorManagers()
	isOperator := func(manager object.Manager) bool { return managers.Has(manager.Name) }
	for _, m := range s.neighbours {
		if len(m.References) == 0 && !best.matched[m] && slices.ContainsFunc(m.Managers, isOperator) {
			findings = append(findings,
				report.About(m, report.Shared, "the operator wrote it, but nothing ties it to one owner"))
		}
	}
	return findings
}

// suggestNeeds adds to a report the spec fields that name a Secret or a ConfigMap beside their owner.
func (s *sample) suggestNeeds(r *report.Report) {
	exists := map[object.Key]bool{}
	for _, m := range s.neighbours {
		exists[m.Key()] = true
	}
	ownersWith := map[string]int{}
	for _, field := range s.specStrings {
		for _, resource := range config.BuiltInNeeds {
			named := object.Key{Kind: resource.GroupKind(), Namespace: field.namespace, Name: field.value}
			need := config.Need{Resource: resource.Plural, Path: field.path}
			if exists[named] && need.Valid() && !slices.Contains(s.policy.Needs, need) {
				ownersWith[need.String()]++
			}
		}
	}
	if len(ownersWith) == 0 {
		return
	}
	var entries []string
	for _, need := range s.policy.Needs {
		entries = append(entries, need.String())
	}
	for _, entry := range slices.Sorted(maps.Keys(ownersWith)) {
		entries = append(entries, entry)
		r.Findings = append(r.Findings, report.Factf(report.Setting,
			"%s with %s: for %s, that field names one that exists. Leave it out if the clean-up does not read it",
			v1alpha1.NeedsKey, entry, report.Count(ownersWith[entry], "owner")))
	}
	needs := setting{v1alpha1.NeedsKey, strings.Join(entries, ",")}
	r.Next.Add("Keep what the clean-up reads until it has run", s.annotateCommand(needs))
}

// toChartValues gives the suggestions as values, with the kinds' warnings. What all the kinds of a group have in
// common goes under the group's wildcard, unless group is empty.
func toChartValues(samples []*sample, group string) (values cli.ChartValues, warnings []string) {
	values.Kinds = map[string]map[string]string{}
	var common map[string]string
	for i, sample := range samples {
		r, suggested := sample.suggest()
		for _, f := range r.Findings {
			if f.Reason == report.SettingsWarning {
				warnings = append(warnings, sample.policy.Name()+": "+f.Message)
			}
		}
		settings := kindValues(sample.policy, suggested)
		values.Kinds[sample.policy.Name()] = settings
		if i == 0 {
			common = maps.Clone(settings)
		}
		maps.DeleteFunc(common, func(key, value string) bool { return value == "" || settings[key] != value })
	}
	if group == "" || len(common) == 0 {
		return values, warnings
	}
	for name, settings := range values.Kinds {
		maps.DeleteFunc(settings, func(key, _ string) bool { return common[key] != "" })
		if len(settings) == 0 {
			delete(values.Kinds, name)
		}
	}
	values.Kinds["*."+group] = common
	return values, warnings
}

// kindValues gives the settings of one kind as the chart takes them. A kind that has no mode gets audit.
func kindValues(p *config.Policy, suggested []setting) map[string]string {
	values := map[string]string{}
	for _, s := range suggested {
		values[strings.TrimPrefix(s.key, v1alpha1.Prefix)] = s.value
	}
	switch {
	case p.Annotations[v1alpha1.ModeKey] != "": // Values win over an annotation, and must not hide its mode.
	case p.OptIn == v1alpha1.ModeEnforce:
		values["mode"] = string(v1alpha1.ModeEnforce)
	default:
		values["mode"] = string(v1alpha1.ModeAudit)
	}
	return values
}
