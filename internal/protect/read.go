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
		mayHold := policies.Mode(p, m.Namespace) >= config.Misconfigured
		if mayHold && len(cache.NotSynced([]*object.Resource{p.Resource})) > 0 {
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

// NewTeardownReader makes a TeardownReader.
func NewTeardownReader(reader *store.Reader, operators *operator.Finder) *TeardownReader {
	return &TeardownReader{
		reader:    reader,
		operators: operators,
		live:      kube.NewTTLCache[string, Teardown](reader.Clock),
		pods:      kube.NewTTLCache[types.UID, bool](reader.Clock),
	}
}

// Identify is a namespace as the object of an Event or a read.
func Identify(namespace config.Namespace) *object.Meta {
	return &object.Meta{Resource: kube.Namespaces, Name: namespace.Name, UID: namespace.UID}
}

// Read assembles what Hold needs of a namespace. With an error, it lacks only what could not be read.
func (r *TeardownReader) Read(
	ctx context.Context, policies *config.Set, namespace string, fresh kube.Freshness,
) (Teardown, error) {
	t, pendingErr := r.readPending(ctx, policies, namespace, fresh)
	err := r.readPods(ctx, &t)
	return t, errors.Join(pendingErr, err)
}

// Live is Read for admission, which is asked about each item of a collection, so that the items share one look.
func (r *TeardownReader) Live(ctx context.Context, namespace string) (Teardown, error) {
	t, pendingErr := r.live.Get(ctx, namespace, kube.Moment, func(ctx context.Context) (Teardown, error) {
		policies, err := r.reader.PoliciesIn(ctx, namespace, kube.Live)
		if err != nil {
			return Teardown{}, err
		}
		return r.readPending(ctx, policies, namespace, kube.Live)
	})
	if t.Policies == nil {
		// Not even the namespace could be read in time, so the caches have to do.
		t, _ = r.readPending(ctx, r.reader.Policies(), namespace, kube.Cached)
	}
	t.HoldsInDoubt = true
	err := r.readPods(ctx, &t)
	t.PodsRemain = t.PodsRemain || err != nil
	return t, errors.Join(pendingErr, err)
}

func (r *TeardownReader) readPending(
	ctx context.Context, policies *config.Set, namespace string, fresh kube.Freshness,
) (Teardown, error) {
	t := Teardown{Namespace: policies.Namespace(namespace), Policies: policies}
	var errs []error
	for _, p := range t.Kinds(r.reader.Clock.Now()) {
		owners, err := r.ownersIn(ctx, p, namespace)
		errs = append(errs, err)
		// Owners with the same added-by annotation have the same operator, and most have the same.
		type cleanup struct{ finalizer, addedBy string }
		places := map[cleanup]int{}
		for _, owner := range owners {
			for _, finalizer := range cleanupsOf(owner) {
				key := cleanup{finalizer, owner.Annotations[v1alpha1.AddedByKey]}
				if _, known := places[key]; !known {
					places[key] = len(t.Pending)
					facts := r.operators.Find(ctx, owner, p, finalizer, fresh)
					t.Pending = append(t.Pending, Pending{Policy: p, Finalizer: finalizer, Operator: facts})
				}
				pending := &t.Pending[places[key]]
				pending.Owners = append(pending.Owners, owner)
			}
		}
	}
	return t, errors.Join(errs...)
}

// ownersIn asks the API server if the cache cannot tell, as in a replica that has just started.
func (r *TeardownReader) ownersIn(
	ctx context.Context, p *config.Policy, namespace string,
) (owners []*object.Meta, err error) {
	kind := p.Resource.GroupKind()
	objects := r.reader.Cache
	switch {
	case objects.HasSynced(kind):
		objects.OfKind(kind, func(m *object.Meta) bool {
			if m.Namespace == namespace {
				owners = append(owners, m)
			}
			return true
		})
	case !objects.Forbidden(kind):
		err = r.reader.Each(ctx, p.Resource, namespace, metav1.ListOptions{}, func(m *object.Meta) error {
			owners = append(owners, m)
			return nil
		})
	}
	slices.SortFunc(owners, func(a, b *object.Meta) int { return strings.Compare(a.Name, b.Name) })
	return owners, err
}

// readPods trusts no earlier look that found pods, since the rest should go in the same pass as the last pod.
// It trusts a look that found none, since no pod can be created in a terminating namespace.
func (r *TeardownReader) readPods(ctx context.Context, t *Teardown) (err error) {
	if !t.needsPods(r.reader.Clock.Now()) {
		return nil
	}
	if remain, known := r.pods.Last(t.Namespace.UID); known && !remain {
		return nil
	}
	t.PodsRemain, err = r.pods.Get(ctx, t.Namespace.UID, 0, func(ctx context.Context) (bool, error) {
		list, err := r.reader.Clients.Objects(pods, t.Namespace.Name).List(ctx, metav1.ListOptions{Limit: 1})
		return err == nil && len(list.Items) > 0, err
	})
	return err
}

// ReadLostAccess finds what accounts would lose with an object: a workload,
// an account, a role, a binding or a namespace. manifest is the object's JSON.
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
		return lostBy(content.Subjects, m.Namespace, rules), err
	case "Role", "ClusterRole":
		return lostWithRole(ctx, r, m, content.Rules)
	}
	name := cmp.Or(content.Spec.Template.Spec.ServiceAccountName, "default")
	return []LostAccess{{Account: config.Account{Namespace: m.Namespace, Name: name}}}, nil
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

func lostWithRole(
	ctx context.Context, r *store.Reader, role *object.Meta, rules []rbacv1.PolicyRule,
) (lost []LostAccess, err error) {
	rbac := r.Clients.Kube.RbacV1()
	ref := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: role.Resource.Kind, Name: role.Name}
	sources := []kube.Source{kube.SourceOf(rbac.RoleBindings(role.Namespace), metav1.ListOptions{})}
	if role.Namespace == "" {
		sources = append(sources, kube.SourceOf(rbac.ClusterRoleBindings(), metav1.ListOptions{}))
	}
	for _, bindings := range sources {
		if _, err := bindings.Each(ctx, func(obj runtime.Object) error {
			if b, ok := obj.(*rbacv1.RoleBinding); ok && b.RoleRef == ref {
				lost = append(lost, lostBy(b.Subjects, b.Namespace, rules)...)
			} else if b, ok := obj.(*rbacv1.ClusterRoleBinding); ok && b.RoleRef == ref {
				lost = append(lost, lostBy(b.Subjects, "", rules)...)
			}
			return nil
		}); err != nil {
			return nil, fmt.Errorf("listing the bindings of %s: %w", role, err)
		}
	}
	return lost, nil
}

func lostBy(subjects []rbacv1.Subject, namespace string, rules []rbacv1.PolicyRule) (lost []LostAccess) {
	for _, subject := range subjects {
		if account, isAccount := operator.AccountOf(subject, namespace); isAccount {
			lost = append(lost, LostAccess{Account: account, Rights: &Rights{Namespace: namespace, Rules: rules}})
		}
	}
	return lost
}
