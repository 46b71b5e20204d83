package protect

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// This file applies the rule to every delete but those that empty a deleted namespace.

// OperatorDeleted is the reason of the Event about a part of an operator that was deleted in spite of a warning.
const OperatorDeleted v1alpha1.Reason = "OperatorDeleted"

// A Requester is who asks for a delete.
type Requester struct {
	Username string
	// Collector is true for Kubernetes' garbage collector.
	Collector bool
}

// A Verdict is the guard's answer. It has at most one entry for each kind.
type Verdict struct {
	Refusals, Warnings []object.Explanation
	// StopsOperator is true if the delete would leave owners without their operator.
	StopsOperator bool
	// Unmark is true if the operator deletes an object that has sexton.dev/needed only for its own clean-ups.
	Unmark bool
}

// Refuses reports whether the delete must not happen.
func (v Verdict) Refuses() bool { return len(v.Refusals) > 0 }

// A FollowUp is a delete that Sexton has to finish: one that it refused the garbage
// collector, an operator's own of an object that has sexton.dev/needed, or one that a stray finalizer holds.
type FollowUp struct {
	Target *Target
	By     Requester
	Since  time.Time
	// Stray is true if a restore from backup, say, has put a finalizer of Sexton's on a kind that is not opted in.
	Stray bool
}

// GuardedNeeds lists the needs that the guard has to look into.
func (c Cluster) GuardedNeeds(target Target, by Requester) []Need {
	if target.Terminating() {
		return nil
	}
	return filter(c.needsOf(target, by.Username), func(need Need) bool {
		switch {
		case need.Policy.GuardOperator == config.GuardOff:
			return false
		case need.Part != nil:
			return true
		case target.HasFinalizer(v1alpha1.NeededFinalizer) && !ofAnotherApp(target.Meta, need.Owner):
			// The finalizer keeps it, and the delete then needs no second try. Another app's object gets the finalizer
			// only with its owner's deletion, and the API server ignores one that came after a delete's first read.
			return false
		}
		// Anybody may be an operator that Sexton has not identified, and an operator must be free to delete.
		return by.Collector || c.identified(need.Cleanup)
	})
}

// unmarks reports whether a user who deletes an object is the operator of all the clean-ups that name it.
func (c Cluster) unmarks(target Target, by Requester) bool {
	if !target.HasFinalizer(v1alpha1.NeededFinalizer) {
		return false
	}
	needs := c.needsByName(target.Key())
	ofAnother := func(need Need) bool { return !c.isOperator(by.Username, need.Cleanup) }
	return len(needs) > 0 && !slices.ContainsFunc(needs, ofAnother)
}

// appsOf lists the apps whose removal would delete an owner: with the owner itself, its namespace or its CRD.
func (c Cluster) appsOf(cleanup Cleanup) []object.App {
	var apps []object.App
	namespace := c.Policies.Namespace(cleanup.Owner.Namespace)
	for _, app := range []*object.App{config.GoesWithApp(cleanup.Owner), namespace.App, cleanup.Policy.App} {
		if app != nil {
			apps = append(apps, *app)
		}
	}
	return apps
}

func (c Cluster) appsOfLive(needs []Need) sets.Set[object.App] {
	apps := sets.New[object.App]()
	for _, need := range filter(needs, Need.Live) {
		apps.Insert(c.appsOf(need.Cleanup)...)
	}
	return apps
}

// removedWith returns the app that is about to delete a live owner.
func (c Cluster) removedWith(cleanup Cleanup, removing sets.Set[object.App]) (object.App, bool) {
	apps := c.appsOf(cleanup)
	i := slices.IndexFunc(apps, removing.Has)
	if i < 0 || !cleanup.Live() {
		return object.App{}, false
	}
	return apps[i], true
}

// Guard judges a delete by the needs of its target. removing has the apps that are being removed.
func (c Cluster) Guard(target Target, needs []Need, removing sets.Set[object.App]) Verdict {
	inDeletedNamespace := c.Policies.Namespace(target.Namespace).Terminating()
	needs = filter(needs, func(need Need) bool {
		if need.Live() {
			return !inDeletedNamespace // The deletion of the namespace was judged when it began.
		}
		waitsByItself := isNamespace(target.Meta) && need.Policy.OrdersTeardown()
		return need.pending(c.Now) && !waitsByItself
	})

	var verdict Verdict
	for _, ofKind := range byKind(needs) {
		o := c.objectionTo(target, ofKind, removing)
		verdict.add(target.Meta, o)
		verdict.StopsOperator = verdict.StopsOperator || isEssential(target.Meta) && ofKind[0].Part != nil
	}
	return verdict
}

// An objection is what speaks against a delete, for one kind.
type objection struct {
	policy *config.Policy
	// reason is a few whole sentences.
	reason string
	// binding has the needs for which Sexton would refuse. If there are none, it only warns.
	binding []Need
	// advice leads to a command. It may be empty.
	advice object.Explanation
}

