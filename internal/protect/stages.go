package protect

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// This file says in which stage a deleted namespace is, and until when. It does not ask how the operator
// is doing: the namespace cannot go before its owners anyway, and one wrong "yes" takes everything.

// A Stage is how much of a deleted namespace waits.
type Stage string

// The stages, in their order. Each may be skipped.
const (
	// HoldsAll keeps all that has no clean-up of its own.
	HoldsAll Stage = "HoldingNamespace"
	// HoldsForOthers keeps only what the clean-ups in other namespaces need.
	HoldsForOthers Stage = "HoldingForOthers"
	// HoldsForPods lets the pods go, so that none outlives its NetworkPolicy.
	HoldsForPods Stage = "PodsFirst"
)

// The reasons of the Events and the metrics about a hold.
const (
	Holding   v1alpha1.Reason = "HoldingNamespace"
	PodsFirst v1alpha1.Reason = "PodsFirst"
	// WouldHold is Holding in audit mode, and refuses nothing.
	WouldHold v1alpha1.Reason = "WouldHoldNamespace"
)

// podsPatience is twice the usual grace period.
const podsPatience = time.Minute

// NamespaceHold is the state of a deleted namespace. Its Reason is empty if nothing is or would be held.
type NamespaceHold struct {
	object.Explanation
	Namespace config.Namespace
	Stage     Stage
	// Until is when the stage ends at the latest.
	Until time.Time
	// Awaited are the clean-ups that the stage waits for.
	Awaited []Cleanup
	// InDoubt is true while Sexton has yet to read some owners. Nothing goes until it has.
	InDoubt bool

	// owners and groups sum up Awaited.
	owners sets.Set[types.UID]
	groups sets.Set[string]
}

