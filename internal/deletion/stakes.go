package deletion

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

var volumeResource = &object.Resource{Version: "v1", Plural: "persistentvolumes", Kind: "PersistentVolume"}

// ClusterStakes are the cluster-scoped resources that hold data. Only a cluster-scoped owner can take them along.
var ClusterStakes = []*object.Resource{kube.Namespaces, kube.CRDs, volumeResource}

// ErrForeignKind is wrapped by Sources.Referenced if it has no right to read a kind outside the owner's API group.
var ErrForeignKind = errors.New("no right to read its kind")

// A search looks for what the releases of one deletion put at stake.
type search struct {
	*ancestry
	snapshot *Snapshot
	// homes are the namespaces of the owner's family. They include the empty one if some of it is cluster-scoped.
	homes sets.Set[string]

	pvcs, clusterScoped, statefulSets []*object.Meta
	// setKeys are those of statefulSets, which has only the ones that some PVC's name fits.
	setKeys sets.Set[object.Key]
}

// FindStakes works out, for each of Held, the data that its release would concern.
func (s *Snapshot) FindStakes(sources Sources, policies *config.Set) (map[types.UID][]Stake, error) {
	held := s.Held()
	// Everything in a deleted namespace goes anyway.
	if len(held) == 0 || !s.Namespace.Deleted.IsZero() {
		return nil, nil
	}
	q := &search{ancestry: newAncestry(s, sources, policies), snapshot: s, homes: sets.New[string]()}
	for _, m := range q.family {
		q.homes.Insert(m.Namespace)
	}
	if err := q.readVolumes(); err != nil {
		return nil, err
	}
	stakes := map[types.UID][]Stake{}
	var withVolumes []types.UID
	for _, m := range held {
		stakes[m.UID] = q.volumesOf(m.UID)
		if s.keptVolume() || slices.ContainsFunc(stakes[m.UID], s.survivingVolume) {
			withVolumes = append(withVolumes, m.UID)
		}
	}
	if len(withVolumes) == 0 {
		return stakes, nil
	}

	secrets, err := q.readSecrets()
	if err != nil {
		return nil, err
	}
	for _, uid := range withVolumes {
		stakes[uid] = append(stakes[uid], q.endangered(secrets, q.going(uid, s.Owner.UID))...)
	}
	return stakes, nil
}

// list reads a resource wherever the family can have dependents. It leaves out the namespaces that are being deleted.
func (q *search) list(resource *object.Resource) (found []*object.Meta, err error) {
	namespaces := sets.List(q.homes)
	if q.homes.Has("") {
		namespaces = []string{""}
	}
	for _, namespace := range namespaces {
		objects, err := q.List(resource, namespace)
		if err != nil {
			return nil, fmt.Errorf("looking for data that would go with the owner: %w", err)
		}
		for _, m := range objects {
			if q.policies.Namespace(m.Namespace).Deleted.IsZero() {
				found = append(found, m)
			}
		}
	}
	return found, nil
}

// climbAll fails if some object's owners cannot be read, unless that is tolerable. A namespaced owner
// with a cluster-scoped dependent is not held up by what is wrong in a stranger's namespace.
func (q *search) climbAll(objects []*object.Meta, tolerable error) error {
	var strangers []*object.Meta
	for _, m := range objects {
		if q.owner.Namespace != "" && !q.homes.Has(m.Namespace) {
			strangers = append(strangers, m)
		} else if err := q.climb(m, tolerable); err != nil {
			return err
		}
	}
	// These come last, since a failure is reported only to the first climb that meets it.
	for _, m := range strangers {
		_ = q.climb(m, tolerable)
	}
	return nil
}

