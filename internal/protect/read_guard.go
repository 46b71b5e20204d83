package protect

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/store"
)

// Reader gathers what the rule is decided on.
type Reader struct {
	Live   *store.Reader
	Memory *operator.Memory
	Finder *operator.Finder
}

// Cluster is what the caches show now.
func (r Reader) Cluster() Cluster {
	return Cluster{Policies: r.Live.Policies(), Objects: r.Live.Cache, Operators: r.Memory, Now: r.Live.Clock.Now()}
}

// Judge is the guard's answer to a delete. It reads live only if the caches show a clean-up that needs the
// target. With an error, the verdict rests on the caches for what could not be read.
func (r Reader) Judge(ctx context.Context, target Target, by Requester) (Verdict, error) {
	r.awaitCaches(ctx)
	if target.Resource.GroupKind() == kube.CRDs.GroupKind() {
		return r.judgeCRD(ctx, target.Meta)
	}
	c := r.Cluster()
	parts := partsReader{Reader: r, target: target}
	roleErr := parts.findPartsOfRole(ctx)
	target = parts.target
	needs := c.GuardedNeeds(target, by)
	if len(needs) == 0 {
		return Verdict{Unmark: c.unmarks(target, by)}, roleErr
	}

	// A tool deletes an owner or a namespace, and then this target, faster than a watch tells of it.
	c, needs, refreshErr := r.refresh(ctx, c, needs)
	apps := c.appsOfLive(needs)
	if target.App != nil {
		apps.Insert(*target.App)
	}
	removing, appsErr := r.beingRemoved(ctx, apps)
	needs, partsErr := parts.withoutSpareParts(ctx, needs, removing)
	return c.Guard(target, needs, removing), errors.Join(roleErr, refreshErr, appsErr, partsErr)
}

// awaitCaches gives a replica that has just started a moment to read the owners.
func (r Reader) awaitCaches(ctx context.Context) {
	const interval, most = 20 * time.Millisecond, time.Second
	synced := func(context.Context) (bool, error) { return !r.Cluster().inDoubt(false), nil }
	_ = wait.PollUntilContextTimeout(ctx, interval, most, true, synced) // After that, the caches have to do.
}

// refresh reads the owners of some needs again, with their namespaces.
func (r Reader) refresh(ctx context.Context, c Cluster, needs []Need) (Cluster, []Need, error) {
	namespaces := sets.New[string]()
	places := map[*object.Resource]sets.Set[string]{}
	for _, need := range needs {
		resource := need.Policy.Resource
		if places[resource] == nil {
			places[resource] = sets.New[string]()
		}
		places[resource].Insert(need.Owner.Namespace)
		namespaces.Insert(need.Owner.Namespace)
	}

	policies, err := r.withDeletedNamespaces(ctx, c.Policies, namespaces.Delete(""))
	if err != nil {
		return c, needs, err
	}
	c.Policies = policies
	current := map[types.UID]*object.Meta{}
	note := func(m *object.Meta) error {
		current[m.UID] = m
		return nil
	}
	for resource, names := range places {
		for _, namespace := range fewLists(names) {
			err = errors.Join(err, r.Live.Each(ctx, resource, namespace, metav1.ListOptions{}, note))
		}
	}

	var fresh []Need
	for _, need := range needs {
		owner := current[need.Owner.UID]
		if owner == nil && err != nil {
			owner = need.Owner
		}
		if owner == nil {
			continue
		}
		if cleanup, found := c.cleanupOf(owner); found {
			fresh = append(fresh, Need{Cleanup: cleanup, Part: need.Part})
		}
	}
	return c, fresh, err
}

// withDeletedNamespaces returns the settings with any deletion of some namespaces that the cache has yet to show.
func (r Reader) withDeletedNamespaces(
	ctx context.Context, policies *config.Set, names sets.Set[string],
) (*config.Set, error) {
	for _, name := range fewLists(names) {
		var selection metav1.ListOptions
		if name != "" {
			selection = kube.Named(name)
		}
		err := r.Live.Each(ctx, kube.Namespaces, "", selection, func(m *object.Meta) error {
			if known := policies.Namespace(m.Name); m.Terminating() && known.Deleted.IsZero() {
				known.Deleted = m.Deleted
				policies = policies.WithNamespace(known)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return policies, nil
}

// fewLists returns the namespaces in which to list. For many, one list of all is cheaper.
func fewLists(namespaces sets.Set[string]) []string {
	const most = 10
	if len(namespaces) > most || namespaces.Has(metav1.NamespaceAll) {
		return []string{metav1.NamespaceAll}
	}
	return sets.List(namespaces)
}
