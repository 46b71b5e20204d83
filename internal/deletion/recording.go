package deletion

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/record"
	"sexton.dev/sexton/internal/redact"
)

// planRecord plans to store the status, if the deletion has a record and that is out of date.
// Before a release it always does, since only that proves that the record exists.
func (p *planner) planRecord() {
	p.onRecord = p.onRecord || p.Stored != nil || p.needsTrace()
	if !p.onRecord || p.Backoff.unrecorded && p.backingOff(p.now) {
		return
	}
	if p.Stored == nil && p.Status.Phase != v1alpha1.PhaseFinished {
		p.opensRecord = p.hasRoomForRecord()
		p.unrecorded = !p.opensRecord
		if p.unrecorded {
			return
		}
	}

	write := StoreRecord{On: On{p.Owner.Meta}, Cleanup: p.recordOf(p.Status), Over: p.Stored, Redact: p.Policy.Redact}
	hasManifest := p.Stored != nil && p.Stored.Spec.ManifestSecret != nil
	switch {
	case p.releasesFrom(p.Owner.UID), len(p.releases) > 0 && !hasManifest && !p.Owner.Gone:
		p.announce(write)
		return
	case len(p.releases) == 0 && p.Stored != nil && !Outdated(p.Stored.Status, write.Cleanup.Status, p.Policy):
		return
	}
	// The identifiers of a stored manifest stay with it.
	write.Identify = !p.Owner.Gone && !hasManifest
	if len(p.Policy.Errors) > 0 {
		// Bad settings may hide a path to redact. They release nothing, so the identifiers can wait for the fix.
		write.Identify = write.Identify && p.Stored == nil
		write.Redact = []redact.Path{{"*"}}
	}
	p.records = []Write{write}
}

// needsTrace reports whether the plan has writes that may fail without holding
// Sexton's finalizer, so that only a record would bring Sexton back to them.
func (p *planner) needsTrace() bool {
	return p.unconditional && len(p.toDependents) > 0 && slices.ContainsFunc(p.ending, removesLastMarker)
}

// hasRoomForRecord reports whether the namespace may have one more open record, for this plan. The record of a
// deletion that only waits keeps its clocks through a restart, and to lose those only puts a release off.
func (p *planner) hasRoomForRecord() bool {
	onlyWaits := !p.Acts() && !p.Owner.Gone
	return p.RecordRoom == record.RoomForAll || p.RecordRoom == record.RoomForWrites && !onlyWaits
}

// noRoomForRecord reports whether the deletion has no record and can get none, so that nothing may be forced.
func (s *Snapshot) noRoomForRecord() bool { return s.Stored == nil && s.RecordRoom == record.NoRoom }

// announce stores the manifest before the record that announces a release, so that no crash
// leaves the one without the other. The Secret needs a record to own it, which announces nothing yet.
func (p *planner) announce(announcement StoreRecord) {
	announcement.Identify = true
	if p.Stored == nil {
		untried := p.statusAfter(p.Snapshot, nil, p.now)
		summarize(p.Snapshot, &untried, p.now)
		first := announcement
		first.Cleanup = p.recordOf(untried)
		p.records = append(p.records, first)
	}
	p.records = append(p.records, StoreManifest{announcement.On, p.Stored}, announcement)
}

// recordOf is the record of a status. It has nothing of the owner's content yet.
func (p *planner) recordOf(status v1alpha1.CleanupStatus) *v1alpha1.Cleanup {
	owner := p.Owner
	cleanup := &v1alpha1.Cleanup{
		TypeMeta: metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: "Cleanup"},
		ObjectMeta: metav1.ObjectMeta{
			Name: record.Name(owner.Meta),
			Labels: map[string]string{
				v1alpha1.RecordKindKey:      owner.Resource.Kind,
				v1alpha1.RecordNamespaceKey: owner.Namespace,
			},
		},
		Spec: v1alpha1.CleanupSpec{
			Owner:     owner.Identity(),
			CRD:       p.Policy.CRD(),
			DeletedAt: metav1.Time{Time: cmp.Or(owner.Deleted, p.Namespace.Deleted)},
		},
		Status: status,
	}
	cleanup.Status.ReleaseAt = nil
	if next := nextRelease(status); next != nil {
		cleanup.Status.ReleaseAt = &metav1.Time{Time: next.ReleaseAt.Truncate(time.Second)}
	}
	if owner.Gone && p.Stored != nil { // An owner that went unseen has only the time at which it was missed.
		cleanup.Spec.DeletedAt = p.Stored.Spec.DeletedAt
	}
	if len(p.Policy.Errors) == 0 { // A bad value can be of any size.
		cleanup.Spec.Settings = p.Policy.Annotations
	}
	if len(status.Dependents) > record.MaxListed {
		byUrgency := func(a, b v1alpha1.DependentStatus) int { return p.urgency(a) - p.urgency(b) }
		sorted := slices.SortedStableFunc(slices.Values(status.Dependents), byUrgency)
		cleanup.Status.Dependents = sorted[:record.MaxListed]
	}
	return cleanup
}

// urgency orders the entries of a list that is too long for a record. The lowest are listed.
func (p *planner) urgency(d v1alpha1.DependentStatus) int {
	switch {
	case p.releasesFrom(d.UID): // The record must announce each release.
		return 0
	case d.Outcome == v1alpha1.OutcomeLeft || d.Outcome == v1alpha1.OutcomePending && d.Reason != "":
		return 1
	case len(d.ReleasedFinalizers) > 0 || d.Reason == v1alpha1.ReasonVolume:
		return 2
	case d.Outcome == v1alpha1.OutcomeKept:
		return 3
	}
	return 4
}

func (p *Plan) releasesFrom(uid types.UID) bool {
	return slices.ContainsFunc(p.releases, func(w Write) bool { return w.Target().UID == uid })
}

// Outdated reports whether a stored status must be written again. A backlog
// restarts thousands of clocks with every deletion that finishes, so a clock
// that has moved by less than its slack does not count.
func Outdated(stored, next v1alpha1.CleanupStatus, p *config.Policy) bool {
	if len(stored.Finalizers) != len(next.Finalizers) {
		return true
	}
	// These two follow from the rest.
	stored.Message = next.Message
	stored.ReleaseAt = next.ReleaseAt
	stored.Finalizers = slices.Clone(stored.Finalizers)
	for i := range stored.Finalizers {
		was := &stored.Finalizers[i]
		is := &next.Finalizers[i]
		before := clocksOf(was, p)
		for j, c := range clocksOf(is, p) {
			if c.movedFrom(before[j]) {
				return true
			}
		}
		was.WaitingSince = is.WaitingSince
		was.DownSince = is.DownSince
		was.GoneSince = is.GoneSince
		if was.ReleaseAt != nil && is.ReleaseAt != nil {
			was.ReleaseAt = is.ReleaseAt
		}
	}
	return !equality.Semantic.DeepEqual(stored, next)
}

// needsNoRecord reports whether only Sexton's own finalizer is left to deal with,
// which must come off even if the record cannot be read.
func needsNoRecord(owner link.Owner) bool {
	return !owner.Gone && len(config.OperatorFinalizers(owner.Meta)) == 0
}
