package deletion

import (
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// Sources are the look-ups with which FindStakes follows owners.
type Sources interface {
	// Candidates and CachedOwners answer from the caches.
	Candidates(owner *object.Meta) []*object.Meta
	CachedOwners(wanted link.Lookups, policies *config.Set) link.Owners
	// List reads a resource live. The empty namespace stands for all.
	List(resource *object.Resource, namespace string) ([]*object.Meta, error)
	// Referenced reads live the owner that an object's reference names. It returns nil if there is none.
	Referenced(m *object.Meta, ref metav1.OwnerReference) (*object.Meta, error)
}

// A tie leads from an object to one of its owners.
type tie struct {
	owner types.UID
	// fatal is true if Kubernetes or Sexton deletes the object with that owner.
	fatal bool
}

// An ancestry is the graph of owners above some objects. It is read upwards,
// because a reference names its owner's kind, and nothing names a dependent's.
type ancestry struct {
	Sources
	owner    link.Owner
	policies *config.Set

	// family has the owner and the descendants that the caches know, which need not be read.
	family map[types.UID]*object.Meta
	// ties has an entry for each object that was climbed from, and children is its inverse.
	ties     map[types.UID][]tie
	children map[types.UID][]*object.Meta
}

func newAncestry(s *Snapshot, sources Sources, policies *config.Set) *ancestry {
	a := &ancestry{
		Sources:  sources,
		owner:    s.Owner,
		policies: policies,
		family:   map[types.UID]*object.Meta{s.Owner.UID: s.Owner.Meta},
		ties:     map[types.UID][]tie{s.Owner.UID: nil},
		children: map[types.UID][]*object.Meta{},
	}
	for queue := []*object.Meta{s.Owner.Meta}; len(queue) > 0; queue = queue[1:] {
		parent := queue[0]
		for _, m := range sources.Candidates(parent) {
			if a.family[m.UID] == nil && m.Resource.GroupKind() != podKind && a.isChild(m, parent) {
				a.family[m.UID] = m
				queue = append(queue, m)
			}
		}
	}
	for _, m := range s.Held() {
		a.family[m.UID] = m
	}
	return a
}

func (a *ancestry) isChild(m, parent *object.Meta) bool {
	if link.PointsAt(m, parent.UID) {
		return true
	}
	ties, _ := a.byEvidence(m)
	return slices.ContainsFunc(ties, func(t tie) bool { return t.owner == parent.UID })
}

// climb adds an object and all its owners. It goes on past an owner that
// cannot be read, and returns the first failure other than the tolerable one.
func (a *ancestry) climb(start *object.Meta, tolerable error) (failure error) {
	for queue := []*object.Meta{start}; len(queue) > 0; queue = queue[1:] {
		m := queue[0]
		if _, climbed := a.ties[m.UID]; climbed {
			continue
		}
		ties, owners := a.byEvidence(m)
		for _, ref := range m.References {
			owner, err := a.referenced(m, ref)
			if err != nil && failure == nil && !errors.Is(err, tolerable) {
				failure = fmt.Errorf("%s may go with the owner, through %s %s: %w", start, ref.Kind, ref.Name, err)
			}
			if owner != nil {
				ties = append(ties, tie{owner: owner.UID, fatal: true})
				owners = append(owners, owner)
			}
		}
		a.ties[m.UID] = ties
		for _, t := range ties {
			a.children[t.owner] = append(a.children[t.owner], m)
		}
		queue = append(queue, owners...)
	}
	return failure
}

func (a *ancestry) referenced(m *object.Meta, ref metav1.OwnerReference) (*object.Meta, error) {
	// A pod's PVC is scratch space, which is meant to go with it.
	if known := a.family[ref.UID]; known != nil || link.KindOf(ref) == podKind {
		return known, nil
	}
	return a.Referenced(m, ref)
}

// byEvidence finds the owners to which Sexton ties an object, by a link or by what would make one.
func (a *ancestry) byEvidence(m *object.Meta) (ties []tie, owners []*object.Meta) {
	hints := link.OwnerHints(m, a.policies)
	links := link.Of(m)
	if len(hints)+len(links) == 0 {
		return nil, nil
	}
	lookups := link.Lookups{Hints: hints, Links: links, StatefulSets: link.StatefulSetsOf(m, hints)}
	found := a.CachedOwners(lookups, a.policies)
	others := slices.DeleteFunc(slices.Clone(found), func(o link.Owner) bool { return o.UID == a.owner.UID })
	for _, owner := range append(others, a.owner) {
		ownership, belongs := link.OwnershipOf(m, owner, found, a.policies)
		if !belongs || ownership.Against == v1alpha1.ReasonCopy || ownership.Against == v1alpha1.ReasonCreatorUnknown {
			continue
		}
		enforced := a.policies.Namespace(m.Namespace).Mode == config.Enforce
		ties = append(ties, tie{owner: owner.UID, fatal: ownership.Against == "" && enforced})
		owners = append(owners, owner.Meta)
	}
	return ties, owners
}

// descendants returns some objects with all that was found below them, as far as follow allows.
func (a *ancestry) descendants(
	roots []types.UID, follow func(m *object.Meta, owner types.UID) bool,
) sets.Set[types.UID] {
	found := sets.New(roots...)
	for queue := slices.Clone(roots); len(queue) > 0; queue = queue[1:] {
		for _, m := range a.children[queue[0]] {
			if !found.Has(m.UID) && follow(m, queue[0]) {
				found.Insert(m.UID)
				queue = append(queue, m.UID)
			}
		}
	}
	return found
}

// belonging is all that belongs to some objects, whether or not it goes with them.
func (a *ancestry) belonging(roots ...types.UID) sets.Set[types.UID] {
	return a.descendants(roots, func(*object.Meta, types.UID) bool { return true })
}

// going is all that is deleted with some objects. A Namespace, a CRD or
// a PersistentVolume is always detached first, and so takes nothing along.
func (a *ancestry) going(roots ...types.UID) sets.Set[types.UID] {
	return a.descendants(roots, func(m *object.Meta, owner types.UID) bool {
		detached := !config.Collectable(m.Resource.GroupKind()) && !m.Terminating()
		return !detached && slices.Contains(a.ties[m.UID], tie{owner: owner, fatal: true})
	})
}

// stake is an object with the owners, among those that are going, by which it would go too.
func (a *ancestry) stake(m *object.Meta, going sets.Set[types.UID]) Stake {
	stake := Stake{Meta: m}
	for _, t := range a.ties[m.UID] {
		if t.fatal && going.Has(t.owner) && !slices.Contains(stake.Through, t.owner) {
			stake.Through = append(stake.Through, t.owner)
		}
	}
	if len(stake.Through) > 0 && m.Resource.Namespaced {
		// A controller's reference hides weaker evidence, which counts again once that has gone.
		loose := *m
		loose.References = nil
		stake.HasOwnerHint = len(link.OwnerHints(&loose, a.policies)) > 0
	}
	return stake
}
