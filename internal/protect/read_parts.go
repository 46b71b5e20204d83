package protect

import (
	"context"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
)

// A partsReader finds out whether an operator can do without the target of one delete. It reads nothing twice.
type partsReader struct {
	Reader
	target Target

	workloads map[string][]workload
	bindings  []binding
}

// findPartsOfRole gives a role the accounts that are bound to it now.
func (r *partsReader) findPartsOfRole(ctx context.Context) error {
	if !isRole(r.target.Meta) {
		return nil
	}
	if err := r.readBindings(ctx); err != nil {
		return err
	}
	r.target.Parts = nil
	for _, b := range filter(r.bindings, r.goesWithTarget) {
		r.target.Parts = append(r.target.Parts, b.parts...)
	}
	return nil
}

func (r *partsReader) goesWithTarget(b binding) bool {
	return b.uid == r.target.UID || b.role == r.target.Key()
}

// withoutSpareParts leaves out the needs of a part that the operator can do without, so that an upgrade passes.
// A part that could not be looked into is needed.
func (r *partsReader) withoutSpareParts(
	ctx context.Context, needs []Need, removing sets.Set[object.App],
) ([]Need, error) {
	// In an app that is being removed, whatever looks like a replacement goes too.
	mayBeReplaced := r.target.App == nil || !removing.Has(*r.target.App)
	type partOfKind struct {
		part Part
		kind *config.Policy
	}
	var errs []error
	spare := map[partOfKind]bool{}
	needs = filter(needs, func(need Need) bool {
		if need.Part == nil || isNamespace(r.target.Meta) {
			return true
		}
		key := partOfKind{*need.Part, need.Policy}
		if _, known := spare[key]; !known {
			isSpare, err := r.isSpare(ctx, need, mayBeReplaced)
			spare[key] = isSpare && err == nil
			errs = append(errs, err)
		}
		return !spare[key]
	})
	return needs, errors.Join(errs...)
}

func (r *partsReader) isSpare(ctx context.Context, need Need, mayBeReplaced bool) (bool, error) {
	account := need.Part.Account
	all, err := r.workloadsIn(ctx, account.Namespace)
	if err != nil {
		return false, err
	}
	own := filter(all, func(w workload) bool { return w.account == account })
	if len(own) == 0 && r.Memory.Get(account) != nil && !r.hasPods(ctx, account, need.Owner) {
		return true, nil // The operator ran in the cluster, and has gone already.
	}
	if !mayBeReplaced {
		return false, nil
	}

	// One workload may have any successor. Every other part is spare only once another account has taken over.
	if isWorkload(r.target.Meta) {
		own = filter(own, func(w workload) bool { return w.UID == r.target.UID })
	} else {
		all = filter(all, func(w workload) bool { return w.account != account })
	}
	lacksSuccessor := func(earlier workload) bool {
		return !slices.ContainsFunc(all, func(w workload) bool {
			return w.succeeds(earlier) && (w.account == account || r.inspect(ctx, w.account, need.Owner).MayUpdate)
		})
	}
	if len(own) > 0 && !slices.ContainsFunc(own, lacksSuccessor) {
		return true, nil
	}
	if isRole(r.target.Meta) || isBinding(r.target.Meta) {
		return r.rightsAreReplaced(ctx, *need.Part, need.Policy.Resource)
	}
	return false, nil
}

func (r *partsReader) inspect(ctx context.Context, account config.Account, owner *object.Meta) operator.Candidate {
	return r.Finder.Inspect(ctx, operator.Candidate{Account: account, Named: true}, owner, kube.Live, 0)
}

// hasPods is true in doubt.
func (r *partsReader) hasPods(ctx context.Context, account config.Account, owner *object.Meta) bool {
	found := r.inspect(ctx, account, owner)
	stays := func(pod operator.Pod) bool { return pod.StopsBy.IsZero() }
	return found.Failure != "" || slices.ContainsFunc(found.Pods, stays)
}

