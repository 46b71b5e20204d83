package protect

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// NeededGrace is how long a deleted object stays for an owner that is not being deleted: long
// enough for Helm to reach the owner, and short enough to rotate a Secret by delete and create.
const NeededGrace = 10 * time.Second

// The reasons of the Events about a needed object.
const (
	Needed          v1alpha1.Reason = "Needed"
	WouldHoldNeeded v1alpha1.Reason = "WouldHoldNeeded"
)

// NeededObject is all that is known of an object that needs names, or once named.
type NeededObject struct {
	Object   *object.Meta
	Policies *config.Set
	// Owners are those whose needs name the object.
	Owners []*object.Meta
	// NotSynced are the kinds that may have more such owners.
	NotSynced []*config.Policy
}

// NeededHold keeps a deleted object for an owner.
type NeededHold struct {
	Object, Owner *object.Meta
	// Until is its end at the latest.
	Until time.Time
}

// Message says what the hold waits for, and until when.
func (h NeededHold) Message() string {
	until := timestamp(h.Until)
	if h.Owner.Terminating() {
		return fmt.Sprintf("the clean-up of %s needs it, so it stays until the operator has finished, "+
			"at most until %s", h.Owner, until)
	}
	return fmt.Sprintf("the clean-up of %s needs it, so it stays in case that owner is deleted too, until %s",
		h.Owner, until)
}

// Event tells of the hold.
func (h NeededHold) Event() kube.Event {
	return kube.NewEvent(h.Object, Needed, fmt.Sprintf("%s was deleted, but %s.", h.Object, h.Message()))
}

// NeededDecision is what to do next about a NeededObject.
type NeededDecision struct {
	// Change is about the finalizer sexton.dev/needed.
	Change link.FinalizerChange
	// Hold is set while the object is deleted and stays.
	Hold *NeededHold
	// Wake is when to decide again if nothing changes. It is zero if never.
	Wake time.Time
}

// Decide gives an object the finalizer sexton.dev/needed exactly while an owner needs it, and no hold is overdue.
func (n NeededObject) Decide(now time.Time) NeededDecision {
	m := n.Object
	marked := m.HasFinalizer(v1alpha1.NeededFinalizer)
	switch {
	case !marked && (m.Terminating() || len(n.waiting(config.Enforce)) == 0):
		return NeededDecision{}
	case !marked:
		return NeededDecision{Change: link.FinalizerIsMissing}
	case !m.Terminating() && len(n.waiting(config.Misconfigured)) > 0:
		return NeededDecision{}
	}
	if hold := n.longestHold(config.Misconfigured); hold != nil && now.Before(hold.Until) {
		return NeededDecision{Hold: hold, Wake: hold.Until}
	}
	mayHaveOwner := slices.ContainsFunc(n.NotSynced, func(p *config.Policy) bool {
		return !m.Terminating() || now.Before(m.Deleted.Add(p.TeardownTimeout))
	})
	if mayHaveOwner {
		return NeededDecision{Wake: now.Add(time.Second)}
	}
	return NeededDecision{Change: link.FinalizerIsUnwanted}
}

// Forecast returns the hold that Sexton would put on the object if it enforced,
// and the object were deleted by now. It returns nil if there is none.
func (n NeededObject) Forecast(now time.Time) *NeededHold {
	if !n.Object.Terminating() {
		n.Object = new(*n.Object)
		n.Object.Deleted = now
	}
	return n.longestHold(config.Audit)
}

// Audit tells what would have kept an object that has just gone, where Sexton only audits.
func (n NeededObject) Audit(now time.Time) []kube.Event {
	hold := n.Forecast(now)
	enforced := len(n.waiting(config.Enforce)) > 0 || n.Object.HasFinalizer(v1alpha1.NeededFinalizer)
	if hold == nil || !now.Before(hold.Until) || enforced {
		return nil
	}
	message := fmt.Sprintf("%s has gone. Sexton only audits, and would have held it: %s.", n.Object, hold.Message())
	return []kube.Event{kube.NewEvent(hold.Owner, WouldHoldNeeded, message)}
}

func (n NeededObject) policyOf(owner *object.Meta) *config.Policy {
	return n.Policies.KindIn(owner.Resource.GroupKind(), owner.Namespace)
}

// waiting lists the owners, of at least some mode, whose clean-up has yet to run. One that waits only
// for Sexton or for Kubernetes needs nothing any more, so no two objects ever wait for each other.
func (n NeededObject) waiting(least config.Mode) []*object.Meta {
	return slices.DeleteFunc(slices.Clone(n.Owners), func(owner *object.Meta) bool {
		cleanedUp := owner.Terminating() && len(awaitedFinalizers(owner)) == 0
		return cleanedUp || n.Policies.Mode(n.policyOf(owner), owner.Namespace) < least
	})
}

// awaitedFinalizers are those that an operator has yet to remove.
func awaitedFinalizers(owner *object.Meta) []string {
	return slices.DeleteFunc(config.OperatorFinalizers(owner), config.KubernetesFinalizer)
}

func (n NeededObject) longestHold(least config.Mode) (longest *NeededHold) {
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

// heldUntil is the end of the hold for a terminating owner: the owner's last
// deadline, or teardown-timeout if that is later or no deadline releases the owner.
func (n NeededObject) heldUntil(owner *object.Meta) time.Time {
	m := n.Object
	p := n.policyOf(owner)
	timeout := m.Deleted.Add(p.TeardownTimeout)
	if _, referenced := m.ReferenceTo(owner.UID); referenced || link.LabelledFor(m, owner.UID) {
		if n.deletedByOperator(owner) {
			return m.Deleted.Add(min(NeededGrace, p.TeardownTimeout)) // An operator may wait for its own child to go.
		}
		return timeout
	}

	last := max(p.ReleaseAfter, p.ReleaseAfterDown, p.ReleaseAfterGone)
	if last == config.Never || !n.mayBeReleased(owner, p) {
		return timeout
	}
	if due := owner.Deleted.Add(time.Duration(last)); due.After(timeout) {
		return due
	}
	return timeout
}

// deletedByOperator reports whether a dependent was deleted after its owner, and not by Kubernetes.
func (n NeededObject) deletedByOperator(owner *object.Meta) bool {
	namespaceDeleted := !n.Policies.Namespace(n.Object.Namespace).Deleted.IsZero()
	byKubernetes := namespaceDeleted || owner.HasFinalizer(metav1.FinalizerDeleteDependents)
	return !byKubernetes && !n.Object.Deleted.Before(owner.Deleted)
}

func (n NeededObject) mayBeReleased(owner *object.Meta, p *config.Policy) bool {
	_, paused := config.PauseMark(owner)
	protected := slices.ContainsFunc(awaitedFinalizers(owner), func(name string) bool {
		return p.Protection(name) != config.Unprotected
	})
	misconfigured := n.Policies.Mode(p, owner.Namespace) == config.Misconfigured
	return p.ReleaseFinalizers && !paused && !protected && !misconfigured
}
