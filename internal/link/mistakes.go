package link

import (
	"slices"

	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

// Mistake puts into words what is wrong with the keys of an owner or a dependent. It is empty if nothing
// is, or if the key was copied from the object's owner, which is then the one to fix. find looks up owners.
func Mistake(m *object.Meta, policies *policy.Set, find func(Lookups, *policy.Set) Owners) string {
	mistake, found := policy.MistakeOn(m)
	consequence := "; until this is fixed, Sexton does not link or collect the object"
	if p := policies.Kind(m.Resource.GroupKind()); p != nil && p.Mode > policy.Off {
		mistake, found = p.MistakeOn(m)
		consequence = "; until this is fixed, the owner counts as paused"
	}
	if !found || policies.Namespace(m.Namespace).Mode == policy.Off {
		return ""
	}
	owners := find(Lookups{Claims: Claims(m, policies), Links: Of(m), References: m.References}, policies)
	if slices.ContainsFunc(owners, func(owner Owner) bool { return owner.UID != m.UID && !owner.Gone && mistake.On(owner.Meta) }) {
		return ""
	}
	return mistake.String() + consequence
}
