package plan

import (
	"slices"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

// These say what a snapshot must hold, while it is being filled.

// DecidesDependents is false while the operator goes first, and no dependent's fate is decided.
func (s *Snapshot) DecidesDependents() bool {
	return s.Mode != policy.Enforce || len(s.Holding()) == 0
}

// Irreversible reports whether the next write may be one that cached settings must not decide:
// a release, or the deletion of an owner that only its namespace's deletion calls for.
func (s *Snapshot) Irreversible(candidates func(owner *object.Meta) []*object.Meta) bool {
	held := func(m *object.Meta) bool { return m.Terminating() && len(policy.OperatorFinalizers(m)) > 0 }
	return !s.Owner.Terminating() || len(s.Holding()) > 0 || slices.ContainsFunc(candidates(s.Owner.Meta), held)
}

// Continuing returns the settings under which a deletion that was enforced goes
// on. A namespace that went before this process started took its label along.
func (s *Snapshot) Continuing(policies *policy.Set) *policy.Set {
	begun := s.Previous.Mode == v1alpha1.ModeEnforce || s.Owner.HasFinalizer(v1alpha1.Finalizer)
	if namespace := policies.Namespace(s.Owner.Namespace); namespace.Gone && namespace.Mode == policy.Off && begun {
		namespace.Mode = policy.Enforce
		return policies.WithNamespace(namespace)
	}
	return policies
}

// AsDependent returns an object as a dependent of the owner, if it is one that Sexton answers for.
func (s *Snapshot) AsDependent(m *object.Meta, rivals link.Owners, policies *policy.Set) (Dependent, bool) {
	ownership, belongs := link.OwnershipOf(m, s.Owner, rivals, policies)
	kind := m.Resource.GroupKind()
	d := Dependent{Meta: m, Ownership: ownership, Mode: policies.Namespace(m.Namespace).Mode}
	d.NeverReleased = !s.Policy.In(policies.Namespace(m.Namespace)).ReleaseFinalizers
	if own := policies.Kind(kind); own != nil {
		d.OwnPolicy = own.Mode > policy.Off
	}
	// What Sexton may not touch is the garbage collector's affair, until the CRD goes.
	inherited := ownership.Followed && !s.Policy.Deleted.IsZero() && policy.Collectable(kind)
	covered := s.Policy.FollowsReferences(kind) && (!ownership.Followed || d.Mode >= s.Mode)
	return d, belongs && (inherited || covered)
}

// IsSibling reports whether an object of the owner's kind is another that its operator still works for.
func (s *Snapshot) IsSibling(m *object.Meta) bool {
	return m.UID != s.Owner.UID && (!m.Terminating() || len(policy.OperatorFinalizers(m)) > 0)
}
