package observe

import (
	"context"
	"errors"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cache"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

var pods = &object.Resource{Version: "v1", Plural: "pods", Kind: "Pod", Namespaced: true}

// Teardowns builds the snapshots of namespaces that are being deleted. Of the
// caches it needs only the settings and the owners, which every replica has.
type Teardowns struct {
	reader    *Reader
	operators *operator.Finder

	live *cache.Memo[string, plan.Teardown]
	pods *cache.Memo[types.UID, bool]
}

// NewTeardowns makes Teardowns.
func NewTeardowns(reader *Reader, operators *operator.Finder) *Teardowns {
	return &Teardowns{
		reader: reader, operators: operators,
		live: cache.NewMemo[string, plan.Teardown](reader.clock), pods: cache.NewMemo[types.UID, bool](reader.clock),
	}
}

// Identify is a namespace as the object of an Event or a read.
func Identify(namespace policy.Namespace) *object.Meta {
	return &object.Meta{Resource: cluster.Namespaces, Name: namespace.Name, UID: namespace.UID}
}

// Teardown assembles what plan needs of a namespace. With an error, it lacks only what could not be read.
func (o *Teardowns) Teardown(ctx context.Context, policies *policy.Set, namespace string, fresh cache.Freshness) (plan.Teardown, error) {
	t, unread := o.readPending(ctx, policies, namespace, fresh)
	err := o.readPods(ctx, &t)
	return t, errors.Join(unread, err)
}

// Live is Teardown for admission, which is asked about each item of a collection, so that the items share one look.
func (o *Teardowns) Live(ctx context.Context, namespace string) (plan.Teardown, error) {
	t, unread := o.live.Get(ctx, namespace, cache.Moment, func(ctx context.Context) (plan.Teardown, error) {
		policies, err := o.reader.PoliciesIn(ctx, namespace, cache.Live)
		if err != nil {
			return plan.Teardown{}, err
		}
		return o.readPending(ctx, policies, namespace, cache.Live)
	})
	err := o.readPods(ctx, &t)
	return t, errors.Join(unread, err)
}

func (o *Teardowns) readPending(ctx context.Context, policies *policy.Set, namespace string, fresh cache.Freshness) (plan.Teardown, error) {
	t := plan.Teardown{Namespace: policies.Namespace(namespace), Policies: policies}
	var errs []error
	for _, p := range t.Kinds(o.reader.clock.Now()) {
		owners, err := o.ownersIn(ctx, p, namespace)
		errs = append(errs, err)
		// Owners with the same notes have the same operator, and most have the same.
		type cleanup struct{ finalizer, notes string }
		places := map[cleanup]int{}
		for _, owner := range owners {
			for _, finalizer := range plan.CleanupsOf(owner) {
				key := cleanup{finalizer, owner.Annotations[v1alpha1.AddedByKey]}
				if _, known := places[key]; !known {
					places[key] = len(t.Pending)
					t.Pending = append(t.Pending, plan.Pending{Policy: p, Finalizer: finalizer, Operator: o.operators.Find(ctx, owner, p, finalizer, fresh)})
				}
				pending := &t.Pending[places[key]]
				pending.Owners = append(pending.Owners, owner)
			}
		}
	}
	return t, errors.Join(errs...)
}

// ownersIn asks the API server if the cache cannot tell, as in a replica that has just started.
func (o *Teardowns) ownersIn(ctx context.Context, p *policy.Policy, namespace string) (owners []*object.Meta, err error) {
	switch kind, objects := p.Resource.GroupKind(), o.reader.cache; {
	case objects.Listed(kind):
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
func (o *Teardowns) readPods(ctx context.Context, t *plan.Teardown) (err error) {
	if !t.NeedsPods(o.reader.clock.Now()) {
		return nil
	}
	if remain, known := o.pods.Last(t.Namespace.UID); known && !remain {
		return nil
	}
	t.PodsRemain, err = o.pods.Get(ctx, t.Namespace.UID, 0, func(ctx context.Context) (bool, error) {
		list, err := o.reader.clients.Objects(pods, t.Namespace.Name).List(ctx, metav1.ListOptions{Limit: 1})
		return err == nil && len(list.Items) > 0, err
	})
	return err
}
