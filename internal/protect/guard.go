package protect

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// Guarded is the reason of the answer to deleting an operator too early.
const Guarded v1alpha1.Reason = "Guarded"

// Removal is all that is known of a request to delete what may be a part of an operator.
type Removal struct {
	Object *object.Meta
	// By is the user who asks.
	By       string
	Policies *config.Set
	// LostAccess are what accounts would lose with the object.
	LostAccess []LostAccess
}

// LostAccess is what one account loses: all, or some rights.
type LostAccess struct {
	// Account has no name if it stands for every account of a namespace that is deleted.
	Account config.Account
	// Rights is nil if the account cannot work at all afterwards.
	Rights *Rights
}

// Rights are the rules that a binding gives, in one namespace or, if that is empty, in all.
type Rights struct {
	Namespace string
	Rules     []rbacv1.PolicyRule
}

// GuardResult is the guard's answer for one kind.
type GuardResult struct {
	object.Explanation
	// Refuses is false for a warning.
	Refuses bool
}

// OperatorsOf lists the accounts that an owner waits for, or will once it is deleted.
func OperatorsOf(owner *object.Meta, p *config.Policy) []config.Account {
	finalizers := awaitedFinalizers(owner)
	if len(finalizers) == 0 {
		return nil
	}
	accounts := slices.Clone(p.Operators)
	for _, note := range link.FinalizerSources(owner) {
		account, err := config.ParseAccount(note.Account)
		if err == nil && slices.Contains(finalizers, note.Finalizer) && !link.AddedByPipeline(owner, note.Finalizer) {
			accounts = append(accounts, account)
		}
	}
	return accounts
}

// Guard judges a removal for one kind, by all of that kind's owners. It returns false if there is nothing to say.
func Guard(r Removal, p *config.Policy, owners []*object.Meta) (GuardResult, bool) {
	// What goes with its namespace was judged when that was deleted, and refusing it now would leave the namespace stuck.
	if r.Object.Terminating() || !r.Policies.Namespace(r.Object.Namespace).Deleted.IsZero() {
		return GuardResult{}, false
	}
	var stranded []*object.Meta
	enforced := false
	for _, owner := range owners {
		if mode := r.Policies.Mode(p, owner.Namespace); mode > config.Off && r.leavesWithoutOperator(owner, p) {
			stranded, enforced = append(stranded, owner), enforced || mode == config.Enforce
		}
	}
	if len(stranded) == 0 {
		return GuardResult{}, false
	}

	o := GuardResult{Explanation: object.Explanation{Reason: Guarded}}
	o.Message = fmt.Sprintf("%s is part of the operator that has yet to clean up after %d of kind %s.", r.Object, len(stranded), p.Resource.Kind)
	switch {
	case p.GuardOperator != config.GuardRefuse || config.DeleteAllowed(r.Object):
	case enforced:
		o.Refuses = true
		o.Message += fmt.Sprintf(" To delete it all the same, annotate it with %s=true.", v1alpha1.AllowDeleteKey)
	default:
		o.Message += " Sexton only audits, and would have refused."
	}
	var all bool
	if o.Fix, all = deleteCommand(p.Resource, stranded, owners); all {
		o.Message += " Delete those first:"
	} else {
		o.Message += " Delete those first, beginning with:"
	}
	return o, true
}

// leavesWithoutOperator reports whether the removal keeps an operator from finishing an owner.
func (r Removal) leavesWithoutOperator(owner *object.Meta, p *config.Policy) bool {
	return slices.ContainsFunc(OperatorsOf(owner, p), func(operator config.Account) bool {
		// An operator knows best which of its own things it can do without.
		return operator.Username() != r.By && slices.ContainsFunc(r.LostAccess, func(l LostAccess) bool { return l.hinders(operator, owner) })
	})
}

func (l LostAccess) hinders(operator config.Account, owner *object.Meta) bool {
	switch {
	case l.Account.Name == "":
		// The owners inside are deleted with the namespace, and go first.
		return l.Account.Namespace == operator.Namespace && l.Account.Namespace != owner.Namespace
	case l.Account != operator || l.Rights == nil:
		return l.Account == operator
	}
	return (l.Rights.Namespace == "" || l.Rights.Namespace == owner.Namespace) && slices.ContainsFunc(l.Rights.Rules, func(rule rbacv1.PolicyRule) bool {
		return covers(rule.APIGroups, owner.Resource.Group) && covers(rule.Resources, owner.Resource.Plural) &&
			(covers(rule.Verbs, "update") || covers(rule.Verbs, "patch")) && (len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, owner.Name))
	})
}

func covers(entries []string, value string) bool {
	return slices.Contains(entries, value) || slices.Contains(entries, "*")
}

// deleteCommand deletes some of a kind's owners, and never another. If it would grow too long, it is not for all of them.
func deleteCommand(resource *object.Resource, some, owners []*object.Meta) (command string, all bool) {
	const mostNamespaces, mostNames = 3, 10
	names, total := map[string][]string{}, map[string]int{}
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
		args, here := []string{"delete", resource.String()}, names[namespace]
		if namespace != "" {
			args = append(args, "-n", namespace)
		}
		if slices.Sort(here); len(here) > mostNames && len(here) == total[namespace] {
			here = []string{"--all"}
		}
		all = all && len(here) <= mostNames
		commands = append(commands, object.Kubectl(append(args, here[:min(len(here), mostNames)]...)...))
	}
	return strings.Join(commands, " && "), all
}
