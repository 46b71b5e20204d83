package deletion

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/record"
	"sexton.dev/sexton/internal/redact"
)

// planRecord plans to store the status, if the deletion has a record and that is out of date.
// Before a release it always does, since only that proves that the record exists.
func (p *planner) planRecord() {
	// Writes that may fail without holding Sexton's finalizer must leave a trace to come back by.
	unproven := p.unconditional && len(p.toDependents) > 0 && slices.ContainsFunc(p.ending, removesLastMarker)
	p.onRecord = p.onRecord || p.Stored != nil || unproven
	if !p.onRecord || p.Backoff.unrecorded && p.backingOff(p.now) {
		return
	}

	write := StoreRecord{On: On{p.Owner.Meta}, Cleanup: p.cleanup(p.Status), Over: p.Stored, Redact: p.Policy.Redact}
	hasManifest := p.Stored != nil && p.Stored.Spec.ManifestSecret != nil
	releasesOwner := slices.ContainsFunc(p.releases, func(w Write) bool { return w.Target().UID == p.Owner.UID })
	switch {
	case releasesOwner, len(p.releases) > 0 && !hasManifest && !p.Owner.Gone:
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

// announce stores the manifest before the record that announces a release, so that no crash
// leaves the one without the other. The Secret needs a record to own it, which announces nothing yet.
func (p *planner) announce(announcement StoreRecord) {
	announcement.Identify = true
	if p.Stored == nil {
		untried := newStatusUpdate(p.Snapshot, p.Status, p.now)
		untried.enter(p.changes(), nil)
		summarize(p.Snapshot, &untried.status, p.now)
		first := announcement
		first.Cleanup = p.cleanup(untried.status)
		p.records = append(p.records, first)
	}
	p.records = append(p.records, StoreManifest{announcement.On, p.Stored}, announcement)
}

// cleanup is the record of a status. It has nothing of the owner's content yet.
func (p *planner) cleanup(status v1alpha1.CleanupStatus) *v1alpha1.Cleanup {
	s := p.Snapshot
	cleanup := &v1alpha1.Cleanup{
		TypeMeta: metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: "Cleanup"},
		ObjectMeta: metav1.ObjectMeta{Name: record.Name(s.Owner.Meta), Labels: map[string]string{
			v1alpha1.RecordKindKey: s.Owner.Resource.Kind, v1alpha1.RecordNamespaceKey: s.Owner.Namespace,
		}},
		Spec: v1alpha1.CleanupSpec{
			Owner: s.Owner.Identity(), CRD: s.Policy.CRD(), DeletedAt: metav1.Time{Time: cmp.Or(s.Owner.Deleted, s.Namespace.Deleted)},
		},
		Status: status,
	}
	if s.Owner.Gone && s.Stored != nil { // An owner that went unseen has only the time at which it was missed.
		cleanup.Spec.DeletedAt = s.Stored.Spec.DeletedAt
	}
	if len(s.Policy.Errors) == 0 { // A bad value can be of any size.
		cleanup.Spec.Settings = s.Policy.Annotations
	}
	if len(status.Dependents) > record.MaxListed {
		// The list must have room for the releases that are about to happen.
		releases := All[Release](p.releases)
		urgency := func(d v1alpha1.DependentStatus) int {
			switch {
			case slices.ContainsFunc(releases, func(r Release) bool { return r.Object.UID == d.UID }):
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
		cleanup.Status.Dependents = slices.SortedStableFunc(slices.Values(status.Dependents), func(a, b v1alpha1.DependentStatus) int {
			return urgency(a) - urgency(b)
		})[:record.MaxListed]
	}
	return cleanup
}

// Outdated reports whether a stored status must be written again. A backlog
// restarts thousands of clocks with every deletion that finishes, so a clock
// that has moved by less than its slack does not count.
func Outdated(stored, next v1alpha1.CleanupStatus, p *config.Policy) bool {
	if len(stored.Finalizers) != len(next.Finalizers) {
		return true
	}
	stored.Message, stored.Finalizers = next.Message, slices.Clone(stored.Finalizers)
	for i := range stored.Finalizers {
		was, is := &stored.Finalizers[i], &next.Finalizers[i]
		before := clocksOf(was, p)
		for j, c := range clocksOf(is, p) {
			if (c.since == nil) != (before[j].since == nil) || c.since != nil && c.since.Sub(before[j].since.Time).Abs() > c.slack() {
				return true
			}
		}
		was.WaitingSince, was.DownSince, was.GoneSince = is.WaitingSince, is.DownSince, is.GoneSince
		if was.ReleaseAt != nil && is.ReleaseAt != nil {
			was.ReleaseAt = is.ReleaseAt
		}
	}
	return !equality.Semantic.DeepEqual(stored, next)
}

// NeedsNoRecord reports whether only Sexton's own finalizer is left to deal with, which must come off even if the record cannot be read.
func NeedsNoRecord(owner link.Owner) bool {
	return !owner.Gone && len(config.OperatorFinalizers(owner.Meta)) == 0
}
