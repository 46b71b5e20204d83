// Package builtin finds the built-in objects, such as Services and Secrets, that hang on an
// operator's finalizer, and works out their settings. Package deletion then treats each like an owner.
package builtin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/store"
)

// Key identifies a terminating object of a built-in kind.
type Key struct {
	Resource        object.Resource
	Namespace, Name string
	UID             types.UID
}

// KeyOf returns an object's Key.
func KeyOf(m *object.Meta) Key { return Key{*m.Resource, m.Namespace, m.Name, m.UID} }

// Object has only what identifies the object.
func (k Key) Object() *object.Meta {
	return &object.Meta{Resource: &k.Resource, Namespace: k.Namespace, Name: k.Name, UID: k.UID}
}

// KeyIn returns the built-in object of a record that is still open. The object may have gone since.
func KeyIn(record *v1alpha1.Cleanup, policies *config.Set) (Key, bool) {
	if record.Spec.CRD != "" || record.Status.Phase == v1alpha1.PhaseFinished {
		return Key{}, false
	}
	owner := record.Spec.Owner
	kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()
	for _, entry := range policies.Catalog() {
		if entry.Resource.GroupKind() == kind && policies.Kind(kind) == nil {
			return Key{*entry.Resource, owner.Namespace, owner.Name, owner.UID}, true
		}
	}
	return Key{}, false
}

// MayBeReleased reports whether an object is built in, terminating,
// and has a finalizer that operator-finalizers names.
func MayBeReleased(m *object.Meta, policies *config.Set) bool {
	return m.Terminating() && m.Namespace != "" &&
		slices.ContainsFunc(m.Finalizers, policies.IsOperatorFinalizer) &&
		policies.IsBuiltIn(m) &&
		policies.Namespace(m.Namespace).Mode > config.Off
}

// Search finds the objects of a terminating namespace that may be released, also in resources that are not watched.
func Search(ctx context.Context, live *store.Reader, namespace string) ([]Key, error) {
	remains, err := Remains(ctx, live, namespace)
	var keys []Key
	for _, m := range remains {
		if MayBeReleased(m, live.Policies()) {
			keys = append(keys, KeyOf(m))
		}
	}
	return keys, err
}

// Remains lists the terminating objects of a terminating namespace, in the built-in resources that
// the namespace's conditions name. It lists none unless they also name one of operator-finalizers.
func Remains(ctx context.Context, live *store.Reader, namespace string) ([]*object.Meta, error) {
	remaining, err := live.Clients.Remaining(ctx, namespace)
	if err != nil {
		return nil, err
	}
	policies := live.Policies()
	resources := remaining.Resources
	if len(resources) == 0 {
		resources = []string{"pods"} // Pods go first, and no condition tells of them.
	} else if !slices.ContainsFunc(remaining.Finalizers, policies.IsOperatorFinalizer) {
		return nil, nil
	}

	var remains []*object.Meta
	var errs []error
	for _, entry := range policies.Catalog() {
		resource := entry.Resource
		if !slices.Contains(resources, resource.String()) || policies.Kind(resource.GroupKind()) != nil {
			continue
		}
		errs = append(errs, live.Each(ctx, resource, namespace, metav1.ListOptions{}, func(m *object.Meta) error {
			if m.Terminating() {
				remains = append(remains, m)
			}
			return nil
		}))
	}
	return remains, errors.Join(errs...)
}

// Ancestors lists what an object references or is linked to, and so on upwards, since their pauses and
// settings protect it too. Of a custom resource that has gone, the list has the kind and the namespace.
// The error is the first owner that could not be read.
func Ancestors(
	ctx context.Context, objects *store.Store, m *object.Meta, policies *config.Set, fresh kube.Freshness,
) ([]*object.Meta, error) {
	found := []*object.Meta{m}
	var failure error
	add := func(uid types.UID, p *config.Policy, name string) {
		if slices.ContainsFunc(found, func(known *object.Meta) bool { return known.UID == uid }) {
			return
		}
		owner, err := readOwner(ctx, objects, p, &object.Meta{UID: uid, Namespace: m.Namespace, Name: name}, fresh)
		failure = cmp.Or(failure, err)
		if owner != nil {
			found = append(found, owner)
		}
	}
	for i := 0; i < len(found); i++ { //nolint:intrange // The list grows.
		for _, ref := range found[i].References {
			add(ref.UID, policies.Kind(link.KindOf(ref)), ref.Name)
		}
		for _, l := range link.Of(found[i]) {
			add(l.Owner, policies.KindByDigest(l.Kind), "")
		}
	}
	return found[1:], failure
}

// readOwner returns the best that is known of an owner. p is nil unless the owner is a custom resource.
func readOwner(
	ctx context.Context, objects *store.Store, p *config.Policy, named *object.Meta, fresh kube.Freshness,
) (*object.Meta, error) {
	owner, cached := objects.Cache.Object(named.UID)
	if p == nil || p.Gone {
		return owner, nil
	}
	if !cached {
		owner = named
		owner.Resource = p.Resource
		if !p.Resource.Namespaced {
			owner.Namespace = ""
		}
	}

	watched := objects.Cache.HasSynced(p.Resource.GroupKind())
	switch {
	case owner.Name == "" && !watched: // A label link holds no name.
		return owner, fmt.Errorf("%s cannot be listed", p.Name())
	case owner.Name == "" || watched && fresh == kube.Cached:
		return owner, nil
	}
	current, err := objects.Live.GetOwner(ctx, owner)
	if current != nil && current.UID == owner.UID {
		return current, nil
	}
	return owner, err
}
