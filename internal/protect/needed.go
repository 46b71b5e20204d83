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

// NeededObject is all that is known of an object that owners may name.
type NeededObject struct {
	Cluster
	Object *object.Meta
	// Owners are those that name the object, themselves or through other custom resources.
	Owners []*object.Meta
	// NotSynced is true if there may be more such owners.
	NotSynced bool
}

// Needed gathers what is known of an object.
func (c Cluster) Needed(m *object.Meta) NeededObject {
	n := NeededObject{Cluster: c, Object: m}
	// Asked first, so that it holds for the owners that are found next.
	if m.HasFinalizer(v1alpha1.NeededFinalizer) {
		var kinds []*object.Resource
		for _, p := range c.Policies.Needing(m.Resource.GroupKind()) {
			if c.Policies.Mode(p, m.Namespace) >= config.Misconfigured {
				kinds = append(kinds, p.Resource)
			}
		}
		n.NotSynced = len(kinds) > 0 && (len(c.Objects.NotSynced(kinds)) > 0 || !c.Objects.NamedKindsSynced())
	}
	for _, need := range slices.SortedFunc(slices.Values(c.needsByName(m.Key())), byOwner) {
		n.Owners = append(n.Owners, need.Owner)
	}
	return n
}

// NamedObjects lists the objects that a custom resource names, itself or through others, as far as they are known.
func (c Cluster) NamedObjects(m *object.Meta) []*object.Meta {
	var named []*object.Meta
	for _, key := range c.namedBy(m) {
		if found := c.Objects.At(key); found != nil {
			named = append(named, found)
		}
	}
	return named
}

// NeededHold keeps a deleted object for an owner.
type NeededHold struct {
	Cleanup
	Object *object.Meta
	// Until is its end at the latest.
	Until time.Time
}

// Message says what the hold waits for, and until when.
func (h NeededHold) Message() string {
	until := timestamp(h.Until)
	if h.Live() {
		return fmt.Sprintf("the clean-up of %s needs it, so it stays in case that owner is deleted too, until %s",
			h.Owner, until)
	}
	return fmt.Sprintf("the clean-up of %s needs it, so it stays until the operator has finished, at most until %s",
		h.Owner, until)
}

// Event tells of the hold.
func (h NeededHold) Event() kube.Event {
	message := fmt.Sprintf("%s was deleted, but %s. To let it go now, annotate it with %s=true.",
		h.Object, h.Message(), v1alpha1.AllowDeleteKey)
	return kube.NewEvent(h.Object, Needed, message)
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
func (n NeededObject) Decide() NeededDecision {
	m := n.Object
	marked := m.HasFinalizer(v1alpha1.NeededFinalizer)
	switch {
	case !marked && (m.Terminating() || len(n.cleanups(config.Enforce)) == 0):
		return NeededDecision{}
	case !marked:
		return NeededDecision{Change: link.FinalizerIsMissing}
	case !m.Terminating() && len(n.cleanups(config.Misconfigured)) > 0:
		return NeededDecision{}
	}
	if hold := n.longestHold(config.Misconfigured); hold != nil && n.Now.Before(hold.Until) {
		return NeededDecision{Hold: hold, Wake: hold.Until}
	}
	overdue := m.Terminating() && !n.Now.Before(m.Deleted.Add(config.DefaultTeardownTimeout))
	if n.NotSynced && !overdue && !config.DeleteAllowed(m) {
		return NeededDecision{Wake: n.Now.Add(time.Second)}
	}
	return NeededDecision{Change: link.FinalizerIsUnwanted}
}

// Forecast returns the hold that Sexton would put on the object if it enforced,
// and the object were deleted by now. It returns nil if there is none.
func (n NeededObject) Forecast() *NeededHold {
	if !n.Object.Terminating() {
		n.Object = new(*n.Object)
		n.Object.Deleted = n.Now
	}
	return n.longestHold(config.Audit)
}

// Audit tells what would have kept an object that has just gone, where Sexton only audits.
func (n NeededObject) Audit() []kube.Event {
	hold := n.Forecast()
	enforced := len(n.cleanups(config.Enforce)) > 0 || n.Object.HasFinalizer(v1alpha1.NeededFinalizer)
	if hold == nil || !n.Now.Before(hold.Until) || enforced {
		return nil
	}
	message := fmt.Sprintf("%s has gone. Sexton only audits, and would have held it: %s.", n.Object, hold.Message())
	return []kube.Event{kube.NewEvent(hold.Owner, WouldHoldNeeded, message)}
}

// cleanups lists those, of at least some mode, for which the object should have the finalizer. An owner that waits
// only for Sexton or for Kubernetes has none, so no two objects ever wait for each other.
func (n NeededObject) cleanups(least config.Mode) []Cleanup {
	return filter(n.cleanupsOf(n.Owners), func(cleanup Cleanup) bool { return n.marksFor(n.Object, cleanup, least) })
}

// marksFor reports whether an object should have the finalizer for a clean-up, in a mode that is at least least.
func (c Cluster) marksFor(m *object.Meta, cleanup Cleanup, least config.Mode) bool {
	switch {
	case c.Policies.Mode(cleanup.Policy, cleanup.Owner.Namespace, m.Namespace) < least || config.DeleteAllowed(m):
		return false
	case !slices.Contains(c.Policies.Needing(m.Resource.GroupKind()), cleanup.Policy):
		return false
	case m.Terminating():
		return !cleanup.Owner.Created.After(m.Deleted) // Or a stream of new owners would keep it for ever.
	}
	// If its app is installed again while the owner lives on, the app adopts the terminating object, and loses it.
	return !cleanup.Live() || !ofAnotherApp(m, cleanup.Owner)
}

func ofAnotherApp(m, owner *object.Meta) bool {
	return m.App != nil && !m.App.Is(config.GoesWithApp(owner))
}

func (n NeededObject) longestHold(least config.Mode) (longest *NeededHold) {
	if !n.Object.Terminating() {
		return nil
	}
	for _, cleanup := range n.cleanups(least) {
		if until := n.heldUntil(cleanup); longest == nil || until.After(longest.Until) {
			longest = &NeededHold{Cleanup: cleanup, Object: n.Object, Until: until}
		}
	}
	return longest
}

func (n NeededObject) heldUntil(cleanup Cleanup) time.Time {
	m := n.Object
	grace := m.Deleted.Add(NeededGrace)
	if cleanup.Live() || n.mayBeDeletedByOperator(cleanup) {
		return grace
	}
	until := earliest(cleanup.until(), grace.Add(cleanup.patience()))
	namespace := n.Policies.Namespace(m.Namespace)
	if namespace.Terminating() && cleanup.Owner.Namespace != m.Namespace {
		return earliest(until, deadline(namespace, cleanup.Policy))
	}
	return until
}

// mayBeDeletedByOperator is true of a child that was deleted after its owner, and not by Kubernetes. The operator
// may be waiting for it to go. The webhook tells for certain, but only of an operator that is identified.
func (n NeededObject) mayBeDeletedByOperator(cleanup Cleanup) bool {
	m, owner := n.Object, cleanup.Owner
	_, referenced := m.ReferenceTo(owner.UID)
	isChild := referenced || link.LabelledFor(m, owner.UID)
	byKubernetes := n.Policies.Namespace(m.Namespace).Terminating() ||
		owner.HasFinalizer(metav1.FinalizerDeleteDependents)
	return isChild && !byKubernetes && !m.Deleted.Before(owner.Deleted) && !n.identified(cleanup)
}
