package registration

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// delayedDeletes is the scope of the deletes that may have to wait for an operator:
// those that empty a namespace, and the garbage collector's of what Sexton has linked.
func delayedDeletes(policies *config.Set, dependents []*object.Resource) (rules []admissionv1.RuleWithOperations, expression string) {
	rules, expression = deleteRules(dependents), collectsLinked()
	if every := namespacedDeletes(policies); every != nil {
		return append(every, rules...), anyOf(deletesCollection(), expression)
	}
	return rules, expression
}

func deleteRules(resources []*object.Resource) []admissionv1.RuleWithOperations {
	deletes := rules(resources)
	for i := range deletes {
		deletes[i].Operations = []admissionv1.OperationType{admissionv1.Delete}
	}
	return deletes
}

// collectsLinked is true of the garbage collector's delete of an object that may have a reference of Sexton's.
// The collector names the UID in every delete, and kubectl never does.
func collectsLinked() string {
	managers := list([]string{v1alpha1.FieldManager, object.BareManager})
	return allOf(
		anyOf("request.userInfo.username in "+list(config.Collectors), text(user.SystemPrivilegedGroup)+" in request.userInfo.groups"),
		"request.options.?preconditions.?uid.hasValue()",
		"!"+holds("oldObject", "labels", v1alpha1.WitnessKey),
		anyOf(
			holds("oldObject", "labels", v1alpha1.LinkKey),
			holds("oldObject", "annotations", v1alpha1.DeferredLinksKey),
			holds("oldObject", "annotations", v1alpha1.RepairedKey),
			"oldObject.metadata.?managedFields.orValue([]).exists(entry, entry.?manager.orValue('') in "+managers+")",
		),
	)
}

// namespacedDeletes is the rule for all that a namespace can hold, if any kind asks for an ordered teardown.
func namespacedDeletes(policies *config.Set) []admissionv1.RuleWithOperations {
	if !slices.ContainsFunc(policies.Active(), func(p *config.Policy) bool { return p.Mode == config.Enforce && p.OrdersTeardown() }) {
		return nil
	}
	every := []string{"*"}
	return []admissionv1.RuleWithOperations{{
		Operations: []admissionv1.OperationType{admissionv1.Delete},
		Rule:       admissionv1.Rule{APIGroups: every, APIVersions: every, Resources: every, Scope: new(admissionv1.NamespacedScope)},
	}}
}

// deletesCollection is true of a delete without a name. No clean-up needs Events, which are often most of a namespace.
func deletesCollection() string {
	return allOf(anyOf("!has(request.name)", `request.name == ""`), `request.resource.resource != "events"`)
}
