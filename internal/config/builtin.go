package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// An unowned object is one of a built-in kind that carries an operator's finalizer. It is
// planned like an owner, under a policy derived from those that claim the finalizer.

// operatorKeys are the settings of an entry under operators, which has no kind for the others to apply to.
var operatorKeys = []string{
	v1alpha1.ModeKey, v1alpha1.OperatorKey, v1alpha1.OperatorFinalizersKey, v1alpha1.ReleaseAfterGoneKey,
	v1alpha1.ReleaseFinalizersKey, v1alpha1.ProtectFinalizersKey, v1alpha1.AllowFinalizersKey,
}

// parseOperators reads the section of the configuration file for operators that have no CRD.
func parseOperators(node *yaml.Node) (map[string]layer, error) {
	operators := map[string]layer{}
	return operators, eachEntry(node, func(key *yaml.Node, name string, value *yaml.Node) error {
		if !object.ValidName(name) {
			return errorAt(key, "%s is not a name for an operator: use letters, digits, dashes and dots", quote(key.Value))
		}
		values, err := parseSection(value, name)
		if err != nil {
			return err
		}
		for _, setting := range slices.Sorted(maps.Keys(values)) {
			if !slices.Contains(operatorKeys, setting) {
				return errorAt(key, "%s: %s is a setting of kinds, and an operator takes only %s", name, setting, strings.Join(operatorKeys, ", "))
			}
		}
		var settings Settings
		if settings.apply(values); len(settings.Operators) == 0 || len(settings.OperatorFinalizers) == 0 {
			return errorAt(key, "%s: an operator needs both %s and %s", name, v1alpha1.OperatorKey, v1alpha1.OperatorFinalizersKey)
		}
		operators[name] = values
		return nil
	})
}

// parseOperatorFinalizer refuses a pattern that would take every other controller's finalizer for this operator's.
func parseOperatorFinalizer(text string) (Glob, error) {
	if strings.Trim(text, "*./-_") == "" {
		return "", fmt.Errorf("%s names no operator's finalizer: give at least its domain, as in example.com/*", quote(text))
	}
	return parseFinalizerGlob(text)
}

func (p *Policy) checkOperatorFinalizers() {
	if len(p.OperatorFinalizers) > 0 && len(p.Operators) == 0 {
		p.warn("%s releases nothing until %s names the operator's ServiceAccount", v1alpha1.OperatorFinalizersKey, v1alpha1.OperatorKey)
	}
}

// kindless is the policy that the defaults and some further settings make.
func (o Options) kindless(values layer) *Policy {
	p := &Policy{Settings: defaultSettings()}
	p.apply(flatten([]layer{o.File.defaults, values})) // The file was checked when it was read.
	p.Mode = min(modeOf(p.OptIn), o.cap())
	return p
}

// findClaimants lists the kinds and the declared operators that are opted in and have operator-finalizers.
func (s *Set) findClaimants() (claimants []*Policy) {
	for _, name := range slices.Sorted(maps.Keys(s.options.File.operators)) {
		declared := flatten([]layer{{v1alpha1.ModeKey: string(v1alpha1.ModeEnforce)}, s.options.File.operators[name]})
		claimants = append(claimants, s.options.kindless(declared))
	}
	return slices.DeleteFunc(append(claimants, s.all...), func(p *Policy) bool { return p.Mode == Off || len(p.OperatorFinalizers) == 0 })
}

// HasFinalizerOwners reports whether any operator-finalizers is in force.
func (s *Set) HasFinalizerOwners() bool { return len(s.claimants) > 0 }

// IsOperatorFinalizer reports whether some operator-finalizers names a finalizer.
func (s *Set) IsOperatorFinalizer(finalizer string) bool {
	return slices.ContainsFunc(s.claimants, func(p *Policy) bool { return p.claims(finalizer) })
}

func (p *Policy) claims(finalizer string) bool {
	return matchAny(p.OperatorFinalizers, finalizer) && !KubernetesFinalizer(finalizer) && !strings.HasPrefix(finalizer, v1alpha1.Prefix)
}

// Searched lists the resources that are watched for the finalizers of declared operators.
func (s *Set) Searched() []*object.Resource {
	if !s.HasFinalizerOwners() {
		return nil
	}
	return watchedByDefault
}

// Terminating lists the namespaces that are opted in and being deleted.
func (s *Set) Terminating() []string {
	return slices.DeleteFunc(s.AllTerminating(), func(name string) bool { return s.Namespace(name).Mode == Off })
}

// AllTerminating lists those that are not opted in too.
func (s *Set) AllTerminating() (names []string) {
	for name, namespace := range s.namespaces {
		if !namespace.Deleted.IsZero() && !namespace.Gone {
			names = append(names, name)
		}
	}
	return names
}

// IsBuiltIn reports whether an object is terminating and could be released by itself. A
// custom resource never is: it goes by the settings of its own kind.
func (s *Set) IsBuiltIn(m *object.Meta) bool {
	kind := m.Resource.GroupKind()
	return m.Terminating() && s.Kind(kind) == nil && Collectable(kind) && !slices.Contains(s.Excluded(), m.Namespace) &&
		slices.ContainsFunc(OperatorFinalizers(m), func(name string) bool { return !KubernetesFinalizer(name) })
}

