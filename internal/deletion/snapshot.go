package deletion

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/record"
)

// Snapshot is all that is known of one owner that is terminating or gone.
type Snapshot struct {
	Owner  link.Owner
	Policy *config.Policy
	// Namespace is the owner's, and Mode the weaker of its and the kind's.
	Namespace config.Namespace
	Mode      config.Mode

	// Previous, Stored and Backoff are what the last plan left. Stored is nil if there is no record.
	Previous     v1alpha1.CleanupStatus
	Stored       *v1alpha1.Cleanup
	Backoff      Backoff
	DeadWebhooks bypass.DeadWebhooks
	// Countdown is the last announcement of a release.
	Countdown Countdown

	// Seen is the propagation that an unbroken watch of the owner showed.
	// Behind is true while that watch has yet to catch up with Owner.
	Seen    v1alpha1.Propagation
	Behind  bool
	Witness link.Witness

	// OwnersUnread is set for a built-in object with an owner that could not be read.
	OwnersUnread error

	// Operators has an entry for each of Finalizers.
	Operators map[string]operator.Facts

	Dependents []Dependent
	// NotSynced lists resources that may hold more dependents. One that keeps failing is not among them.
	NotSynced []string
	// Namesake is true if another owner has the name of this one, which is gone.
	Namesake bool
	// Siblings is true if the kind has other owners that may use a shared dependent.
	Siblings bool

	// WatchingSince is when this process began to follow the operator's progress.
	WatchingSince time.Time
	// Backlog is how many deletions this process follows. The more there are, the less often each is planned.
	Backlog int
	// Allowance is how many releases the rate limit permits now.
	Allowance int
	// RoomAt is when the kind's release-limit next has room for this owner. It is zero if it has now.
	RoomAt time.Time
	// SharesLimit is true if the kind has a release-limit that other namespaces may need too.
	SharesLimit bool
	// RecordRoom is which new records the owner's namespace may have.
	RecordRoom record.Room
	// Forced skips every deadline, and no other guard.
	Forced bool
	// AskedBy is the user who forced the deletion.
	AskedBy string
	// IgnorePause sets pause marks aside, on a person's word.
	IgnorePause bool

	// Stakes has, for each of Held, the data that its release would concern. It is read only before a release.
	Stakes map[types.UID][]Stake
	// RecordUnread is true if the record may say more than Previous does.
	RecordUnread bool
	// StakesUnread is why Stakes could not be worked out. Nothing is released then.
	StakesUnread *Failure
	// Uncovered is what a release would leave behind.
	// It is read only live, while an operator's finalizer holds the owner.
	Uncovered []Leftover
	// Unconfirmed is why the snapshot could not be read live. Nothing is written on the word of a cache.
	Unconfirmed *Failure
}

// Failure is a read that did not work.
type Failure struct {
	Err error
	// Blocker is set if something will keep refusing it.
	Blocker *v1alpha1.Blocker
}

// Dependent is an object that belongs to the owner, by some evidence.
type Dependent struct {
	*object.Meta
	link.Ownership
	// Mode is that of its own namespace.
	Mode config.Mode
	// OwnPolicy is true if its kind is opted in, which then decides about its finalizers.
	OwnPolicy bool
	// NeverReleased is true if release-finalizers is false in its own namespace.
	NeverReleased bool
	// Paused is true if its own namespace or kind is paused.
	Paused bool
	// OtherOwner names another owner that lives, or, if LookupFailed, one that may.
	OtherOwner   string
	LookupFailed bool
}

// Propagation is what the owner's deletion asked for, or empty if that cannot
// be known. Any sign of orphaning wins. That its namespace or its CRD is going
// is no sign of anything: an orphan request may have come just before, or after.
func (s *Snapshot) Propagation() v1alpha1.Propagation {
	var attached, stripped bool
	if s.Witness.Sealed() {
		_, attached = s.Witness.ReferenceTo(s.Owner.UID)
		stripped = !attached
	}
	switch {
	case stripped, config.Orphaning(s.Owner.Meta), s.Seen == v1alpha1.PropagationOrphan,
		s.Previous.Propagation == v1alpha1.PropagationOrphan:
		return v1alpha1.PropagationOrphan
	case attached, s.Seen == v1alpha1.PropagationCascade:
		return v1alpha1.PropagationCascade
	case s.Owner.Gone:
		// While the owner exists, a second DELETE can still change the answer.
		return s.Previous.Propagation
	}
	return ""
}

// Paused reports whether a pause mark holds collection and release.
func (s *Snapshot) Paused() bool {
	_, paused := s.Policy.PauseMark(s.Owner.Meta)
	if s.Owner.Gone && s.Witness.Meta != nil && !paused {
		_, paused = config.PauseMark(s.Witness.Meta)
	}
	return !s.IgnorePause && (paused || s.Witness.PausesOwner() || s.Owner.Gone && s.Previous.Paused)
}

// Holding lists the operators' finalizers that are still on the owner, up to config.MaxFinalizers.
func (s *Snapshot) Holding() []string {
	if s.Owner.Gone {
		return nil
	}
	return config.OperatorFinalizers(s.Owner.Meta)
}

