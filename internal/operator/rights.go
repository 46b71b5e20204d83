package operator

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/rights"
)

// right is the question whether an account may update objects of a resource.
type right struct {
	account         config.Account
	resource        schema.GroupResource
	namespace, name string
}

// UserOf is an account as the API server authenticates it.
func UserOf(account config.Account) authenticationv1.UserInfo {
	return authenticationv1.UserInfo{
		Username: account.Username(),
		Groups: []string{
			"system:serviceaccounts",
			"system:serviceaccounts:" + account.Namespace,
			"system:authenticated",
		},
	}
}

// mayUpdate asks from the widest scope to the narrowest, so that most owners share one answer.
func (f *Finder) mayUpdate(
	ctx context.Context, account config.Account, owner *object.Meta, fresh kube.Freshness, maxAge time.Duration,
) (bool, error) {
	if account.Username() == f.self {
		return false, nil // Sexton's right to update an owner shows no operator.
	}
	resource := owner.Resource.GVR().GroupResource()
	scopes := []right{{account, resource, "", ""}, {account, resource, owner.Namespace, ""}}
	if fresh == kube.Live {
		scopes = append(scopes, right{account, resource, owner.Namespace, owner.Name})
	}
	user := UserOf(account)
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

// bindings are the roles and bindings of one namespace, or else the cluster-wide ones.
type bindings struct {
	// roles has, by name, the roles that name some custom resource.
	roles map[string]map[schema.GroupResource]ability
	// bound has the roles of each account. An account without a name stands for all those of its namespace.
	bound map[config.Account][]rbacv1.RoleRef
}

// An ability is a set of things that a role allows on a resource which it names.
type ability uint8

const (
	isNamedInRole ability = 1 << iota
	mayWatch
	mayWrite
	mayWriteStatus
)

// bindingsInScope are those that hold in one namespace.
type bindingsInScope struct{ cluster, local bindings }

// bindingsIn reads no other namespace's roles, so that their number costs this one nothing.
func (f *Finder) bindingsIn(ctx context.Context, namespace string, maxAge time.Duration) (bindingsInScope, error) {
	read := func(namespace string) (bindings, error) {
		return f.bindings.Get(ctx, namespace, maxAge, func(ctx context.Context) (bindings, error) {
			return f.readBindings(ctx, namespace)
		})
	}
	var b bindingsInScope
	var err error
	b.cluster, err = read("")
	if err == nil && namespace != "" {
		b.local, err = read(namespace)
	}
	return b, err
}

// sextonsRoles are the ClusterRoles of Sexton itself. They may name every opted-in kind, as an operator's role does.
var sextonsRoles = []string{config.InstallationName, config.InstallationName + "-dependents", rights.RoleName}

// readBindings leaves out Sexton's account and Sexton's roles.
func (f *Finder) readBindings(ctx context.Context, namespace string) (bindings, error) {
	b := bindings{map[string]map[schema.GroupResource]ability{}, map[config.Account][]rbacv1.RoleRef{}}
	define := func(name string, rules []rbacv1.PolicyRule) {
		if named := f.namedIn(rules); len(named) > 0 {
			b.roles[name] = named
		}
	}
	bind := func(ref rbacv1.RoleRef, subjects []rbacv1.Subject) {
		for _, subject := range subjects {
			account, isAccount := AccountOf(subject, namespace)
			if home, isGroup := strings.CutPrefix(subject.Name, "system:serviceaccounts:"); isGroup {
				account = config.Account{Namespace: home}
			} else if !isAccount {
				continue
			}
			if account.Username() != f.self {
				b.bound[account] = append(b.bound[account], ref)
			}
		}
	}

	rbac := f.clients.Kube.RbacV1()
	var all metav1.ListOptions
	sources := []kube.Source{kube.SourceOf(rbac.ClusterRoles(), all), kube.SourceOf(rbac.ClusterRoleBindings(), all)}
	if namespace != "" {
		sources = []kube.Source{
			kube.SourceOf(rbac.Roles(namespace), all),
			kube.SourceOf(rbac.RoleBindings(namespace), all),
		}
	}
	for _, objects := range sources {
		if _, err := objects.Each(ctx, func(obj runtime.Object) error {
			switch obj := obj.(type) {
			case *rbacv1.ClusterRole:
				// Kubernetes' admin, edit and view gather everybody's rules, and are no operator's own.
				gathers := obj.AggregationRule != nil && obj.Labels["kubernetes.io/bootstrapping"] != ""
				if !gathers && !slices.Contains(sextonsRoles, obj.Name) {
					define(obj.Name, obj.Rules)
				}
			case *rbacv1.Role:
				define(obj.Name, obj.Rules)
			case *rbacv1.ClusterRoleBinding:
				bind(obj.RoleRef, obj.Subjects)
			case *rbacv1.RoleBinding:
				bind(obj.RoleRef, obj.Subjects)
			}
			return nil
		}); err != nil {
			return bindings{}, fmt.Errorf("the cluster's roles could not be read: %w", err)
		}
	}
	return b, nil
}

// has reports whether an account is bound to any role.
func (b bindingsInScope) has(account config.Account) bool {
	group := config.Account{Namespace: account.Namespace}
	return len(b.cluster.bound[account])+len(b.local.bound[account]) > 0 ||
		len(b.cluster.bound[group])+len(b.local.bound[group]) > 0
}

// granted lists the accounts whose own roles name a resource.
func (b bindingsInScope) granted(resource *object.Resource) []config.Account {
	return b.able(resource, isNamedInRole)
}

// able lists the accounts whose own roles, taken together, allow all that is wanted on a resource.
func (b bindingsInScope) able(resource *object.Resource, wanted ability) []config.Account {
	name := resource.GVR().GroupResource()
	abilities := map[config.Account]ability{}
	var accounts []config.Account
	for _, scope := range []bindings{b.cluster, b.local} {
		for account, refs := range scope.bound {
			for _, ref := range refs {
				role := b.cluster.roles[ref.Name]
				if ref.Kind == "Role" {
					role = b.local.roles[ref.Name]
				}
				if role[name] != 0 && account.Name != "" {
					abilities[account] |= role[name]
				}
			}
			if abilities[account]&wanted == wanted {
				accounts = append(accounts, account)
			}
		}
	}
	return sortedAccounts(accounts)
}

// Granted lists the accounts whose own role names an owner's kind, where the owner is.
func (f *Finder) Granted(ctx context.Context, owner *object.Meta, maxAge time.Duration) ([]config.Account, error) {
	bound, err := f.bindingsIn(ctx, owner.Namespace, maxAge)
	return bound.granted(owner.Resource), err
}

// controllersOf lists the accounts whose own roles are those of a controller for a kind in a namespace.
func (f *Finder) controllersOf(
	ctx context.Context, p *config.Policy, namespace string, maxAge time.Duration,
) ([]config.Account, error) {
	wanted := mayWatch | mayWrite
	if p.HasStatus {
		wanted |= mayWriteStatus
	}
	bound, err := f.bindingsIn(ctx, namespace, maxAge)
	return bound.able(p.Resource, wanted), err
}

// rolesOf lists the roles that are bound to an account, in its own namespace or cluster-wide.
func (f *Finder) rolesOf(ctx context.Context, account config.Account, maxAge time.Duration) ([]object.Key, error) {
	bound, err := f.bindingsIn(ctx, account.Namespace, maxAge)
	var roles []object.Key
	for _, ref := range slices.Concat(bound.cluster.bound[account], bound.local.bound[account]) {
		role := object.Key{Kind: schema.GroupKind{Group: rbacv1.GroupName, Kind: ref.Kind}, Name: ref.Name}
		if ref.Kind == "Role" {
			role.Namespace = account.Namespace
		}
		if !slices.Contains(roles, role) {
			roles = append(roles, role)
		}
	}
	return roles, err
}

// AccountOf returns the ServiceAccount that a subject of a binding in a namespace stands for, if any.
func AccountOf(subject rbacv1.Subject, namespace string) (config.Account, bool) {
	if subject.Kind == rbacv1.ServiceAccountKind {
		return config.Account{Namespace: cmp.Or(subject.Namespace, namespace), Name: subject.Name}, true
	}
	return config.AccountOf(subject.Name)
}

// namedIn finds the custom resources that rules name, by their group, their plural or both.
func (f *Finder) namedIn(rules []rbacv1.PolicyRule) map[schema.GroupResource]ability {
	policies := f.policies()
	named := map[schema.GroupResource]ability{}
	for _, rule := range rules {
		for _, p := range policies.All() {
			if able := abilityOf(rule, p.Resource); able != 0 {
				named[p.Resource.GVR().GroupResource()] |= able
			}
		}
	}
	return named
}

func abilityOf(rule rbacv1.PolicyRule, resource *object.Resource) (able ability) {
	inGroup := slices.Contains(rule.APIGroups, resource.Group)
	if !inGroup && !slices.Contains(rule.APIGroups, rbacv1.APIGroupAll) {
		return 0
	}
	names := func(subresource string) bool {
		wildcard := slices.Contains(rule.Resources, rbacv1.ResourceAll) ||
			slices.Contains(rule.Resources, rbacv1.ResourceAll+subresource)
		return inGroup && wildcard || slices.Contains(rule.Resources, resource.Plural+subresource)
	}
	allows := func(verb string) bool {
		listed := slices.Contains(rule.Verbs, verb) || slices.Contains(rule.Verbs, rbacv1.VerbAll)
		return listed && len(rule.ResourceNames) == 0
	}
	writes := allows("update") || allows("patch")
	if names("") {
		able |= isNamedInRole
		if allows("watch") {
			able |= mayWatch
		}
		if writes {
			able |= mayWrite
		}
	}
	if writes && names("/status") {
		able |= mayWriteStatus
	}
	return able
}
