package registration

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

// This file has the scopes of the validating webhooks, which see only deletes.

// teardownScope covers the deletes that may have to wait for an operator:
// those that empty a namespace, and the garbage collector's of what Sexton has linked.
func teardownScope(policies *config.Set, dependents []*object.Resource) Scope {
	rules := rulesFor(dependents, admissionv1.Delete)
	expression := collectsLinkedObject()
	ordersTeardown := func(p *config.Policy) bool { return p.Mode == config.Enforce && p.OrdersTeardown() }
	if slices.ContainsFunc(policies.Active(), ordersTeardown) {
		rules = slices.Insert(rules, 0, everyNamespacedDelete())
		expression = anyOf(deletesCollection(), expression)
	}
	return Scope{
		Rules:             rules,
		NamespaceSelector: optedInNamespaces(policies),
		MatchConditions:   matchConditions(expression),
		home:              policies.OwnNamespace(),
	}
}

func everyNamespacedDelete() admissionv1.RuleWithOperations {
	every := []string{"*"}
	return admissionv1.RuleWithOperations{
		Operations: []admissionv1.OperationType{admissionv1.Delete},
		Rule: admissionv1.Rule{
			APIGroups:   every,
			APIVersions: every,
			Resources:   every,
			Scope:       new(admissionv1.NamespacedScope),
		},
	}
}

// deletesCollection is true of a delete without a name. No clean-up needs Events, which are often most of a namespace.
func deletesCollection() string {
	return allOf(anyOf("!has(request.name)", `request.name == ""`), `request.resource.resource != "events"`)
}

// collectsLinkedObject is true of the garbage collector's delete of an object that may have a reference of Sexton's.
// The collector names the UID in every delete, and kubectl never does.
func collectsLinkedObject() string {
	managedBySexton := isIn("entry.?manager.orValue('')", []string{v1alpha1.FieldManager, object.ReferenceOnlyManager})
	return allOf(
		anyOf(requestedBy(config.Collectors), quote(user.SystemPrivilegedGroup)+" in request.userInfo.groups"),
		"request.options.?preconditions.?uid.hasValue()",
		"!"+hasLabel("oldObject", v1alpha1.WitnessKey),
		anyOf(
			hasLabel("oldObject", v1alpha1.LinkKey),
			hasAnnotation("oldObject", v1alpha1.DeferredLinksKey),
			hasAnnotation("oldObject", v1alpha1.RepairedKey),
			"oldObject.metadata.?managedFields.orValue([]).exists(entry, "+managedBySexton+")",
		),
	)
}

// operatorParts has no pods and no ReplicaSets, which every rollout deletes,
// and no Jobs, which a chart's hooks run under the operator's account.
var operatorParts = []*object.Resource{
	{Plural: "namespaces"},
	{Plural: "serviceaccounts"},
	{Group: "apps", Plural: "deployments"},
	{Group: "apps", Plural: "statefulsets"},
	{Group: "apps", Plural: "daemonsets"},
	{Group: config.RBACGroup, Plural: "roles"},
	{Group: config.RBACGroup, Plural: "rolebindings"},
	{Group: config.RBACGroup, Plural: "clusterroles"},
	{Group: config.RBACGroup, Plural: "clusterrolebindings"},
}

const namespaceController = "system:serviceaccount:kube-system:namespace-controller"

// OfGuard is the guard's scope, for the accounts of the guarded operators. self is Sexton's user name.
func OfGuard(policies *config.Set, operators []config.Account, self string) Scope {
	s := Scope{
		NamespaceSelector: &metav1.LabelSelector{
			MatchExpressions: []metav1.LabelSelectorRequirement{notExcluded(policies)},
		},
		MatchConditions: matchConditions(never),
		home:            policies.OwnNamespace(),
	}
	if len(operators) == 0 {
		return s
	}

	// These users only carry out a deletion that has begun.
	// Nobody would read their warning, and they would try again for ever.
	exempt := slices.Concat(config.Collectors, []string{namespaceController, self})
	beginsDeletion := allOf("!("+requestedBy(exempt)+")", "!has(oldObject.metadata.deletionTimestamp)")
	expression := allOf(beginsDeletion, isPartOf(operators, policies.Guarded()))
	if len(expression) > maxExpressionLength {
		expression = beginsDeletion
	}
	s.Rules = rulesFor(operatorParts, admissionv1.Delete)
	s.MatchConditions = matchConditions(expression)
	return s
}

// isPartOf is true of an object of operatorParts that one of the accounts may depend on.
func isPartOf(operators []config.Account, kinds []*config.Policy) string {
	var users, namespaces []string
	for _, operator := range operators {
		users = append(users, operator.Username())
		namespaces = append(namespaces, operator.Namespace)
	}
	// The accounts are the long part, so they are written once, and each sort of object gives its users.
	return "(request.kind.kind == " + quote(kube.Namespaces.Kind) +
		" ? " + isIn("oldObject.metadata.name", namespaces) +
		` : request.kind.kind in ["Role", "ClusterRole"]` +
		" ? " + grantsUpdateOf(kinds) +
		" : " + affectedUsers() + ".exists(user, " + isIn("user", users) + "))"
}

// grantsUpdateOf is true of a Role or ClusterRole with a rule that may let an operator remove its finalizer.
func grantsUpdateOf(kinds []*config.Policy) string {
	var groups, plurals []string
	for _, p := range kinds {
		groups = append(groups, p.Resource.Group)
		plurals = append(plurals, p.Resource.Plural)
	}
	names := func(field string, values ...string) string {
		return "rule.?" + field + ".orValue([]).exists(entry, " + isIn("entry", values) + ")"
	}
	grants := allOf(names("verbs", "update", "patch", "*"), anyOf(
		allOf(names("apiGroups", groups...), names("resources", append(plurals, "*")...)),
		allOf(names("apiGroups", "*"), names("resources", plurals...)),
	))
	return "has(oldObject.rules) && oldObject.rules != null && oldObject.rules.exists(rule, " + grants + ")"
}

// affectedUsers is the list of user names that a ServiceAccount, a workload or a binding stands for.
func affectedUsers() string {
	const ownNamespace = `oldObject.metadata.?namespace.orValue("")`
	username := func(namespace, name string) string {
		return `"system:serviceaccount:" + ` + namespace + ` + ":" + ` + name
	}
	ofAccount := username(ownNamespace, "oldObject.metadata.name")
	ofWorkload := username(ownNamespace, `oldObject.spec.template.spec.?serviceAccountName.orValue("default")`)
	ofAccountSubject := username("s.?namespace.orValue("+ownNamespace+")", "s.name")
	return `(request.kind.kind == "ServiceAccount" ? [` + ofAccount + "]" +
		` : request.kind.group == "apps" ? [` + ofWorkload + "]" +
		` : oldObject.?subjects.orValue([]).map(s, s.kind == "ServiceAccount" ? ` + ofAccountSubject + " : s.name))"
}