// Kinds names the CRDs of the awaited owners.
func (h NamespaceHold) Kinds() []string {
	var names []string
	for _, cleanup := range h.Awaited {
		names = append(names, cleanup.Policy.Name())
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Owners lists those of the awaited clean-ups.
func (h NamespaceHold) Owners() []*object.Meta {
	owners := sets.New[*object.Meta]()
	for _, cleanup := range h.Awaited {
		owners.Insert(cleanup.Owner)
	}
	return owners.UnsortedList()
}

// deadline is when a deleted namespace stops waiting for a kind. It is zero if the namespace never waits for it.
func deadline(namespace config.Namespace, p *config.Policy) time.Time {
	if !namespace.Terminating() || !p.OrdersTeardown() {
		return time.Time{}
	}
	return namespace.Deleted.Add(p.In(namespace).TeardownTimeout)
}

// lastDeadline is the latest of the deadlines of the kinds that are enforced.
func (c Cluster) lastDeadline(namespace config.Namespace) time.Time {
	var last time.Time
	for _, p := range c.Policies.Active() {
		if p.Mode >= config.Misconfigured {
			last = latest(last, deadline(namespace, p))
		}
	}
	return last
}

// waitsUntil is when a deleted namespace stops waiting for a clean-up.
func waitsUntil(namespace config.Namespace, cleanup Cleanup) time.Time {
	if cleanup.Owner.Namespace == namespace.Name {
		return deadline(namespace, cleanup.Policy)
	}
	if cleanup.Live() {
		return time.Time{}
	}
	return earliest(deadline(namespace, cleanup.Policy), cleanup.until())
}

func (c Cluster) awaited(namespace config.Namespace, cleanups []Cleanup, enforced bool) []Cleanup {
	return filter(cleanups, func(cleanup Cleanup) bool {
		return cleanup.Enforced == enforced && c.Now.Before(waitsUntil(namespace, cleanup))
	})
}

func (c Cluster) cleanupsIn(namespace config.Namespace) []Cleanup {
	return c.cleanupsOf(c.Objects.FinalizedIn(namespace.Name))
}

// cleanupsNeeding lists the clean-ups outside a namespace that need something in it. Of those that need
// an operator there it leaves out the live ones, which are nearly all, and for which no namespace waits.
func (c Cluster) cleanupsNeeding(namespace config.Namespace) []Cleanup {
	var cleanups []Cleanup
	everyAccount := Part{Account: config.Account{Namespace: namespace.Name}}
	if c.mayBeOfOperator(everyAccount) {
		for _, p := range c.Policies.Active() {
			cleanups = append(cleanups, filter(c.cleanupsOfKind(p), func(cleanup Cleanup) bool {
				return !cleanup.Live() && c.serves(everyAccount, c.operatorsOf(cleanup), cleanup)
			})...)
		}
	}
	return append(cleanups, c.cleanupsNamingInto(namespace)...)
}

// cleanupsNamingInto lists the clean-ups outside a namespace whose owner names something in it.
func (c Cluster) cleanupsNamingInto(namespace config.Namespace) []Cleanup {
	var cleanups []Cleanup
	for _, cleanup := range c.cleanupsOf(c.withAllNaming(c.Objects.NamingFromOutside(namespace.Name))) {
		if cleanup.Owner.Namespace != namespace.Name && c.reaches(cleanup, namespace.Name) {
			cleanups = append(cleanups, cleanup)
		}
	}
	return cleanups
}

// NamespacesNeededBy lists the namespaces that may have to wait for an owner's clean-up.
func (c Cluster) NamespacesNeededBy(owner *object.Meta) []string {
	cleanup, found := c.cleanupOf(owner)
	if !found || cleanup.Live() {
		return nil
	}
	names := []string{owner.Namespace}
	for _, account := range c.operatorsOf(cleanup) {
		names = append(names, account.Namespace)
	}
	for _, key := range c.namedBy(owner) {
		names = append(names, key.Namespace)
	}
	return filter(names, func(name string) bool { return c.Policies.Namespace(name).Terminating() })
}

// inDoubt reports whether a clean-up may be pending of which Sexton does not know yet. A kind that keeps
// failing to be listed counts only if held is true, or that kind would hold every namespace of the cluster.
func (c Cluster) inDoubt(held bool) bool {
	var kinds []*object.Resource
	for _, p := range c.Policies.Active() {
		if p.Mode >= config.Misconfigured && p.OrdersTeardown() {
			kinds = append(kinds, p.Resource)
		}
	}
	unread := func(r *object.Resource) bool {
		return !c.Objects.HasSynced(r.GroupKind()) && !c.Objects.Forbidden(r.GroupKind())
	}
	if held && slices.ContainsFunc(kinds, unread) {
		return true
	}
	return len(c.Objects.NotSynced(kinds)) > 0 || !c.Objects.NamedKindsSynced() || !c.Operators.HasSynced()
}

// Hold is the stage that a replica applies: what its own caches call for, or else what the leader has marked.
func (c Cluster) Hold(namespace config.Namespace) NamespaceHold {
	last := c.lastDeadline(namespace)
	// Asked first, so that the answer holds for the owners that are found next.
	inDoubt := c.Now.Before(last) && c.inDoubt(namespace.Teardown != "")
	inside := c.awaited(namespace, c.cleanupsIn(namespace), true)
	if inDoubt {
		hold := HoldInDoubt(namespace, last)
		// The refusal still names the kinds that are known to be awaited.
		hold.Message = newHold(namespace, HoldsAll, last, inside).Message
		return hold
	}
	if len(inside) > 0 {
		return holdFor(namespace, HoldsAll, inside)
	}

	// Anybody may write the mark, so it can lengthen nothing.
	stage, until := parseMark(namespace.Teardown)
	optedOut := stage == HoldsAll && namespace.Mode < config.Misconfigured
	switch {
	case stage == "" || last.IsZero():
		return NamespaceHold{Namespace: namespace}
	case stage == HoldsForPods:
		until = earliest(until, last.Add(podsPatience))
	case optedOut || !c.Now.Before(earliest(until, last)):
		stage = HoldsForPods
		until = earliest(until, last).Add(podsPatience)
	default:
		until = earliest(until, last)
	}
	if !c.Now.Before(until) {
		return NamespaceHold{Namespace: namespace}
	}
	return newHold(namespace, stage, until, nil)
}

// HoldInDoubt is the hold of a replica that has yet to read the settings or some owners.
func HoldInDoubt(namespace config.Namespace, until time.Time) NamespaceHold {
	hold := newHold(namespace, HoldsAll, until, nil)
	hold.InDoubt = true
	return hold
}

// Remains is what the leader has seen in a namespace whose own clean-ups have finished.
type Remains struct {
	// Finalized is true if some other object may still be waiting for an operator.
	Finalized bool
	// Pods is true unless the last pod is known to have gone.
	Pods bool
}

// NextHold is the stage that the leader marks.
func (c Cluster) NextHold(namespace config.Namespace, remains Remains) NamespaceHold {
	current := c.Hold(namespace)
	if current.InDoubt || len(current.Awaited) > 0 || current.Stage == HoldsAll && remains.Finalized {
		return current
	}
	outside := c.cleanupsNeeding(namespace)
	if awaited := c.awaited(namespace, outside, true); len(awaited) > 0 {
		return holdFor(namespace, HoldsForOthers, awaited)
	}
	if current.Stage != "" && remains.Pods {
		until := c.Now.Add(podsPatience).Truncate(time.Second)
		if current.Stage == HoldsForPods {
			until = earliest(until, current.Until)
		}
		return newHold(namespace, HoldsForPods, until, nil)
	}
	if audited := c.awaited(namespace, append(outside, c.cleanupsIn(namespace)...), false); len(audited) > 0 {
		hold := holdFor(namespace, HoldsAll, audited)
		hold.Stage = ""
		hold.Reason = WouldHold
		hold.Message = strings.Replace(hold.Message, "Sexton holds", "Sexton would hold", 1)
		return hold
	}
	return NamespaceHold{Namespace: namespace}
}

func holdFor(namespace config.Namespace, stage Stage, awaited []Cleanup) NamespaceHold {
	var until time.Time
	for _, cleanup := range awaited {
		until = latest(until, waitsUntil(namespace, cleanup))
	}
	return newHold(namespace, stage, until, awaited)
}

// newHold names kinds and counts nothing, so that neither the Event nor the namespace's condition changes with
// each owner.
func newHold(namespace config.Namespace, stage Stage, until time.Time, awaited []Cleanup) NamespaceHold {
	h := NamespaceHold{Namespace: namespace, Stage: stage, Until: until, Awaited: awaited}
	h.owners = sets.New[types.UID]()
	h.groups = sets.New[string]()
	for _, cleanup := range awaited {
		h.owners.Insert(cleanup.Owner.UID)
		h.groups.Insert(cleanup.Policy.Resource.Group)
	}
	h.Reason = Holding
	kinds := object.Clip(strings.Join(h.Kinds(), ", "))
	var what string
	switch {
	case stage == HoldsForPods:
		h.Reason = PodsFirst
		what = "the rest of namespace " + namespace.Name + " until its pods have gone"
	case len(awaited) == 0:
		what = "the rest of namespace " + namespace.Name + " until it has seen that no clean-up needs it"
	case stage == HoldsForOthers:
		what = "what is needed in namespace " + namespace.Name + " until the " + kinds + " that need it are cleaned up"
	default:
		what = "the rest of namespace " + namespace.Name + " until its " + kinds + " are cleaned up"
	}
	h.Message = fmt.Sprintf("Sexton holds %s, or until %s. To stop waiting, annotate the namespace with %s=1s. See:",
		what, timestamp(until), v1alpha1.TeardownTimeoutKey)
	h.Fix = object.Kubectl("sexton", "why", "namespace/"+namespace.Name)
	return h
}

const markSeparator = " until "

// Mark is what the namespace's annotation should say.
func (h NamespaceHold) Mark() string {
	if h.Stage == "" {
		return ""
	}
	return string(h.Stage) + markSeparator + timestamp(h.Until)
}

func parseMark(mark string) (Stage, time.Time) {
	stage, text, _ := strings.Cut(mark, markSeparator)
	until, err := time.Parse(time.RFC3339, text)
	if err != nil || !slices.Contains([]Stage{HoldsAll, HoldsForOthers, HoldsForPods}, Stage(stage)) {
		return "", time.Time{}
	}
	return Stage(stage), until
}

// AnnotateNamespace is the edit that sets a namespace's mark, or takes an empty one off. Kubernetes retries
// a refused deletion up to a minute later, but within five seconds of any change to the namespace.
func AnnotateNamespace(namespace *object.Meta, mark string) object.Edit {
	var edit object.Edit
	edit.Annotate(namespace, v1alpha1.TeardownKey, mark)
	return edit
}
