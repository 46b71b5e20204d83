package observe

import (
	"context"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

// witnesses holds every Lease with a witness's label, by its own UID, so that no forgery displaces the real one.
type witnesses struct {
	*mirror[types.UID, *object.Meta]

	indexing sync.Mutex
	byOwner  map[types.UID][]types.UID
}

func (o *Observer) newWitnesses() *witnesses {
	w := &witnesses{byOwner: map[types.UID][]types.UID{}}
	w.mirror = newMirror(func(m *object.Meta) types.UID { return m.UID }, func(m *object.Meta, gone bool) {
		defer o.ownerTouched(witnessed(m))
		w.indexing.Lock()
		defer w.indexing.Unlock()
		leases := slices.DeleteFunc(w.byOwner[witnessed(m)], func(uid types.UID) bool { return uid == m.UID })
		if !gone {
			leases = append(leases, m.UID)
		}
		if w.byOwner[witnessed(m)] = leases; len(leases) == 0 {
			delete(w.byOwner, witnessed(m))
		}
	})
	return w
}

// of lists the Leases that claim to be an owner's witness, oldest first.
func (w *witnesses) of(owner types.UID) (leases []*object.Meta) {
	w.indexing.Lock()
	defer w.indexing.Unlock()
	for _, uid := range w.byOwner[owner] {
		if m, found := w.get(uid); found && witnessed(m) == owner {
			leases = append(leases, m)
		}
	}
	slices.SortFunc(leases, func(a, b *object.Meta) int { return a.Created.Compare(b.Created) })
	return leases
}

func witnessed(m *object.Meta) types.UID {
	uid, _ := m.Labels.Get(v1alpha1.WitnessKey)
	return types.UID(uid)
}

// IsWitness reports whether an object is a witness.
func IsWitness(m *object.Meta) bool {
	return m.Resource.GroupKind() == cluster.Leases.GroupKind() && witnessed(m) != ""
}

func (o *Observer) witnessFeed(namespace string) feed[*object.Meta] {
	return feed[*object.Meta]{
		source: sourceOf(o.clients.Objects(cluster.Leases, namespace), metav1.ListOptions{LabelSelector: v1alpha1.WitnessKey}),
		sink:   o.witnesses,
		trim: func(obj runtime.Object) (*object.Meta, bool) {
			return policy.Trim(cluster.Leases, metadataOf(obj)), true
		},
	}
}

// WitnessAt is where an owner's witness belongs: beside it, since no reference
// may cross namespaces, or in Sexton's own namespace if it has none.
func (o *Observer) WitnessAt(owner *object.Meta) types.NamespacedName {
	at := types.NamespacedName{Namespace: owner.Namespace, Name: "sexton-" + strings.ToLower(string(owner.UID))}
	if at.Namespace == "" {
		at.Namespace = o.options.Namespace
	}
	return at
}

func (o *Observer) witness(ctx context.Context, owner *object.Meta, fresh Freshness) (plan.Witness, error) {
	at := o.WitnessAt(owner)
	if fresh == Cached || at.Namespace == "" {
		for _, m := range o.witnesses.of(owner.UID) {
			if m.Namespace == at.Namespace && m.Name == at.Name {
				return plan.Witness{Meta: m}, nil
			}
		}
		return plan.Witness{}, nil
	}
	m, err := o.Get(ctx, cluster.Leases, at.Namespace, at.Name)
	return plan.Witness{Meta: m}, err
}

// witnessedOwner is the owner that a witness names, if the witness is where that owner's belongs.
func (o *Observer) witnessedOwner(witness *object.Meta) (*object.Meta, bool) {
	key, err := link.ParseOwner(witness.Annotations[v1alpha1.WitnessOfKey])
	p := o.Policies().Kind(key.Kind)
	if err != nil || p == nil || p.Resource.Namespaced != (key.Namespace != "") {
		return nil, false
	}
	owner := &object.Meta{Resource: p.Resource, Namespace: key.Namespace, Name: key.Name, UID: witnessed(witness), Deleted: witness.Deleted}
	return owner, o.WitnessAt(owner) == types.NamespacedName{Namespace: witness.Namespace, Name: witness.Name}
}

// StrayWitnesses lists the Leases that Sexton's finalizer holds although no owner's plan will ever come to them.
func (o *Observer) StrayWitnesses() []*object.Meta {
	return slices.DeleteFunc(o.witnesses.values(), func(witness *object.Meta) bool {
		if !witness.HasFinalizer(v1alpha1.Finalizer) {
			return true
		}
		if owner, known := o.Owner(witnessed(witness)); known {
			return o.WitnessAt(owner.Meta) == types.NamespacedName{Namespace: witness.Namespace, Name: witness.Name}
		}
		owner, placed := o.witnessedOwner(witness)
		return placed && len(o.objects.unread([]*object.Resource{owner.Resource})) > 0
	})
}
