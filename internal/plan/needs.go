package plan

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

// NeededGrace is how long a deleted object stays for an owner that is not being deleted: long
// enough for Helm to reach the owner, and short enough to rotate a Secret by delete and create.
const NeededGrace = 10 * time.Second

// The reasons of the Events about a needed object.
const (
	Needed          v1alpha1.Reason = "Needed"
	WouldHoldNeeded v1alpha1.Reason = "WouldHoldNeeded"
)

// Demand is all that is known of an object that needs names, or once named.
type Demand struct {
	Object   *object.Meta
	Policies *policy.Set
	// Owners are those whose needs name it. Unread are the kinds that may have more.
	Owners []*object.Meta
	Unread []*policy.Policy
}

// NeededHold keeps a deleted object for an owner.
type NeededHold struct {
	Object, Owner *object.Meta
	// Until is its end at the latest.
	Until time.Time
}

// Message says what the hold waits for, and until when.
func (h NeededHold) Message() string {
	until := h.Until.UTC().Format(time.RFC3339)
	if h.Owner.Terminating() {
		return fmt.Sprintf("the clean-up of %s needs it, so it stays until the operator has finished, at most until %s", h.Owner, until)
	}
	return fmt.Sprintf("the clean-up of %s needs it, so it stays in case that owner is deleted too, until %s", h.Owner, until)
}

// Notice tells of the hold.
func (h NeededHold) Notice() Notice {
	return Tell(h.Object, Needed, fmt.Sprintf("%s was deleted, but %s.", h.Object, h.Message()))
}

// NeedPlan is what to do next about a Demand.
type NeedPlan struct {
	Steps Sequence
	// Hold is set while the object is deleted and stays.
	Hold *NeededHold
	// Wake is when to plan again if nothing changes. It is zero if never.
	Wake time.Time
}

// KeepNeeded plans that an object has the finalizer sexton.dev/needed exactly while an owner needs it, and no hold is overdue.
func KeepNeeded(n Demand, dead DeadWebhooks, now time.Time) NeedPlan {
	m := n.Object
	marked := m.HasFinalizer(v1alpha1.NeededFinalizer)
	switch {
	case !marked && (m.Terminating() || len(n.waiting(policy.Enforce)) == 0):
		return NeedPlan{}
	case !marked:
		return NeedPlan{Steps: Sequence{MarkNeeded{On{m}}}}
	case !m.Terminating() && len(n.waiting(policy.Misconfigured)) > 0:
		return NeedPlan{}
	}
	if hold := n.longestHold(policy.Misconfigured); hold != nil && now.Before(hold.Until) {
		return NeedPlan{Hold: hold, Wake: hold.Until}
	}
	if slices.ContainsFunc(n.Unread, func(p *policy.Policy) bool { return !m.Terminating() || now.Before(m.Deleted.Add(p.TeardownTimeout)) }) {
		return NeedPlan{Wake: now.Add(time.Second)}
	}
	return NeedPlan{Steps: dead.past(n.Policies.Kind(m.Resource.GroupKind()), now, UnmarkNeeded{On{m}})}
}

// Foresee returns the hold that Sexton would put on the object if it enforced, and the object were deleted by now. It is nil if there is none.
func (n Demand) Foresee(now time.Time) *NeededHold {
	if !n.Object.Terminating() {
		n.Object = new(*n.Object)
		n.Object.Deleted = now
	}
	return n.longestHold(policy.Audit)
}

// Audit tells what would have kept an object that has just gone, where Sexton only audits.
func (n Demand) Audit(now time.Time) []Notice {
	hold := n.Foresee(now)
	if hold == nil || !now.Before(hold.Until) || len(n.waiting(policy.Enforce)) > 0 || n.Object.HasFinalizer(v1alpha1.NeededFinalizer) {
		return nil
	}
	return []Notice{Tell(hold.Owner, WouldHoldNeeded, fmt.Sprintf("%s has gone. Sexton only audits, and would have held it: %s.", n.Object, hold.Message()))}
}

func (n Demand) policyOf(owner *object.Meta) *policy.Policy {
	return n.Policies.KindIn(owner.Resource.GroupKind(), owner.Namespace)
}

// waiting lists the owners, of at least some mode, whose clean-up has yet to run. One that waits only
// for Sexton or for Kubernetes needs nothing any more, so no two objects ever wait for each other.
func (n Demand) waiting(least policy.Mode) []*object.Meta {
	return slices.DeleteFunc(slices.Clone(n.Owners), func(owner *object.Meta) bool {
		return n.Policies.Mode(n.policyOf(owner), owner.Namespace) < least || owner.Terminating() && len(awaitedFinalizers(owner)) == 0
	})
}

// awaitedFinalizers are those that an operator has yet to remove.
func awaitedFinalizers(owner *object.Meta) []string {
	return slices.DeleteFunc(policy.OperatorFinalizers(owner), policy.KubernetesFinalizer)
}

func (n Demand) longestHold(least policy.Mode) (longest *NeededHold) {
	if !n.Object.Terminating() {
		return nil
	}
	for _, owner := range n.waiting(least) {
		until := n.Object.Deleted.Add(NeededGrace)
		if owner.Terminating() {
			until = n.heldUntil(owner)
		}
		if longest == nil || until.After(longest.Until) {
			longest = &NeededHold{n.Object, owner, until}
		}
	}
	return longest
}

// heldUntil is the end of the hold for a terminating owner: its last deadline, or teardown-timeout if that is later or it has none.
func (n Demand) heldUntil(owner *object.Meta) time.Time {
	m, p := n.Object, n.policyOf(owner)
	timeout := m.Deleted.Add(p.TeardownTimeout)
	if _, referenced := m.ReferenceTo(owner.UID); referenced || link.LabelledFor(m, owner.UID) {
		// An operator may wait for its own child to go. If Kubernetes is not deleting them all, it has deleted this one itself.
		if !m.Deleted.Before(owner.Deleted) && !owner.HasFinalizer(metav1.FinalizerDeleteDependents) && n.Policies.Namespace(m.Namespace).Deleted.IsZero() {
			return m.Deleted.Add(min(NeededGrace, p.TeardownTimeout))
		}
		return timeout
	}

	last := max(p.ReleaseAfter, p.ReleaseAfterDown, p.ReleaseAfterGone)
	_, paused := policy.PauseMark(owner)
	protected := slices.ContainsFunc(awaitedFinalizers(owner), func(name string) bool { return p.Protection(name) != policy.Unprotected })
	if paused || protected || last == policy.Never || !p.ReleaseFinalizers || n.Policies.Mode(p, owner.Namespace) == policy.Misconfigured {
		return timeout
	}
	if due := owner.Deleted.Add(time.Duration(last)); due.After(timeout) {
		return due
	}
	return timeout
}
