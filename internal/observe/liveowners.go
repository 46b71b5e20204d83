package observe

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

// LiveOwners reads an object's owners from the API server. A cached UID may
// belong to a deleted namesake, and the garbage collector deletes a dependent
// with a stale reference at once. Only a correct reference needs no read.
func (o *Observer) LiveOwners(ctx context.Context, m *object.Meta, wanted link.Lookups, policies *policy.Set) (link.Owners, error) {
	keys := map[object.Key]bool{}
	for _, key := range wanted.Sets {
		keys[key] = true
	}
	wanted.Sets = nil // One that has gone is no rival, so the cache has nothing to add.
	cached := o.CachedOwners(wanted, policies)
	for _, claim := range wanted.Claims {
		keys[claim.Owner] = true
	}
	for _, owner := range cached {
		ref, referenced := m.ReferenceTo(owner.UID)
		correct := referenced && link.Legal(m, owner.Meta) && link.Wellformed(ref, owner.Meta, policies.Kind(owner.Resource.GroupKind()))
		if !owner.Gone && !correct {
			keys[owner.Key()] = true
		}
	}
	live, err := o.readAll(ctx, keys, policies)
	if err != nil {
		return nil, err
	}
	var owners link.Owners
	for _, found := range live {
		_, seen, _ := o.objects.owner(found.UID)
		owners = append(owners, asOwner(found, seen))
	}
	has := func(uid types.UID) bool {
		return slices.ContainsFunc(owners, func(owner link.Owner) bool { return owner.UID == uid })
	}
	for _, owner := range cached {
		if keys[owner.Key()] && !has(owner.UID) {
			owner.Meta, owner.Gone = deletedBy(owner.Meta, time.Now()), true
		}
		if !has(owner.UID) {
			owners = append(owners, owner)
		}
	}
	for _, ref := range wanted.References {
		if !has(ref.UID) {
			found, err := o.search(ctx, m, ref, policies)
			if err != nil {
				return nil, err
			}
			owners = append(owners, found...)
		}
	}
	return owners, nil
}

func (o *Observer) readAll(ctx context.Context, keys map[object.Key]bool, policies *policy.Set) ([]*object.Meta, error) {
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
			m, err := o.Get(ctx, resource, key.Namespace, key.Name)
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
func (o *Observer) search(ctx context.Context, m *object.Meta, ref metav1.OwnerReference, policies *policy.Set) (link.Owners, error) {
	if !object.ValidName(ref.Name) {
		return nil, nil
	}
	beside := func(resource *object.Resource) (*object.Meta, error) {
		if m.Namespace == "" && resource.Namespaced {
			return nil, nil // It has no such place.
		}
		return o.Get(ctx, resource, m.Namespace, ref.Name)
	}
	anywhere := func(resource *object.Resource) (found *object.Meta, err error) {
		err = o.Each(ctx, resource, "", named(ref.Name), func(candidate *object.Meta) error {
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
			if cached, _, arrived := o.objects.owner(ref.UID); arrived && cached.Resource.GroupKind() != p.Resource.GroupKind() {
				continue
			}
			found, err := look(p.Resource)
			if found != nil && found.UID == ref.UID {
				return link.Owners{asOwner(found, "")}, nil
			}
			errs = append(errs, err)
		}
	}
	return nil, errors.Join(errs...)
}

// Twins lists the owners in another namespace that an object of the same name references there.
func (o *Observer) Twins(ctx context.Context, m *object.Meta, owners link.Owners) ([]types.UID, error) {
	var twins []types.UID
	for _, owner := range owners {
		if _, referenced := m.ReferenceTo(owner.UID); !referenced || link.Legal(m, owner.Meta) || m.Namespace == "" || m.Name == "" {
			continue
		}
		twin, err := o.Get(ctx, m.Resource, owner.Namespace, m.Name)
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
