package cli

import (
	"cmp"
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/workqueue"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// A Listing asks for the objects of a resource in a namespace, or in all if Namespace is empty.
type Listing struct {
	Resource  *object.Resource
	Namespace string
	// Wide asks for all namespaces, and settles for Namespace if the user may not list them all.
	Wide bool
}

// Everywhere is the listing of a resource in all namespaces, or else in the user's.
func (s *Session) Everywhere(resource *object.Resource) Listing {
	return Listing{Resource: resource, Namespace: s.Namespace, Wide: true}
}

// A ListFailure is a listing that failed.
type ListFailure struct {
	Resource *object.Resource
	// OnlyElsewhere is true if only the other namespaces of a wide listing are missing.
	OnlyElsewhere bool
	Err           error
}

// crdGone reports whether the resource's CRD has gone since the settings were read.
func (f ListFailure) crdGone() bool { return apierrors.IsNotFound(f.Err) }

// AnyObject accepts every object.
func AnyObject(*object.Meta) bool { return true }

// Load replaces what the cache holds of some resources with the objects that keep accepts. It notes each failure as
// unread, and returns them too.
func (s *Session) Load(ctx context.Context, keep func(*object.Meta) bool, listings ...Listing) []ListFailure {
	failures := s.fill(ctx, keep, listings)
	s.noteFailures(failures)
	return failures
}

func (s *Session) fill(ctx context.Context, keep func(*object.Meta) bool, listings []Listing) []ListFailure {
	failures := make([]ListFailure, len(listings))
	workqueue.ParallelizeUntil(ctx, Workers, len(listings), func(i int) {
		failures[i] = s.fillOne(ctx, keep, listings[i])
	})
	return slices.DeleteFunc(failures, func(f ListFailure) bool { return f.Err == nil })
}

func (s *Session) fillOne(ctx context.Context, keep func(*object.Meta) bool, l Listing) ListFailure {
	fill := func(namespace string) error { return s.Reader.Cache.Fill(ctx, l.Resource, namespace, keep) }
	if !l.Wide {
		return ListFailure{Resource: l.Resource, Err: fill(l.Namespace)}
	}
	failure := ListFailure{Resource: l.Resource, Err: fill("")}
	if apierrors.IsForbidden(failure.Err) && l.Resource.Namespaced && l.Namespace != "" {
		failure.OnlyElsewhere = fill(l.Namespace) == nil
	}
	return failure
}

func (s *Session) noteFailures(failures []ListFailure) {
	for _, failure := range failures {
		if failure.crdGone() {
			continue
		}
		s.partlyListed[failure.Resource.GroupKind()] = true
		if failure.OnlyElsewhere {
			s.NoteUnread("other namespaces", failure.Err)
		} else {
			s.NoteUnread(failure.Resource.String(), failure.Err)
		}
	}
}

// Cached lists the loaded objects that accept picks, in order.
func (s *Session) Cached(accept func(*object.Meta) bool) []*object.Meta {
	return Sorted(s.Reader.Cache.Objects(accept))
}

// A Scope is the objects that the deletion of a subject concerns.
type Scope struct {
	Subject *object.Meta
	// Namespace is the one that the subject is, or is in.
	Namespace string
	// Contents are the objects of a Namespace or a CRD.
	Contents []*object.Meta
	// Unlisted are the failures to list more of the contents.
	Unlisted []ListFailure
}

// Members are the objects that the subject stands for: its contents, or else itself.
func (scope *Scope) Members() []*object.Meta {
	if IsContainer(scope.Subject) {
		return scope.Contents
	}
	return []*object.Meta{scope.Subject}
}

// LoadScope fills the caches with a subject's contents, and with all that may depend on the subject or on those.
// With allKinds it also reads the kinds that Sexton does not collect, since the garbage collector follows references
// in any kind.
func (s *Session) LoadScope(ctx context.Context, subject *object.Meta, allKinds bool) (*Scope, error) {
	scope := &Scope{Subject: subject, Namespace: subject.Namespace}
	if IsNamespace(subject) {
		scope.Namespace = subject.Name
	}
	s.LoadNamespace(ctx, scope.Namespace)
	if IsContainer(subject) {
		scope.Unlisted = s.Load(ctx, AnyObject, s.contentListings(subject)...)
		scope.Contents = s.Cached(AnyObject)
	}
	s.LoadAround(ctx, scope.Members(), scope.Namespace, allKinds)
	return scope, ctx.Err()
}

// LoadAround fills the caches with all that may depend on some objects. namespace is theirs, or empty for any.
func (s *Session) LoadAround(ctx context.Context, members []*object.Meta, namespace string, allKinds bool) {
	for _, m := range members {
		if kind := m.Resource.GroupKind(); s.CanOwn(m) && !s.Assumes(kind) {
			s.assumed = append(s.assumed, kind)
		}
		allKinds = allKinds || m.HasFinalizer(metav1.FinalizerDeleteDependents)
		s.LoadNamespace(ctx, m.Namespace)
	}
	s.Reader.Settings.Assume(s.assumed...)

	once := s.chooseListings(namespace, allKinds)
	s.LoadInScope(ctx, once...)
	s.Reload(ctx)
	if s.hasRecordCRD() {
		records, err := s.Reader.Cache.FillRecords(ctx)
		s.Records = records
		s.NoteUnread("the Cleanup records", err)
	}
}

// Assumes reports whether LoadScope has taken a kind to be opted in, and so has listed it.
func (s *Session) Assumes(kind schema.GroupKind) bool { return slices.Contains(s.assumed, kind) }

// CanOwn reports whether an object can be an owner.
func (s *Session) CanOwn(m *object.Meta) bool {
	kind := m.Resource.GroupKind()
	excluded := slices.Contains(s.Policies.Excluded(), m.Namespace)
	return s.Policies.Kind(kind) != nil && config.Collectable(kind) && !excluded
}

func (s *Session) contentListings(container *object.Meta) (listings []Listing) {
	if IsNamespace(container) {
		for _, resource := range s.Policies.Sweepable() {
			if resource.Namespaced {
				listings = append(listings, Listing{Resource: resource, Namespace: container.Name})
			}
		}
	} else if p := s.Policies.Named(container.Name); p != nil {
		listings = append(listings, s.Everywhere(p.Resource))
	}
	return listings
}

// chooseListings has owners and their dependents read in every namespace, as the controller does, and the rest only
// in the subject's. It returns the listings that Reload need not repeat.
func (s *Session) chooseListings(namespace string, allKinds bool) (once []Listing) {
	policies := s.Reader.Settings.Policies()
	chosen := map[schema.GroupKind]bool{}
	choose := func(listings *[]Listing, wide bool, resources ...*object.Resource) {
		for _, resource := range resources {
			if !chosen[resource.GroupKind()] {
				chosen[resource.GroupKind()] = true
				listing := Listing{Resource: resource, Namespace: cmp.Or(namespace, s.Namespace), Wide: wide}
				*listings = append(*listings, listing)
			}
		}
	}
	for _, kind := range s.assumed {
		p := policies.Kind(kind)
		choose(&s.reloaded, true, append(s.Reader.Settings.Reach(p), p.Resource)...)
	}
	for _, p := range policies.Active() {
		// Another kind's rule may match the same dependent, and a dependent's own dependents go in turn.
		if allKinds {
			choose(&once, true, append(s.Reader.Settings.Reach(p), p.Resource)...)
		} else if p.HasRule() {
			choose(&once, true, p.Resource)
		}
	}
	clusterScoped := namespace == ""
	if allKinds {
		choose(&once, clusterScoped, policies.Sweepable()...)
	}
	if allKinds && clusterScoped {
		choose(&once, true, deletion.ClusterStakes...)
	}

	s.witnessNamespace = namespace
	s.inScope = func(m *object.Meta) bool {
		return m.Namespace == namespace || policies.Kind(m.Resource.GroupKind()) != nil ||
			len(m.References) > 0 || link.Marked(m) || len(link.OwnerHints(m, policies)) > 0
	}
	return once
}

// LoadInScope is Load for the objects that can matter to the subject of LoadScope.
func (s *Session) LoadInScope(ctx context.Context, listings ...Listing) {
	s.Load(ctx, s.inScope, listings...)
}

// Reload reads the owners in the scope again, with their dependents and witnesses.
func (s *Session) Reload(ctx context.Context) {
	failures := s.fill(ctx, s.inScope, s.reloaded)
	// The release of a CRD's last object takes the CRD along.
	if slices.ContainsFunc(failures, ListFailure.crdGone) && s.Reader.Settings.Load(ctx) == nil {
		s.Reader.Settings.Assume(s.assumed...)
		failures = s.fill(ctx, s.inScope, s.reloaded)
	}
	s.noteFailures(failures)
	witnesses, err := s.Reader.Cache.FillWitnesses(ctx, s.witnessNamespace)
	s.Witnesses = witnesses
	s.NoteUnread(kube.Leases.String(), err)
}