// tooManyFinalizers reports whether more finalizers hold the owner than Holding lists.
func (s *Snapshot) tooManyFinalizers() bool {
	return !s.Owner.Gone && config.TooManyFinalizers(s.Owner.Meta)
}

// namespaceGone reports whether the owner's namespace was forced away, after which nothing in it can be written.
func (s *Snapshot) namespaceGone() bool { return s.Namespace.Gone && !s.Owner.Gone }

// crdForceDeleted reports whether the owner may only seem to have gone. Forcing a CRD's
// finalizer off hides its objects, finalizers and all, until it is installed again.
func (s *Snapshot) crdForceDeleted() bool {
	return s.Owner.Gone && s.Owner.GoneAt.IsZero() && s.Policy.Gone &&
		slices.ContainsFunc(s.Previous.Finalizers, func(f v1alpha1.FinalizerStatus) bool {
			return stillOn(f) && f.State != v1alpha1.FinalizerReleasing
		})
}

// endedInAnotherMode reports whether the deletion is over, so that enforcing now must not collect what it left, and
// an audit must not record it. A person's release goes on all the same, since the controller closes its record
// if the kind is not opted in.
func (s *Snapshot) endedInAnotherMode() bool {
	return s.finished() && !s.Forced && s.Previous.Mode != s.Mode.Shown()
}

func (s *Snapshot) finished() bool { return s.Owner.Gone && s.Previous.Phase == v1alpha1.PhaseFinished }

// notSynced is NotSynced, or nothing once the deletion has finished.
// Only wider settings bring more to read then, and they do not open the deletion again.
func (s *Snapshot) notSynced() []string {
	if s.finished() {
		return nil
	}
	return s.NotSynced
}

// unreadable is the failure that keeps a write from being planned, if there is one.
func (s *Snapshot) unreadable() *Failure { return cmp.Or(s.Unconfirmed, s.StakesUnread) }

// The Reader asks the following while it fills a snapshot in.

// decidesDependents is false while the operator goes first, and no dependent's fate is decided.
func (s *Snapshot) decidesDependents() bool {
	return s.Mode != config.Enforce || len(s.Holding()) == 0
}

// mayBeIrreversible reports whether the next write may be one that cached settings must not decide: a
// release, or a deletion that Kubernetes alone would not make. p is nil for an object of a built-in kind.
func (s *Snapshot) mayBeIrreversible(p *config.Policy, candidates []*object.Meta) bool {
	atStake := func(m *object.Meta) bool {
		return heldByOperator(m) || p != nil && !link.GoesAnyway(m, s.Owner.Meta, p)
	}
	return !s.Owner.Terminating() || len(s.Holding()) > 0 || slices.ContainsFunc(candidates, atStake)
}

func heldByOperator(m *object.Meta) bool {
	return m.Terminating() && len(config.OperatorFinalizers(m)) > 0
}

// continuedSettings returns the settings under which a deletion that was enforced
// goes on. A namespace that went before this process started took its label along.
func (s *Snapshot) continuedSettings(policies *config.Set) *config.Set {
	enforced := s.Previous.Mode == v1alpha1.ModeEnforce || s.Owner.HasFinalizer(v1alpha1.Finalizer)
	if namespace := policies.Namespace(s.Owner.Namespace); namespace.Gone && namespace.Mode == config.Off && enforced {
		namespace.Mode = config.Enforce
		return policies.WithNamespace(namespace)
	}
	return policies
}

// asDependent returns an object as a dependent of the owner, if it is one that Sexton answers for.
func (s *Snapshot) asDependent(m *object.Meta, otherOwners link.Owners, policies *config.Set) (Dependent, bool) {
	ownership, belongs := link.OwnershipOf(m, s.Owner, otherOwners, policies)
	kind := m.Resource.GroupKind()
	namespace := policies.Namespace(m.Namespace)
	d := Dependent{Meta: m, Ownership: ownership, Mode: namespace.Mode, Paused: namespace.Paused}
	d.NeverReleased = !s.Policy.In(namespace).ReleaseFinalizers
	if own := policies.Kind(kind); own != nil {
		d.OwnPolicy = own.Mode > config.Off
		d.Paused = d.Paused || own.Pause != config.NotPaused
	}
	// What Sexton may not touch is the garbage collector's affair, until the CRD goes.
	inherited := ownership.Followed && !s.Policy.Deleted.IsZero() && config.Collectable(kind)
	covered := s.Policy.FollowsReferences(kind) && (!ownership.Followed || d.Mode >= s.Mode)
	return d, belongs && (inherited || covered)
}

// isSibling reports whether an object of the owner's kind is another that its operator still works for.
func (s *Snapshot) isSibling(m *object.Meta) bool {
	return m.UID != s.Owner.UID && (!m.Terminating() || len(config.OperatorFinalizers(m)) > 0)
}

// waitsForOperator reports whether an operator's finalizer holds the owner.
func (s *Snapshot) waitsForOperator() bool { return len(s.Holding()) > 0 }

func (s *Snapshot) hasOwnFinalizer() bool {
	return !s.Owner.Gone && s.Owner.HasFinalizer(v1alpha1.Finalizer)
}
