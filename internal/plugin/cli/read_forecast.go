package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
)

// Assumptions are what a command takes for granted about a deletion.
type Assumptions struct {
	// Propagation is that of a deletion that has not begun.
	Propagation v1alpha1.Propagation
	// OwnerGone is true for an owner of which only a record or a witness is left.
	OwnerGone bool
	// WithData is true if the answer tells which data a release keeps.
	WithData bool
	// GoesToo reports whether another owner is deleted as well, and so does not keep a dependent.
	GoesToo func(*object.Meta) bool
	// Amend makes the snapshot what it will be when the deletion begins.
	Amend func(*deletion.Snapshot)
}

// Forecast asks the controller's own code how an owner's deletion will go. The deletion is taken to begin now, if it
// has not begun.
func (s *Session) Forecast(ctx context.Context, m *object.Meta, assume Assumptions) (*deletion.Forecast, error) {
	now := s.Clock.Now()
	owner := *m
	if !m.Terminating() {
		owner.Deleted = now
	}
	// The caller may have read only the owner's metadata, and these rest on its content.
	if whole, found := s.Reader.Cache.Object(m.UID); found {
		owner.Protected = whole.Protected
		owner.FalseKeepIf = whole.FalseKeepIf
	}
	query := deletion.Query{
		Owner:       link.Owner{Meta: &owner, Gone: assume.OwnerGone, Orphaning: config.Orphaning(m)},
		Previous:    s.Records[m.UID],
		AssumeOptIn: true,
		IgnorePause: s.IgnorePause,
		Forecast:    true,
		Stakes:      assume.WithData,
	}
	snapshot, err := s.Reader.Snapshot(ctx, query, kube.Cached)
	if err != nil {
		return nil, fmt.Errorf("observing %s: %w", m, err)
	}
	if !m.Terminating() {
		snapshot.Seen = assume.Propagation
	}
	slices.SortFunc(snapshot.Dependents, func(a, b deletion.Dependent) int { return Compare(a.Meta, b.Meta) })
	if assume.GoesToo != nil {
		s.ignoreOwners(snapshot, assume.GoesToo)
	}
	if snapshot.Limited() {
		counted := deletion.CountedIn(s.Reader.Cache.RecordSummaries(), snapshot.Policy.Name(), now)
		snapshot.RoomAt = counted.RoomAt(snapshot, now)
	}
	for name, facts := range snapshot.Operators {
		snapshot.Operators[name] = s.QualifyOperator(facts, m.Resource)
	}
	if assume.Amend != nil {
		assume.Amend(snapshot)
	}
	if failure := snapshot.StakesUnread; failure != nil {
		s.NoteUnread("the data that a release would keep", failure.Err)
	}
	return new(deletion.NewForecast(snapshot, now)), nil
}

// BuiltInForecast returns nil unless an object is a built-in one that a release could take by itself.
func (s *Session) BuiltInForecast(ctx context.Context, m *object.Meta) (*deletion.Forecast, error) {
	if !s.Policies.IsBuiltIn(m) {
		return nil, nil
	}
	s.LoadNamespace(ctx, m.Namespace)
	return s.Forecast(ctx, m, Assumptions{WithData: true})
}

// ignoreOwners takes out of a snapshot the other owners that are deleted too.
func (s *Session) ignoreOwners(snapshot *deletion.Snapshot, goesToo func(*object.Meta) bool) {
	stays := func(m *object.Meta) bool { return m.UID != snapshot.Owner.UID && !goesToo(m) }
	mayStay := func(uid types.UID) bool {
		owner, found := s.Reader.Cache.Object(uid)
		return !found || stays(owner)
	}
	for i := range snapshot.Dependents {
		d := &snapshot.Dependents[i]
		if !slices.ContainsFunc(link.OwnersOf(d.Meta), mayStay) {
			d.OtherOwner = ""
			d.LookupFailed = false
		}
	}
	if snapshot.Siblings {
		staying := s.Reader.Cache.Objects(func(m *object.Meta) bool {
			return Is(m, snapshot.Owner.Resource) && stays(m)
		})
		snapshot.Siblings = len(staying) > 0
	}
}

// QualifyOperator notes a look-up that failed, and keeps an operator from counting as Gone while a live one may be
// named where the user cannot see.
func (s *Session) QualifyOperator(facts operator.Facts, owners *object.Resource) operator.Facts {
	if facts.LookupFailed() {
		s.NoteOperatorUnread()
	} else if s.partlyListed[owners.GroupKind()] || s.SettingsErr != nil {
		facts.Failure = "its settings, or other objects of the kind, could not be read, " +
			"and they may name another ServiceAccount"
	}
	return facts
}

// NoteOperatorUnread notes that an operator could not be looked up.
func (s *Session) NoteOperatorUnread() {
	s.NoteUnread("the state of the operator", errors.New("its ServiceAccount, pods or roles could not be looked up"))
}
