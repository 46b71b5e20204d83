package plan

import (
	"slices"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/policy"
)

// FinalizerIsIdle reports whether Sexton's finalizer should come off an owner that an operator's still holds,
// because it will have no job afterwards. Some operators take an owner that outlives their own for a live one.
func (s *Snapshot) FinalizerIsIdle() bool {
	if s.Policy.InjectFinalizer != policy.InjectAuto || s.Mode != policy.Enforce || !s.held() || !s.operatorFirst() {
		return false
	}
	if s.Unconfirmed != nil || s.stranded() || !s.Owner.Terminating() {
		return false
	}
	if s.Owner.RestoredFrom() != "" {
		return false // The finalizer lets Sexton see whether the operator or a person ends this deletion.
	}
	// Once the CRD has gone, Kubernetes can follow no reference to the owner.
	crdGoing := !s.Policy.Deleted.IsZero() && s.Policy.CollectDependents
	return !crdGoing && len(s.Unread) == 0 && !s.witnessMisstatesPause() && !slices.ContainsFunc(s.Dependents, s.needsFinalizer)
}

// needsFinalizer reports whether Kubernetes alone would do the wrong thing with a dependent once the owner has gone.
func (s *Snapshot) needsFinalizer(d Dependent) bool {
	stays := s.Paused() || d.Against != "" || s.Propagation() == v1alpha1.PropagationOrphan
	if d.Linked && d.Referenced {
		// The garbage collector would follow Sexton's reference, and cannot see another owner's label link.
		return stays || link.HasLabelLink(d.Meta) || !d.Followed
	}
	return !stays && !d.Followed && d.Mode == policy.Enforce
}
