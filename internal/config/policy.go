package config

import (
	"fmt"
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
	// Audit takes back what Sexton put on objects too, and records what Sexton would do.
	Audit
	// Misconfigured is Audit forced by a bad setting: what is in place stays there.
	Misconfigured
	// Enforce links, collects and releases.
	Enforce
)

// Shown is the mode as records and metrics show it.
func (m Mode) Shown() v1alpha1.Mode {
	return [...]v1alpha1.Mode{
		Off:           v1alpha1.ModeOff,
		Audit:         v1alpha1.ModeAudit,
		Misconfigured: v1alpha1.ModeAudit,
		Enforce:       v1alpha1.ModeEnforce,
	}[m]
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
	// Mode is the mode that was asked for, lowered by any Errors and by the --mode flag.
	Mode Mode
	// Pause is the widest that holds for all the kind's owners.
	Pause Pause
	// Errors are bad keys and values.
	Errors []error
	// Warnings are settings that work, but hardly as meant.
	Warnings []string
	// Ignored are those of the Warnings that tell of a setting on the CRD which has no effect.
	Ignored []string
	// Profiles are those that hold for the kind, the most exact last.
	Profiles []Profile

	// BuiltIn is true for the policy of one object of a built-in kind, which Set.BuiltInPolicy makes.
	BuiltIn bool
	// FinalizerOwners are the policies whose operator-finalizers names a finalizer of the built-in object.
	FinalizerOwners []*Policy
	// HoldReason says which keep or pause request, the built-in object's own or an owner's, holds the object.
	HoldReason string

	// children are the kinds whose owned-by names this one.
	children []*object.Resource
	// extras are the resources that extra-dependents names.
	extras []*object.Resource
	// group has the custom resources of the kind's API group, its own included.
	group []*object.Resource
	// linkedByRule is true if the rule of an opted-in kind may link objects of this one.
	linkedByRule bool
	// fromNamespace are the settings that a namespace gave.
	fromNamespace layer
	needs         []resolvedNeed
}

// Dependents lists the resources in which the kind's dependents are looked for.
func (p *Policy) Dependents() []*object.Resource {
	if !p.CollectDependents {
		return nil
	}
	resources := slices.Concat(watchedByDefault, p.group)
	for _, r := range slices.Concat(p.children, p.extras) {
		if !hasKind(resources, r.GroupKind()) {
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
	return p.CollectDependents && hasKind(watchedByDefault, kind) || p.Names(kind)
}

// Names reports whether owned-by or extra-dependents names a kind of dependent, rather than the defaults alone.
func (p *Policy) Names(kind schema.GroupKind) bool {
	return p.CollectDependents && (hasKind(p.children, kind) || hasKind(p.extras, kind))
}

// HasRule reports whether owner-label or dependent-names is set and can apply.
func (p *Policy) HasRule() bool {
	return (p.OwnerLabel != "" || len(p.DependentNames) > 0) && len(p.Operators) > 0
}

// RuleCovers reports whether the rule applies to objects of a kind. A Secret is
// often the only key to a PVC's data, so extra-dependents must name Secrets, as it must always name PVCs.
func (p *Policy) RuleCovers(kind schema.GroupKind) bool {
	return p.HasRule() && p.Covers(kind) && (kind != secretKind || hasKind(p.extras, kind))
}

// Creators are the users whose new objects of a kind the rule links.
func (p *Policy) Creators(kind schema.GroupKind) []string {
	var users []string
	for _, operator := range p.Operators {
		users = append(users, operator.Username())
	}
	if kind == pvcKind {
		users = append(users, pvcCreators...)
	}
	return users
}

// Paths lists the fields that the kind's owned-by names.
func (p *Policy) Paths() []string {
	var paths []string
	for _, entry := range p.OwnedBy {
		paths = append(paths, entry.Path)
	}
	return paths
}

// Problems puts the Errors into words, each with its consequence.
func (p *Policy) Problems() []string {
	consequence := "the kind only audits until this is fixed"
	if p.Mode == Off {
		consequence = "the kind is not opted in"
	}
	const maxProblems = 10
	var problems []string
	for _, err := range p.Errors[:min(len(p.Errors), maxProblems)] {
		problems = append(problems, err.Error()+"; "+consequence)
	}
	return problems
}

// OrdersTeardown reports whether a deleted namespace should wait for the clean-ups of the kind's owners.
func (p *Policy) OrdersTeardown() bool { return p.OrderTeardown && !p.Gone }

// Fingerprint differs between two policies of a kind if they treat it differently.
func (p *Policy) Fingerprint() string {
	return fmt.Sprintln(
		p.UID, p.Resource.GVR(), p.Served, p.Deleted.IsZero(), p.Gone,
		p.Mode, p.Pause, p.Settings, len(p.Errors), p.children, p.extras,
	)
}
