package observe

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

// LiveOwners finds an object's owners, and reads from the API server those for which the cache cannot vouch.
func (r *Reader) LiveOwners(ctx context.Context, m *object.Meta, wanted link.Lookups, policies *policy.Set) (link.Owners, error) {
	withoutSets := wanted
	withoutSets.Sets = nil // One that has gone is no rival, so the cache has nothing to add.
	cached := r.cache.CachedOwners(withoutSets, policies)
	keys := link.Unconfirmed(m, wanted, cached, policies)
	live, err := r.readAll(ctx, keys, policies)
	if err != nil {
		return nil, err
	}
	var owners link.Owners
	for _, found := range live {
		owners = append(owners, r.cache.AsOwner(found))
	}
	for _, owner := range cached {
		if keys[owner.Key()] {
			owner = owner.AsGone(r.clock.Now()) // Unless it has just been read.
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

func (r *Reader) readAll(ctx context.Context, keys map[object.Key]bool, policies *policy.Set) ([]*object.Meta, error) {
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

// search looks for a referenced owner that is too new for the cache: beside
// the object, and then anywhere. One broken kind does not end it.
func (r *Reader) search(ctx context.Context, m *object.Meta, ref metav1.OwnerReference, policies *policy.Set) (link.Owners, error) {
	if !object.ValidName(ref.Name) {
		return nil, nil
	}
	beside := func(resource *object.Resource) (*object.Meta, error) {
		if m.Namespace == "" && resource.Namespaced {
			return nil, nil // It has no such place.
		}
		return r.Get(ctx, resource, m.Namespace, ref.Name)
	}
	anywhere := func(resource *object.Resource) (found *object.Meta, err error) {
		err = r.Each(ctx, resource, "", cluster.Named(ref.Name), func(candidate *object.Meta) error {
			if candidate.UID == ref.UID {
				found = candidate
			}
			return nil
		})
		return found, err
	}
	var errs []error
	for _, look := range []func(*object.Resource) (*object.Meta, error){beside, anywhere} {
		for _, p := range link.Suspects(ref, policies) {
			// A reference that gives only a kind's name may fit many, and the cache soon knows which.
			if cached, _, arrived := r.cache.Watched(ref.UID); arrived && cached.Resource.GroupKind() != p.Resource.GroupKind() {
				continue
			}
			found, err := look(p.Resource)
			if found != nil && found.UID == ref.UID {
				return link.Owners{{Meta: found, Orphaning: policy.Orphaning(found)}}, nil
			}
			errs = append(errs, err)
		}
	}
	return nil, errors.Join(errs...)
}

// Twins lists the owners in another namespace that an object of the same name references there.
func (r *Reader) Twins(ctx context.Context, m *object.Meta, owners link.Owners) ([]types.UID, error) {
	var twins []types.UID
	for _, owner := range owners {
		if _, referenced := m.ReferenceTo(owner.UID); !referenced || link.Legal(m, owner.Meta) || m.Namespace == "" || m.Name == "" {
			continue
		}
		twin, err := r.Get(ctx, m.Resource, owner.Namespace, m.Name)
		if err != nil {
			return nil, err
		}
		if twin != nil {
			if _, referenced := twin.ReferenceTo(owner.UID); referenced {
				twins = append(twins, owner.UID)
			}
		}
	}
	return twins, nil
}
