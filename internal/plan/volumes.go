package plan

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

// Claim is a PersistentVolumeClaim that would go with another object.
type Claim struct {
	*object.Meta
	// Through are the owners by which it would: that object, or descendants of it.
	Through []types.UID
}

// Held lists the objects from which a finalizer may have to be released.
func (s *Snapshot) Held() []*object.Meta {
	if len(s.Holding()) > 0 {
		return []*object.Meta{s.Owner.Meta}
	}
	var held []*object.Meta
	for _, d := range s.Dependents {
		if d.Terminating() && len(policy.OperatorFinalizers(d.Meta)) > 0 {
			held = append(held, d.Meta)
		}
	}
	return held
}

// ClaimsOf picks the claims that reference an object or one of its descendants.
// candidates lists the objects that may be another's dependents.
func ClaimsOf(root *object.Meta, claims []*object.Meta, candidates func(owner *object.Meta) []*object.Meta) []Claim {
	if len(claims) == 0 {
		return nil
	}
	going := map[types.UID]bool{root.UID: true}
	for queue := []*object.Meta{root}; len(queue) > 0; queue = queue[1:] {
		for _, m := range candidates(queue[0]) {
			// A pod's claim is scratch space, which is meant to go with it.
			if !going[m.UID] && m.Resource.GroupKind() != podKind && link.PointsAt(m, queue[0].UID) {
				going[m.UID], queue = true, append(queue, m)
			}
		}
	}
	var found []Claim
	for _, m := range claims {
		claim := Claim{Meta: m}
		for _, ref := range m.References {
			if going[ref.UID] {
				claim.Through = append(claim.Through, ref.UID)
			}
		}
		if len(claim.Through) > 0 && !m.Terminating() {
			found = append(found, claim)
		}
	}
	return found
}

var podKind = schema.GroupKind{Kind: "Pod"}

// protectVolumes detaches the claims that the plan's releases would cost. The
// clean-up that a release skips may be just what would have done that.
func (p *planner) protectVolumes() {
	detached := map[types.UID]bool{}
	for _, release := range All[Release](p.releases) {
		for _, claim := range p.Claims[release.Object.UID] {
			if !detached[claim.UID] && !p.consents(claim) {
				detached[claim.UID] = true
				p.detach(claim)
			}
		}
	}
}

// consents reports whether somebody has asked that a claim go with the owner, and nobody that it stay.
func (s *Snapshot) consents(claim Claim) bool {
	_, kept := policy.KeepMark(claim.Meta)
	return s.Policy.Covers(claim.Resource.GroupKind()) && !kept && !s.Policy.Keeps(s.Owner.Meta)
}

func (p *planner) detach(claim Claim) {
	rest := slices.DeleteFunc(slices.Clone(claim.References), func(ref metav1.OwnerReference) bool { return slices.Contains(claim.Through, ref.UID) })
	p.detaches = append(p.detaches, Detach{On{claim.Meta}, object.Edit{References: &rest}})

	p.Status.Dependents = slices.DeleteFunc(p.Status.Dependents, func(d v1alpha1.DependentStatus) bool { return d.UID == claim.UID })
	p.Status.Dependents = append(p.Status.Dependents, v1alpha1.DependentStatus{
		ObjectReference: claim.Identity(), Evidence: v1alpha1.EvidenceReference,
		Outcome: v1alpha1.OutcomeKept, Reason: v1alpha1.ReasonVolume, Message: VolumeKept,
	})
}

// VolumeKept is what is said of a claim that a release detaches.
const VolumeKept = "a release never costs a volume, so it was detached first."
