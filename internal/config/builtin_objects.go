package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// policyWithoutKind is the policy that the configuration file's defaults and some further settings make.
func (o Options) policyWithoutKind(values layer) *Policy {
	p := &Policy{Settings: defaultSettings()}
	p.apply(flatten([]layer{o.File.defaults, values})) // The file was checked when it was read.
	p.dropSextonsAccount(o.Namespace)
	p.Mode = min(modeOf(p.OptIn), o.maxMode())
	return p
}

// findFinalizerOwners lists the kinds and the declared operators that are opted in and have operator-finalizers.
// That setting makes each of them the owner of the finalizers that it matches, on any built-in object.
func (s *Set) findFinalizerOwners() []*Policy {
	var candidates []*Policy
	operators := s.options.File.operators
	enforce := layer{v1alpha1.ModeKey: string(v1alpha1.ModeEnforce)}
	for _, name := range slices.Sorted(maps.Keys(operators)) {
		values := flatten([]layer{enforce, operators[name]})
		candidates = append(candidates, s.options.policyWithoutKind(values))
	}
	candidates = append(candidates, s.all...)
	return slices.DeleteFunc(candidates, func(p *Policy) bool {
		return p.Mode == Off || len(p.OperatorFinalizers) == 0
	})
}

// HasFinalizerOwners reports whether any operator-finalizers is in force.
func (s *Set) HasFinalizerOwners() bool { return len(s.finalizerOwners) > 0 }

// HasOperatorsWithoutKind reports whether the configuration file has any entry under operators.
func (s *Set) HasOperatorsWithoutKind() bool { return len(s.options.File.operators) > 0 }

// IsOperatorFinalizer reports whether some operator-finalizers names a finalizer.
func (s *Set) IsOperatorFinalizer(finalizer string) bool {
	return slices.ContainsFunc(s.finalizerOwners, func(p *Policy) bool { return p.ownsFinalizer(finalizer) })
}

func (p *Policy) ownsFinalizer(finalizer string) bool {
	if KubernetesFinalizer(finalizer) || strings.HasPrefix(finalizer, v1alpha1.Prefix) {
		return false
	}
	return matchAny(p.OperatorFinalizers, finalizer)
}

// BuiltInResources lists the resources that are watched for the finalizers of declared operators.
func (s *Set) BuiltInResources() []*object.Resource {
	if !s.HasFinalizerOwners() {
		return nil
	}
	return watchedByDefault
}

// IsBuiltIn reports whether an object is of a built-in kind, is terminating, and has a finalizer that an
// operator may have added. A custom resource never counts: it goes by the settings of its own kind.
func (s *Set) IsBuiltIn(m *object.Meta) bool {
	kind := m.Resource.GroupKind()
	if !m.Terminating() || s.Kind(kind) != nil || !Collectable(kind) || slices.Contains(s.Excluded(), m.Namespace) {
		return false
	}
	return slices.ContainsFunc(OperatorFinalizers(m), func(name string) bool { return !KubernetesFinalizer(name) })
}

// BuiltInPolicy is the policy under which a built-in object is deleted, as an owner is under its kind's.
// finalizers are those that the object has or had. The most careful of their finalizer owners
// decides, and the object is no less safe than it would be as a dependent of its owners.
func (s *Set) BuiltInPolicy(m *object.Meta, finalizers []string, owners []*object.Meta) *Policy {
	p := newBuiltInPolicy(m.Resource)
	defaults := s.options.policyWithoutKind(nil)
	p.Redact = slices.Clone(defaults.Redact)
	if key, kept := KeepMark(m); kept {
		p.HoldReason = "it has the keep mark " + key
	}

	var ownerKinds []*Policy
	for _, owner := range owners {
		kind := s.KindIn(owner.Resource.GroupKind(), owner.Namespace)
		p.HoldReason = cmp.Or(restraintBy(owner, kind), p.HoldReason)
		if kind == nil {
			continue
		}
		ownerKinds = append(ownerKinds, kind)
		if kind.ReleaseLimit.Count > 0 && owner.Terminating() && len(OperatorFinalizers(owner)) > 0 {
			p.ReleaseAfterGone = Never // The object is released with its owner, and so within release-limit.
		}
	}

	namespace := s.Namespace(m.Namespace)
	p.Pause = max(s.pauseOf(p.Definition), defaults.In(namespace).Pause)
	for _, name := range finalizers {
		finalizerOwners := s.ownersOfFinalizer(name, namespace)
		if len(finalizerOwners) == 0 {
			p.inheritProtection(name, []*Policy{defaults.In(namespace)}, ownerKinds)
			continue
		}
		p.OperatorFinalizers = append(p.OperatorFinalizers, Glob(name))
		p.FinalizerOwners = append(p.FinalizerOwners, finalizerOwners...)
		p.inheritProtection(name, finalizerOwners, ownerKinds)
	}

	if len(p.FinalizerOwners) == 0 {
		p.ReleaseAfterGone = Never
	} else if m.Namespace != "" {
		p.Mode = Enforce
	}
	for _, other := range slices.Concat(p.FinalizerOwners, ownerKinds) {
		p.inheritLimits(other)
	}
	return p
}

