package registration

import (
	"maps"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/protect"
)

// This file has the scopes of the validating webhooks, which see only deletes. They have no namespaceSelector:
// with one, the API server fails every delete in a namespace that was forced away, whatever the failure policy.

const requestNamespace = `request.?namespace.orValue("")`

func deletesScope(policies *config.Set, rules []admissionv1.RuleWithOperations, expression string) Scope {
	return Scope{
		Rules:             rules,
		NamespaceSelector: &metav1.LabelSelector{},
		MatchConditions:   matchConditions(allOf(expression, "!("+isIn(requestNamespace, policies.Excluded())+")")),
		home:              policies.OwnNamespace(),
	}
}

// teardownScope covers the deletes that may have to wait for an operator:
// those that empty a namespace, and the garbage collector's of what Sexton has linked.
func teardownScope(policies *config.Set, protected protect.Scope, dependents []*object.Resource) Scope {
	rules := rulesFor(dependents, admissionv1.Delete)
	ordersTeardown := func(p *config.Policy) bool { return p.Mode >= config.Misconfigured && p.OrdersTeardown() }
	if !slices.ContainsFunc(policies.Active(), ordersTeardown) {
		return deletesScope(policies, rules, collectsLinkedObject())
	}

	namespaces := protected.Namespaces().Insert(policies.Enforcing()...)
	empties := allOf(emptiesNamespace(), isIn(requestNamespace, sets.List(namespaces)))
	if len(empties) > maxExpressionLength {
		empties = emptiesNamespace()
	}
	rules = append(namespacedDeletes(policies.Catalog()), rules...)
	return deletesScope(policies, rules, anyOf(empties, collectsLinkedObject()))
}

// namespacedDeletes covers every namespaced resource. GKE Autopilot refuses a wildcard that also matches nodes,
// volumes or certificate requests, whatever its scope. So the groups are named, and in those groups the resources.
func namespacedDeletes(catalog config.Catalog) []admissionv1.RuleWithOperations {
	var groups []string
	var named []*object.Resource
	for _, entry := range catalog {
		switch resource := entry.Resource; {
		case !resource.Namespaced:
		case resource.Group == "" || resource.Group == certificatesv1.GroupName:
			named = append(named, resource)
		default:
			groups = append(groups, resource.Group)
		}
	}
	rules := rulesFor(named, admissionv1.Delete)
	if len(groups) == 0 {
		return rules
	}
	return append(rules, admissionv1.RuleWithOperations{
		Operations: []admissionv1.OperationType{admissionv1.Delete},
		Rule: admissionv1.Rule{
			APIGroups:   sortedSet(groups),
			APIVersions: []string{"*"},
			Resources:   []string{"*"},
			Scope:       new(admissionv1.NamespacedScope),
		},
	})
}

const namesUID = "request.options.?preconditions.?uid.hasValue()"

// emptiesNamespace is true of what may be a delete of the namespace controller's. That goes by
// collection, or by name where a resource has no such delete, as OpenShift's copies of roles have not.
// No clean-up needs Events, which are often most of a namespace.
func emptiesNamespace() string {
	byCollection := `request.?name.orValue("") == ""`
	underSharedName := allOf(
		requestedBy([]string{config.ControllerManager}),
		"!"+namesUID,
		"request.resource.group == "+quote(config.RBACGroup),
	)
	return allOf(
		anyOf(byCollection, requestedBy([]string{config.NamespaceController}), underSharedName),
		`request.resource.resource != "events"`,
	)
}

