package deletion

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/rights"
	"sexton.dev/sexton/internal/store"
)

// readStakes finds the data that a release would concern. It reads live, since
// most of the resources on the way from a volume to its owner are not watched.
func (r *Reader) readStakes(ctx context.Context, s *Snapshot, policies *config.Set) {
	sources := &liveSources{
		Cache:    r.Cache,
		reader:   r,
		ctx:      ctx,
		owner:    s.Owner.Meta,
		policies: policies,
		read:     map[listing]listResult{},
	}
	stakes, err := s.FindStakes(sources, policies)
	s.Stakes = stakes
	if err != nil {
		s.StakesUnread = &Failure{Err: err, Blocker: r.unreadable(ctx, err)}
	}
}

// unreadable says what keeps the search from an answer. A busy API server needs nobody's help.
func (r *Reader) unreadable(ctx context.Context, err error) *v1alpha1.Blocker {
	failed, ok := errors.AsType[*readError](err)
	if !ok || apierrors.IsTooManyRequests(err) {
		return nil
	}
	diagnosis := r.Diagnoser.Diagnose(ctx, err, "list", &object.Meta{Resource: failed.resource})
	blocker := diagnosis.Blocker
	if blocker == nil {
		blocker = &v1alpha1.Blocker{
			Reason: v1alpha1.BlockedUnreadable,
			Name:   failed.resource.String(),
			Fix:    object.Kubectl("get", "apiservices"),
		}
	}
	blocker.Message = diagnosis.Err.Error()
	return blocker
}

// A readError is a failure to read a resource.
type readError struct {
	resource *object.Resource
	cause    error
}

func (e *readError) Error() string { return e.cause.Error() }

func (e *readError) Unwrap() error { return e.cause }

// A liveList has the objects of a resource that may belong to something.
type liveList struct {
	objects []*object.Meta
	byUID   map[types.UID]*object.Meta
}

type listResult struct {
	*liveList
	err error
}

// liveSources serves one search. It lists a kind of owner where it could get
// each, so that the calls grow neither with the PVCs nor with a backlog of releases.
type liveSources struct {
	*store.Cache
	reader   *Reader
	ctx      context.Context
	owner    *object.Meta
	policies *config.Set
	// read keeps each list until the search ends, however long that takes.
	read map[listing]listResult
}

func (l *liveSources) List(resource *object.Resource, namespace string) ([]*object.Meta, error) {
	result := l.list(listing{*resource, namespace})
	if result.err != nil {
		return nil, result.err
	}
	return result.objects, nil
}

func (l *liveSources) list(where listing) listResult {
	if result, found := l.read[where]; found {
		return result
	}
	list, err := l.reader.lists.Get(l.ctx, where, kube.Moment, func(ctx context.Context) (*liveList, error) {
		var list *liveList
		// A claim's owner may be of any API group.
		err := l.reader.Role().With(ctx, rights.Read, &where.resource, func() (err error) {
			list, err = l.listLive(ctx, where)
			return err
		})
		return list, err
	})
	if err != nil {
		err = &readError{&where.resource, err}
	}
	l.read[where] = listResult{list, err}
	return l.read[where]
}

func (l *liveSources) listLive(ctx context.Context, where listing) (*liveList, error) {
	list := &liveList{byUID: map[types.UID]*object.Meta{}}
	err := l.reader.each(ctx, where, func(m *object.Meta) error {
		if l.mayBelong(m) {
			list.objects = append(list.objects, m)
			list.byUID[m.UID] = m
		}
		return nil
	})
	return list, err
}

// mayBelong keeps every PVC, which its name may tie to a StatefulSet, and every StatefulSet, which may be the owner.
// Anything else that names no owner would end a chain, just as if it did not exist.
func (l *liveSources) mayBelong(m *object.Meta) bool {
	kind := m.Resource.GroupKind()
	return kind == kube.PVCs.GroupKind() || kind == link.StatefulSets.GroupKind() ||
		len(m.References) > 0 || link.Marked(m) || len(link.OwnerHints(m, l.reader.Settings.Policies())) > 0
}

func (l *liveSources) Referenced(m *object.Meta, ref metav1.OwnerReference) (*object.Meta, error) {
	if resource := resourceOf(ref, l.policies); resource != nil {
		if owner, err := l.find(resource, m, ref.UID); !apierrors.IsNotFound(err) {
			return owner, err
		}
	}
	// The catalog may be some minutes old, so only the API server can say that the kind does not exist.
	resource, err := l.discover(ref)
	if resource == nil {
		return nil, err
	}
	return l.find(resource, m, ref.UID)
}

