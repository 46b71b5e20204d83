package gather

import (
	"cmp"
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// A survey is the objects that the deletion of a subject concerns.
type survey struct {
	subject *object.Meta
	// home is the namespace that the subject is, or is in.
	home string
	// contents are the objects of a Namespace or a CRD.
	contents []*object.Meta
	// unlisted are the failures to list more of them.
	unlisted []gap
}

func (v *survey) container() bool {
	return is(v.subject, kube.Namespaces) || is(v.subject, kube.CRDs)
}

// members are the objects that the subject stands for.
func (v *survey) members() []*object.Meta {
	if v.container() {
		return v.contents
	}
	return []*object.Meta{v.subject}
}

// survey fills the caches with a subject's contents and all that may depend on
// it or them. With everything, it also reads the kinds that Sexton does not
// collect, since the garbage collector follows references in any.
func (s *Session) survey(ctx context.Context, subject *object.Meta, everything bool) (*survey, error) {
	v := &survey{subject: subject, home: subject.Namespace}
	if is(subject, kube.Namespaces) {
		v.home = subject.Name
	}
	s.knowNamespace(ctx, v.home)
	if v.container() {
		s.readContents(ctx, v)
	}
	for _, m := range v.members() {
		if kind := m.Resource.GroupKind(); s.ownable(m) && !slices.Contains(s.assumed, kind) {
			s.assumed = append(s.assumed, kind)
		}
		everything = everything || m.HasFinalizer(metav1.FinalizerDeleteDependents)
		s.knowNamespace(ctx, m.Namespace)
	}
	s.Reader.Settings.Assume(s.assumed...)
	once := s.chooseListings(v.home, everything)
	s.missAll(s.load(ctx, s.keep, once...))
	s.Reload(ctx)
	if s.hasRecords() {
		var err error
		s.records, err = s.Reader.Cache.FillRecords(ctx)
		s.miss("the Cleanup records", err)
	}
	return v, ctx.Err()
}

// ownable reports whether an object can be an owner.
func (s *Session) ownable(m *object.Meta) bool {
	kind := m.Resource.GroupKind()
	return s.policies.Kind(kind) != nil && config.Collectable(kind) && !slices.Contains(s.policies.Excluded(), m.Namespace)
}

func (s *Session) readContents(ctx context.Context, v *survey) {
	var listings []listing
	if is(v.subject, kube.Namespaces) {
		for _, resource := range s.policies.Sweepable() {
			if resource.Namespaced {
				listings = append(listings, listing{Resource: resource, Namespace: v.subject.Name})
			}
		}
	} else if p := s.policies.Named(v.subject.Name); p != nil {
		listings = []listing{{Resource: p.Resource, Namespace: s.namespace, Wide: true}}
	}
	all := func(*object.Meta) bool { return true }
	v.unlisted = s.load(ctx, all, listings...)
	s.missAll(v.unlisted)
	v.contents = sorted(s.Reader.Cache.Objects(all))
}

// chooseListings reads owners and their dependents in every namespace, as the
// controller does, and the rest at home. It returns those that Reload need not repeat.
func (s *Session) chooseListings(home string, everything bool) (once []listing) {
	policies := s.Reader.Settings.Policies()
	listed := map[schema.GroupKind]bool{}
	list := func(listings *[]listing, wide bool, resources ...*object.Resource) {
		for _, resource := range resources {
			if !listed[resource.GroupKind()] {
				listed[resource.GroupKind()] = true
				*listings = append(*listings, listing{Resource: resource, Namespace: cmp.Or(home, s.namespace), Wide: wide})
			}
		}
	}
	for _, kind := range s.assumed {
		p := policies.Kind(kind)
		list(&s.listings, true, append(s.Reader.Settings.Reach(p), p.Resource)...)
	}
	for _, p := range policies.Active() {
		// Another kind's rule may claim the same dependent, and a dependent's own dependents go in turn.
		if everything {
			list(&once, true, append(s.Reader.Settings.Reach(p), p.Resource)...)
		} else if p.HasRule() {
			list(&once, true, p.Resource)
		}
	}
	if everything {
		list(&once, home == "", policies.Sweepable()...)
	}
	if everything && home == "" {
		list(&once, true, deletion.ClusterStakes...)
	}
	s.witnessedIn = home
	s.keep = func(m *object.Meta) bool {
		return m.Namespace == home || policies.Kind(m.Resource.GroupKind()) != nil ||
			len(m.References) > 0 || link.Marked(m) || len(link.OwnerHints(m, policies)) > 0
	}
	return once
}

// Reload reads the owners of the last survey again, with their dependents and witnesses.
func (s *Session) Reload(ctx context.Context) {
	gaps := s.load(ctx, s.keep, s.listings...)
	// The release of a CRD's last object takes the CRD along.
	if slices.ContainsFunc(gaps, vanished) && s.Reader.Settings.Load(ctx) == nil {
		s.Reader.Settings.Assume(s.assumed...)
		gaps = s.load(ctx, s.keep, s.listings...)
	}
	s.missAll(gaps)
	var err error
	s.witnesses, err = s.Reader.Cache.FillWitnesses(ctx, s.witnessedIn)
	s.miss(kube.Leases.String(), err)
}

// vanished reports whether a resource's CRD has gone since the settings were read.
func vanished(g gap) bool { return apierrors.IsNotFound(g.Err) }

func (s *Session) missAll(gaps []gap) {
	for _, gap := range gaps {
		if vanished(gap) {
			continue
		}
		s.partial[gap.Resource.GroupKind()] = true
		if gap.Elsewhere {
			s.miss("other namespaces", gap.Err)
		} else {
			s.miss(gap.Resource.String(), gap.Err)
		}
	}
}
