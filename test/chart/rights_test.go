package chart

import (
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/component-helpers/auth/rbac/validation"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/rights"
	"sexton.dev/sexton/test/fixture"
)

// clusterRules are those of Sexton's two fixed ClusterRoles.
func clusterRules(t *testing.T, m manifest) []rbacv1.PolicyRule {
	t.Helper()
	return slices.Concat(as[rbacv1.ClusterRole](t, m, "ClusterRole/sexton").Rules,
		as[rbacv1.ClusterRole](t, m, "ClusterRole/sexton-dependents").Rules)
}

// allows reports whether some rules grant a verb on all of PLURAL.GROUP.
func allows(rules []rbacv1.PolicyRule, verb, resource string) bool {
	plural, group, _ := strings.Cut(resource, ".")
	wanted := rbacv1.PolicyRule{Verbs: []string{verb}, APIGroups: []string{group}, Resources: []string{plural}}
	covered, _ := validation.Covers(rules, []rbacv1.PolicyRule{wanted})
	return covered
}

func TestDefaultRolesHaveNoWildcardAndEscalateOnOneRoleOnly(t *testing.T) {
	t.Parallel()
	m := render(t, "")
	allowed := []string{"get", "list", "watch", "create", "update", "patch", "delete"}
	for _, rule := range append(clusterRules(t, m), as[rbacv1.Role](t, m, "Role/sexton").Rules...) {
		if strings.ContainsAny(strings.Join(slices.Concat(rule.APIGroups, rule.Resources), ""), "*/") {
			t.Errorf("%+v has a wildcard or a subresource", rule)
		}
		for _, verb := range rule.Verbs {
			ownRole := verb == "escalate" && slices.Equal(rule.ResourceNames, []string{rights.RoleName})
			if !slices.Contains(allowed, verb) && !ownRole {
				t.Errorf("verb %s in %+v", verb, rule)
			}
		}
	}
	if _, named := m["ClusterRole/"+rights.RoleName].Object["rules"]; named {
		t.Error("an upgrade would wipe the rules that Sexton has granted itself")
	}
}

func TestDefaultRolesCoverEveryDefaultDependent(t *testing.T) {
	t.Parallel()
	rules := clusterRules(t, render(t, ""))
	policies := fixture.Cluster(config.Options{}, fixture.Definition(fixture.Memcached))
	for _, resource := range policies.Kind(fixture.Memcached.GroupKind()).Dependents() {
		for _, verb := range []string{"get", "list", "watch", "patch", "delete"} {
			if !allows(rules, verb, resource.String()) && !rights.Grantable(policies, resource) {
				t.Errorf("Sexton may not %s %s", verb, resource)
			}
		}
	}
}

func TestValuesNarrowAndWidenTheRights(t *testing.T) {
	t.Parallel()
	const clusterRoles = "clusterroles.rbac.authorization.k8s.io"
	for values, want := range map[string]struct {
		selfGrants bool
		may, not   []string
	}{
		"{}": {true, []string{"list secrets", "delete deployments.apps"}, []string{"delete " + clusterRoles}},
		"{extraResources: [" + clusterRoles + ", nodes]}": {
			true, []string{"delete " + clusterRoles, "delete nodes", "list secrets"}, nil,
		},
		"{secrets: false}": {true, []string{"delete configmaps"}, []string{"get secrets", "list secrets"}},

		`{secrets: false, apiGroups: [""]}`: {false, []string{"delete configmaps"}, []string{"get secrets"}},
		"{apiGroups: [cache.example.com]}": {
			false,
			[]string{"patch memcacheds.cache.example.com", "delete persistentvolumeclaims", "list deployments.apps"},
			[]string{"list secrets", "delete deployments.apps"},
		},
		"{apiGroups: [storage.k8s.io], selfGrant: true}": {
			true, []string{"delete storageclasses.storage.k8s.io", "delete deployments.apps"}, nil,
		},
		"{selfGrant: false}": {false, []string{"delete deployments.apps"}, nil},
		"{confine: false}": {false, nil, []string{
			"delete namespaces", "delete persistentvolumes", "delete customresourcedefinitions.apiextensions.k8s.io",
		}},
	} {
		m := render(t, "rbac: "+values)
		rules := clusterRules(t, m)
		escalates := slices.ContainsFunc(rules, func(r rbacv1.PolicyRule) bool {
			return slices.Contains(r.Verbs, "escalate")
		})
		if hasRole := m["ClusterRole/"+rights.RoleName] != nil; hasRole != want.selfGrants || escalates != hasRole {
			t.Errorf("%s: the role to fill exists: %t; Sexton may escalate: %t", values, hasRole, escalates)
		}
		for _, right := range slices.Concat(want.may, want.not) {
			verb, resource, _ := strings.Cut(right, " ")
			if got := allows(rules, verb, resource); got != slices.Contains(want.may, right) {
				t.Errorf("%s: Sexton may %s: %t", values, right, got)
			}
		}
	}
}