func (c Cluster) objectionTo(target Target, needs []Need, removing sets.Set[object.App]) objection {
	o := objection{policy: needs[0].Policy}
	role := "is needed by the operator"
	if needs[0].Part != nil {
		role = "is part of the operator"
	}
	o.reason = fmt.Sprintf("%s %s that has yet to clean up after %d of kind %s.",
		target, role, len(ownersOf(needs)), o.policy.Resource.Kind)

	live := filter(needs, Need.Live)
	pending := filter(needs, func(need Need) bool { return !need.Live() })
	removed := filter(live, func(need Need) bool {
		_, found := c.removedWith(need.Cleanup, removing)
		return found
	})
	strict := o.policy.GuardOperator == config.GuardRefuse && isEssential(target.Meta) && needs[0].Part != nil
	switch {
	case len(removed) > 0:
		app, _ := c.removedWith(removed[0].Cleanup, removing)
		o.reason += fmt.Sprintf(" %s is being removed, and holds %s, its namespace or its CRD."+
			" Try again once those have gone.", app, removed[0].Owner)
		o.binding = slices.Concat(removed, pending)
		o.advice = adviceToDelete(removed, c.objectsOf(o.policy))
	case len(live) > 0 && (strict || len(pending) == 0):
		o.advice = adviceToDelete(live, c.objectsOf(o.policy))
		if strict {
			o.binding = needs
		}
	default:
		o.reason += awaitedSentence(pending)
		o.binding = pending
	}
	return o
}

func awaitedSentence(pending []Need) string {
	var until time.Time
	for _, need := range pending {
		until = latest(until, need.until())
	}
	return fmt.Sprintf(" The clean-up of %s is pending, so try again once it has finished, or after %s.",
		pending[0].Owner, timestamp(until))
}

// add enters an objection as a refusal or as a warning.
func (v *Verdict) add(m *object.Meta, o objection) {
	enforced := slices.ContainsFunc(o.binding, func(need Need) bool { return need.Enforced })
	entries := &v.Warnings
	switch {
	case len(o.binding) == 0 || o.policy.GuardOperator == config.GuardWarn || config.DeleteAllowed(m):
	case enforced:
		entries = &v.Refusals
		o.reason += fmt.Sprintf(" To delete it all the same, annotate it with %s=true.", v1alpha1.AllowDeleteKey)
	default:
		o.reason += " Sexton only audits, and would have refused."
	}
	o.advice.Message = strings.TrimSpace(o.reason + " " + o.advice.Message)
	*entries = append(*entries, o.advice)
}

// byKind sorts needs into one list for each kind. In each list, the needs of a part come first.
func byKind(needs []Need) [][]Need {
	kinds := map[string][]Need{}
	for _, need := range needs {
		kinds[need.Policy.Name()] = append(kinds[need.Policy.Name()], need)
	}
	var lists [][]Need
	for _, name := range slices.Sorted(maps.Keys(kinds)) {
		slices.SortFunc(kinds[name], byOwner)
		asPart := filter(kinds[name], func(need Need) bool { return need.Part != nil })
		byName := filter(kinds[name], func(need Need) bool { return need.Part == nil })
		lists = append(lists, slices.Concat(asPart, byName))
	}
	return lists
}

func ownersOf(needs []Need) []*object.Meta {
	owners := map[object.Key]*object.Meta{}
	for _, need := range needs {
		owners[need.Owner.Key()] = need.Owner
	}
	return slices.Collect(maps.Values(owners))
}

// adviceToDelete gives the command that deletes the owners of some needs, among all of their kind.
func adviceToDelete(needs []Need, all []*object.Meta) object.Explanation {
	command, complete := deleteCommand(needs[0].Policy.Resource, ownersOf(needs), all)
	advice := object.Explanation{Message: "Deleting those first destroys their data. If that is meant:", Fix: command}
	if !complete {
		advice.Message = "Deleting those first destroys their data. If that is meant, begin with:"
	}
	return advice
}

// deleteCommand deletes some of a kind's owners, and never another.
// If the command would grow too long, it is not for all of them.
func deleteCommand(resource *object.Resource, some, owners []*object.Meta) (command string, all bool) {
	const mostNamespaces, mostNames = 3, 10
	names := map[string][]string{}
	total := map[string]int{}
	for _, owner := range some {
		names[owner.Namespace] = append(names[owner.Namespace], owner.Name)
	}
	for _, owner := range owners {
		total[owner.Namespace]++
	}
	if len(names) > mostNamespaces && len(some) == len(owners) {
		return object.Kubectl("delete", resource.String(), "--all", "--all-namespaces"), true
	}

	var commands []string
	all = len(names) <= mostNamespaces
	for _, namespace := range slices.Sorted(maps.Keys(names))[:min(len(names), mostNamespaces)] {
		args := []string{"delete", resource.String()}
		if namespace != "" {
			args = append(args, "-n", namespace)
		}
		here := slices.Sorted(slices.Values(names[namespace]))
		if len(here) > mostNames && len(here) == total[namespace] {
			here = []string{"--all"}
		}
		all = all && len(here) <= mostNames
		commands = append(commands, object.Kubectl(append(args, here[:min(len(here), mostNames)]...)...))
	}
	return strings.Join(commands, " && "), all
}
