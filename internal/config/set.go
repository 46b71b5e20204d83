package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// Set is the policy of every kind and namespace at one moment. It is immutable.
type Set struct {
	options    Options
	catalog    Catalog
	all        []*Policy
	active     []*Policy
	claimants  []*Policy
	byName     map[string]*Policy
	byDigest   map[object.Digest]*Policy
	byKind     map[schema.GroupKind]*Policy
	namespaces map[string]Namespace
	// overrides spares WithNamespace a copy of every namespace.
	overrides map[string]Namespace
}

// NewSet resolves the policy of every CRD. builtin lists the other resources.
func NewSet(options Options, definitions []*Definition, builtin Catalog) *Set {
	definitions = slices.SortedFunc(slices.Values(definitions), func(a, b *Definition) int {
		return strings.Compare(a.Name(), b.Name())
	})
	s := &Set{options: options, catalog: slices.Clone(builtin)}
	for _, definition := range definitions {
		s.catalog = append(s.catalog, definition.listed())
	}
	for _, definition := range definitions {
		s.all = append(s.all, resolve(definition, options, s.catalog))
	}
	s.index()
	groups := map[string][]*object.Resource{}
	for _, p := range s.all {
		if !p.Gone && Collectable(p.Resource.GroupKind()) {
			groups[p.Resource.Group] = append(groups[p.Resource.Group], p.Resource)
		}
	}
	for _, child := range s.all {
		child.group = groups[child.Resource.Group]
		for _, entry := range child.OwnedBy {
			if parent := s.byName[entry.CRD]; parent != nil && Collectable(child.Resource.GroupKind()) {
				parent.children = append(parent.children, child.Resource)
			}
		}
		child.ruled = slices.ContainsFunc(s.active, func(p *Policy) bool { return p.RuleCovers(child.Resource.GroupKind()) })
		s.warnOfMissingParents(child)
	}
	s.claimants = s.findClaimants()
	return s
}

func (s *Set) index() {
	s.active = nil
	s.byName = make(map[string]*Policy, len(s.all))
	s.byDigest = make(map[object.Digest]*Policy, len(s.all))
	s.byKind = make(map[schema.GroupKind]*Policy, len(s.all))
	for _, p := range s.all {
		kind := p.Resource.GroupKind()
		s.byName[p.Name()] = p
		if known := s.byKind[kind]; known == nil || known.Gone {
			s.byKind[kind], s.byDigest[object.KindDigest(kind)] = p, p
		}
		if p.Mode > Off {
			s.active = append(s.active, p)
		}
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
	p := resolve(definition, s.options, append(slices.Clip(s.catalog), definition.listed()))
	s.warnOfMissingParents(p)
	return p
}

// WithNamespaces is the set with all its namespaces replaced.
func (s *Set) WithNamespaces(namespaces map[string]Namespace) *Set {
	next := *s
	next.namespaces, next.overrides = namespaces, nil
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

// Assuming is the set as if one kind and one namespace enforced. Bad settings
// still freeze the kind, and system namespaces still never count.
func (s *Set) Assuming(kind schema.GroupKind, namespace string) *Set {
	ns := s.Namespace(namespace)
	ns.Mode = Enforce
	next := s.WithNamespace(ns)
	next.all = slices.Clone(s.all)
	if i := slices.Index(s.all, s.byKind[kind]); i >= 0 {
		assumed := *s.all[i]
		if assumed.Mode = Enforce; len(assumed.Errors) > 0 {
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

// Catalog lists every resource.
func (s *Set) Catalog() Catalog { return s.catalog }

// Kind returns the policy of a custom kind, or nil.
func (s *Set) Kind(kind schema.GroupKind) *Policy { return s.byKind[kind] }

// Named returns the policy of the CRD with this name, or nil.
func (s *Set) Named(crd string) *Policy { return s.byName[crd] }

// Digested returns the policy of the kind with this object.KindDigest, or nil.
func (s *Set) Digested(digest object.Digest) *Policy { return s.byDigest[digest] }

// Home is Sexton's own namespace.
func (s *Set) Home() string { return s.options.Namespace }

// Excluded lists the namespaces that never count.
func (s *Set) Excluded() []string {
	if own := s.options.Namespace; own != "" && own != metav1.NamespaceSystem {
		return []string{metav1.NamespaceSystem, own}
	}
	return []string{metav1.NamespaceSystem}
}

// Namespace returns a namespace, with the mode that holds in it. The empty
// name stands for cluster scope, which needs no opt-in.
func (s *Set) Namespace(name string) Namespace {
	namespace, known := s.overrides[name]
	if !known {
		namespace, known = s.namespaces[name]
	}
	switch {
	case name == "":
		namespace = Namespace{Mode: Enforce}
	case !known:
		namespace = Namespace{Name: name, Gone: true}
	case name == metav1.NamespaceSystem || name == s.options.Namespace:
		namespace.Mode = Off
	}
	namespace.Mode = min(namespace.Mode, s.options.cap())
	return namespace
}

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

// Fingerprint differs between two policies of a kind if they treat it differently.
func (p *Policy) Fingerprint() string {
	return fmt.Sprintln(p.UID, p.Resource.GVR(), p.Served, p.Deleted.IsZero(), p.Gone, p.Mode, p.Settings, len(p.Errors), p.children, p.extras)
}

// BadNamespaces lists those that have a Problem.
func (s *Set) BadNamespaces() []string {
	var names []string
	for name, namespace := range s.namespaces {
		if namespace.Problem != "" && !namespace.Gone {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
