package store

import (
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// newWitnessStore indexes the Leases by the owner that each is labelled with.
func (c *Cache) newWitnessStore() *keyedStore[*object.Meta] {
	key := func(lease *object.Meta) string { return string(lease.UID) }
	index := func(lease *object.Meta) []string { return []string{ownerUID(link.Witnessed(lease))} }
	witnesses := newKeyedStore(key, index, c.witnessChanged)
	witnesses.stateChanged = c.syncChanged
	return witnesses
}

func (c *Cache) witnessChanged(lease *object.Meta, _ bool) {
	policies := c.current.Load()
	var p *config.Policy
	if owner, placed := link.WitnessedOwner(lease, policies); placed {
		p = policies.Kind(owner.Resource.GroupKind())
	}
	c.recordOrWitnessChanged(link.Witnessed(lease), p)
}

// witnessesOf lists the Leases that claim to be an owner's witness, oldest first.
func (c *Cache) witnessesOf(owner types.UID) []*object.Meta {
	leases := c.witnesses.byIndex(ownerUID(owner))
	slices.SortFunc(leases, func(a, b *object.Meta) int { return a.Created.Compare(b.Created) })
	return leases
}

func (c *Cache) witnessReflector(namespace string) *reflector[*object.Meta] {
	labelled := metav1.ListOptions{LabelSelector: v1alpha1.WitnessKey}
	return &reflector[*object.Meta]{
		source: kube.SourceOf(c.clients.Objects(kube.Leases, namespace), labelled),
		sink:   c.witnesses,
		trim: func(obj runtime.Object) (*object.Meta, bool) {
			return config.Trim(kube.Leases, kube.MetadataOf(obj)), true
		},
	}
}

// FillWitnesses lists the witnesses of a namespace, or of all, once, and returns them.
func (c *Cache) FillWitnesses(ctx context.Context, namespace string) ([]*object.Meta, error) {
	err := c.witnessReflector(namespace).load(ctx)
	witnesses := c.witnesses.all()
	slices.SortFunc(witnesses, func(a, b *object.Meta) int { return strings.Compare(a.Name, b.Name) })
	return witnesses, err
}

// Witness returns an owner's witness, or nil.
func (c *Cache) Witness(owner *object.Meta) *object.Meta {
	for _, witness := range c.witnessesOf(owner.UID) {
		if link.InPlace(witness, owner, c.current.Load()) {
			return witness
		}
	}
	return nil
}

// StrayWitnesses lists the Leases that Sexton's finalizer holds although no owner's plan will ever come to them.
func (c *Cache) StrayWitnesses() []*object.Meta {
	return slices.DeleteFunc(c.witnesses.all(), func(witness *object.Meta) bool {
		if !witness.HasFinalizer(v1alpha1.Finalizer) {
			return true
		}
		// Asked first, so that no owner is listed between the two questions and missed by both.
		named, placed := link.WitnessedOwner(witness, c.current.Load())
		awaitsList := placed && len(c.NotSynced([]*object.Resource{named.Resource})) > 0
		if owner, known := c.Owner(link.Witnessed(witness)); known {
			return link.InPlace(witness, owner.Meta, c.current.Load())
		}
		return awaitsList
	})
}
