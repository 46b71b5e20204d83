package registration

import (
	"cmp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
)

// Over returns the scope with what others have added to a stored webhook, and
// whether that differs from what is stored. A platform such as AKS adds its
// own exclusions to every webhook, and adds them again as often as they go.
func (s Scope) Over(stored admissionv1.ValidatingWebhook) (merged Scope, differs bool) {
	selector := cmp.Or(stored.NamespaceSelector, &metav1.LabelSelector{})
	expressions, newExpressions := merge(s.NamespaceSelector.MatchExpressions, selector.MatchExpressions, s.ownsExpression)
	conditions, newConditions := merge(s.MatchConditions, stored.MatchConditions, func(c admissionv1.MatchCondition) bool {
		return strings.HasPrefix(c.Name, v1alpha1.Prefix)
	})
	s.NamespaceSelector = &metav1.LabelSelector{MatchLabels: selector.MatchLabels, MatchExpressions: expressions}
	s.MatchConditions = conditions
	return s, newExpressions || newConditions || !equality.Semantic.DeepEqual(s.Rules, stored.Rules)
}

func (s Scope) ownsExpression(e metav1.LabelSelectorRequirement) bool {
	return strings.HasPrefix(e.Key, v1alpha1.Prefix) ||
		e.Key == corev1.LabelMetadataName && e.Operator == metav1.LabelSelectorOpNotIn && slices.Contains(e.Values, s.home)
}

// merge puts wanted in place of the stored terms that are Sexton's. Order means nothing, since all terms must hold.
func merge[T any](wanted, stored []T, owned func(T) bool) (merged []T, differs bool) {
	among := func(terms []T, term T) bool {
		return slices.ContainsFunc(terms, func(other T) bool { return equality.Semantic.DeepEqual(term, other) })
	}
	merged = slices.DeleteFunc(slices.Clone(stored), func(term T) bool { return owned(term) && !among(wanted, term) })
	differs = len(merged) != len(stored)
	for _, term := range wanted {
		if !among(merged, term) {
			merged, differs = append(merged, term), true
		}
	}
	return merged, differs
}
