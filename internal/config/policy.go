package config

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// Mode is how far Sexton may go. Of several, the smallest applies.
type Mode int

const (
	// Off does nothing, and takes back what Sexton put on objects.
	Off Mode = iota
	// Audit takes back too, and records what Sexton would do.
	Audit
	// Misconfigured is Audit forced by a bad setting: what is in place stays there.
	Misconfigured
	// Enforce links, collects and releases.
	Enforce
)

// Shown is the mode as records and metrics show it.
func (s Mode) Shown() v1alpha1.Mode {
	return [...]v1alpha1.Mode{v1alpha1.ModeOff, v1alpha1.ModeAudit, v1alpha1.ModeAudit, v1alpha1.ModeEnforce}[s]
}

func modeOf(mode v1alpha1.Mode) Mode {
	switch mode {
	case v1alpha1.ModeEnforce:
		return Enforce
	case v1alpha1.ModeAudit:
		return Audit
	default:
		return Off
	}
}

// Policy is everything that holds for one kind.
type Policy struct {
	*Definition
	Settings
	// Mode takes in the kind's mode, its Errors and the --mode flag.
	Mode Mode
	// Errors are bad keys and values. Warnings are settings that work, but hardly as meant.
	Errors   []error
	Warnings []string
	// Profiles are those that hold for the kind, the most exact last.
	Profiles []Profile
	// BuiltIn is true for the policy of an unowned object, which has that of its Claimants to go by.
	BuiltIn         bool
	FinalizerOwners []*Policy
	// Restraint says which keep or pause request, of the object's own or of an owner's, holds an unowned object.
	Restraint string

	// children are the kinds whose owned-by names this one; extras come from extra-dependents.
	children, extras []*object.Resource
	// group has the custom resources of its API group, itself included.
	group []*object.Resource
	// ruled is true if the rule of an opted-in kind may link objects of this one.
	ruled bool
	// local are the settings that a namespace gave.
	local layer
	needs []need
}

// Dependents lists the resources in which the kind's dependents are looked for.
func (p *Policy) Dependents() []*object.Resource {
	if !p.CollectDependents {
		return nil
	}
	resources := slices.Concat(watchedByDefault, p.group)
	for _, r := range slices.Concat(p.children, p.extras) {
		if !holds(resources, r.GroupKind()) {
			resources = append(resources, r)
		}
	}
	return resources
}

// FollowsReferences reports whether a reference to an owner makes an object of a kind its dependent.
// Operators work through child kinds that nobody opts in, so that holds in all of the owner's API group.
func (p *Policy) FollowsReferences(kind schema.GroupKind) bool {
	return p.Covers(kind) || p.CollectDependents && kind.Group == p.Resource.Group && len(p.group) > 0
}

// Covers reports whether objects of a kind can be this kind's dependents by any evidence.
func (p *Policy) Covers(kind schema.GroupKind) bool {
	return p.CollectDependents && (holds(watchedByDefault, kind) || holds(p.children, kind) || holds(p.extras, kind))
}

// Names reports whether a setting names a kind of dependent, which is then no mere default.
func (p *Policy) Names(kind schema.GroupKind) bool {
	return p.CollectDependents && (holds(p.children, kind) || holds(p.extras, kind))
}

// HasRule reports whether owner-label or dependent-names is set and can apply.
func (p *Policy) HasRule() bool {
	return (p.OwnerLabel != "" || len(p.DependentNames) > 0) && len(p.Operators) > 0
}

// RuleCovers reports whether the rule applies to objects of a kind. A Secret is
// often the only key to a claim's data, so each needs naming, as claims always do.
func (p *Policy) RuleCovers(kind schema.GroupKind) bool {
	return p.HasRule() && p.Covers(kind) && (kind != secretKind || holds(p.extras, kind))
}

// Creators are the users whose new objects of a kind the rule links.
func (p *Policy) Creators(kind schema.GroupKind) []string {
	var users []string
	for _, operator := range p.Operators {
		users = append(users, operator.Username())
	}
	if kind == claimKind {
		users = append(users, claimCreators...)
	}
	return users
}

// CreatesForOperator reports whether a field manager makes objects of a kind on an operator's behalf.
func CreatesForOperator(manager string, kind schema.GroupKind) bool {
	return kind == claimKind && manager == claimManager
}

// Collectable reports whether Sexton may ever delete objects of a kind.
func Collectable(kind schema.GroupKind) bool { return !slices.Contains(neverCollected, kind) }

// Paths lists the fields that the kind's owned-by and needs name.
func (p *Policy) Paths() []string {
	var paths []string
	for _, entry := range p.OwnedBy {
		paths = append(paths, entry.Path)
	}
	for _, n := range p.needs {
		if n.Path != "" {
			paths = append(paths, n.Path)
		}
	}
	return paths
}

func holds(resources []*object.Resource, kind schema.GroupKind) bool {
	return slices.ContainsFunc(resources, func(r *object.Resource) bool {
		return r.Kind == kind.Kind && r.Group == kind.Group
	})
}

// Problems puts the Errors into words, each with its consequence.
func (p *Policy) Problems() []string {
	consequence := "the kind only audits until this is fixed"
	if p.Mode == Off {
		consequence = "the kind is not opted in"
	}
	const most = 10
	var problems []string
	for _, err := range p.Errors[:min(len(p.Errors), most)] {
		problems = append(problems, err.Error()+"; "+consequence)
	}
	return problems
}
