package explain

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/report"
)

// SuggestEach is Suggest for any number of kinds, each in a section of its own.
func SuggestEach(background Background, samples []*Sample) *report.Report {
	all := background.report(nil, fmt.Sprintf("Settings for %s:", count(len(samples), "CRD")), nil)
	for _, sample := range samples {
		r := Suggest(sample)
		all.Findings = append(all.Findings, report.Finding{Reason: report.Setting, Message: strings.TrimSuffix(r.Summary, ":"), Details: r.Findings})
		for _, text := range r.Notes {
			if !slices.Contains(all.Notes, text) && text != noRule {
				note(all, text)
			}
		}
		for _, step := range r.Next {
			// Each kind's command differs, although its purpose is the same.
			if !slices.Contains(all.Next, step) {
				all.Next = append(all.Next, step)
			}
		}
	}
	return all
}

// ChartValues are the values of the chart that hold settings.
type ChartValues struct {
	Kinds map[string]map[string]string `json:"kinds"`
}

// Values is the suggestions as chart values, with a kind's warning where it has one. What
// all the kinds of a group have in common goes under its wildcard. A kind that has no mode gets audit.
func Values(samples []*Sample, group string) (values ChartValues, warnings []string) {
	values.Kinds = map[string]map[string]string{}
	var common map[string]string
	for i, sample := range samples {
		r, suggested := sample.suggest()
		settings := map[string]string{}
		for _, s := range suggested {
			settings[strings.TrimPrefix(s.key, v1alpha1.Prefix)] = s.value
		}
		// Values win over an annotation, so they must not hide a mode that one gives.
		if p := sample.Policy; p.Annotations[v1alpha1.ModeKey] == "" {
			settings["mode"] = string(v1alpha1.ModeAudit)
			if p.OptIn == v1alpha1.ModeEnforce {
				settings["mode"] = string(p.OptIn)
			}
		}
		for _, f := range r.Findings {
			if f.Reason == report.SettingsWarning {
				warnings = append(warnings, sample.Policy.Name()+": "+f.Message)
			}
		}
		if values.Kinds[sample.Policy.Name()] = settings; i == 0 {
			common = maps.Clone(settings)
		}
		maps.DeleteFunc(common, func(key, value string) bool { return value == "" || settings[key] != value })
	}
	if group == "" || len(common) == 0 {
		return values, warnings
	}
	for name, settings := range values.Kinds {
		if maps.DeleteFunc(settings, func(key, _ string) bool { return common[key] != "" }); len(settings) == 0 {
			delete(values.Kinds, name)
		}
	}
	values.Kinds["*."+group] = common
	return values, warnings
}
