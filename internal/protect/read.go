package protect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/store"
)

// ReadNeeded reads what is known of an object that needs may name.
func ReadNeeded(cache *store.Cache, m *object.Meta, policies *config.Set) NeededObject {
	n := NeededObject{Object: m, Policies: policies}
	// Asked first, so that it holds for the owners that are found next.
	for _, p := range policies.Needing(m.Resource.GroupKind()) {
		if policies.Mode(p, m.Namespace) >= config.Misconfigured && len(cache.NotSynced([]*object.Resource{p.Resource})) > 0 {
			n.NotSynced = append(n.NotSynced, p.In(policies.Namespace(m.Namespace)))
		}
	}
	n.Owners = cache.Needing(m.Key())
	return n
}

var pods = &object.Resource{Version: "v1", Plural: "pods", Kind: "Pod", Namespaced: true}

// TeardownReader builds the snapshots of namespaces that are being deleted. Of the
// caches it needs only the settings and the owners, which every replica has.
type TeardownReader struct {
	reader    *store.Reader
	operators *operator.Finder

	live *kube.TTLCache[string, Teardown]
	pods *kube.TTLCache[types.UID, bool]
}

// NewTeardownReader makes Teardowns.
func NewTeardownReader(reader *store.Reader, operators *operator.Finder) *TeardownReader {
	return &TeardownReader{
		reader: reader, operators: operators,
		live: kube.NewTTLCache[string, Teardown](reader.Clock), pods: kube.NewTTLCache[types.UID, bool](reader.Clock),
	}
}

// Identify is a namespace as the object of an Event or a read.
func Identify(namespace config.Namespace) *object.Meta {
	return &object.Meta{Resource: kube.Namespaces, Name: namespace.Name, UID: namespace.UID}
}

// Read assembles what plan needs of a namespace. With an error, it lacks only what could not be read.
func (o *TeardownReader) Read(ctx context.Context, policies *config.Set, namespace string, fresh kube.Freshness) (Teardown, error) {
	t, unread := o.readPending(ctx, policies, namespace, fresh)
	err := o.readPods(ctx, &t)
	return t, errors.Join(unread, err)
}

// Live is Teardown for admission, which is asked about each item of a collection, so that the items share one look.
func (o *TeardownReader) Live(ctx context.Context, namespace string) (Teardown, error) {
	t, unread := o.live.Get(ctx, namespace, kube.Moment, func(ctx context.Context) (Teardown, error) {
		policies, err := o.reader.PoliciesIn(ctx, namespace, kube.Live)
		if err != nil {
			return Teardown{}, err
		}
		return o.readPending(ctx, policies, namespace, kube.Live)
	})
	err := o.readPods(ctx, &t)
	return t, errors.Join(unread, err)
}

func (o *TeardownReader) readPending(ctx context.Context, policies *config.Set, namespace string, fresh kube.Freshness) (Teardown, error) {
	t := Teardown{Namespace: policies.Namespace(namespace), Policies: policies}
	var errs []error
	for _, p := range t.Kinds(o.reader.Clock.Now()) {
		owners, err := o.ownersIn(ctx, p, namespace)
		errs = append(errs, err)
		// Owners with the same notes have the same operator, and most have the same.
		type cleanup struct{ finalizer, notes string }
		places := map[cleanup]int{}
		for _, owner := range owners {
			for _, finalizer := range CleanupsOf(owner) {
				key := cleanup{finalizer, owner.Annotations[v1alpha1.AddedByKey]}
				if _, known := places[key]; !known {
					places[key] = len(t.Pending)
					t.Pending = append(t.Pending, Pending{Policy: p, Finalizer: finalizer, Operator: o.operators.Find(ctx, owner, p, finalizer, fresh)})
				}
				pending := &t.Pending[places[key]]
				pending.Owners = append(pending.Owners, owner)
			}
		}
	}
	return t, errors.Join(errs...)
}

