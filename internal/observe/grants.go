package observe

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

// A grant binds an account to a role that names some resources itself.
type grant struct {
	account policy.Account
	// namespace is empty for a ClusterRoleBinding.
	namespace string
	resources []schema.GroupResource
}

// granted lists the accounts whose own role names an owner's kind, where the owner is.
func (o *Observer) granted(ctx context.Context, owner *object.Meta, maxAge time.Duration) ([]policy.Account, error) {
	return o.Granted(ctx, owner.Resource, maxAge, func(namespace string) bool { return namespace == owner.Namespace })
}

// Granted lists the accounts whose own role names a resource, cluster-wide or in a namespace that in accepts.
func (o *Observer) Granted(ctx context.Context, resource *object.Resource, maxAge time.Duration, in func(namespace string) bool) ([]policy.Account, error) {
	grants, err := o.lookups.grants.get(ctx, "", maxAge, o.readGrants)
	var accounts []policy.Account
	for _, g := range grants {
		if (g.namespace == "" || in(g.namespace)) && slices.Contains(g.resources, resource.GVR().GroupResource()) {
			accounts = append(accounts, g.account)
		}
	}
	return sortedAccounts(accounts), err
}

func (o *Observer) readGrants(ctx context.Context) ([]grant, error) {
	roles := map[types.NamespacedName][]schema.GroupResource{}
	var grants []grant
	bind := func(namespace string, ref rbacv1.RoleRef, subjects []rbacv1.Subject) {
		role := types.NamespacedName{Name: ref.Name}
		if ref.Kind == "Role" {
			role.Namespace = namespace
		}
		for _, subject := range subjects {
			account, isAccount := policy.AccountOf(subject.Name)
			if subject.Kind == rbacv1.ServiceAccountKind {
				account, isAccount = policy.Account{Namespace: cmp.Or(subject.Namespace, namespace), Name: subject.Name}, true
			}
			if isAccount && len(roles[role]) > 0 {
				grants = append(grants, grant{account, namespace, roles[role]})
			}
		}
	}
	rbac, all := o.clients.Kube.RbacV1(), metav1.ListOptions{}
	for _, objects := range []source{
		sourceOf(rbac.ClusterRoles(), all), sourceOf(rbac.Roles(""), all),
		sourceOf(rbac.ClusterRoleBindings(), all), sourceOf(rbac.RoleBindings(""), all),
	} {
		if _, err := objects.each(ctx, func(obj runtime.Object) error {
			switch obj := obj.(type) {
			case *rbacv1.ClusterRole:
				// Kubernetes' admin, edit and view gather everybody's rules, and are no operator's own.
				if obj.AggregationRule == nil || obj.Labels["kubernetes.io/bootstrapping"] == "" {
					roles[types.NamespacedName{Name: obj.Name}] = o.namedIn(obj.Rules)
				}
			case *rbacv1.Role:
				roles[types.NamespacedName{Namespace: obj.Namespace, Name: obj.Name}] = o.namedIn(obj.Rules)
			case *rbacv1.ClusterRoleBinding:
				bind("", obj.RoleRef, obj.Subjects)
			case *rbacv1.RoleBinding:
				bind(obj.Namespace, obj.RoleRef, obj.Subjects)
			}
			return nil
		}); err != nil {
			return nil, fmt.Errorf("the cluster's roles could not be read: %w", err)
		}
	}
	return grants, nil
}

// namedIn lists the custom resources that rules name, by their group, their plural or both.
func (o *Observer) namedIn(rules []rbacv1.PolicyRule) []schema.GroupResource {
	policies := o.Policies()
	var named []schema.GroupResource
	for _, rule := range rules {
		anyGroup, anyPlural := slices.Contains(rule.APIGroups, rbacv1.APIGroupAll), slices.Contains(rule.Resources, rbacv1.ResourceAll)
		for _, p := range policies.All() {
			group, plural := slices.Contains(rule.APIGroups, p.Resource.Group), slices.Contains(rule.Resources, p.Resource.Plural)
			if group && (plural || anyPlural) || plural && anyGroup {
				named = append(named, p.Resource.GVR().GroupResource())
			}
		}
	}
	return named
}
