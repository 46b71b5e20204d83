package observe

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

// readDependents never fails: a look-up that does spares its dependent, and must not trap the owner.
func (o *Observer) readDependents(ctx context.Context, s *plan.Snapshot, policies *policy.Set, fresh Freshness) {
	if !s.Policy.CollectDependents {
		return
	}
	// Asked first, so that nothing is listed between the two questions and missed by both.
	s.Unread = o.objects.unread(o.Reach(s.Policy))
	// While the operator goes first, no dependent's fate is decided.
	deciding := s.Stance != policy.Enforce || len(s.Holding()) == 0
	for _, m := range o.Candidates(s.Owner.Meta) {
		rivals, err := o.rivals(ctx, m, s.Owner, policies, fresh && Freshness(deciding))
		tie, tied := link.TieTo(m, s.Owner, rivals, policies)
		kind := m.Resource.GroupKind()
		d := plan.Dependent{Meta: m, Tie: tie, Stance: policies.Namespace(m.Namespace).Stance}
		// What Sexton may not touch is the garbage collector's affair, until the CRD goes.
		inherited := tie.Followed && !s.Policy.Deleted.IsZero() && policy.Collectable(kind)
		if !tied || !inherited && (!s.Policy.Covers(kind) || tie.Followed && d.Stance < s.Stance) {
			continue
		}
		if own := policies.Kind(kind); own != nil {
			d.OwnPolicy = own.Stance > policy.Off
		}
		if err != nil {
			d.OtherOwner, d.LookupFailed = "another owner that its name fits", true
		} else if deciding && tie.Against == "" {
			d.OtherOwner, d.LookupFailed = o.otherOwner(ctx, m, s.Owner, policies, fresh)
		}
		s.Dependents = append(s.Dependents, d)
	}
	if deciding && slices.ContainsFunc(s.Dependents, func(d plan.Dependent) bool { return d.MaybeShared }) {
		found, err := o.hasSiblings(ctx, s.Owner, fresh)
		s.Siblings = found || err != nil
	}
}

// rivals looks up the owners that an unlinked object's claims name.
func (o *Observer) rivals(ctx context.Context, m *object.Meta, owner link.Owner, policies *policy.Set, fresh Freshness) (link.Owners, error) {
	if _, referenced := m.ReferenceTo(owner.UID); referenced || len(link.Of(m)) > 0 {
		return nil, nil
	}
	wanted := link.Lookups{Claims: link.Claims(m, policies)}
	wanted.Sets = link.SetsOf(m, wanted.Claims)
	if fresh == Live && len(wanted.Claims)+len(wanted.Sets) > 1 {
		return o.LiveOwners(ctx, m, wanted, policies)
	}
	return o.CachedOwners(wanted, policies), nil
}

// otherOwner names another owner of a dependent that lives, or may. Another
// link always counts: its owner's own sweep takes it off, and the last one deletes.
func (o *Observer) otherOwner(ctx context.Context, m *object.Meta, owner link.Owner, policies *policy.Set, fresh Freshness) (name string, failed bool) {
	for _, l := range link.Of(m) {
		if _, referenced := m.ReferenceTo(l.Owner); l.Owner != owner.UID && !referenced {
			if other, found := o.Owner(l.Owner); found {
				return other.String(), false
			}
			return "the owner with UID " + string(l.Owner), false
		}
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

// lives reports whether a referenced owner exists. One that cannot be addressed is taken to.
func (o *Observer) lives(ctx context.Context, m *object.Meta, ref metav1.OwnerReference, policies *policy.Set, fresh Freshness) (bool, error) {
	if other, _, found := o.objects.owner(ref.UID); found {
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
	return o.lookups.owners.get(ctx, ownerLookup{ref.UID, link.KindOf(ref), m.Namespace, ref.Name}, fresh.maxAge(maxAge), func(ctx context.Context) (bool, error) {
		other, err := o.Get(ctx, resource, m.Namespace, ref.Name)
		return other != nil && other.UID == ref.UID, err
	})
}

// hasSiblings reports whether the kind has another owner that its operator still works for.
func (o *Observer) hasSiblings(ctx context.Context, owner link.Owner, fresh Freshness) (bool, error) {
	found := false
	look := func(m *object.Meta) bool {
		found = m.UID != owner.UID && (!m.Terminating() || len(policy.OperatorFinalizers(m)) > 0)
		return !found
	}
	if o.objects.ofKind(owner.Resource.GroupKind(), look); found || fresh == Cached {
		return found, nil
	}
	if p := o.Policies().Kind(owner.Resource.GroupKind()); p.Gone {
		return false, nil
	}
	err := o.Each(ctx, owner.Resource, "", metav1.ListOptions{}, func(m *object.Meta) error {
		if !look(m) {
			return errEnough
		}
		return nil
	})
	return found, err
}
