package chart

import (
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"sexton.dev/sexton/internal/config"
)

func TestConfinementIsOnUnlessTurnedOff(t *testing.T) {
	t.Parallel()
	m := render(t, "")
	condition := as[admissionv1.ValidatingAdmissionPolicy](t, m, "ValidatingAdmissionPolicy/sexton").Spec.MatchConditions[0]
	binding := as[admissionv1.ValidatingAdmissionPolicyBinding](t, m, "ValidatingAdmissionPolicyBinding/sexton").Spec
	if !strings.Contains(condition.Expression, ":sexton-system:sexton'") || !slices.Contains(binding.ValidationActions, admissionv1.Deny) {
		t.Errorf("the condition is %+v, and the binding %+v", condition, binding)
	}
	for key := range render(t, "rbac: {confine: false}") {
		if strings.HasPrefix(key, "ValidatingAdmissionPolicy") {
			t.Errorf("%s is still there", key)
		}
	}
}

func TestReadOnlyGrantsNoWriteOnUsersObjects(t *testing.T) {
	t.Parallel()
	own := []string{"cleanups", "events", "tokenreviews", "subjectaccessreviews"}
	var readsAll bool
	for _, rule := range as[rbacv1.ClusterRole](t, render(t, "{mode: audit, rbac: {readOnly: true}}"), "ClusterRole/sexton").Rules {
		writes := slices.ContainsFunc(rule.Verbs, func(verb string) bool { return verb != "get" && verb != "list" && verb != "watch" })
		foreign := slices.ContainsFunc(rule.Resources, func(resource string) bool { return !slices.Contains(own, resource) })
		if writes && foreign && !slices.Equal(rule.ResourceNames, []string{"sexton"}) {
			t.Errorf("%+v writes", rule)
		}
		readsAll = readsAll || slices.Contains(rule.Resources, "*") && slices.Contains(rule.Verbs, "watch")
	}
	if !readsAll {
		t.Error("Sexton cannot watch what it audits")
	}
}

func TestNamingTheCoreGroupGrantsNoNodeAndNoSubresource(t *testing.T) {
	t.Parallel()
	var granted []string
	for _, rule := range rules(t, render(t, `rbac: {apiGroups: [""]}`)) {
		if len(rule.APIGroups) == 0 || slices.Contains(rule.APIGroups, "") || slices.Contains(rule.APIGroups, "*") {
			granted = append(granted, rule.Resources...)
		}
	}
	if !slices.Contains(granted, "configmaps") || strings.ContainsAny(strings.Join(granted, ""), "*/") || slices.Contains(granted, "nodes") {
		t.Errorf("the core group's resources are %q", granted)
	}
}

func TestDeclaredOperatorsReachSexton(t *testing.T) {
	t.Parallel()
	m := render(t, `operators: {tailscale: {operator: tailscale/operator, operator-finalizers: ["tailscale.com/*"]}}`)
	cfg, err := config.ParseFile([]byte(as[corev1.ConfigMap](t, m, "ConfigMap/sexton-config").Data["config.yaml"]))
	must(t, err)
	if !config.NewSet(config.Options{File: cfg}, nil, nil).IsOperatorFinalizer("tailscale.com/finalizer") {
		t.Error("its finalizer is not claimed")
	}
}
