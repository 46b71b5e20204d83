package config

import (
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"sexton.dev/sexton/api/v1alpha1"
)

// Profile is the settings that a known operator needs.
type Profile struct {
	// Kinds is a CRD's name, or a wildcard.
	Kinds  string
	Reason string
	// RuleNeedsKeepIf is why a rule is unsafe without keep-if, if it is.
	RuleNeedsKeepIf string

	values layer
	// overridden are the keys to which a later layer gives another value.
	overridden []string
}

// String names the profile, what it sets and why.
func (p Profile) String() string {
	var settings []string
	for _, key := range slices.Sorted(maps.Keys(p.values)) {
		setting := strings.TrimPrefix(key, v1alpha1.Prefix) + "=" + p.values[key]
		if slices.Contains(p.overridden, key) {
			setting += " (overridden)"
		}
		settings = append(settings, setting)
	}
	return fmt.Sprintf("the profile for %s sets %s: %s", p.Kinds, strings.Join(settings, ", "), p.Reason)
}

// withOverrides is the profile with the keys marked to which a kind's final values give another value.
func (p Profile) withOverrides(final layer) Profile {
	for key, value := range p.values {
		if !strings.EqualFold(strings.TrimSpace(final[key]), value) {
			p.overridden = append(p.overridden, key)
		}
	}
	return p
}

//go:embed profiles.yaml
var profilesFile []byte

// profiles are the entries of profiles.yaml. A test checks their values, because
// checking them here would build the CEL environment in every process.
var profiles = func() byKinds[Profile] {
	var file struct {
		Kinds map[string]struct {
			Reason          string            `yaml:"reason"`
			RuleNeedsKeepIf string            `yaml:"rule-needs-keep-if"`
			Settings        map[string]string `yaml:",inline"`
		} `yaml:"kinds"`
	}
	if err := yaml.Unmarshal(profilesFile, &file); err != nil {
		panic("profiles.yaml: " + err.Error())
	}
	all := byKinds[Profile]{}
	for kinds, entry := range file.Kinds {
		values := layer{}
		for key, value := range entry.Settings {
			values[v1alpha1.Prefix+key] = value
		}
		all[kinds] = Profile{Kinds: kinds, Reason: entry.Reason, RuleNeedsKeepIf: entry.RuleNeedsKeepIf, values: values}
	}
	return all
}()

// RuleWarning says why a rule is unsafe under the kind's other settings, if it is.
func (p *Policy) RuleWarning() (string, bool) {
	for _, profile := range p.Profiles {
		if profile.RuleNeedsKeepIf != "" && p.KeepIf == nil && p.CollectDependents {
			warning := fmt.Sprintf("%s: set %s to be true of what must stay",
				profile.RuleNeedsKeepIf, v1alpha1.KeepIfKey)
			return warning, true
		}
	}
	return "", false
}

// byKinds holds entries under a CRD's name, or under a wildcard: *.example.com
// stands for every kind whose group is in or under example.com.
type byKinds[T any] map[string]T

const wildcardPrefix = "*."

func validKinds(name string) bool { return validCRDName(strings.TrimPrefix(name, wildcardPrefix)) }

// matching lists the entries that hold for a CRD, the most exact last.
func (b byKinds[T]) matching(crd string) []T {
	var entries []T
	add := func(name string) {
		if entry, found := b[name]; found {
			entries = append(entries, entry)
		}
	}
	for dot := strings.LastIndex(crd, "."); dot >= 0; dot = strings.LastIndex(crd[:dot], ".") {
		add(wildcardPrefix + crd[dot+1:])
	}
	add(crd)
	return entries
}
