package gather

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/explain"
)

// A supposition is what a command takes for granted about a deletion.
type supposition struct {
	// propagation is that of a deletion that has not begun.
	propagation v1alpha1.Propagation
	// gone is true for an owner of which only a record or a witness is left.
	gone bool
	// stakes is true if the answer tells which data a release keeps.
	stakes bool
	// along reports whether another owner goes too, and so does not keep a dependent.
	along func(m *object.Meta) bool
	// amend makes the snapshot what it will be when the deletion begins.
	amend func(*deletion.Snapshot)
}

// forecast foresees the deletion of an owner, which is taken to begin now if it has not.
func (s *Session) forecast(ctx context.Context, m *object.Meta, suppose supposition) (*deletion.Forecast, error) {
	now := s.Clock.Now()
	owner := *m
	if !m.Terminating() {
		owner.Deleted = now
	}
	snapshot, err := s.Reader.Snapshot(ctx, deletion.Query{
		Owner:    link.Owner{Meta: &owner, Gone: suppose.gone, Orphaning: config.Orphaning(m)},
		Previous: s.records[m.UID], AssumeOptIn: true, IgnorePause: s.IgnorePause, Forecast: true,
		Stakes: suppose.stakes,
	}, kube.Cached)
	if err != nil {
		return nil, fmt.Errorf("observing %s: %w", m, err)
	}
	if !m.Terminating() {
		snapshot.Seen = suppose.propagation
	}
	slices.SortFunc(snapshot.Dependents, func(a, b deletion.Dependent) int { return compare(a.Meta, b.Meta) })
	if suppose.along != nil {
		s.goTogether(snapshot, suppose.along)
	}
	if snapshot.Limited() {
		snapshot.RoomAt = deletion.CountedIn(s.Reader.Cache.RecordSummaries(), snapshot.Policy.Name(), now).RoomAt(m.UID, snapshot.Policy.ReleaseLimit, now)
	}
	s.doubtOperators(snapshot)
	if suppose.amend != nil {
		suppose.amend(snapshot)
	}
	if failure := snapshot.StakesUnread; failure != nil {
		s.miss("the data that a release would keep", failure.Err)
	}
	return new(deletion.NewForecast(snapshot, now)), nil
}

// unreadStakes is what keeps every release from an owner, if its data cannot be found.
// A right that the user lacks says nothing of Sexton's, so that is only noted.
func unreadStakes(o *deletion.Forecast) []*explain.Refusal {
	failure := o.Snapshot.StakesUnread
	if failure == nil || failure.Blocker == nil || failure.Blocker.Reason == v1alpha1.BlockedForbidden {
		return nil
	}
	return []*explain.Refusal{{Blocker: *failure.Blocker}}
}

// goTogether sets aside the other owners that go too.
func (s *Session) goTogether(snapshot *deletion.Snapshot, along func(*object.Meta) bool) {
	stays := func(m *object.Meta) bool { return m.UID != snapshot.Owner.UID && !along(m) }
	for i := range snapshot.Dependents {
		d := &snapshot.Dependents[i]
		if owners, all := s.ownersOf(d.Meta); all && !slices.ContainsFunc(owners, stays) {
			d.OtherOwner, d.LookupFailed = "", false
		}
	}
	if snapshot.Siblings {
		snapshot.Siblings = len(s.Reader.Cache.Objects(func(m *object.Meta) bool { return is(m, snapshot.Owner.Resource) && stays(m) })) > 0
	}
}

// ownersOf returns the cached objects that an object references or is linked to, and whether those are all.
func (s *Session) ownersOf(m *object.Meta) (owners []*object.Meta, all bool) {
	uids := link.OwnersOf(m)
	for _, uid := range uids {
		if owner, found := s.Reader.Cache.Object(uid); found {
			owners = append(owners, owner)
		}
	}
	return owners, len(owners) == len(uids)
}

// doubtOperators reports the look-ups that failed, and keeps an operator from
// counting as Gone while a live one may be noted where the user cannot see.
func (s *Session) doubtOperators(snapshot *deletion.Snapshot) {
	for name, operator := range snapshot.Operators {
		if operator.LookupFailed() {
			s.miss("the state of the operator", errLookupFailed)
		} else if s.partial[snapshot.Owner.Resource.GroupKind()] || s.unsure != nil {
			operator.Failure = "its settings, or other objects of the kind, could not be read, and they may name another ServiceAccount"
			snapshot.Operators[name] = operator
		}
	}
}

var errLookupFailed = errors.New("its ServiceAccount, pods or roles could not be looked up")