func (l *liveSources) find(resource *object.Resource, dependent *object.Meta, owner types.UID) (*object.Meta, error) {
	where := listing{resource: *resource}
	if resource.Namespaced && dependent.Namespace == "" {
		return nil, nil // Kubernetes never follows such a reference.
	}
	if resource.Namespaced && l.owner.Namespace != "" {
		where.namespace = dependent.Namespace
	}
	result := l.list(where)
	foreign := resource.Group != l.owner.Resource.Group
	switch {
	case apierrors.IsForbidden(result.err) && foreign && !l.reader.Role().CanGrant(l.ctx, resource):
		return nil, fmt.Errorf("%w: %w", ErrForeignKind, result.err)
	case result.err != nil:
		return nil, result.err
	}
	return result.byUID[owner], nil
}

// discover returns the resource by which Kubernetes would look up a referenced owner, or nil if there is none.
func (l *liveSources) discover(ref metav1.OwnerReference) (*object.Resource, error) {
	version, err := schema.ParseGroupVersion(ref.APIVersion)
	if err != nil || !object.ValidName(version.Version) || version.Group != "" && !object.ValidName(version.Group) {
		return nil, nil // Nothing is served under a malformed name.
	}
	resource := &object.Resource{Group: version.Group, Version: version.Version, Kind: ref.Kind}
	served, err := l.reader.servedIn(l.ctx, ref.APIVersion)
	if err != nil {
		resource.Plural = strings.ToLower(ref.Kind)
		return nil, &readError{resource, err}
	}
	for _, r := range served {
		// A subresource has the same kind, and a slash in its name.
		if r.Kind == ref.Kind && object.ValidName(r.Name) {
			resource.Plural = r.Name
			resource.Namespaced = r.Namespaced
			return resource, nil
		}
	}
	return nil, nil // Absence is an answer.
}

// servedIn asks discovery for the resources of one version of an API group.
func (r *Reader) servedIn(ctx context.Context, apiVersion string) ([]metav1.APIResource, error) {
	return r.served.Get(ctx, apiVersion, kube.Moment, func(context.Context) ([]metav1.APIResource, error) {
		list, err := r.Live.Clients.Kube.Discovery().ServerResourcesForGroupVersion(apiVersion)
		if apierrors.IsNotFound(err) {
			return nil, nil // Absence is an answer.
		}
		if err != nil {
			return nil, fmt.Errorf("discovering %s: %w", apiVersion, err)
		}
		return list.APIResources, nil
	})
}

// oftenUncovered are the resources that operators commonly clean up, and that settings cover only by name.
var oftenUncovered = []*object.Resource{
	kube.PVCs, kube.Secrets, kube.ClusterRoles,
	{Group: config.RBACGroup, Version: "v1", Plural: "clusterrolebindings", Kind: "ClusterRoleBinding"},
}

// A listing is a resource in one namespace, or in all.
type listing struct {
	resource  object.Resource
	namespace string
}

func (r *Reader) each(ctx context.Context, where listing, visit func(*object.Meta) error) error {
	return r.Live.Each(ctx, &where.resource, where.namespace, metav1.ListOptions{}, visit)
}

// readUncovered finds what a release would leave of an owner's. It only informs
// the record, so it is bounded, and a list that fails holds nothing up.
func (r *Reader) readUncovered(ctx context.Context, s *Snapshot, policies *config.Set) (found []Leftover) {
	const patience, oldest = 3 * time.Second, 30 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	// Any list from after the deletion began will do, so a backlog shares one. That time is in whole seconds.
	maxAge := min(max(r.Live.Clock.Since(s.Owner.Deleted)-time.Second, kube.Moment), oldest)
	for _, resource := range oftenUncovered {
		where := listing{resource: *resource}
		if resource.Namespaced {
			if !s.Namespace.Deleted.IsZero() {
				continue // They go with the namespace.
			}
			where.namespace = s.Owner.Namespace
		}
		objects, _ := r.uncovered.Get(ctx, where, maxAge, func(ctx context.Context) ([]*object.Meta, error) {
			return r.listUncovered(ctx, where, policies), nil
		})
		for _, m := range objects {
			if evidence, left := link.LeftBy(m, s.Owner, policies, r.Cache.CachedOwners); left {
				found = append(found, Leftover{Meta: m, Evidence: evidence})
			}
		}
	}
	return found
}

// listUncovered returns what it could read, so that a failure too is remembered, and not repeated for each owner.
func (r *Reader) listUncovered(ctx context.Context, where listing, policies *config.Set) (objects []*object.Meta) {
	const most = 5000
	seen := 0
	_ = r.each(ctx, where, func(m *object.Meta) error {
		if len(m.References) > 0 || len(link.Uncovered(m, policies)) > 0 {
			objects = append(objects, m)
		}
		seen++
		if seen == most {
			return kube.ErrEnough
		}
		return nil
	})
	return objects
}