// workloadsIn lists those that are not being deleted.
func (r *partsReader) workloadsIn(ctx context.Context, namespace string) ([]workload, error) {
	if workloads, read := r.workloads[namespace]; read {
		return workloads, nil
	}
	var workloads []workload
	add := func(kind string, from metav1.Object, template corev1.PodTemplateSpec) {
		m := config.Trim(&object.Resource{Group: appsv1.GroupName, Kind: kind, Namespaced: true}, from)
		if !m.Terminating() {
			workloads = append(workloads, newWorkload(m, template.Spec))
		}
	}
	apps := r.Live.Clients.Kube.AppsV1()
	err := each(ctx, func(obj runtime.Object) {
		switch w := obj.(type) {
		case *appsv1.Deployment:
			add("Deployment", w, w.Spec.Template)
		case *appsv1.StatefulSet:
			add("StatefulSet", w, w.Spec.Template)
		case *appsv1.DaemonSet:
			add("DaemonSet", w, w.Spec.Template)
		}
	},
		kube.SourceOf(apps.Deployments(namespace), metav1.ListOptions{}),
		kube.SourceOf(apps.StatefulSets(namespace), metav1.ListOptions{}),
		kube.SourceOf(apps.DaemonSets(namespace), metav1.ListOptions{}),
	)

	if r.workloads == nil {
		r.workloads = map[string][]workload{}
	}
	r.workloads[namespace] = workloads
	if err != nil {
		delete(r.workloads, namespace)
		return nil, fmt.Errorf("listing the workloads of namespace %s: %w", namespace, err)
	}
	return workloads, nil
}

// readBindings lists the cluster-wide bindings, and those in the target's namespace or, for a ClusterRole, in any.
func (r *partsReader) readBindings(ctx context.Context) error {
	if r.bindings != nil {
		return nil
	}
	rbac := r.Live.Clients.Kube.RbacV1()
	sources := []kube.Source{kube.SourceOf(rbac.ClusterRoleBindings(), metav1.ListOptions{})}
	if r.target.Namespace != "" || isRole(r.target.Meta) {
		sources = append(sources, kube.SourceOf(rbac.RoleBindings(r.target.Namespace), metav1.ListOptions{}))
	}
	var bindings []binding
	err := each(ctx, func(obj runtime.Object) {
		switch b := obj.(type) {
		case *rbacv1.ClusterRoleBinding:
			bindings = append(bindings, newBinding(b, b.RoleRef, b.Subjects))
		case *rbacv1.RoleBinding:
			bindings = append(bindings, newBinding(b, b.RoleRef, b.Subjects))
		}
	}, sources...)
	if err != nil {
		return fmt.Errorf("listing bindings: %w", err)
	}
	r.bindings = bindings
	return nil
}

func newBinding(from metav1.Object, ref rbacv1.RoleRef, subjects []rbacv1.Subject) binding {
	role := object.Key{Kind: schema.GroupKind{Group: rbacv1.GroupName, Kind: ref.Kind}, Name: ref.Name}
	if ref.Kind == "Role" {
		role.Namespace = from.GetNamespace()
	}
	return binding{
		uid:       from.GetUID(),
		namespace: from.GetNamespace(),
		created:   from.GetCreationTimestamp().Time,
		role:      role,
		parts:     partsOfBinding(from.GetNamespace(), subjects),
	}
}

// rightsAreReplaced reports whether an account keeps, through other bindings, the rights that go with the target.
func (r *partsReader) rightsAreReplaced(ctx context.Context, part Part, owners *object.Resource) (bool, error) {
	if err := r.readBindings(ctx); err != nil {
		return false, err
	}
	var lost, others []binding
	for _, b := range r.bindings {
		if !b.binds(part.Account) || b.namespace != "" && b.namespace != part.Only {
			continue
		}
		rules, err := r.rulesOf(ctx, b.role)
		if err != nil {
			return false, err
		}
		b.rules = rules
		if r.goesWithTarget(b) {
			lost = append(lost, b)
		} else {
			others = append(others, b)
		}
	}
	return !slices.ContainsFunc(lost, func(b binding) bool { return !b.replacedBy(others, owners) }), nil
}

// rulesOf reads a role. One that has gone gives nothing.
func (r *partsReader) rulesOf(ctx context.Context, key object.Key) ([]rbacv1.PolicyRule, error) {
	rbac := r.Live.Clients.Kube.RbacV1()
	if key.Namespace != "" {
		role, err := rbac.Roles(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
		return role.Rules, client.IgnoreNotFound(err)
	}
	role, err := rbac.ClusterRoles().Get(ctx, key.Name, metav1.GetOptions{})
	return role.Rules, client.IgnoreNotFound(err)
}

// each visits the objects of several sources.
func each(ctx context.Context, visit func(runtime.Object), sources ...kube.Source) error {
	for _, source := range sources {
		if _, err := source.Each(ctx, func(obj runtime.Object) error {
			visit(obj)
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}
