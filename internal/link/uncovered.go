package link

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

// Uncovered returns the claims that an object would have, if the settings
// covered its kind. They are only ever reported.
func Uncovered(m *object.Meta, policies *policy.Set) []Claim {
	if claims := slices.Concat(annotationClaims(m, policies), sdkClaims(m, policies)); len(claims) > 0 {
		return slices.DeleteFunc(claims, func(c Claim) bool { return c.Policy.Covers(m.Resource.GroupKind()) })
	}
	var claims []Claim
	for _, p := range policies.Active() {
		if p.HasRule() && !p.RuleCovers(m.Resource.GroupKind()) {
			for _, name := range RuleNames(&p.Settings, m) {
				claims = append(claims, claim(v1alpha1.EvidenceRule, p, m.Namespace, name)...)
			}
		}
	}
	return claims
}

// LeftBy is Outlives for an object that nobody has asked to keep.
func LeftBy(m *object.Meta, owner Owner, policies *policy.Set, find func(Lookups, *policy.Set) Owners) (v1alpha1.Evidence, bool) {
	if _, kept := policy.KeepMark(m); kept {
		return "", false
	}
	return Outlives(m, owner, policies, find)
}

// Outlives returns the evidence by which an object is an owner's, although neither Sexton nor
// Kubernetes will delete it. find looks up the owners that may have a better claim.
func Outlives(
	m *object.Meta, owner Owner, policies *policy.Set, find func(Lookups, *policy.Set) Owners,
) (v1alpha1.Evidence, bool) {
	p, claims := policies.Kind(owner.Resource.GroupKind()), Uncovered(m, policies)
	ref, referenced := m.ReferenceTo(owner.UID)
	i := slices.IndexFunc(claims, func(c Claim) bool { return c.Owner == owner.Key() })
	switch {
	case m.Terminating():
		return "", false
	case referenced:
		followed := Legal(m, owner.Meta) && Wellformed(ref, owner.Meta, p)
		return v1alpha1.EvidenceReference, len(m.References) == 1 && !followed && !p.FollowsReferences(m.Resource.GroupKind())
	case i < 0 || len(m.References) > 0:
		return "", false
	}
	if all := slices.Concat(claims, Claims(m, policies)); hasRival(owner, all, find(Lookups{Claims: all}, policies)) {
		return "", false
	}
	return claims[i].Evidence, claims[i].Evidence != v1alpha1.EvidenceRule || LooksMadeByOperator(m, owner.Meta)
}

// OwnersOf lists the UIDs that an object references or is linked to.
func OwnersOf(m *object.Meta) (uids []types.UID) {
	for _, ref := range m.References {
		uids = append(uids, ref.UID)
	}
	for _, l := range Of(m) {
		uids = append(uids, l.Owner)
	}
	return uids
}