// collectsLinkedObject is true of the garbage collector's delete of an object that may have a reference of Sexton's.
// The collector names the UID in every delete, and kubectl never does.
func collectsLinkedObject() string {
	managedBySexton := isIn("entry.?manager.orValue('')", []string{v1alpha1.FieldManager, object.ReferenceOnlyManager})
	return allOf(
		anyOf(requestedBy(config.Collectors), quote(user.SystemPrivilegedGroup)+" in request.userInfo.groups"),
		namesUID,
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

// guardScope covers the other deletes of what a clean-up may need. self is Sexton's user name.
func guardScope(policies *config.Set, protected protect.Scope, self string) Scope {
	resources := resourcesOf(policies, protected.Marked)
	terms := []string{never}
	kinds := policies.Guarded()
	if len(kinds) > 0 {
		resources = append(resources, kube.CRDs)
		terms = append(terms, isRelatedCRD(kinds))
	}
	if len(kinds) > 0 && len(protected.Accounts) > 0 {
		resources = append(resources, operatorParts...)
		terms = append(terms, isPartOf(protected.Accounts, kinds))
	}
	if len(kinds) > 0 && len(protected.Objects) > 0 {
		named := sets.New[schema.GroupKind]()
		for key := range protected.Objects {
			named.Insert(key.Kind)
		}
		resources = append(resources, resourcesOf(policies, named)...)
		terms = append(terms, isOneOf(protected.Objects))
	}

	const beginsDeletion = "!has(oldObject.metadata.deletionTimestamp)"
	needed := allOf(beginsDeletion, anyOf(terms...))
	if len(needed) > maxExpressionLength {
		needed = beginsDeletion
	}
	// An operator may delete an object that is terminating already, and then wait for it to go.
	// Outside the opted-in API groups, only a delete can tell Sexton of a finalizer that a restore has brought.
	marked := "oldObject.metadata.?finalizers.orValue([]).exists(name, " +
		isIn("name", []string{v1alpha1.NeededFinalizer, v1alpha1.Finalizer}) + ")"
	for _, p := range policies.Inactive() {
		resources = append(resources, p.Resource)
	}
	exempt := requestedBy([]string{config.NamespaceController, self})
	expression := allOf("!("+exempt+")", anyOf(marked, needed))
	return deletesScope(policies, rulesFor(resources, admissionv1.Delete), expression)
}

func resourcesOf(policies *config.Set, kinds sets.Set[schema.GroupKind]) []*object.Resource {
	var resources []*object.Resource
	for kind := range kinds {
		if resource, found := policies.Catalog().OfKind(kind); found {
			resources = append(resources, resource)
		}
	}
	return resources
}

// isRelatedCRD is true of a CRD that has the API group of a guarded kind, or that may be in its operator's app.
func isRelatedCRD(kinds []*config.Policy) string {
	var groups []string
	for _, p := range kinds {
		groups = append(groups, p.Resource.Group)
	}
	return allOf("request.kind.kind == "+quote(kube.CRDs.Kind), anyOf(
		isIn("oldObject.spec.group", groups),
		hasAnnotation("oldObject", config.HelmReleaseName),
		hasLabel("oldObject", config.FluxName),
	))
}

// mostNames is how many accounts, or objects of one kind, a condition names in one namespace. Beyond
// that it takes them all, so that one tenant cannot have the configuration rewritten again and again.
const mostNames = 5

// isOneOf is true of some objects, and of their likes where there are many.
func isOneOf(objects sets.Set[object.Key]) string {
	const mostClusterScoped = 200
	names := map[string][]string{}
	for key := range objects {
		place := key.Kind.Kind + "/" + key.Namespace + "/"
		names[place] = append(names[place], place+key.Name)
	}
	var entries []string
	for place, here := range names {
		clusterScoped := strings.HasSuffix(place, "//")
		if len(here) > mostClusterScoped || len(here) > mostNames && !clusterScoped {
			here = []string{place}
		}
		entries = append(entries, here...)
	}
	const place = `request.kind.kind + "/" + oldObject.metadata.?namespace.orValue("") + "/"`
	return "[" + place + ", " + place + " + oldObject.metadata.name].exists(key, " + isIn("key", entries) + ")"
}

// isPartOf is true of an object of operatorParts that one of the accounts may run on.
func isPartOf(operators sets.Set[config.Account], kinds []*config.Policy) string {
	byNamespace := map[string][]string{}
	for operator := range operators {
		byNamespace[operator.Namespace] = append(byNamespace[operator.Namespace], operator.Username())
	}
	var users, prefixes []string
	for namespace, here := range byNamespace {
		if len(here) > mostNames {
			prefixes = append(prefixes, config.Account{Namespace: namespace}.Username())
		} else {
			users = append(users, here...)
		}
	}
	isOperator := anyOf(isIn("user", users), quoteAll(prefixes)+".exists(prefix, user.startsWith(prefix))")

	// The accounts are the long part, so they are written once, and each sort of object gives its users.
	return "(request.kind.kind == " + quote(kube.Namespaces.Kind) +
		" ? " + isIn("oldObject.metadata.name", slices.Collect(maps.Keys(byNamespace))) +
		` : request.kind.kind in ["Role", "ClusterRole"]` +
		" ? " + grantsUseOf(kinds) +
		" : " + affectedUsers() + ".exists(user, " + isOperator + "))"
}

// grantsUseOf is true of a role with a rule that may let an operator remove its finalizer, and of a Role that may let
// it read credentials. The roles in the operator's own namespace, and its ClusterRoles, are also listed by name.
func grantsUseOf(kinds []*config.Policy) string {
	var groups, plurals []string
	for _, p := range kinds {
		groups = append(groups, p.Resource.Group)
		plurals = append(plurals, p.Resource.Plural)
	}
	names := func(field string, values ...string) string {
		return "rule.?" + field + ".orValue([]).exists(entry, " + isIn("entry", values) + ")"
	}
	updates := allOf(names("verbs", "update", "patch", "*"), anyOf(
		allOf(names("apiGroups", groups...), names("resources", append(plurals, "*")...)),
		allOf(names("apiGroups", "*"), names("resources", plurals...)),
	))
	readsSecrets := allOf(`request.kind.kind == "Role"`, names("resources", "secrets"), names("verbs", "get", "*"))
	grants := anyOf(updates, readsSecrets)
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
		` : request.kind.group != ` + quote(config.RBACGroup) + " ? []" +
		` : oldObject.?subjects.orValue([]).map(s, s.kind == "ServiceAccount" ? ` + ofAccountSubject + " : s.name))"
}
