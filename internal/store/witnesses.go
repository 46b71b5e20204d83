package store

import (
	"context"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// witnesses holds every Lease with a witness's label, by its own UID, so that no forgery displaces the real one.
type witnesses struct {
	*Mirror[types.UID, *object.Meta]

	indexing sync.Mutex
	byOwner  map[types.UID][]types.UID
}

func newWitnesses(touched func(types.UID)) *witnesses {
	w := &witnesses{byOwner: map[types.UID][]types.UID{}}
	w.Mirror = NewMirror(func(m *object.Meta) types.UID { return m.UID }, func(m *object.Meta, gone bool) {
		defer touched(link.Witnessed(m))
		w.indexing.Lock()
		defer w.indexing.Unlock()
		leases := slices.DeleteFunc(w.byOwner[link.Witnessed(m)], func(uid types.UID) bool { return uid == m.UID })
		if !gone {
			leases = append(leases, m.UID)
		}
		if w.byOwner[link.Witnessed(m)] = leases; len(leases) == 0 {
			delete(w.byOwner, link.Witnessed(m))
		}
	})
	return w
}

// of lists the Leases that claim to be an owner's witness, oldest first.
func (w *witnesses) of(owner types.UID) (leases []*object.Meta) {
	w.indexing.Lock()
	defer w.indexing.Unlock()
	for _, uid := range w.byOwner[owner] {
		if m, found := w.get(uid); found && link.Witnessed(m) == owner {
			leases = append(leases, m)
		}
	}
	slices.SortFunc(leases, func(a, b *object.Meta) int { return a.Created.Compare(b.Created) })
	return leases
}

func (c *Cache) witnessFeed(namespace string) Feed[*object.Meta] {
	return Feed[*object.Meta]{
		Source: kube.SourceOf(c.clients.Objects(kube.Leases, namespace), metav1.ListOptions{LabelSelector: v1alpha1.WitnessKey}),
		Sink:   c.witnesses,
		Trim: func(obj runtime.Object) (*object.Meta, bool) {
			return config.Trim(kube.Leases, kube.MetadataOf(obj)), true
		},
	}
}

// FillWitnesses lists the witnesses of a namespace, or of all, once, and returns them.
func (c *Cache) FillWitnesses(ctx context.Context, namespace string) ([]*object.Meta, error) {
	err := c.witnessFeed(namespace).Load(ctx)
	witnesses := c.witnesses.Values()
	slices.SortFunc(witnesses, func(a, b *object.Meta) int { return strings.Compare(a.Name, b.Name) })
	return witnesses, err
}

// Witness returns an owner's witness, or nil.
func (c *Cache) Witness(owner *object.Meta) *object.Meta {
	for _, witness := range c.witnesses.of(owner.UID) {
		if link.InPlace(witness, owner, c.policies.Load()) {
			return witness
		}
	}
	return nil
}

// StrayWitnesses lists the Leases that Sexton's finalizer holds although no owner's plan will ever come to them.
func (c *Cache) StrayWitnesses() []*object.Meta {
	return slices.DeleteFunc(c.witnesses.Values(), func(witness *object.Meta) bool {
		if !witness.HasFinalizer(v1alpha1.Finalizer) {
			return true
		}
		if owner, known := c.Owner(link.Witnessed(witness)); known {
			return link.InPlace(witness, owner.Meta, c.policies.Load())
		}
		owner, placed := link.WitnessedOwner(witness, c.policies.Load())
		return placed && len(c.NotSynced([]*object.Resource{owner.Resource})) > 0
	})
}
