package config

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// Set is the policy of every kind and namespace at one moment. It is immutable.
type Set struct {
	options         Options
	catalog         Catalog
	all             []*Policy
	active          []*Policy
	finalizerOwners []*Policy
	byName          map[string]*Policy
	byDigest        map[object.Digest]*Policy
	byKind          map[schema.GroupKind]*Policy
	// byKindName has the custom resources by their kind's name, in lower case.
	byKindName map[string][]*object.Resource
	needing    map[schema.GroupKind][]*Policy
	namespaces map[string]Namespace
	// overrides are the namespaces that WithNamespace has replaced, which saves a copy of all the others.
	overrides map[string]Namespace
}

// NewSet resolves the policy of every CRD. builtin lists the other resources.
func NewSet(options Options, definitions []*Definition, builtin Catalog) *Set {
	definitions = slices.SortedFunc(slices.Values(definitions), func(a, b *Definition) int {
		return strings.Compare(a.Name(), b.Name())
	})
	s := &Set{options: options, catalog: slices.Clone(builtin)}
	for _, definition := range definitions {
		s.catalog = append(s.catalog, definition.catalogEntry())
	}
	for _, definition := range definitions {
		s.all = append(s.all, resolve(definition, options, s.catalog))
	}
	s.index()
	s.relateKinds()
	s.finalizerOwners = s.findFinalizerOwners()
	return s
}

// relateKinds fills in the parts of each policy that depend on other kinds.
func (s *Set) relateKinds() {
	groups := map[string][]*object.Resource{}
	for _, p := range s.all {
		if !p.Gone && Collectable(p.Resource.GroupKind()) {
			groups[p.Resource.Group] = append(groups[p.Resource.Group], p.Resource)
		}
	}
	for _, child := range s.all {
		kind := child.Resource.GroupKind()
		child.group = groups[child.Resource.Group]
		child.Pause = s.pauseOf(child.Definition)
		for _, entry := range child.OwnedBy {
			if parent := s.byName[entry.CRD]; parent != nil && Collectable(kind) {
				parent.children = append(parent.children, child.Resource)
			}
		}
		child.linkedByRule = slices.ContainsFunc(s.active, func(p *Policy) bool { return p.RuleCovers(kind) })
		s.warnOfMissingParents(child)
	}
}

func (s *Set) index() {
	s.active = nil
	s.byName = make(map[string]*Policy, len(s.all))
	s.byDigest = make(map[object.Digest]*Policy, len(s.all))
	s.byKind = make(map[schema.GroupKind]*Policy, len(s.all))
	s.byKindName = map[string][]*object.Resource{}
	s.needing = map[schema.GroupKind][]*Policy{}
	for _, p := range s.all {
		kind := p.Resource.GroupKind()
		s.byName[p.Name()] = p
		if known := s.byKind[kind]; known == nil || known.Gone {
			s.byKind[kind] = p
			s.byDigest[object.KindDigest(kind)] = p
		}
		if p.Mode > Off {
			s.active = append(s.active, p)
		}
		if !p.Gone {
			s.indexNeeds(p)
		}
	}
}

func (s *Set) indexNeeds(p *Policy) {
	name := strings.ToLower(p.Resource.Kind)
	s.byKindName[name] = append(s.byKindName[name], p.Resource)
	if p.Mode == Off {
		return
	}
	for _, resource := range p.NeededResources() {
		s.needing[resource.GroupKind()] = append(s.needing[resource.GroupKind()], p)
	}
}

func (s *Set) warnOfMissingParents(child *Policy) {
	for _, entry := range child.OwnedBy {
		if s.byName[entry.CRD] == nil {
			child.warn("%s: there is no CRD %s", v1alpha1.OwnedByKey, entry.CRD)
		}
	}
}

// Try resolves a CRD that is about to be written.
func (s *Set) Try(definition *Definition) *Policy {
	p := resolve(definition, s.options, append(slices.Clip(s.catalog), definition.catalogEntry()))
	s.warnOfMissingParents(p)
	return p
}

// WithNamespaces is the set with all its namespaces replaced.
func (s *Set) WithNamespaces(namespaces map[string]Namespace) *Set {
	next := *s
	next.namespaces = namespaces
	next.overrides = nil
	return &next
}

// WithNamespace is the set with better knowledge of one namespace.
func (s *Set) WithNamespace(namespace Namespace) *Set {
	next := *s
	next.overrides = map[string]Namespace{}
	maps.Copy(next.overrides, s.overrides)
	next.overrides[namespace.Name] = namespace
	return &next
}

