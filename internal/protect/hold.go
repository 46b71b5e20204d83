// Package protect keeps what a clean-up needs: a deleted namespace's contents, the objects that an
// owner names, and the operator itself. read.go reads the cluster, and the other files only decide.
package protect

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
)

// Teardown is all that is known of the deletion of one namespace.
type Teardown struct {
	Namespace config.Namespace
	Policies  *config.Set
	// Pending has the clean-ups of the owners of Kinds.
	Pending []Pending
	// PodsRemain is read only if needsPods.
	PodsRemain bool
	// HoldsInDoubt is true for Sexton's own look-ups, where a failure passes. A wrong "yes" would take
	// everything for good. The plugin's look-ups may fail for want of rights, which says nothing of Sexton's.
	HoldsInDoubt bool
}

// Pending is a clean-up that one operator has yet to do, for owners of one kind.
type Pending struct {
	Policy    *config.Policy
	Finalizer string
	Owners    []*object.Meta
	Operator  operator.Facts
}

// The stages of an ordered teardown, which are also the reasons of its Events.
const (
	// Holding keeps a namespace's contents for the operators.
	Holding v1alpha1.Reason = "HoldingNamespace"
	// PodsFirst follows it, so that no pod outlives its NetworkPolicy.
	PodsFirst v1alpha1.Reason = "PodsFirst"
	// WouldHold is Holding in audit mode, and refuses nothing.
	WouldHold v1alpha1.Reason = "WouldHoldNamespace"
)

// podsPatience is twice the usual grace period.
const podsPatience = time.Minute

// NamespaceHold is the verdict on a teardown. Its Reason is the stage, and empty if nothing is held.
type NamespaceHold struct {
	object.Explanation
	// Until is when the stage ends at the latest.
	Until time.Time
	// Awaited are the clean-ups that the rest waits for.
	Awaited []Pending

	teardown Teardown
}

// ordering lists the kinds that ask for an ordered teardown, each with the settings that hold in the namespace.
func (t Teardown) ordering() (kinds []*config.Policy) {
	if t.Namespace.Deleted.IsZero() || t.Namespace.Gone || t.Namespace.Mode == config.Off {
		return nil
	}
	for _, p := range t.Policies.Active() {
		if p.OrdersTeardown() {
			kinds = append(kinds, p.In(t.Namespace))
		}
	}
	return kinds
}

// Kinds lists those whose owners may still be waited for.
func (t Teardown) Kinds(now time.Time) []*config.Policy {
	return slices.DeleteFunc(t.ordering(), func(p *config.Policy) bool { return !now.Before(t.deadline(p)) })
}

func (t Teardown) deadline(p *config.Policy) time.Time {
	return t.Namespace.Deleted.Add(p.TeardownTimeout)
}

func (t Teardown) enforces(p *config.Policy) bool {
	return min(p.Mode, t.Namespace.Mode) == config.Enforce
}

// cleanupsOf lists the finalizers of an owner that are worth waiting for. A paused owner's operator leaves it alone.
func cleanupsOf(owner *object.Meta) []string {
	if _, paused := config.PauseMark(owner); paused {
		return nil
	}
	return awaitedFinalizers(owner)
}

// needsPods reports whether the verdict depends on PodsRemain.
func (t Teardown) needsPods(now time.Time) bool {
	t.PodsRemain = true
	return t.Hold(now).Reason == PodsFirst
}

// Hold decides what waits, and for what. It rests on nothing that one replica knows and another does not.
func (t Teardown) Hold(now time.Time) NamespaceHold {
	var enforced, audited []Pending
	for _, pending := range t.Pending {
		running := pending.Operator.Judge(now).State == v1alpha1.OperatorRunning
		inDoubt := t.HoldsInDoubt && pending.Operator.LookupFailed()
		switch {
		case !running && !inDoubt || !now.Before(t.deadline(pending.Policy)):
		case t.enforces(pending.Policy):
			enforced = append(enforced, pending)
		default:
			audited = append(audited, pending)
		}
	}
	podsBy := t.podsDeadline(now)
	switch {
	case len(enforced) > 0:
		return t.await(Holding, "holds", enforced)
	case t.PodsRemain && now.Before(podsBy) && slices.ContainsFunc(t.ordering(), t.enforces):
		message := fmt.Sprintf("Sexton holds the rest of namespace %s until its pods have gone, or until %s.",
			t.Namespace.Name, timestamp(podsBy))
		why := object.Explanation{Reason: PodsFirst, Message: message}
		return NamespaceHold{Explanation: why, Until: podsBy, teardown: t}
	case len(audited) > 0:
		return t.await(WouldHold, "would hold", audited)
	}
	return NamespaceHold{teardown: t}
}

