package observe

import (
	"context"
	"fmt"
	"maps"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cache"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
	"sexton.dev/sexton/internal/settings"
)

// Reader asks the API server where a cache must not be trusted.
type Reader struct {
	clients  *cluster.Clients
	policies func() *policy.Set
	cache    *cache.Cache
	clock    clock.PassiveClock

	namespaces  *cache.Memo[string, policy.Namespace]
	definitions *cache.Memo[string, map[string]string]
}

// NewReader makes a Reader.
func NewReader(clients *cluster.Clients, policies func() *policy.Set, objects *cache.Cache, clock clock.PassiveClock) *Reader {
	return &Reader{
		clients: clients, policies: policies, cache: objects, clock: clock,
		namespaces:  cache.NewMemo[string, policy.Namespace](clock),
		definitions: cache.NewMemo[string, map[string]string](clock),
	}
}

// Get reads an object's metadata live. It returns nil if the object does not exist.
func (r *Reader) Get(ctx context.Context, resource *object.Resource, namespace, name string) (*object.Meta, error) {
	return r.get(resource, namespace, name, func() (*object.Meta, error) {
		found, err := r.clients.Objects(resource, namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return policy.Trim(resource, found), nil
	})
}

// get calls read, and tells an object that does not exist from one that could not be read.
func (r *Reader) get(resource *object.Resource, namespace, name string, read func() (*object.Meta, error)) (*object.Meta, error) {
	// The name may come from a reference, and the client would follow a ../ in it.
	if name == "" || len(rest.IsValidPathSegmentName(name)) > 0 {
		return nil, fmt.Errorf("%.100q cannot be the name of a %s", name, resource.Kind)
	}
	found, err := read()
	if err == nil {
		return found, nil
	}
	// A version that is no longer served is a 404 too, although its objects exist.
	if cluster.IsAbsent(err, name) || cluster.IsNamespaceGone(err) && resource.GroupKind() == cluster.Namespaces.GroupKind() ||
		apierrors.IsNotFound(err) && r.policies().Gone(resource.GroupKind()) {
		return nil, nil // Absence is an answer.
	}
	return nil, fmt.Errorf("reading %s %s: %w", resource.Kind, object.Key{Namespace: namespace, Name: name}.Path(), err)
}

// getOwner is Get, with keep-if and protect-if evaluated.
func (r *Reader) getOwner(ctx context.Context, owner *object.Meta) (*object.Meta, error) {
	p := r.policies().Kind(owner.Resource.GroupKind())
	if p == nil || p.KeepIf == nil && p.ProtectIf == nil {
		return r.Get(ctx, owner.Resource, owner.Namespace, owner.Name)
	}
	return r.get(p.Resource, owner.Namespace, owner.Name, func() (*object.Meta, error) {
		owners := r.clients.Dynamic.Resource(p.Resource.GVR()).Namespace(owner.Namespace)
		whole, err := owners.Get(ctx, owner.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return p.TrimWhole(whole), nil
	})
}

// Each visits the objects of a resource live, a page at a time.
func (r *Reader) Each(ctx context.Context, resource *object.Resource, namespace string, selection metav1.ListOptions, visit func(*object.Meta) error) error {
	_, err := cluster.SourceOf(r.clients.Objects(resource, namespace), selection).Each(ctx, func(obj runtime.Object) error {
		return visit(policy.Trim(resource, cluster.MetadataOf(obj)))
	})
	if err != nil {
		return fmt.Errorf("listing %s: %w", resource, err)
	}
	return nil
}

// Record reads an owner's record live. It returns nil if there is none.
func (r *Reader) Record(ctx context.Context, owner *object.Meta) (*v1alpha1.Cleanup, error) {
	record, err := r.clients.Records.Get(ctx, plan.RecordName(owner), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil // No record is the usual answer.
	} else if err != nil {
		return nil, fmt.Errorf("reading the record of %s: %w", owner, err)
	}
	return record, nil
}

// PoliciesIn returns the settings with one namespace read again, since a cache
// may not yet know of a namespace or of its label.
func (r *Reader) PoliciesIn(ctx context.Context, name string, fresh cache.Freshness) (*policy.Set, error) {
	policies := r.policies()
	if name == "" {
		return policies, nil
	}
	maxAge := 10 * time.Second
	if fresh == cache.Live {
		maxAge = 0
	}
	namespace, err := r.namespaces.Get(ctx, name, maxAge, func(ctx context.Context) (policy.Namespace, error) {
		found, err := r.clients.Objects(cluster.Namespaces, "").Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			remembered := policies.Namespace(name)
			remembered.Gone = true
			return remembered, nil
		} else if err != nil {
			return policy.Namespace{}, fmt.Errorf("reading namespace %s: %w", name, err)
		}
		return policy.NamespaceOf(found), nil
	})
	if err != nil {
		return nil, err
	}
	return policies.WithNamespace(namespace), nil
}

// PoliciesFor returns the settings under which to write in a namespace. If the cache says that the
// namespace does not enforce, it is asked: a cache that lags must not make Sexton take its marks back.
func (r *Reader) PoliciesFor(ctx context.Context, namespace string) (*policy.Set, error) {
	if policies := r.policies(); policies.Namespace(namespace).Mode == policy.Enforce {
		return policies, nil
	}
	return r.PoliciesIn(ctx, namespace, cache.Live)
}

// checkSettings returns ErrBehind if a CRD's settings have changed since its policy was made.
func (r *Reader) checkSettings(ctx context.Context, p *policy.Policy) error {
	annotations, err := r.definitions.Get(ctx, p.Name(), cache.Moment, func(ctx context.Context) (map[string]string, error) {
		crd, err := r.clients.Objects(cluster.Definitions, "").Get(ctx, p.Name(), metav1.GetOptions{})
		if err != nil {
			return nil, fmt.Errorf("reading the settings of %s: %w", p.Name(), err)
		}
		return settings.OwnAnnotations(crd), nil
	})
	if err == nil && !maps.Equal(annotations, p.Annotations) {
		return ErrBehind
	}
	return err
}
