package deletion

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/record"
)

// Stake is an object of the owner's that holds data: a PVC, a PersistentVolume,
// a Namespace or a CRD. If a volume survives, it may also be a Secret.
type Stake struct {
	*object.Meta
	// Through are the owners with which it would be deleted. There are none if it stays anyway.
	Through []types.UID
	// HasOwnerHint is true if it has evidence that would still tie it to an owner, with no reference or link.
	HasOwnerHint bool
}

// Endangered reports whether the object has to be detached if it is to stay.
func (s Stake) Endangered() bool { return len(s.Through) > 0 }

const secretKept = "a volume of its owner survives the release, and may be useless without it."

// WhyKept is what is said of the object once a release has kept it.
func (s Stake) WhyKept() string {
	switch {
	case isA(s.Meta, kube.Secrets):
		return secretKept
	case !s.Endangered():
		return "it is a volume of the owner's, which nothing deletes."
	case isVolume(s.Meta):
		return "a release never costs a volume, so it was detached first."
	}
	return "a release never costs a " + s.Resource.Kind + " and what it holds, so it was detached first."
}

func isVolume(m *object.Meta) bool { return isA(m, kube.PVCs) || isA(m, volumeResource) }

var podKind = schema.GroupKind{Kind: "Pod"}

// Held lists the objects from which a finalizer may have to be released.
func (s *Snapshot) Held() []*object.Meta {
	if len(s.Holding()) > 0 {
		return []*object.Meta{s.Owner.Meta}
	}
	var held []*object.Meta
	shared := s.Finalizers()
	for _, d := range s.Dependents {
		if d.Terminating() && slices.ContainsFunc(shared, d.HasFinalizer) {
			held = append(held, d.Meta)
		}
	}
	return held
}

// askedToGo reports whether somebody has asked that a PVC go with the owner, and nobody that it stay.
func (s *Snapshot) askedToGo(stake Stake) bool {
	_, kept := config.KeepMark(stake.Meta)
	named := isA(stake.Meta, kube.PVCs) && s.Policy.Covers(kube.PVCs.GroupKind())
	return named && !kept && !s.Policy.Keeps(s.Owner.Meta)
}

// survivingVolume reports whether an object is a volume that is still there after the release.
func (s *Snapshot) survivingVolume(stake Stake) bool {
	shared := slices.ContainsFunc(link.OwnersOf(stake.Meta), func(uid types.UID) bool {
		return !slices.Contains(stake.Through, uid)
	})
	return isVolume(stake.Meta) && (!stake.Endangered() || !s.askedToGo(stake) || shared)
}

// keptVolume reports whether an earlier release has left a volume. Once detached, only the record ties it to the owner.
func (s *Snapshot) keptVolume() bool {
	return slices.ContainsFunc(s.Previous.Dependents, func(d v1alpha1.DependentStatus) bool {
		if d.Reason == v1alpha1.ReasonNotCovered {
			return d.Kind == kube.PVCs.Kind && s.Previous.Totals.Released > 0
		}
		return d.Reason == v1alpha1.ReasonVolume && d.Kind != kube.Namespaces.Kind && d.Kind != kube.CRDs.Kind
	})
}

// keptBy lists what some releases keep, each object once.
func (s *Snapshot) keptBy(releases []Release) []Stake {
	var kept []Stake
	index := map[types.UID]int{}
	for _, release := range releases {
		for _, stake := range s.Stakes[release.Object.UID] {
			if stake.Endangered() && s.askedToGo(stake) {
				continue
			}
			i, seen := index[stake.UID]
			if !seen {
				index[stake.UID] = len(kept)
				kept = append(kept, stake)
				continue
			}
			kept[i].Through = sets.List(sets.New(kept[i].Through...).Insert(stake.Through...))
			kept[i].HasOwnerHint = kept[i].HasOwnerHint || stake.HasOwnerHint
		}
	}
	return kept
}

