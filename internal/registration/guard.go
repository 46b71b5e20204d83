package registration

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

// operatorParts has no pods and no ReplicaSets, which every rollout deletes, and no Jobs, which a chart's hooks run under the same account.
var operatorParts = []*object.Resource{
	{Plural: "namespaces"}, {Plural: "serviceaccounts"},
	{Group: "apps", Plural: "deployments"}, {Group: "apps", Plural: "statefulsets"}, {Group: "apps", Plural: "daemonsets"},
	{Group: config.RBACGroup, Plural: "roles"}, {Group: config.RBACGroup, Plural: "rolebindings"},
	{Group: config.RBACGroup, Plural: "clusterroles"}, {Group: config.RBACGroup, Plural: "clusterrolebindings"},
}

// followers only carry out a deletion that has begun. Nobody would read their warning, and they would try again for ever.
var followers = slices.Concat(config.Collectors, []string{"system:serviceaccount:kube-system:namespace-controller"})

// OfGuard is the guard's scope, for the accounts of the guarded operators. self is Sexton's user name.
func OfGuard(policies *config.Set, operators []config.Account, self string) Scope {
	s := Scope{
		NamespaceSelector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpNotIn, Values: policies.Excluded()},
		}},
		MatchConditions: condition(never),
		home:            policies.Home(),
	}
	if len(operators) == 0 {
		return s
	}
	s.Rules = deleteRules(operatorParts)
	asked := allOf("!(request.userInfo.username in "+list(slices.Concat(followers, []string{self}))+")", "!has(oldObject.metadata.deletionTimestamp)")
	expression := allOf(asked, isPartOf(operators, policies.Guarded()))
	if len(expression) > longestExpression {
		expression = asked
	}
	s.MatchConditions = condition(expression)
	return s
}

// isPartOf is true of an object of operatorParts that one of the accounts may depend on.
func isPartOf(operators []config.Account, kinds []*config.Policy) string {
	var users, namespaces, groups, plurals []string
	for _, operator := range operators {
		users, namespaces = append(users, operator.Username()), append(namespaces, operator.Namespace)
	}
	for _, p := range kinds {
		groups, plurals = append(groups, p.Resource.Group), append(plurals, p.Resource.Plural)
	}
	username := func(namespace, name string) string {
		return `"system:serviceaccount:" + ` + namespace + ` + ":" + ` + name
	}
	const here = `oldObject.metadata.?namespace.orValue("")`
	subject := `s.kind == "ServiceAccount" ? ` + username("s.?namespace.orValue("+here+")", "s.name") + " : s.name"
	// The accounts are the long part, so they are written once, and each sort of object gives the users that it bears on.
	bearsOn := `(request.kind.kind == "ServiceAccount" ? [` + username(here, "oldObject.metadata.name") + "]" +
		` : request.kind.group == "apps" ? [` + username(here, `oldObject.spec.template.spec.?serviceAccountName.orValue("default")`) + "]" +
		" : oldObject.?subjects.orValue([]).map(s, " + subject + "))"
	has := func(field string, values ...string) string {
		return "rule.?" + field + ".orValue([]).exists(entry, entry in " + list(values) + ")"
	}
	namesKind := allOf(has("verbs", "update", "patch", "*"), anyOf(
		allOf(has("apiGroups", groups...), has("resources", append(plurals, "*")...)),
		allOf(has("apiGroups", "*"), has("resources", plurals...)),
	))
	return "(request.kind.kind == " + text(kube.Namespaces.Kind) + " ? oldObject.metadata.name in " + list(namespaces) +
		` : request.kind.kind in ["Role", "ClusterRole"] ? has(oldObject.rules) && oldObject.rules != null && oldObject.rules.exists(rule, ` + namesKind + ")" +
		" : " + bearsOn + ".exists(user, user in " + list(users) + "))"
}
