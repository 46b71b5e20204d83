package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/rights"
)

// ErrBehind says that a live read contradicts a cache, which will catch up.
var ErrBehind = errors.New("the cache is behind")

// Reader asks the API server where a cache must not be trusted.
type Reader struct {
	Clients  *kube.Clients
	Policies func() *config.Set
	Cache    *Cache
	Clock    clock.PassiveClock

	namespaces  *kube.TTLCache[string, config.Namespace]
	definitions *kube.TTLCache[string, map[string]string]
}

// NewReader makes a Reader.
func NewReader(clients *kube.Clients, policies func() *config.Set, objects *Cache, clock clock.PassiveClock) *Reader {
	return &Reader{
		Clients:     clients,
		Policies:    policies,
		Cache:       objects,
		Clock:       clock,
		namespaces:  kube.NewTTLCache[string, config.Namespace](clock),
		definitions: kube.NewTTLCache[string, map[string]string](clock),
	}
}

// Get reads an object's metadata live, if need be with a borrowed right. It returns nil if there is no such object.
func (r *Reader) Get(ctx context.Context, resource *object.Resource, namespace, name string) (*object.Meta, error) {
	return r.get(ctx, resource, namespace, name, func() (*object.Meta, error) {
		found, err := r.Clients.Objects(resource, namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return config.Trim(resource, found), nil
	})
}

// get calls read, and tells an object that does not exist from one that could not be read.
func (r *Reader) get(
	ctx context.Context, resource *object.Resource, namespace, name string, read func() (*object.Meta, error),
) (*object.Meta, error) {
	// The name may come from a reference, and the client would follow a ../ in it.
	if name == "" || len(rest.IsValidPathSegmentName(name)) > 0 {
		return nil, fmt.Errorf("%.100q cannot be the name of a %s", name, resource.Kind)
	}
	var found *object.Meta
	err := r.Cache.role.With(ctx, rights.Read, resource, func() (err error) {
		found, err = read()
		return err
	})
	if err == nil {
		return found, nil
	}
	// A version that is no longer served is a 404 too, although its objects exist.
	isGoneNamespace := kube.IsNamespaceGone(err) && resource.GroupKind() == kube.Namespaces.GroupKind()
	kindIsGone := apierrors.IsNotFound(err) && r.Policies().Gone(resource.GroupKind())
	if kube.IsAbsent(err, name) || isGoneNamespace || kindIsGone {
		return nil, nil // Absence is an answer.
	}
	return nil, fmt.Errorf("reading %s %s: %w", resource.Kind, object.Key{Namespace: namespace, Name: name}.Path(), err)
}

// GetOwner is Get, with keep-if and protect-if evaluated.
func (r *Reader) GetOwner(ctx context.Context, owner *object.Meta) (*object.Meta, error) {
	p := r.Policies().Kind(owner.Resource.GroupKind())
	if p == nil || p.KeepIf == nil && p.ProtectIf == nil {
		return r.Get(ctx, owner.Resource, owner.Namespace, owner.Name)
	}
	return r.get(ctx, p.Resource, owner.Namespace, owner.Name, func() (*object.Meta, error) {
		owners := r.Clients.Dynamic.Resource(p.Resource.GVR()).Namespace(owner.Namespace)
		whole, err := owners.Get(ctx, owner.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return p.TrimWhole(whole), nil
	})
}

// Each visits the objects of a resource live, a page at a time.
func (r *Reader) Each(
	ctx context.Context, resource *object.Resource, namespace string, selection metav1.ListOptions,
	visit func(*object.Meta) error,
) error {
	source := kube.SourceOf(r.Clients.Objects(resource, namespace), selection)
	_, err := source.Each(ctx, func(obj runtime.Object) error {
		return visit(config.Trim(resource, kube.MetadataOf(obj)))
	})
	if err != nil {
		return fmt.Errorf("listing %s: %w", resource, err)
	}
	return nil
}

// Role is nil unless the clients are Sexton's own.
func (r *Reader) Role() *rights.Role { return r.Cache.role }

// PoliciesIn returns the settings with one namespace read again, since a cache
// may not yet know of a namespace or of its label.
func (r *Reader) PoliciesIn(ctx context.Context, name string, fresh kube.Freshness) (*config.Set, error) {
	policies := r.Policies()
	if name == "" {
		return policies, nil
	}
	maxAge := 10 * time.Second
	if fresh == kube.Live {
		maxAge = 0
	}
	namespace, err := r.namespaces.Get(ctx, name, maxAge, func(ctx context.Context) (config.Namespace, error) {
		found, err := r.Clients.Objects(kube.Namespaces, "").Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			remembered := policies.Namespace(name)
			remembered.Gone = true
			return remembered, nil
		} else if err != nil {
			return config.Namespace{}, fmt.Errorf("reading namespace %s: %w", name, err)
		}
		return config.NamespaceOf(found), nil
	})
	if err != nil {
		return nil, err
	}
	return policies.WithNamespace(namespace), nil
}

// PoliciesFor returns the settings under which to write in a namespace. If the cache says that the
// namespace does not enforce, it is asked: a cache that lags must not make Sexton take its marks back.
func (r *Reader) PoliciesFor(ctx context.Context, namespace string) (*config.Set, error) {
	if policies := r.Policies(); policies.Namespace(namespace).Mode == config.Enforce {
		return policies, nil
	}
	return r.PoliciesIn(ctx, namespace, kube.Live)
}

// CheckSettings returns ErrBehind if a CRD has gone, or its settings have changed, since its policy was made.
func (r *Reader) CheckSettings(ctx context.Context, p *config.Policy) error {
	read := func(ctx context.Context) (map[string]string, error) {
		crd, err := r.Clients.Objects(kube.CRDs, "").Get(ctx, p.Name(), metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil, ErrBehind
		}
		if err != nil {
			return nil, fmt.Errorf("reading the settings of %s: %w", p.Name(), err)
		}
		return OwnAnnotations(crd), nil
	}
	annotations, err := r.definitions.Get(ctx, p.Name(), kube.Moment, read)
	if err == nil && !maps.Equal(annotations, p.Annotations) {
		return ErrBehind
	}
	return err
}

// LiveOwners finds an object's owners, and reads from the API server those for which the cache cannot vouch.
func (r *Reader) LiveOwners(
	ctx context.Context, m *object.Meta, wanted link.Lookups, policies *config.Set,
) (link.Owners, error) {
	withoutSets := wanted
	withoutSets.StatefulSets = nil // A StatefulSet that has gone owns no PVC, so the cache has nothing to add.
	cached := r.Cache.CachedOwners(withoutSets, policies)
	keys := link.Unconfirmed(m, wanted, cached, policies)
	live, err := r.readAll(ctx, keys, policies)
	if err != nil {
		return nil, err
	}
	var owners link.Owners
	for _, found := range live {
		owners = append(owners, r.Cache.AsOwner(found))
	}
	for _, owner := range cached {
		if keys[owner.Key()] {
			owner = owner.AsGone(r.Clock.Now()) // Unless it has just been read.
		}
		if !owners.Has(owner.UID) {
			owners = append(owners, owner)
		}
	}
	for _, ref := range wanted.References {
		if !owners.Has(ref.UID) {
			found, err := r.search(ctx, m, ref, policies)
			if err != nil {
				return nil, err
			}
			owners = append(owners, found...)
		}
	}
	return owners, nil
}

func (r *Reader) readAll(ctx context.Context, keys map[object.Key]bool, policies *config.Set) ([]*object.Meta, error) {
	const atOnce = 16
	var mu sync.Mutex
	var found []*object.Meta
	var group errgroup.Group
	group.SetLimit(atOnce)
	for key := range keys {
		read := func() error {
			resource := link.StatefulSets
			if key.Kind != resource.GroupKind() {
				resource = policies.Kind(key.Kind).Resource
			}
			m, err := r.Get(ctx, resource, key.Namespace, key.Name)
			if m != nil {
				mu.Lock()
				defer mu.Unlock()
				found = append(found, m)
			}
			return err
		}
		if len(keys) == 1 {
			err := read()
			return found, err
		}
		group.Go(read)
	}
	err := group.Wait()
	return found, err
}

// search looks for a referenced owner that is too new for the Cache: beside
// the object, and then anywhere. One broken kind does not end the search.
func (r *Reader) search(
	ctx context.Context, m *object.Meta, ref metav1.OwnerReference, policies *config.Set,
) (link.Owners, error) {
	if !object.ValidName(ref.Name) {
		return nil, nil
	}
	beside := func(resource *object.Resource) (*object.Meta, error) {
		if m.Namespace == "" && resource.Namespaced {
			return nil, nil // A cluster-scoped object has no namespace to look in.
		}
		return r.Get(ctx, resource, m.Namespace, ref.Name)
	}
	anywhere := func(resource *object.Resource) (found *object.Meta, err error) {
		err = r.Each(ctx, resource, "", kube.Named(ref.Name), func(candidate *object.Meta) error {
			if candidate.UID == ref.UID {
				found = candidate
			}
			return nil
		})
		return found, err
	}
	var errs []error
	for _, look := range []func(*object.Resource) (*object.Meta, error){beside, anywhere} {
		for _, p := range link.CandidateKinds(ref, policies) {
			// A reference that gives only a kind's name may fit many, and the cache soon knows which.
			cached, _, arrived := r.Cache.Watched(ref.UID)
			if arrived && cached.Resource.GroupKind() != p.Resource.GroupKind() {
				continue
			}
			found, err := look(p.Resource)
			if found != nil && found.UID == ref.UID {
				return link.Owners{{Meta: found, Orphaning: config.Orphaning(found)}}, nil
			}
			errs = append(errs, err)
		}
	}
	return nil, errors.Join(errs...)
}

// CopiedFrom lists the owners in another namespace that an object of the same name references there.
func (r *Reader) CopiedFrom(ctx context.Context, m *object.Meta, owners link.Owners) ([]types.UID, error) {
	var sources []types.UID
	for _, owner := range owners {
		_, referenced := m.ReferenceTo(owner.UID)
		if !referenced || link.Legal(m, owner.Meta) || m.Namespace == "" || m.Name == "" {
			continue
		}
		original, err := r.Get(ctx, m.Resource, owner.Namespace, m.Name)
		if err != nil {
			return nil, err
		}
		if original != nil {
			if _, referenced := original.ReferenceTo(owner.UID); referenced {
				sources = append(sources, owner.UID)
			}
		}
	}
	return sources, nil
}