// BuiltInPolicy derives the policy of such an object, which collects nothing and waits only for a Gone operator.
// finalizers are those that it has or had. The most careful of their claimants
// decides, and the object is no less safe than it would be as a dependent of its owners.
func (s *Set) BuiltInPolicy(m *object.Meta, finalizers []string, owners []*object.Meta) *Policy {
	derived := &Policy{Definition: &Definition{CatalogEntry: CatalogEntry{Resource: m.Resource}}, Settings: defaultSettings(), BuiltIn: true}
	derived.InjectFinalizer, derived.CollectDependents, derived.BypassDeadWebhooks = InjectNever, false, false
	derived.ReleaseAfter, derived.ReleaseAfterDown, derived.ReleaseAfterGone = Never, Never, 0

	namespace := s.Namespace(m.Namespace)
	derived.Redact = slices.Clone(s.options.kindless(nil).Redact)
	if key, kept := KeepMark(m); kept {
		derived.Restraint = "it has the keep mark " + key
	}
	var guards []*Policy
	for _, owner := range owners {
		p := s.KindIn(owner.Resource.GroupKind(), owner.Namespace)
		if derived.Restraint = cmp.Or(restraintBy(owner, p), derived.Restraint); p == nil {
			continue
		}
		guards = append(guards, p)
		// It then goes with its owner, and so within the limit.
		if p.ReleaseLimit.Count > 0 && owner.Terminating() && len(OperatorFinalizers(owner)) > 0 {
			derived.ReleaseAfterGone = Never
		}
	}
	for _, name := range finalizers {
		var judges []*Policy
		for _, p := range s.claimants {
			if p.claims(name) {
				judges = append(judges, p.In(namespace))
			}
		}
		if len(judges) == 0 {
			judges = []*Policy{s.options.kindless(nil).In(namespace)}
		} else {
			derived.OperatorFinalizers, derived.FinalizerOwners = append(derived.OperatorFinalizers, Glob(name)), append(derived.FinalizerOwners, judges...)
		}
		derived.guard(name, judges, guards)
	}

	if len(derived.FinalizerOwners) == 0 {
		derived.ReleaseAfterGone = Never
	} else if m.Namespace != "" {
		derived.Mode = Enforce
	}
	for _, p := range slices.Concat(derived.FinalizerOwners, guards) {
		if derived.Redact = append(derived.Redact, p.Redact...); p.Mode > Off {
			derived.Mode, derived.ReleaseAfterGone = min(derived.Mode, p.Mode), max(derived.ReleaseAfterGone, p.ReleaseAfterGone)
			derived.Errors = append(derived.Errors, p.Errors...)
		}
	}
	return derived
}

// restraintBy says how an owner asks that what belongs to it be left alone. Its policy is nil if it is built in.
func restraintBy(owner *object.Meta, p *Policy) string {
	_, paused := PauseMark(owner)
	if p != nil {
		_, paused = p.PauseMark(owner)
	}
	switch {
	case paused:
		return "it belongs to " + owner.String() + ", which is paused"
	case owner.Protected:
		return "it belongs to " + owner.String() + ", which " + v1alpha1.ProtectIfKey + " protects"
	case p != nil && p.Keeps(owner):
		return "it belongs to " + owner.String() + ", for which " + v1alpha1.KeepIfKey + " was not found false"
	}
	return ""
}

// OperatorsOf lists the accounts that are declared for a finalizer. One claimant's do not speak for another's.
func (p *Policy) OperatorsOf(finalizer string) []Account {
	accounts := slices.Clone(p.Operators)
	for _, claimant := range p.FinalizerOwners {
		if claimant.claims(finalizer) {
			accounts = append(accounts, claimant.Operators...)
		}
	}
	return accounts
}

// guard protects a finalizer if any of the policies does, and allows it only if all its judges do.
func (p *Policy) guard(finalizer string, judges, guards []*Policy) {
	for _, other := range slices.Concat(judges, guards) {
		if other.Protection(finalizer) == ProtectedBySetting {
			p.ProtectFinalizers = append(p.ProtectFinalizers, Glob(finalizer))
		}
		if !other.ReleaseFinalizers {
			p.ReleaseFinalizers, p.local = false, other.local
		}
	}
	if !slices.ContainsFunc(judges, func(judge *Policy) bool { return judge.Protection(finalizer) != Unprotected }) {
		p.AllowFinalizers = append(p.AllowFinalizers, Glob(finalizer))
	}
}

// LacksFinalizerOwner reports whether this is the policy of an unowned object, and no operator-finalizers names the finalizer.
func (p *Policy) LacksFinalizerOwner(finalizer string) bool {
	return p.BuiltIn && !slices.Contains(p.OperatorFinalizers, Glob(finalizer))
}

// CRD is the name of the kind's CRD. It is empty for a built-in kind.
func (p *Policy) CRD() string {
	if p.BuiltIn {
		return ""
	}
	return p.Name()
}

// HoldsContent reports whether a record must keep nothing of an object but its name, labels and finalizers.
// Deployment tools copy the content into annotations.
func HoldsContent(resource *object.Resource) bool {
	return resource.Group == "" && (resource.Kind == "Secret" || resource.Kind == "ConfigMap")
}