// Capped is the set in which no namespace, nor cluster scope, has a stronger mode than this one.
func (s *Set) Capped(mode v1alpha1.Mode) *Set {
	next := *s
	next.options.Mode = mode
	return &next
}

// Assuming is the set as if one kind and one namespace enforced. Bad settings
// still make the kind Misconfigured, and Excluded namespaces still never count.
func (s *Set) Assuming(kind schema.GroupKind, namespace string) *Set {
	ns := s.Namespace(namespace)
	ns.Mode = Enforce
	next := s.WithNamespace(ns)
	next.all = slices.Clone(s.all)
	if i := slices.Index(s.all, s.byKind[kind]); i >= 0 {
		assumed := *s.all[i]
		assumed.Mode = Enforce
		if len(assumed.Errors) > 0 {
			assumed.Mode = Misconfigured
		}
		next.all[i] = &assumed
	}
	next.index()
	return next
}

// All lists the policy of every CRD, by name.
func (s *Set) All() []*Policy { return s.all }

// Active lists the kinds that are opted in.
func (s *Set) Active() []*Policy { return s.active }

// Inactive lists the kinds that are not opted in, but whose objects may have a finalizer of Sexton's from before.
func (s *Set) Inactive() []*Policy {
	return slices.DeleteFunc(slices.Clone(s.all), func(p *Policy) bool {
		return p.Mode > Off || p.Gone || !Collectable(p.Resource.GroupKind())
	})
}

// Catalog lists every resource.
func (s *Set) Catalog() Catalog { return s.catalog }

// Kind returns the policy of a custom kind, or nil.
func (s *Set) Kind(kind schema.GroupKind) *Policy { return s.byKind[kind] }

// Named returns the policy of the CRD with this name, or nil.
func (s *Set) Named(crd string) *Policy { return s.byName[crd] }

// KindByDigest returns the policy of the kind with this object.KindDigest, or nil.
func (s *Set) KindByDigest(digest object.Digest) *Policy { return s.byDigest[digest] }

// OwnNamespace is Sexton's own namespace.
func (s *Set) OwnNamespace() string { return s.options.Namespace }

// Mode is the weakest of a kind's and some namespaces'.
func (s *Set) Mode(p *Policy, namespaces ...string) Mode {
	mode := p.Mode
	for _, name := range namespaces {
		mode = min(mode, s.Namespace(name).Mode)
	}
	return mode
}

// Fingerprint differs between two sets if any kind that matters is treated differently.
func (s *Set) Fingerprint() string {
	var all strings.Builder
	for _, p := range s.all {
		if p.Mode > Off || len(p.OwnedBy) > 0 {
			all.WriteString(p.Fingerprint())
		}
	}
	return all.String()
}

// Guarded lists the opted-in kinds whose operators are guarded.
func (s *Set) Guarded() (kinds []*Policy) {
	for _, p := range s.active {
		if p.GuardOperator != GuardOff && !p.Gone {
			kinds = append(kinds, p)
		}
	}
	return kinds
}

// Reach lists the resources that may hold a kind's dependents. Once the CRD has gone, the garbage collector can
// follow no reference to the kind. So while the CRD is deleted and not yet swept, any resource may hold one.
func (s *Set) Reach(p *Policy, swept bool) []*object.Resource {
	resources := p.Dependents()
	if !p.Deleted.IsZero() && p.CollectDependents && !swept {
		for _, resource := range s.Sweepable() {
			// A kind that was created after the CRD's deletion began holds none of the dependents.
			custom := s.Kind(resource.GroupKind())
			createdLater := custom != nil && custom.Created.After(p.Deleted)
			if !createdLater && !p.FollowsReferences(resource.GroupKind()) {
				resources = append(resources, resource)
			}
		}
	}
	return slices.DeleteFunc(resources, func(r *object.Resource) bool { return s.Gone(r.GroupKind()) })
}

// Sweepable lists every resource that could hold a dependent.
func (s *Set) Sweepable() []*object.Resource {
	var resources []*object.Resource
	for _, entry := range s.catalog {
		kind := entry.Resource.GroupKind()
		isEvent := kind.Kind == "Event" && (kind.Group == "" || kind.Group == "events.k8s.io")
		if Collectable(kind) && !isEvent && !s.Gone(kind) {
			resources = append(resources, entry.Resource)
		}
	}
	return resources
}

// Gone reports whether a kind is custom, and its CRD has been deleted.
func (s *Set) Gone(kind schema.GroupKind) bool {
	custom := s.Kind(kind)
	return custom != nil && custom.Gone
}