// keepData is the stage that detaches the data that the plan's releases would cost. The
// clean-up that a release skips may be just what would have done that.
func (p *planner) keepData() {
	kept := p.keptBy(All[Release](p.releases))
	detached := sets.New[types.UID]()
	for _, stake := range kept {
		if !stake.Endangered() {
			continue
		}
		detached.Insert(stake.UID)
		if isA(stake.Meta, kube.Secrets) {
			p.detachSecrets = append(p.detachSecrets, detach(stake))
		} else {
			p.detachVolumes = append(p.detachVolumes, detach(stake))
		}
	}
	p.toDependents = slices.DeleteFunc(p.toDependents, func(write Write) bool {
		return detached.Has(write.Target().UID)
	})
	p.Status.Dependents = slices.DeleteFunc(p.Status.Dependents, func(d v1alpha1.DependentStatus) bool {
		return detached.Has(d.UID)
	})
	p.listKept(kept)
	p.listUncovered()
}

// detach marks an object that has other evidence, so that it stays even if the record has no room for it.
func detach(stake Stake) Detach {
	how := link.Withdraw
	if stake.HasOwnerHint {
		how = link.Detach
	}
	edit := link.UnlinkAll(stake.Meta, stake.Through, how)
	if !config.Collectable(stake.Resource.GroupKind()) {
		// Sexton links none of these, and may change none of their labels.
		edit = object.Edit{References: edit.References}
	}
	return Detach{On{stake.Meta}, edit}
}

// listKept puts on record all that is detached, and some of what stays anyway unless another entry tells of it.
func (p *planner) listKept(kept []Stake) {
	listed := sets.New[types.UID]()
	for _, d := range p.Status.Dependents {
		listed.Insert(d.UID)
	}
	for _, m := range p.Uncovered {
		listed.Insert(m.UID)
	}
	untouched := 0
	for _, stake := range kept {
		if !stake.Endangered() {
			untouched++
			if listed.Has(stake.UID) || untouched > maxLeftovers {
				continue
			}
		}
		p.Status.Dependents = append(p.Status.Dependents, v1alpha1.DependentStatus{
			ObjectReference: stake.Identity(),
			Evidence:        p.evidenceOf(stake),
			Outcome:         v1alpha1.OutcomeKept,
			Reason:          v1alpha1.ReasonVolume,
			Message:         stake.WhyKept(),
		})
	}
}

// evidenceOf is a dependent's own evidence. Anything else is reached by a reference, its own or its StatefulSet's.
func (s *Snapshot) evidenceOf(stake Stake) v1alpha1.Evidence {
	if i := slices.IndexFunc(s.Dependents, func(d Dependent) bool { return d.UID == stake.UID }); i >= 0 {
		return s.Dependents[i].Evidence
	}
	return v1alpha1.EvidenceReference
}

// Leftover is an object of the owner's, of a kind that the settings do not cover.
type Leftover struct {
	*object.Meta
	Evidence v1alpha1.Evidence
}

// maxLeftovers leaves most of a record's list to what Sexton acts on.
const maxLeftovers = record.MaxListed / 5

// listUncovered puts on record what the clean-up that a release skips would
// have deleted, and Sexton will not. Later plans carry the entries over.
func (p *planner) listUncovered() {
	if len(p.releases) == 0 || p.Status.Propagation == v1alpha1.PropagationOrphan || p.Policy.Keeps(p.Owner.Meta) {
		return
	}
	for _, m := range p.Uncovered[:min(len(p.Uncovered), maxLeftovers)] {
		if slices.ContainsFunc(p.Status.Dependents, func(d v1alpha1.DependentStatus) bool { return d.UID == m.UID }) {
			continue
		}
		why := object.Explanation{
			Message: v1alpha1.ExtraDependentsKey + " does not name " + m.Resource.Plural + ". If nothing needs it:",
			Fix:     m.Command("delete"),
		}
		p.Status.Dependents = append(p.Status.Dependents, v1alpha1.DependentStatus{
			ObjectReference: m.Identity(),
			Evidence:        m.Evidence,
			Outcome:         v1alpha1.OutcomeLeft,
			Reason:          v1alpha1.ReasonNotCovered,
			Message:         why.String(),
		})
	}
}