// ownersIn asks the API server if the cache cannot tell, as in a replica that has just started.
func (o *TeardownReader) ownersIn(ctx context.Context, p *config.Policy, namespace string) (owners []*object.Meta, err error) {
	switch kind, objects := p.Resource.GroupKind(), o.reader.Cache; {
	case objects.HasSynced(kind):
		objects.OfKind(kind, func(m *object.Meta) bool {
			if m.Namespace == namespace {
				owners = append(owners, m)
			}
			return true
		})
	case !objects.Forbidden(kind):
		err = o.reader.Each(ctx, p.Resource, namespace, metav1.ListOptions{}, func(m *object.Meta) error {
			owners = append(owners, m)
			return nil
		})
	}
	slices.SortFunc(owners, func(a, b *object.Meta) int { return strings.Compare(a.Name, b.Name) })
	return owners, err
}

// readPods trusts no earlier look that found some, since the rest should go in the same pass as the last pod. None can come back.
func (o *TeardownReader) readPods(ctx context.Context, t *Teardown) (err error) {
	if !t.NeedsPods(o.reader.Clock.Now()) {
		return nil
	}
	if remain, known := o.pods.Last(t.Namespace.UID); known && !remain {
		return nil
	}
	t.PodsRemain, err = o.pods.Get(ctx, t.Namespace.UID, 0, func(ctx context.Context) (bool, error) {
		list, err := o.reader.Clients.Objects(pods, t.Namespace.Name).List(ctx, metav1.ListOptions{Limit: 1})
		return err == nil && len(list.Items) > 0, err
	})
	return err
}

// ReadLostAccess finds what accounts would lose with an object: a workload, an account, a role, a binding or a namespace. manifest is its JSON.
func ReadLostAccess(ctx context.Context, r *store.Reader, m *object.Meta, manifest []byte) ([]LostAccess, error) {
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
	case kube.Namespaces.Kind:
		return []LostAccess{{Account: config.Account{Namespace: m.Name}}}, nil
	case rbacv1.ServiceAccountKind:
		return []LostAccess{{Account: config.Account{Namespace: m.Namespace, Name: m.Name}}}, nil
	case "RoleBinding", "ClusterRoleBinding":
		rules, err := rulesOf(ctx, r, m.Namespace, content.RoleRef)
		return lossesOf(content.Subjects, m.Namespace, rules), err
	case "Role", "ClusterRole":
		return lossesWithRole(ctx, r, m, content.Rules)
	}
	return []LostAccess{{Account: config.Account{Namespace: m.Namespace, Name: cmp.Or(content.Spec.Template.Spec.ServiceAccountName, "default")}}}, nil
}

// rulesOf reads the role of a binding. One that has gone gives nothing.
func rulesOf(ctx context.Context, r *store.Reader, namespace string, ref rbacv1.RoleRef) ([]rbacv1.PolicyRule, error) {
	rbac := r.Clients.Kube.RbacV1()
	if ref.Kind == "Role" {
		role, err := rbac.Roles(namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		return role.Rules, client.IgnoreNotFound(err)
	}
	role, err := rbac.ClusterRoles().Get(ctx, ref.Name, metav1.GetOptions{})
	return role.Rules, client.IgnoreNotFound(err)
}

func lossesWithRole(ctx context.Context, r *store.Reader, role *object.Meta, rules []rbacv1.PolicyRule) (losses []LostAccess, err error) {
	rbac, ref := r.Clients.Kube.RbacV1(), rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: role.Resource.Kind, Name: role.Name}
	sources := []kube.Source{kube.SourceOf(rbac.RoleBindings(role.Namespace), metav1.ListOptions{})}
	if role.Namespace == "" {
		sources = append(sources, kube.SourceOf(rbac.ClusterRoleBindings(), metav1.ListOptions{}))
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

func lossesOf(subjects []rbacv1.Subject, namespace string, rules []rbacv1.PolicyRule) (losses []LostAccess) {
	for _, subject := range subjects {
		account, isAccount := config.AccountOf(subject.Name)
		if subject.Kind == rbacv1.ServiceAccountKind {
			account, isAccount = config.Account{Namespace: cmp.Or(subject.Namespace, namespace), Name: subject.Name}, true
		}
		if isAccount {
			losses = append(losses, LostAccess{Account: account, Rights: &Rights{Namespace: namespace, Rules: rules}})
		}
	}
	return losses
}
