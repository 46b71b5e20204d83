package scope

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"sexton.dev/sexton/internal/policy"
)

// namespacedDeletes is the rule for all that a namespace can hold, if any kind asks for an ordered teardown.
func namespacedDeletes(policies *policy.Set) []admissionv1.RuleWithOperations {
	if !slices.ContainsFunc(policies.Active(), func(p *policy.Policy) bool { return p.Mode == policy.Enforce && p.OrdersTeardown() }) {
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