// newBuiltInPolicy is a policy that collects nothing, and releases only for an operator that is Gone.
func newBuiltInPolicy(resource *object.Resource) *Policy {
	settings := defaultSettings()
	settings.InjectFinalizer = InjectNever
	settings.CollectDependents = false
	settings.BypassDeadWebhooks = false
	settings.ReleaseAfter = Never
	settings.ReleaseAfterDown = Never
	settings.ReleaseAfterGone = 0 // inheritLimits raises it.
	return &Policy{
		Definition: &Definition{CatalogEntry: CatalogEntry{Resource: resource}},
		Settings:   settings,
		BuiltIn:    true,
	}
}

// ownersOfFinalizer lists the policies whose operator-finalizers names a finalizer, as they hold in a namespace.
func (s *Set) ownersOfFinalizer(finalizer string, namespace Namespace) []*Policy {
	var owners []*Policy
	for _, p := range s.finalizerOwners {
		if p.ownsFinalizer(finalizer) {
			owners = append(owners, p.In(namespace))
		}
	}
	return owners
}

// inheritLimits makes a built-in object's policy at least as careful as another policy.
func (p *Policy) inheritLimits(other *Policy) {
	p.Redact = append(p.Redact, other.Redact...)
	if other.Mode == Off {
		return
	}
	p.Mode = min(p.Mode, other.Mode)
	if other.Pause == KindPaused {
		p.HoldReason = cmp.Or(p.HoldReason, other.Name()+" is paused")
	}
	p.ReleaseAfterGone = max(p.ReleaseAfterGone, other.ReleaseAfterGone)
	p.Errors = append(p.Errors, other.Errors...)
}

// restraintBy says how an owner asks that what belongs to it be left alone. p is nil for an owner of a built-in kind.
func restraintBy(owner *object.Meta, p *Policy) string {
	_, paused := PauseMark(owner)
	if p != nil {
		_, paused = p.PauseMark(owner)
	}
	switch {
	case paused:
		return PausedOwnerReason(owner)
	case owner.Protected:
		return "it belongs to " + owner.String() + ", which " + v1alpha1.ProtectIfKey + " protects"
	case p != nil && p.Keeps(owner):
		return "it belongs to " + owner.String() + ", for which " + v1alpha1.KeepIfKey + " was not found false"
	}
	return ""
}

// PausedOwnerReason is the HoldReason of an object whose owner is paused.
func PausedOwnerReason(owner *object.Meta) string {
	return "it belongs to " + owner.String() + ", which is paused"
}

// OperatorsOf lists the accounts that are declared for a finalizer. The accounts of one finalizer owner do not
// count for another's finalizers.
func (p *Policy) OperatorsOf(finalizer string) []Account {
	accounts := slices.Clone(p.Operators)
	for _, owner := range p.FinalizerOwners {
		if owner.ownsFinalizer(finalizer) {
			accounts = append(accounts, owner.Operators...)
		}
	}
	return accounts
}

// inheritProtection protects a finalizer if any of the policies does, and allows it only if all of finalizerOwners do.
func (p *Policy) inheritProtection(finalizer string, finalizerOwners, ownerKinds []*Policy) {
	for _, other := range slices.Concat(finalizerOwners, ownerKinds) {
		if other.Protection(finalizer) == ProtectedBySetting {
			p.ProtectFinalizers = append(p.ProtectFinalizers, Glob(finalizer))
		}
		if !other.ReleaseFinalizers {
			p.ReleaseFinalizers = false
			p.fromNamespace = other.fromNamespace
		}
	}
	protects := func(owner *Policy) bool { return owner.Protection(finalizer) != Unprotected }
	if !slices.ContainsFunc(finalizerOwners, protects) {
		p.AllowFinalizers = append(p.AllowFinalizers, Glob(finalizer))
	}
}

// LacksFinalizerOwner reports whether this is the policy of a built-in object, and no operator-finalizers names
// the finalizer.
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
