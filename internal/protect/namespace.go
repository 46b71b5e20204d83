package protect

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// This file says which objects of a deleted namespace have to wait. No verdict rests on an API call.

var networkPolicyKind = schema.GroupKind{Group: "networking.k8s.io", Kind: "NetworkPolicy"}

// Verdict is Refusal under the hold that this replica applies.
func (c Cluster) Verdict(namespace config.Namespace, target Target, username string) (object.Explanation, bool) {
	// Making the hold takes a look at every owner in the namespace, and each of those is asked about in turn.
	if goesFirst(target.Meta) && !c.inDoubt(namespace.Teardown != "") {
		return c.Refusal(NamespaceHold{Namespace: namespace}, target, username)
	}
	return c.Refusal(c.Hold(namespace), target, username)
}

// goesFirst reports whether an object has a clean-up of its own, which the operator must be alive for.
func goesFirst(m *object.Meta) bool {
	return HasOperatorFinalizer(m) && m.Resource.GroupKind() != networkPolicyKind
}

// Refusal returns why an object of a deleted namespace has to wait, if it has to.
func (c Cluster) Refusal(hold NamespaceHold, target Target, username string) (object.Explanation, bool) {
	isOperator := func(cleanup Cleanup) bool { return c.isOperator(username, cleanup) }
	if config.DeleteAllowed(target.Meta) || username != "" && slices.ContainsFunc(hold.Awaited, isOperator) {
		return object.Explanation{}, false
	}
	if hold.keeps(target.Meta) {
		return hold.Explanation, true
	}
	return c.neededFirst(hold.Namespace, target, username)
}

// keeps reports whether the stage keeps an object that no clean-up is known to need.
func (h NamespaceHold) keeps(m *object.Meta) bool {
	kind := m.Resource.GroupKind()
	switch {
	case h.Stage == "":
		return false
	case h.InDoubt || kind == networkPolicyKind:
		return true
	case h.Stage == HoldsForOthers || h.Stage == HoldsForPods && kind == podKind:
		return false
	}
	return !HasOperatorFinalizer(m)
}

// neededFirst returns the hold for the pending clean-ups that need an object, if there are any.
func (c Cluster) neededFirst(namespace config.Namespace, target Target, username string) (object.Explanation, bool) {
	var cleanups []Cleanup
	for _, need := range c.needsOf(target, username) {
		cleanups = append(cleanups, need.Cleanup)
	}
	if isRole(target.Meta) {
		// Only an API call could tell which role lets an operator read what its owner names here, so all wait.
		ofAnother := func(cleanup Cleanup) bool { return !c.isOperator(username, cleanup) }
		cleanups = append(cleanups, filter(c.cleanupsNamingInto(namespace), ofAnother)...)
	}
	awaited := c.awaited(namespace, cleanups, true)
	return holdFor(namespace, HoldsForOthers, awaited).Explanation, len(awaited) > 0
}

// StallTime is how long a hold may go without any clean-up finishing, before the other workloads go.
func (h NamespaceHold) StallTime() time.Duration { return h.Until.Sub(h.Namespace.Deleted) / 2 }

// mayBlockCleanup reports whether an object is one that a stalled clean-up may be waiting for: a workload, a
// claim, or a smaller resource of the operator's own API group. An owner's children, and theirs, are not.
func (h NamespaceHold) mayBlockCleanup(m *object.Meta) bool {
	isController := func(group string) bool { return group == "apps" || group == "batch" || h.groups.Has(group) }
	kind := m.Resource.GroupKind()
	// What a workload has made goes with that workload.
	madeByController := func(ref metav1.OwnerReference) bool { return isController(link.KindOf(ref).Group) }
	if slices.ContainsFunc(m.References, madeByController) || h.owners.HasAny(link.OwnersOf(m)...) {
		return false
	}
	return isController(kind.Group) || kind == podKind || kind == kube.PVCs.GroupKind()
}

// LetsGo reports whether Sexton should delete an object of a held namespace itself. Kubernetes may never reach
// it, since a delete by collection stops at its first refused item. unblocks is true once the other workloads go.
func (c Cluster) LetsGo(hold NamespaceHold, target Target, unblocks bool) bool {
	if _, refused := c.Refusal(hold, target, ""); !refused {
		return true
	}
	if !unblocks || !hold.mayBlockCleanup(target.Meta) {
		return false
	}
	_, needed := c.neededFirst(hold.Namespace, target, "")
	return !needed
}

// mayUnblock reports whether Sexton can tell the other workloads from those of the awaited operators.
func (c Cluster) mayUnblock(hold NamespaceHold) bool {
	unidentified := func(cleanup Cleanup) bool { return !c.identified(cleanup) }
	return len(hold.Awaited) > 0 && !slices.ContainsFunc(hold.Awaited, unidentified)
}
