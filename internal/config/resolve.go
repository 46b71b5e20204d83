package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"sexton.dev/sexton/api/v1alpha1"
)

// Options are the settings that come with the process.
type Options struct {
	// Mode caps every kind. Empty means no cap.
	Mode v1alpha1.Mode
	// Namespace is Sexton's own.
	Namespace string
	// Workers replaces DefaultWorkers unless it is zero.
	Workers int
	File    File
	// Environment has the WORKER_ variables.
	Environment map[string]string
}

// InstallationName is the name that the chart and the kustomization give to Sexton's Deployment, ServiceAccount,
// ClusterRole and webhook configurations.
const InstallationName = "sexton"

// WorkersPrefix begins the environment variable that sets a kind's workers.
const WorkersPrefix = "WORKER_"

func (o Options) maxMode() Mode {
	if o.Mode == "" {
		return Enforce
	}
	return modeOf(o.Mode)
}

// A layer is the settings from one source, as text, by key with its prefix.
type layer map[string]string

// layersOf lists the sources of a kind's settings. A later layer wins key by key, even with an empty value.
func layersOf(definition *Definition, file File) []layer {
	layers := []layer{file.defaults}
	for _, profile := range profiles.matching(definition.Name()) {
		layers = append(layers, profile.values)
	}
	layers = append(layers, definition.Annotations)
	return append(layers, file.kinds.matching(definition.Name())...)
}

func flatten(layers []layer) layer {
	values := layer{}
	for _, l := range layers {
		maps.Copy(values, l)
	}
	return values
}

// resolve lays a kind's layers over the built-in defaults, and the environment over those.
func resolve(definition *Definition, options Options, catalog Catalog) *Policy {
	p := &Policy{Definition: definition, Settings: defaultSettings()}
	if options.Workers > 0 {
		p.Workers = options.Workers
	}
	values := flatten(layersOf(definition, options.File))
	for _, profile := range profiles.matching(definition.Name()) {
		p.Profiles = append(p.Profiles, profile.withOverrides(values))
	}
	p.noteIgnored(values)
	delete(values, v1alpha1.PausedKey)
	p.Errors = p.apply(values)
	p.dropSextonsAccount(options.Namespace)
	p.resolveExtras(catalog)
	p.resolveNeeds(catalog)
	p.resolveWorkers(options.Environment)
	p.checkRule()
	p.checkAllowedFinalizers()
	p.checkOperatorFinalizers()

	p.Mode = modeOf(p.OptIn)
	if mode, set := values[v1alpha1.ModeKey]; set {
		if _, err := ParseMode(mode); err != nil {
			p.Mode = Misconfigured
		}
	}
	if len(p.Errors) > 0 {
		p.Mode = min(p.Mode, Misconfigured)
	}
	p.Mode = min(p.Mode, options.maxMode())
	if !Collectable(definition.Resource.GroupKind()) {
		p.Mode = Off
	}
	return p
}

// noteIgnored warns of each setting on the CRD that is not among the values in force.
func (p *Policy) noteIgnored(values layer) {
	for _, key := range p.SettingLabels {
		// A tool may copy an annotation into a label.
		if _, annotated := p.Annotations[key]; !annotated {
			p.Ignored = append(p.Ignored, "the label "+key+" does nothing on a CRD: make it an annotation")
		}
	}
	for _, key := range slices.Sorted(maps.Keys(p.Annotations)) {
		if values[key] != p.Annotations[key] {
			const overridden = "the annotation %s does nothing: kinds, in the chart's values or --config, sets it to %s"
			p.Ignored = append(p.Ignored, fmt.Sprintf(overridden, key, quote(values[key])))
		}
	}
	p.Warnings = append(p.Warnings, p.Ignored...)
}

// dropSextonsAccount keeps Sexton from being its own kind's operator, which would then always be Running.
func (p *Policy) dropSextonsAccount(home string) {
	own := Account{Namespace: home, Name: InstallationName}
	if slices.Contains(p.Operators, own) {
		p.Operators = slices.DeleteFunc(p.Operators, func(account Account) bool { return account == own })
		p.warn("%s: ServiceAccount %s is Sexton's own, so it does not count", v1alpha1.OperatorKey, own)
	}
}

func (p *Policy) checkRule() {
	if p.OwnerLabel == "" && len(p.DependentNames) == 0 {
		return
	}
	if len(p.Operators) == 0 {
		p.warn("the rule links nothing until %s names the ServiceAccount that creates the dependents",
			v1alpha1.OperatorKey)
	}
	if warning, unsafe := p.RuleWarning(); unsafe {
		p.warn("%s", warning)
	}
}

func (p *Policy) resolveExtras(catalog Catalog) {
	const key = v1alpha1.ExtraDependentsKey
	for _, name := range p.ExtraDependents {
		resource, found := catalog.Find(name)
		switch {
		case found && Collectable(resource.GroupKind()):
			p.extras = append(p.extras, resource)
		case found:
			p.Errors = append(p.Errors, fmt.Errorf("%s: %s are never collected", key, resource))
		case p.Deleted.IsZero():
			p.Errors = append(p.Errors, fmt.Errorf("%s: the cluster has no resource %s", key, quote(name)))
		default:
			// An operator's CRDs are deleted together, and that is not opting out.
			p.warn("%s: the cluster has no resource %s", key, quote(name))
		}
	}
}

func (p *Policy) resolveWorkers(environment map[string]string) {
	name := WorkersPrefix + strings.ToUpper(p.Resource.Kind+"_"+strings.ReplaceAll(p.Resource.Group, ".", "_"))
	value, set := environment[name]
	if !set { // Shells cannot set a variable with a dash in its name.
		name = strings.ReplaceAll(name, "-", "_")
		value, set = environment[name]
	}
	if !set {
		return
	}
	if workers, err := ParseWorkers(value); err != nil {
		p.warn("%s: %v; using %d workers", name, err, p.Workers)
	} else {
		p.Workers = workers
	}
}

func (p *Policy) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

func (p *Policy) checkOperatorFinalizers() {
	if len(p.OperatorFinalizers) > 0 && len(p.Operators) == 0 {
		p.warn("%s releases nothing until %s names the operator's ServiceAccount",
			v1alpha1.OperatorFinalizersKey, v1alpha1.OperatorKey)
	}
}
