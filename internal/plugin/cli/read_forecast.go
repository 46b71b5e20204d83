package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/protect"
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
		snapshot.RoomAt = counted.RoomAt(m.UID, snapshot.Policy.ReleaseLimit, now)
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

// NeededObjects finds, for each of some objects, the owners whose setting needs names it.
func (s *Session) NeededObjects(ctx context.Context, objects []*object.Meta) map[types.UID]protect.NeededObject {
	type place struct{ crd, namespace string }
	listed := map[place]bool{}
	neededBy := map[object.Key][]*object.Meta{}
	needed := map[types.UID]protect.NeededObject{}
	for _, m := range objects {
		for _, p := range s.Policies.Needing(m.Resource.GroupKind()) {
			at := place{p.Name(), m.Namespace}
			if listed[at] {
				continue
			}
			listed[at] = true
			err := s.EachWhole(ctx, p.Resource, m.Namespace, func(whole *unstructured.Unstructured) error {
				owner := p.TrimWhole(whole)
				for _, key := range p.NeededBy(owner) {
					neededBy[key] = append(neededBy[key], owner)
				}
				return nil
			})
			s.NoteUnread(p.Name(), err)
		}
		if owners := neededBy[m.Key()]; len(owners) > 0 {
			needed[m.UID] = protect.NeededObject{Object: m, Policies: s.Policies, Owners: owners}
		}
	}
	return needed
}

// NamespaceHold is the webhook's verdict on a Namespace, which is taken to be deleted now unless it has been.
// Nothing is assumed of the opt-in. Any other subject has no hold.
func (s *Session) NamespaceHold(ctx context.Context, subject *object.Meta) protect.NamespaceHold {
	if sexton := s.presence(); !IsNamespace(subject) || sexton == Absent || sexton == Down {
		return protect.NamespaceHold{}
	}
	_, err := s.Clients.WebhookConfiguration(ctx, kube.ValidatingWebhooks, InstallationName)
	if apierrors.IsNotFound(err) {
		return protect.NamespaceHold{}
	}
	namespace := s.Policies.Namespace(subject.Name)
	if namespace.Deleted.IsZero() {
		namespace.Deleted = s.Clock.Now()
	}
	reader := protect.NewTeardownReader(s.Reader.Live, s.Reader.Operators)
	teardown, err := reader.Read(ctx, s.Policies.WithNamespace(namespace), subject.Name, kube.Cached)
	s.NoteUnread("what the namespace waits for", err)
	return teardown.Hold(s.Clock.Now())
}
