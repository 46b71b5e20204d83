package observe

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/internal/cache"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

// readDependents never fails: a look-up that does spares its dependent, and must not trap the owner.
func (o *Observer) readDependents(ctx context.Context, s *plan.Snapshot, policies *policy.Set, fresh cache.Freshness, deciding bool) {
	if !s.Policy.CollectDependents {
		return
	}
	// Asked first, so that nothing is listed between the two questions and missed by both.
	s.Unread = o.Cache.Unread(o.Settings.Reach(s.Policy))
	for _, m := range o.Cache.Candidates(s.Owner.Meta) {
		rivals, err := o.rivals(ctx, m, s.Owner, policies, fresh && cache.Freshness(deciding))
		d, ours := s.AsDependent(m, rivals, policies)
		if !ours {
			continue
		}
		if err != nil {
			d.OtherOwner, d.LookupFailed = "another owner that its name fits", true
		} else if deciding && d.Against == "" {
			d.OtherOwner, d.LookupFailed = o.otherOwner(ctx, m, s.Owner, policies, fresh)
		}
		s.Dependents = append(s.Dependents, d)
	}
	if deciding && slices.ContainsFunc(s.Dependents, func(d plan.Dependent) bool { return d.MaybeShared }) {
		found, err := o.hasSiblings(ctx, s, fresh)
		s.Siblings = found || err != nil
	}
}

// rivals looks up the owners that an unlinked object's claims name.
func (o *Observer) rivals(ctx context.Context, m *object.Meta, owner link.Owner, policies *policy.Set, fresh cache.Freshness) (link.Owners, error) {
	wanted := link.Rivals(m, owner.UID, policies)
	if fresh == cache.Live && len(wanted.Claims)+len(wanted.Sets) > 1 {
		return o.Reader.LiveOwners(ctx, m, wanted, policies)
	}
	return o.Cache.CachedOwners(wanted, policies), nil
}

// otherOwner names another owner of a dependent that lives, or may.
func (o *Observer) otherOwner(ctx context.Context, m *object.Meta, owner link.Owner, policies *policy.Set, fresh cache.Freshness) (name string, failed bool) {
	if uid, linked := link.OtherLink(m, owner.UID); linked {
		if other, found := o.Cache.Owner(uid); found {
			return other.String(), false
		}
		return "the owner with UID " + string(uid), false
	}
	for _, ref := range m.References {
		if ref.UID == owner.UID {
			continue
		}
		if lives, err := o.lives(ctx, m, ref, policies, fresh); lives || err != nil {
			return ref.Kind + " " + ref.Name, err != nil
		}
	}
	return "", false
}

type ownerLookup struct {
	uid             types.UID
	kind            schema.GroupKind
	namespace, name string
}

// lives reports whether a referenced owner exists. One that cannot be addressed is taken to.
func (o *Observer) lives(ctx context.Context, m *object.Meta, ref metav1.OwnerReference, policies *policy.Set, fresh cache.Freshness) (bool, error) {
	if other, _, found := o.Cache.Watched(ref.UID); found {
		return !other.Gone || other.Orphaning, nil
	}
	i := slices.IndexFunc(policies.Catalog(), func(l policy.Listed) bool { return l.Resource.GroupKind() == link.KindOf(ref) })
	if i < 0 {
		return true, nil
	}
	resource := policies.Catalog()[i].Resource
	if resource.Namespaced && m.Namespace == "" {
		return true, nil
	}
	// An owner that has gone never comes back, so only the answer that it lives can be out of date.
	const maxAge = 5 * time.Second
	return o.referenced.Get(ctx, ownerLookup{ref.UID, link.KindOf(ref), m.Namespace, ref.Name}, fresh.MaxAge(maxAge), func(ctx context.Context) (bool, error) {
		other, err := o.Reader.Get(ctx, resource, m.Namespace, ref.Name)
		return other != nil && other.UID == ref.UID, err
	})
}

// hasSiblings reports whether the kind has another owner that its operator still works for.
func (o *Observer) hasSiblings(ctx context.Context, s *plan.Snapshot, fresh cache.Freshness) (found bool, err error) {
	kind := s.Owner.Resource.GroupKind()
	o.Cache.OfKind(kind, func(m *object.Meta) bool {
		found = s.IsSibling(m)
		return !found
	})
	if found || fresh == cache.Cached || o.Settings.Policies().Gone(kind) {
		return found, nil
	}
	err = o.Reader.Each(ctx, s.Owner.Resource, "", metav1.ListOptions{}, func(m *object.Meta) error {
		if found = s.IsSibling(m); found {
			return cluster.ErrEnough
		}
		return nil
	})
	return found, err
}
