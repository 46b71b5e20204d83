package link

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// Lookups are the owners that a decision about one object depends on.
type Lookups struct {
	Hints      []OwnerHint
	Links      []Link
	References []metav1.OwnerReference
	// Sets are the StatefulSets whose PersistentVolumeClaim the object may be.
	Sets []object.Key
}

// Wanted lists what must be looked up for Decide. write is nil for a stored object.
func Wanted(m *object.Meta, write *Write, policies *config.Set) Lookups {
	if write != nil && write.Quiet(m) {
		return Lookups{}
	}
	wanted := Lookups{Links: Of(m), References: m.References}
	if write != nil && write.Old != nil {
		wanted.Links = Of(write.Old)
	}
	_, kept := config.KeepMark(m)
	if len(wanted.Links) == 0 && (kept || referencesOptedIn(m.References, nil, policies) && len(linkLabels(m)) == 0) {
		return wanted
	}
	wanted.Hints = OwnerHints(m, policies)
	if write != nil {
		// Another operator's rule may match too, and its kind may be slow or broken.
		wanted.Hints = slices.DeleteFunc(wanted.Hints, func(c OwnerHint) bool {
			linked := slices.ContainsFunc(wanted.Links, func(l Link) bool { return l.Key == c.Owner.Digest() })
			return c.Evidence == v1alpha1.EvidenceRule && !linked && !write.creates(m, c.Policy)
		})
	}
	wanted.Sets = SetsOf(m, wanted.Hints)
	return wanted
}

// Suspects lists the opted-in kinds that a reference may be meant for, although
// part of it is wrong.
func Suspects(ref metav1.OwnerReference, policies *config.Set) []*config.Policy {
	kind := KindOf(ref)
	if p := policies.Kind(kind); p != nil {
		if p.Mode == config.Off || p.Gone {
			return nil
		}
		return []*config.Policy{p}
	}
	var suspects []*config.Policy
	for _, p := range policies.Active() {
		if !p.Gone && (p.Resource.Group == kind.Group || namesKind(p.Resource, ref.Kind)) {
			suspects = append(suspects, p)
		}
	}
	return suspects
}
