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
	// LostAccess is what accounts would lose with the object.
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
	for _, source := range link.FinalizerSources(owner) {
		account, err := config.ParseAccount(source.Account)
		awaited := slices.Contains(finalizers, source.Finalizer)
		if err == nil && awaited && !link.AddedByPipeline(owner, source.Finalizer) {
			accounts = append(accounts, account)
		}
	}
	return accounts
}

// Guard judges a removal for one kind, by all of that kind's owners. It returns false if there is nothing to say.
func Guard(r Removal, p *config.Policy, owners []*object.Meta) (GuardResult, bool) {
	// What goes with its namespace was judged when that was deleted.
	// Refusing it now would leave the namespace stuck.
	if r.Object.Terminating() || !r.Policies.Namespace(r.Object.Namespace).Deleted.IsZero() {
		return GuardResult{}, false
	}
	var affected []*object.Meta
	enforced := false
	for _, owner := range owners {
		if mode := r.Policies.Mode(p, owner.Namespace); mode > config.Off && r.leavesWithoutOperator(owner, p) {
			affected = append(affected, owner)
			enforced = enforced || mode == config.Enforce
		}
	}
	if len(affected) == 0 {
		return GuardResult{}, false
	}

	result := GuardResult{Explanation: object.Explanation{Reason: Guarded}}
	result.Message = fmt.Sprintf("%s is part of the operator that has yet to clean up after %d of kind %s.",
		r.Object, len(affected), p.Resource.Kind)
	switch {
	case p.GuardOperator != config.GuardRefuse || config.DeleteAllowed(r.Object):
	case enforced:
		result.Refuses = true
		result.Message += fmt.Sprintf(" To delete it all the same, annotate it with %s=true.", v1alpha1.AllowDeleteKey)
	default:
		result.Message += " Sexton only audits, and would have refused."
	}
	command, complete := deleteCommand(p.Resource, affected, owners)
	result.Fix = command
	if complete {
		result.Message += " Delete those first:"
	} else {
		result.Message += " Delete those first, beginning with:"
	}
	return result, true
}

// leavesWithoutOperator reports whether the removal keeps an operator from finishing an owner.
func (r Removal) leavesWithoutOperator(owner *object.Meta, p *config.Policy) bool {
	for _, operator := range OperatorsOf(owner, p) {
		if operator.Username() == r.By {
			continue // An operator knows best which of its own things it can do without.
		}
		if slices.ContainsFunc(r.LostAccess, func(l LostAccess) bool { return l.hinders(operator, owner) }) {
			return true
		}
	}
	return false
}

func (l LostAccess) hinders(operator config.Account, owner *object.Meta) bool {
	switch {
	case l.Account.Name == "":
		// The owners inside are deleted with the namespace, and go first.
		return l.Account.Namespace == operator.Namespace && l.Account.Namespace != owner.Namespace
	case l.Account != operator || l.Rights == nil:
		return l.Account == operator
	}
	inScope := l.Rights.Namespace == "" || l.Rights.Namespace == owner.Namespace
	return inScope && slices.ContainsFunc(l.Rights.Rules, func(rule rbacv1.PolicyRule) bool {
		return allowsUpdate(rule, owner)
	})
}

func allowsUpdate(rule rbacv1.PolicyRule, owner *object.Meta) bool {
	return covers(rule.APIGroups, owner.Resource.Group) &&
		covers(rule.Resources, owner.Resource.Plural) &&
		(covers(rule.Verbs, "update") || covers(rule.Verbs, "patch")) &&
		(len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, owner.Name))
}

func covers(entries []string, value string) bool {
	return slices.Contains(entries, value) || slices.Contains(entries, "*")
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
