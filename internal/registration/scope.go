package registration

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/protect"
)

// Scope is the part of a webhook that the controller fills in.
type Scope struct {
	Rules             []admissionv1.RuleWithOperations
	NamespaceSelector *metav1.LabelSelector
	MatchConditions   []admissionv1.MatchCondition

	// home is Sexton's namespace, which tells Sexton's list of excluded namespaces from a platform's.
	home string
}

// Of returns the scope of each webhook, by the webhook's name. self is Sexton's user name.
func Of(policies *config.Set, protected protect.Scope, self string) map[string]Scope {
	var kinds []*config.Policy
	var owners, dependents []*object.Resource
	for _, p := range policies.Active() {
		if p.Mode >= config.Misconfigured && !p.Gone {
			kinds = append(kinds, p)
			owners = append(owners, p.Resource)
			dependents = append(dependents, p.Dependents()...)
		}
	}
	optedIn := optedInNamespaces(policies)
	return map[string]Scope{
		Owners.Name(): {
			Rules:             writeRules(owners),
			NamespaceSelector: optedIn,
			MatchConditions:   matchConditions(ownersCondition(self)),
			home:              policies.OwnNamespace(),
		},
		Dependents.Name(): {
			Rules:             writeRules(dependents),
			NamespaceSelector: optedIn,
			MatchConditions:   matchConditions(dependentsCondition(kinds, policies, self)),
			home:              policies.OwnNamespace(),
		},
		Settings.Name(): {
			Rules:             writeRules([]*object.Resource{kube.Namespaces, kube.CRDs, kube.Records}),
			NamespaceSelector: &metav1.LabelSelector{},
			MatchConditions:   matchConditions(settingsCondition()),
			home:              policies.OwnNamespace(),
		},
		Teardown.Name(): teardownScope(policies, protected, dependents),
		Guard.Name():    withCheck(guardScope(policies, protected, self)),
	}
}

// withCheck widens a scope of deletes by the dry run with which `sexton check` tries a webhook.
// A delete would not do, because it needs an object, and there may be none.
func withCheck(deletes Scope) Scope {
	deletes.Rules = append(deletes.Rules, rulesFor([]*object.Resource{kube.Records}, admissionv1.Create)...)
	condition := &deletes.MatchConditions[0]
	condition.Expression = isCreate + " ? request.?dryRun.orValue(false) : " + condition.Expression
	return deletes
}

func optedInNamespaces(policies *config.Set) *metav1.LabelSelector {
	passiveModes := []string{string(v1alpha1.ModeOff), string(v1alpha1.ModeAudit)}
	return &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
		{Key: v1alpha1.ModeKey, Operator: metav1.LabelSelectorOpExists},
		{Key: v1alpha1.ModeKey, Operator: metav1.LabelSelectorOpNotIn, Values: passiveModes},
		notExcluded(policies),
	}}
}

func notExcluded(policies *config.Set) metav1.LabelSelectorRequirement {
	return metav1.LabelSelectorRequirement{
		Key:      corev1.LabelMetadataName,
		Operator: metav1.LabelSelectorOpNotIn,
		Values:   policies.Excluded(),
	}
}

func writeRules(resources []*object.Resource) []admissionv1.RuleWithOperations {
	return rulesFor(resources, admissionv1.Create, admissionv1.Update)
}

// rulesFor names every version, so that the API server never has to convert for Sexton's sake.
func rulesFor(resources []*object.Resource, operations ...admissionv1.OperationType) []admissionv1.RuleWithOperations {
	byGroup := map[string][]string{}
	for _, resource := range resources {
		byGroup[resource.Group] = append(byGroup[resource.Group], resource.Plural)
	}
	var rules []admissionv1.RuleWithOperations
	for _, group := range slices.Sorted(maps.Keys(byGroup)) {
		rules = append(rules, admissionv1.RuleWithOperations{
			Operations: operations,
			Rule: admissionv1.Rule{
				APIGroups:   []string{group},
				APIVersions: []string{"*"},
				Resources:   sortedSet(byGroup[group]),
				Scope:       new(admissionv1.AllScopes),
			},
		})
	}
	return rules
}

// matchConditions makes one condition however many kinds there are, because Kubernetes allows only 64.
func matchConditions(expression string) []admissionv1.MatchCondition {
	return []admissionv1.MatchCondition{{Name: v1alpha1.Prefix + "relevant", Expression: expression}}
}

func sortedSet(values []string) []string { return slices.Compact(slices.Sorted(slices.Values(values))) }

// MergeInto returns the scope with what others have added to a stored webhook, and
// whether that differs from what is stored. A platform such as AKS adds its
// own exclusions to every webhook, and adds them again as often as they go.
func (s Scope) MergeInto(stored admissionv1.ValidatingWebhook) (merged Scope, differs bool) {
	selector := cmp.Or(stored.NamespaceSelector, &metav1.LabelSelector{})
	expressions, expressionsDiffer := mergeTerms(
		s.NamespaceSelector.MatchExpressions, selector.MatchExpressions, s.ownsExpression)
	conditions, conditionsDiffer := mergeTerms(s.MatchConditions, stored.MatchConditions, ownsCondition)
	s.NamespaceSelector = &metav1.LabelSelector{MatchLabels: selector.MatchLabels, MatchExpressions: expressions}
	s.MatchConditions = conditions
	return s, expressionsDiffer || conditionsDiffer || !equality.Semantic.DeepEqual(s.Rules, stored.Rules)
}

func (s Scope) ownsExpression(e metav1.LabelSelectorRequirement) bool {
	excludesNames := e.Key == corev1.LabelMetadataName && e.Operator == metav1.LabelSelectorOpNotIn
	return strings.HasPrefix(e.Key, v1alpha1.Prefix) || excludesNames && slices.Contains(e.Values, s.home)
}

func ownsCondition(c admissionv1.MatchCondition) bool {
	return strings.HasPrefix(c.Name, v1alpha1.Prefix)
}

// mergeTerms puts wanted in place of the stored terms that are Sexton's.
// Order means nothing, since all terms must hold.
func mergeTerms[T any](wanted, stored []T, owned func(T) bool) (merged []T, differs bool) {
	among := func(terms []T, term T) bool {
		return slices.ContainsFunc(terms, func(other T) bool { return equality.Semantic.DeepEqual(term, other) })
	}
	merged = slices.DeleteFunc(slices.Clone(stored), func(term T) bool { return owned(term) && !among(wanted, term) })
	differs = len(merged) != len(stored)
	for _, term := range wanted {
		if !among(merged, term) {
			merged = append(merged, term)
			differs = true
		}
	}
	return merged, differs
}
