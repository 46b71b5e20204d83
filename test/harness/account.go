package harness

import (
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"
)

// Account acts as a ServiceAccount, with its name as the field manager.
type Account struct {
	*Client
	Namespace, Name string
	// ServiceAccount is the object itself.
	ServiceAccount *Object
	// Grants are the roles and bindings that Grant made.
	Grants []*Object

	env *Env
}

// Account makes a ServiceAccount that has no rights and runs nowhere.
func (e *Env) Account(namespace, name string) *Account {
	e.t.Helper()
	a := &Account{Namespace: namespace, Name: name, env: e}
	a.ServiceAccount = e.Create(Build(&corev1.ServiceAccount{}, namespace, name))
	a.Client = a.clientWith(nil)
	return a
}

func (a *Account) clientWith(extra map[string][]string) *Client {
	a.env.t.Helper()
	config := rest.CopyConfig(a.env.Plane.Config)
	config.Impersonate = rest.ImpersonationConfig{UserName: a.User(), Extra: extra}
	return newClient(a.env.t, config, a.env.mapper, a.Name)
}

// ID is namespace/name, as the setting `operator` takes it.
func (a *Account) ID() string {
	return a.Namespace + "/" + a.Name
}

// User is the account's name in requests and in kubectl --as.
func (a *Account) User() string {
	return "system:serviceaccount:" + a.Namespace + ":" + a.Name
}

// Rights is a rule with the verbs, or with all of them, on the kind and its subresources.
func (k *Kind) Rights(verbs ...string) rbacv1.PolicyRule {
	return Rights(k.Group, k.Plural+","+k.Plural+"/status,"+k.Plural+"/finalizers", verbs...)
}

// Rights is a rule with the verbs, or with all of them, on a comma-separated list of resources.
func Rights(group, resources string, verbs ...string) rbacv1.PolicyRule {
	if len(verbs) == 0 {
		verbs = []string{"get", "list", "watch", "create", "update", "patch", "delete"}
	}
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: strings.Split(resources, ","), Verbs: verbs}
}

// Grant gives the account rights in a namespace, or everywhere if that is empty.
// It returns the binding, once the API server honours it.
func (a *Account) Grant(namespace string, rules ...rbacv1.PolicyRule) *Object {
	a.t.Helper()
	// The name shows which test the role belongs to, so that the other tests' CatchUp does not wait for it.
	name := a.env.Unique(a.Name + "-" + rand.String(8))
	role := Build(&rbacv1.ClusterRole{Rules: rules}, "", name)
	if namespace != "" {
		role = Build(&rbacv1.Role{Rules: rules}, namespace, name)
	}
	role = a.env.Create(role)
	binding := a.bind(role)
	a.Grants = append(a.Grants, role, binding)
	a.awaitRight(namespace, rules[0])
	return binding
}

func (a *Account) bind(role *Object) *Object {
	a.t.Helper()
	ref := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: role.GetKind(), Name: role.GetName()}
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: a.Namespace, Name: a.Name}}
	if role.GetNamespace() == "" {
		return a.env.Create(Build(&rbacv1.ClusterRoleBinding{RoleRef: ref, Subjects: subjects}, "", role.GetName()))
	}
	return a.env.Create(Build(&rbacv1.RoleBinding{
		RoleRef:  ref,
		Subjects: subjects,
	}, role.GetNamespace(), role.GetName()))
}

func (a *Account) awaitRight(namespace string, rule rbacv1.PolicyRule) {
	a.t.Helper()
	right := authorizationv1.ResourceAttributes{
		Namespace: namespace,
		Group:     rule.APIGroups[0],
		Resource:  rule.Resources[0],
		Verb:      rule.Verbs[0],
	}
	if len(rule.ResourceNames) > 0 {
		right.Name = rule.ResourceNames[0]
	}
	a.Eventually(a.ID()+" may "+right.Verb+" "+right.Resource, func() bool {
		review := &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{User: a.User(), ResourceAttributes: &right},
		}
		must(a.t, a.env.API.Create(a.t.Context(), review), "reviewing a right")
		return review.Status.Allowed
	})
}
