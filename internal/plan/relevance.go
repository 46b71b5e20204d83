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
	return s.Stance != policy.Enforce || len(s.Holding()) == 0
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
	if namespace := policies.Namespace(s.Owner.Namespace); namespace.Gone && namespace.Stance == policy.Off && begun {
		namespace.Stance = policy.Enforce
		return policies.WithNamespace(namespace)
	}
	return policies
}

// AsDependent returns an object as a dependent of the owner, if it is one that Sexton answers for.
func (s *Snapshot) AsDependent(m *object.Meta, rivals link.Owners, policies *policy.Set) (Dependent, bool) {
	tie, tied := link.TieTo(m, s.Owner, rivals, policies)
	kind := m.Resource.GroupKind()
	d := Dependent{Meta: m, Tie: tie, Stance: policies.Namespace(m.Namespace).Stance}
	if own := policies.Kind(kind); own != nil {
		d.OwnPolicy = own.Stance > policy.Off
	}
	// What Sexton may not touch is the garbage collector's affair, until the CRD goes.
	inherited := tie.Followed && !s.Policy.Deleted.IsZero() && policy.Collectable(kind)
	covered := s.Policy.Covers(kind) && (!tie.Followed || d.Stance >= s.Stance)
	return d, tied && (inherited || covered)
}

// IsSibling reports whether an object of the owner's kind is another that its operator still works for.
func (s *Snapshot) IsSibling(m *object.Meta) bool {
	return m.UID != s.Owner.UID && (!m.Terminating() || len(policy.OperatorFinalizers(m)) > 0)
}