// await names kinds and counts nothing, so that neither
// the Event nor the namespace's condition changes with each owner.
func (t Teardown) await(stage v1alpha1.Reason, verb string, awaited []Pending) NamespaceHold {
	h := NamespaceHold{Awaited: awaited, teardown: t}
	for _, pending := range awaited {
		if deadline := t.deadline(pending.Policy); deadline.After(h.Until) {
			h.Until = deadline
		}
	}
	kinds := object.Clip(strings.Join(h.Kinds(), ", "))
	h.Reason = stage
	h.Message = fmt.Sprintf("Sexton %s the rest of namespace %s until its %s are cleaned up, or until %s (%s). See:",
		verb, t.Namespace.Name, kinds, timestamp(h.Until), v1alpha1.TeardownTimeoutKey)
	h.Fix = object.Kubectl("sexton", "why", "namespace/"+t.Namespace.Name)
	return h
}

// Kinds names the CRDs of the awaited owners.
func (h NamespaceHold) Kinds() []string {
	var names []string
	for _, pending := range h.Awaited {
		names = append(names, pending.Policy.Name())
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// podsDeadline is zero unless the namespace's mark shows that it was held. Anybody
// may write the mark, so whatever it says, the deadline is never far off.
func (t Teardown) podsDeadline(now time.Time) time.Time {
	stage, text, _ := strings.Cut(t.Namespace.Teardown, markSeparator)
	deadline, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return time.Time{}
	}
	if stage == string(Holding) {
		deadline = deadline.Add(podsPatience)
	}
	return slices.MinFunc([]time.Time{deadline, now.Add(podsPatience).Truncate(time.Second)}, time.Time.Compare)
}

const markSeparator = " until "

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func (h NamespaceHold) holds() bool { return h.Reason == Holding || h.Reason == PodsFirst }

// Mark is what the namespace's annotation should say.
func (h NamespaceHold) Mark() string {
	if !h.holds() {
		return ""
	}
	return string(h.Reason) + markSeparator + timestamp(h.Until)
}

// AnnotateNamespace is the edit that sets a namespace's mark, or takes an empty one off. Kubernetes retries
// a refused deletion up to a minute later, but within five seconds of any change to the namespace.
func AnnotateNamespace(namespace *object.Meta, mark string) object.Edit {
	var edit object.Edit
	edit.Annotate(namespace, v1alpha1.TeardownKey, mark)
	return edit
}

// Refuses reports whether a user's deletion of a collection has to wait. The answer is
// the same for all objects of a kind, because such a request ends at its first refused item.
func (h NamespaceHold) Refuses(kind schema.GroupKind, user string) bool {
	if !h.holds() || h.Reason == PodsFirst && kind == (schema.GroupKind{Kind: "Pod"}) {
		return false
	}
	return !h.goesWithTheOwners(kind) && !h.teardown.isOperator(user)
}

// goesWithTheOwners is true of opted-in kinds and of their relatives. An operator often waits until
// the smaller resources that users made of its own have gone, and holding those would be a deadlock.
func (h NamespaceHold) goesWithTheOwners(kind schema.GroupKind) bool {
	p := h.teardown.Policies.Kind(kind)
	sameGroup := func(awaited Pending) bool { return awaited.Policy.Resource.Group == kind.Group }
	return p != nil && (p.Mode > config.Off || len(p.OwnedBy) > 0 || slices.ContainsFunc(h.Awaited, sameGroup))
}

func (t Teardown) isOperator(user string) bool {
	account, isAccount := config.AccountOf(user)
	declared := func(p *config.Policy) bool { return slices.Contains(p.Operators, account) }
	matches := func(c operator.Candidate) bool { return c.Account == account && (c.Named || c.MayUpdate) }
	found := func(pending Pending) bool { return slices.ContainsFunc(pending.Operator.Candidates, matches) }
	return isAccount && (slices.ContainsFunc(t.Policies.Active(), declared) || slices.ContainsFunc(t.Pending, found))
}
