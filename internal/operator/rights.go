package operator

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

// right is the question whether an account may update objects of a resource.
type right struct {
	account         config.Account
	resource        schema.GroupResource
	namespace, name string
}

// mayUpdate asks from the widest scope to the narrowest, so that most owners share one answer.
func (f *Finder) mayUpdate(
	ctx context.Context, account config.Account, owner *object.Meta, fresh kube.Freshness, maxAge time.Duration,
) (bool, error) {
	resource := owner.Resource.GVR().GroupResource()
	scopes := []right{{account, resource, "", ""}, {account, resource, owner.Namespace, ""}}
	if fresh == kube.Live {
		scopes = append(scopes, right{account, resource, owner.Namespace, owner.Name})
	}
	user := authenticationv1.UserInfo{
		Username: account.Username(),
		Groups: []string{
			"system:serviceaccounts",
			"system:serviceaccounts:" + account.Namespace,
			"system:authenticated",
		},
	}
	for _, scope := range slices.Compact(scopes) {
		allowed, err := f.rights.Get(ctx, scope, maxAge, func(ctx context.Context) (bool, error) {
			for _, verb := range []string{"update", "patch"} {
				allowed, err := f.clients.May(ctx, user, verb, resource, scope.namespace, scope.name)
				if allowed || err != nil {
					return allowed, err
				}
			}
			return false, nil
		})
		if allowed || err != nil {
			return allowed, err
		}
	}
	return false, nil
}

// A grant binds an account to a role that names some resources itself.
type grant struct {
	account config.Account
	// namespace is empty for a ClusterRoleBinding.
	namespace string
	resources []schema.GroupResource
}

// Granted lists the accounts whose own role names an owner's kind, where the owner is.
func (f *Finder) Granted(ctx context.Context, owner *object.Meta, maxAge time.Duration) ([]config.Account, error) {
	grants, err := f.grants.Get(ctx, "", maxAge, f.readGrants)
	var accounts []config.Account
	resource := owner.Resource.GVR().GroupResource()
	for _, g := range grants {
		if (g.namespace == "" || g.namespace == owner.Namespace) && slices.Contains(g.resources, resource) {
			accounts = append(accounts, g.account)
		}
	}
	return sortedAccounts(accounts), err
}

func (f *Finder) readGrants(ctx context.Context) ([]grant, error) {
	roles := map[types.NamespacedName][]schema.GroupResource{}
	var grants []grant
	bind := func(namespace string, ref rbacv1.RoleRef, subjects []rbacv1.Subject) {
		role := types.NamespacedName{Name: ref.Name}
		if ref.Kind == "Role" {
			role.Namespace = namespace
		}
		for _, subject := range subjects {
			if account, isAccount := AccountOf(subject, namespace); isAccount && len(roles[role]) > 0 {
				grants = append(grants, grant{account, namespace, roles[role]})
			}
		}
	}
	rbac := f.clients.Kube.RbacV1()
	var all metav1.ListOptions
	for _, objects := range []kube.Source{
		kube.SourceOf(rbac.ClusterRoles(), all),
		kube.SourceOf(rbac.Roles(""), all),
		kube.SourceOf(rbac.ClusterRoleBindings(), all),
		kube.SourceOf(rbac.RoleBindings(""), all),
	} {
		if _, err := objects.Each(ctx, func(obj runtime.Object) error {
			switch obj := obj.(type) {
			case *rbacv1.ClusterRole:
				// Kubernetes' admin, edit and view gather everybody's rules, and are no operator's own.
				if obj.AggregationRule == nil || obj.Labels["kubernetes.io/bootstrapping"] == "" {
					roles[types.NamespacedName{Name: obj.Name}] = f.namedIn(obj.Rules)
				}
			case *rbacv1.Role:
				roles[types.NamespacedName{Namespace: obj.Namespace, Name: obj.Name}] = f.namedIn(obj.Rules)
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

// AccountOf returns the ServiceAccount that a subject of a binding in a namespace stands for, if any.
func AccountOf(subject rbacv1.Subject, namespace string) (config.Account, bool) {
	if subject.Kind == rbacv1.ServiceAccountKind {
		return config.Account{Namespace: cmp.Or(subject.Namespace, namespace), Name: subject.Name}, true
	}
	return config.AccountOf(subject.Name)
}

// namedIn lists the custom resources that rules name, by their group, their plural or both.
func (f *Finder) namedIn(rules []rbacv1.PolicyRule) []schema.GroupResource {
	policies := f.policies()
	var named []schema.GroupResource
	for _, rule := range rules {
		anyGroup := slices.Contains(rule.APIGroups, rbacv1.APIGroupAll)
		anyPlural := slices.Contains(rule.Resources, rbacv1.ResourceAll)
		for _, p := range policies.All() {
			group := slices.Contains(rule.APIGroups, p.Resource.Group)
			plural := slices.Contains(rule.Resources, p.Resource.Plural)
			if group && (plural || anyPlural) || plural && anyGroup {
				named = append(named, p.Resource.GVR().GroupResource())
			}
		}
	}
	return named
}
