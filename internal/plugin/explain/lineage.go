package explain

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/plugin/report"
)

// A lineage follows a deletion from the members down.
type lineage struct {
	*Family
	// going is in the order of discovery. Those that are deferred go only after an owner that is held.
	going    []*object.Meta
	goes     map[types.UID]report.Finding
	deferred map[types.UID]bool
	stays    []report.Finding
	detached map[types.UID]bool
	// prospects has the forecast under which each dependent goes.
	prospects map[types.UID]plan.Prospect
}

// follow traces a deletion. released says that the operators' finalizers are released, not finished.
func follow(f *Family, released bool) *lineage {
	l := &lineage{Family: f, goes: map[types.UID]report.Finding{}, deferred: map[types.UID]bool{}, detached: map[types.UID]bool{}, prospects: map[types.UID]plan.Prospect{}}
	for _, m := range f.Members {
		l.take(m, about(m, report.Content, "deleted with the "+f.Subject.Resource.Kind), false)
	}
	for _, m := range f.Members {
		if o := f.Forecasts[m.UID]; o != nil && released {
			for _, claim := range o.Detached {
				l.detached[claim.UID], l.stays = true, append(l.stays, about(claim, report.Reason(v1alpha1.ReasonVolume), plan.VolumeKept))
			}
		}
	}
	for i := 0; i < len(l.going); i++ { //nolint:intrange // The list grows.
		l.descend(l.going[i])
	}
	for _, m := range f.Unnamed {
		l.stays = append(l.stays, unnamed(m))
	}
	return l
}

func unnamed(m *object.Meta) report.Finding {
	return about(m, report.NotCovered, "it matches the rule, which covers "+m.Resource.Plural+" only if "+v1alpha1.ExtraDependentsKey+" names them")
}

func (l *lineage) isGoing(uid types.UID) bool {
	_, going := l.goes[uid]
	return going
}

func (l *lineage) take(m *object.Meta, why report.Finding, deferred bool) {
	if !l.isGoing(m.UID) && !l.detached[m.UID] {
		l.going, l.goes[m.UID], l.deferred[m.UID] = append(l.going, m), why, deferred
	}
}

var evidenceWords = map[v1alpha1.Evidence]string{
	v1alpha1.EvidenceReference:  "it has a reference to its owner",
	v1alpha1.EvidenceAnnotation: "its " + v1alpha1.OwnerKey + " annotation names its owner",
	v1alpha1.EvidenceSDK:        "an operator SDK's annotations name its owner",
	v1alpha1.EvidenceField:      "its owned-by field names its owner",
	v1alpha1.EvidenceRule:       "it matches the rule, and the operator created it",
}

func (l *lineage) descend(owner *object.Meta) {
	o, deferred := l.Forecasts[owner.UID], l.deferred[owner.UID]
	orphans := l.Orphan && owner.UID == l.Subject.UID || owner.HasFinalizer(metav1.FinalizerOrphanDependents)
	judged := map[types.UID]plan.Prospect{}
	if o != nil {
		deferred = deferred || o.Held
		for _, d := range o.Dependents {
			if judged[d.UID] = d; d.Goes() {
				l.prospects[d.UID] = d
				l.take(d.Meta, about(d.Meta, report.Dependent, evidenceWords[d.Evidence]), deferred)
			} else {
				l.stays = append(l.stays, explained(d.Meta, d.Explanation))
			}
		}
	}
	for _, m := range l.Referrers[owner.UID] {
		ref, referenced := m.ReferenceTo(owner.UID)
		d, known := judged[m.UID]
		// Sexton takes its own reference off a dependent that stays.
		if !referenced || d.Linked && d.Reason != v1alpha1.ReasonOtherOwner {
			continue
		}
		var stays report.Finding
		switch {
		case orphans:
			stays = about(m, report.Reason(v1alpha1.ReasonOrphaned), "the deletion asked that dependents stay.")
		case !l.followable(ref, m, owner):
			stays = about(m, report.NotCovered, "Kubernetes cannot follow its reference, and Sexton does not collect "+m.Resource.String()+" for its owner's kind")
		case slices.ContainsFunc(m.References, func(other metav1.OwnerReference) bool { return !l.isGoing(other.UID) }):
			stays = about(m, report.Reason(v1alpha1.ReasonOtherOwner), "it has another owner.")
		case d.Reason == v1alpha1.ReasonKeepMark:
			l.take(m, about(m, report.Dependent, "the garbage collector follows its reference, whatever its keep mark says"), deferred)
		default:
			l.take(m, about(m, report.Dependent, "the garbage collector follows its reference"), deferred)
		}
		if stays.Reason != "" && !known {
			l.stays = append(l.stays, stays)
		}
	}
}

func (l *lineage) followable(ref metav1.OwnerReference, m, owner *object.Meta) bool {
	if p := l.Policies.Kind(owner.Resource.GroupKind()); p != nil && !link.Wellformed(ref, owner, p) {
		return false
	}
	return link.Legal(m, owner) && link.KindOf(ref) == owner.Resource.GroupKind()
}

// sections lists what goes and what stays. shown says whether a member is worth listing.
func (l *lineage) sections(shown func(member *object.Meta) bool) []report.Finding {
	var collected, deferred, kept []report.Finding
	for i, m := range l.going {
		switch {
		case i < len(l.Members) && !shown(m):
		case l.deferred[m.UID]:
			deferred = append(deferred, l.goes[m.UID])
		default:
			collected = append(collected, l.goes[m.UID])
		}
	}
	listed := map[types.UID]bool{}
	for _, f := range l.stays {
		if uid := f.Objects[0].UID; !l.isGoing(uid) && !listed[uid] {
			listed[uid], kept = true, append(kept, f)
		}
	}
	return slices.Concat(
		section(report.Collected, "deletes", collected),
		section(report.Deferred, "deletes only after an owner that is held has gone", deferred),
		section(report.Kept, "keeps", kept))
}

// section is a heading over some findings, or nothing if there are none.
func section(reason report.Reason, heading string, findings []report.Finding) []report.Finding {
	if len(findings) == 0 {
		return nil
	}
	return []report.Finding{{Reason: reason, Message: heading, Details: findings}}
}