// GKE's page on Autopilot's security measures lists these, with their subresources, and rules out reaching them by *.
func TestPolicyForAutopilotCoversAllThatSextonWritesAndNothingThatAutopilotForbids(t *testing.T) {
	t.Parallel()
	m := render(t, "rbac: {autopilot: true, extraResources: [memcacheds.cache.example.com]}")
	policy := as[admissionv1.ValidatingAdmissionPolicy](t, m, "ValidatingAdmissionPolicy/sexton")
	var covered []rbacv1.PolicyRule
	for _, rule := range policy.Spec.MatchConstraints.ResourceRules {
		if strings.Contains(strings.Join(slices.Concat(rule.APIGroups, rule.Resources), ""), "*") {
			t.Errorf("%+v has a wildcard", rule)
		}
		covered = append(covered, rbacv1.PolicyRule{
			Verbs: []string{"*"}, APIGroups: rule.APIGroups, Resources: rule.Resources,
		})
	}
	for _, forbidden := range []string{
		"nodes", "persistentvolumes",
		"certificatesigningrequests.certificates.k8s.io", "tokenreviews.authentication.k8s.io",
	} {
		if allows(covered, "patch", forbidden) {
			t.Errorf("the policy covers %s", forbidden)
		}
	}
	for _, rule := range clusterRules(t, m) {
		writes := slices.Contains(rule.Verbs, "patch") || slices.Contains(rule.Verbs, "delete")
		if confined, _ := validation.Covers(covered, []rbacv1.PolicyRule{rule}); writes && !confined {
			t.Errorf("the policy does not cover %+v", rule)
		}
	}
}

func TestConfinementIsOnUnlessTurnedOff(t *testing.T) {
	t.Parallel()
	m := render(t, "")
	policy := as[admissionv1.ValidatingAdmissionPolicy](t, m, "ValidatingAdmissionPolicy/sexton")
	condition := policy.Spec.MatchConditions[0]
	binding := as[admissionv1.ValidatingAdmissionPolicyBinding](t, m, "ValidatingAdmissionPolicyBinding/sexton").Spec
	namesSexton := strings.Contains(condition.Expression, ":sexton-system:sexton'")
	if !namesSexton || !slices.Contains(binding.ValidationActions, admissionv1.Deny) {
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
	m := render(t, "{mode: audit, rbac: {readOnly: true, apiGroups: [cache.example.com]}}")
	for _, rule := range clusterRules(t, m) {
		writes := slices.ContainsFunc(rule.Verbs, func(verb string) bool {
			return verb != "get" && verb != "list" && verb != "watch"
		})
		foreign := slices.ContainsFunc(rule.Resources, func(resource string) bool {
			return !slices.Contains(own, resource)
		})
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
	for _, rule := range clusterRules(t, render(t, `rbac: {apiGroups: [""]}`)) {
		if len(rule.APIGroups) == 0 || slices.Contains(rule.APIGroups, "") || slices.Contains(rule.APIGroups, "*") {
			granted = append(granted, rule.Resources...)
		}
	}
	tooWide := strings.ContainsAny(strings.Join(granted, ""), "*/") || slices.Contains(granted, "nodes")
	if tooWide || !slices.Contains(granted, "configmaps") {
		t.Errorf("the core group's resources are %q", granted)
	}
}
