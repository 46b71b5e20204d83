package observe

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

// Losses finds what accounts would lose with an object: a workload, an account, a role, a binding or a namespace. manifest is its JSON.
func (r *Reader) Losses(ctx context.Context, m *object.Meta, manifest []byte) ([]plan.Loss, error) {
	var content struct {
		Spec struct {
			Template corev1.PodTemplateSpec `json:"template"`
		} `json:"spec"`
		Rules    []rbacv1.PolicyRule `json:"rules"`
		RoleRef  rbacv1.RoleRef      `json:"roleRef"`
		Subjects []rbacv1.Subject    `json:"subjects"`
	}
	if err := json.Unmarshal(manifest, &content); err != nil {
		return nil, fmt.Errorf("decoding %s: %w", m, err)
	}
	switch m.Resource.Kind {
	case cluster.Namespaces.Kind:
		return []plan.Loss{{Account: policy.Account{Namespace: m.Name}}}, nil
	case rbacv1.ServiceAccountKind:
		return []plan.Loss{{Account: policy.Account{Namespace: m.Namespace, Name: m.Name}}}, nil
	case "RoleBinding", "ClusterRoleBinding":
		rules, err := r.rulesOf(ctx, m.Namespace, content.RoleRef)
		return lossesOf(content.Subjects, m.Namespace, rules), err
	case "Role", "ClusterRole":
		return r.lossesWithRole(ctx, m, content.Rules)
	}
	return []plan.Loss{{Account: policy.Account{Namespace: m.Namespace, Name: cmp.Or(content.Spec.Template.Spec.ServiceAccountName, "default")}}}, nil
}

// rulesOf reads the role of a binding. One that has gone gives nothing.
func (r *Reader) rulesOf(ctx context.Context, namespace string, ref rbacv1.RoleRef) ([]rbacv1.PolicyRule, error) {
	rbac := r.clients.Kube.RbacV1()
	if ref.Kind == "Role" {
		role, err := rbac.Roles(namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		return role.Rules, client.IgnoreNotFound(err)
	}
	role, err := rbac.ClusterRoles().Get(ctx, ref.Name, metav1.GetOptions{})
	return role.Rules, client.IgnoreNotFound(err)
}

func (r *Reader) lossesWithRole(ctx context.Context, role *object.Meta, rules []rbacv1.PolicyRule) (losses []plan.Loss, err error) {
	rbac, ref := r.clients.Kube.RbacV1(), rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: role.Resource.Kind, Name: role.Name}
	sources := []cluster.Source{cluster.SourceOf(rbac.RoleBindings(role.Namespace), metav1.ListOptions{})}
	if role.Namespace == "" {
		sources = append(sources, cluster.SourceOf(rbac.ClusterRoleBindings(), metav1.ListOptions{}))
	}
	for _, bindings := range sources {
		if _, err := bindings.Each(ctx, func(obj runtime.Object) error {
			if b, ok := obj.(*rbacv1.RoleBinding); ok && b.RoleRef == ref {
				losses = append(losses, lossesOf(b.Subjects, b.Namespace, rules)...)
			} else if b, ok := obj.(*rbacv1.ClusterRoleBinding); ok && b.RoleRef == ref {
				losses = append(losses, lossesOf(b.Subjects, "", rules)...)
			}
			return nil
		}); err != nil {
			return nil, fmt.Errorf("listing the bindings of %s: %w", role, err)
		}
	}
	return losses, nil
}

func lossesOf(subjects []rbacv1.Subject, namespace string, rules []rbacv1.PolicyRule) (losses []plan.Loss) {
	for _, subject := range subjects {
		account, isAccount := policy.AccountOf(subject.Name)
		if subject.Kind == rbacv1.ServiceAccountKind {
			account, isAccount = policy.Account{Namespace: cmp.Or(subject.Namespace, namespace), Name: subject.Name}, true
		}
		if isAccount {
			losses = append(losses, plan.Loss{Account: account, Rights: &plan.Rights{Namespace: namespace, Rules: rules}})
		}
	}
	return losses
}
