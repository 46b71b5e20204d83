package link

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

// Lookups are the owners that a decision about one object depends on.
type Lookups struct {
	Claims     []Claim
	Links      []Link
	References []metav1.OwnerReference
	// Sets are the StatefulSets whose PersistentVolumeClaim the object may be.
	Sets []object.Key
}

// Wanted lists what must be looked up for Decide. write is nil for a stored object.
func Wanted(m *object.Meta, write *Write, policies *policy.Set) Lookups {
	if write != nil && write.Quiet(m) {
		return Lookups{}
	}
	wanted := Lookups{Links: Of(m), References: m.References}
	if write != nil && write.Old != nil {
		wanted.Links = Of(write.Old)
	}
	_, kept := policy.KeepMark(m)
	if len(wanted.Links) == 0 && (kept || referencesOptedIn(m.References, nil, policies) && len(linkLabels(m)) == 0) {
		return wanted
	}
	wanted.Claims = Claims(m, policies)
	if write != nil {
		// Another operator's rule may match too, and its kind may be slow or broken.
		wanted.Claims = slices.DeleteFunc(wanted.Claims, func(c Claim) bool {
			linked := slices.ContainsFunc(wanted.Links, func(l Link) bool { return l.Key == c.Owner.Digest() })
			return c.Evidence == v1alpha1.EvidenceRule && !linked && !write.creates(m, c.Policy)
		})
	}
	wanted.Sets = SetsOf(m, wanted.Claims)
	return wanted
}

// Suspects lists the opted-in kinds that a reference may be meant for, although
// part of it is wrong.
func Suspects(ref metav1.OwnerReference, policies *policy.Set) []*policy.Policy {
	kind := KindOf(ref)
	if p := policies.Kind(kind); p != nil {
		if p.Mode == policy.Off || p.Gone {
			return nil
		}
		return []*policy.Policy{p}
	}
	var suspects []*policy.Policy
	for _, p := range policies.Active() {
		if !p.Gone && (p.Resource.Group == kind.Group || namesKind(p.Resource, ref.Kind)) {
			suspects = append(suspects, p)
		}
	}
	return suspects
}