// readVolumes reads all that may hold data, and the owners above it.
func (q *search) readVolumes() error {
	pvcs, err := q.list(kube.PVCs)
	if err != nil {
		return err
	}
	q.pvcs = slices.DeleteFunc(pvcs, (*object.Meta).Terminating)
	if q.homes.Has("") {
		for _, resource := range ClusterStakes {
			objects, err := q.list(resource)
			if err != nil {
				return err
			}
			q.clusterScoped = append(q.clusterScoped, objects...)
		}
	}

	fitting := sets.New[object.Key]()
	for _, pvc := range q.pvcs {
		fitting.Insert(link.StatefulSetsThatFit(pvc)...)
	}
	if len(fitting) > 0 {
		all, err := q.list(link.StatefulSets)
		if err != nil {
			return err
		}
		q.statefulSets = slices.DeleteFunc(all, func(m *object.Meta) bool { return !fitting.Has(m.Key()) })
	}
	q.setKeys = sets.New[object.Key]()
	for _, m := range q.statefulSets {
		q.setKeys.Insert(m.Key())
	}
	return q.climbAll(slices.Concat(q.pvcs, q.clusterScoped, q.statefulSets), nil)
}

// readSecrets puts up with an owner of another API group that Sexton has no right to read.
// Many Secrets have one, such as a Certificate, and narrow rights would otherwise allow no release.
func (q *search) readSecrets() ([]*object.Meta, error) {
	secrets, err := q.list(kube.Secrets)
	if err != nil {
		return nil, err
	}
	return secrets, q.climbAll(secrets, ErrForeignKind)
}

// endangered picks the objects that would go with some others.
func (q *search) endangered(objects []*object.Meta, going sets.Set[types.UID]) (stakes []Stake) {
	for _, m := range objects {
		if stake := q.stake(m, going); len(stake.Through) > 0 && !m.Terminating() {
			stakes = append(stakes, stake)
		}
	}
	return stakes
}

// volumesOf lists what would go with an object, Secrets aside, and the PVCs of its own that would stay.
func (q *search) volumesOf(root types.UID) []Stake {
	going := q.going(root)
	belonging := q.belonging(root)
	stakes := q.endangered(q.clusterScoped, going)

	keptNamespaces := sets.New[string]()
	for _, stake := range stakes {
		if isA(stake.Meta, kube.Namespaces) {
			keptNamespaces.Insert(stake.Name)
		}
	}
	ownSets := sets.New[object.Key]()
	for _, m := range q.statefulSets {
		if belonging.Has(m.UID) {
			ownSets.Insert(m.Key())
		}
	}
	for _, m := range q.pvcs {
		own := belonging.Has(m.UID) || keptNamespaces.Has(m.Namespace) || ownSets.HasAny(link.StatefulSetsThatFit(m)...)
		if own || root == q.owner.UID && (q.uncovered(m) || q.outlivedItsSet(m)) {
			stakes = append(stakes, q.stake(m, going))
		}
	}
	return stakes
}

// uncovered reports whether a PVC is the owner's by evidence that would count if the settings named PVCs.
func (q *search) uncovered(pvc *object.Meta) bool {
	if q.snapshot.Policy.BuiltIn {
		return false
	}
	_, left := link.Outlives(pvc, q.owner, q.policies, q.CachedOwners)
	return left
}

// outlivedItsSet reports whether a PVC seems left by a StatefulSet of the owner's that has gone already,
// as after a foreground deletion or half a clean-up. Then only its name is left to go by.
func (q *search) outlivedItsSet(pvc *object.Meta) bool {
	fitting := link.StatefulSetsThatFit(pvc)
	if pvc.Namespace != q.owner.Namespace || len(pvc.References) > 0 || q.setKeys.HasAny(fitting...) {
		return false
	}
	return slices.ContainsFunc(fitting, func(set object.Key) bool {
		return set.Name == q.owner.Name || strings.HasPrefix(set.Name, q.owner.Name+"-")
	})
}

func isA(m *object.Meta, resource *object.Resource) bool {
	return m.Resource.GroupKind() == resource.GroupKind()
}
