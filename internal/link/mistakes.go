package link

import (
	"slices"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// DescribeUnknownKey puts into words what is wrong with the keys of an owner or a dependent. It is empty if nothing
// is, or if the key was copied from the object's owner, which is then the one to fix. find looks up owners.
func DescribeUnknownKey(m *object.Meta, policies *config.Set, find func(Lookups, *config.Set) Owners) string {
	mistake, found := config.UnknownKeyOn(m)
	consequence := "; until this is fixed, Sexton does not link or collect the object"
	if p := policies.Kind(m.Resource.GroupKind()); p != nil && p.Mode > config.Off {
		mistake, found = p.UnknownKeyOn(m)
		consequence = "; until this is fixed, the owner counts as paused"
	}
	if !found || policies.Namespace(m.Namespace).Mode == config.Off {
		return ""
	}
	owners := find(Lookups{Hints: OwnerHints(m, policies), Links: Of(m), References: m.References}, policies)
	if slices.ContainsFunc(owners, func(owner Owner) bool { return owner.UID != m.UID && !owner.Gone && mistake.On(owner.Meta) }) {
		return ""
	}
	return mistake.String() + consequence
}
