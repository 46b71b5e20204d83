package config

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// Need is an entry of needs: an object that the operator's clean-up reads, and that the search cannot find.
type Need struct {
	// Resource is as it was written.
	Resource string
	// Path is the owner's field that holds the object's name. EachItem in it stands for every item of a list.
	Path string
	// Name is the object's name if there is no Path, perhaps with {name} in it.
	Name string
}

// EachItem follows a list's name in a path.
const EachItem = "[*]"

// noSearch is the entry of needs that turns the search off.
var noSearch = Need{Resource: "none"}

func (n Need) String() string {
	if n == noSearch {
		return n.Resource
	}
	return n.Resource + "=" + n.Path + n.Name
}

// Valid reports whether the entry can be written in needs.
func (n Need) Valid() bool {
	parsed, err := parseNeed(n.String())
	return err == nil && parsed == n
}

// A resolvedNeed is a Need with its resource looked up.
type resolvedNeed struct {
	Need
	resource *object.Resource
}

var (
	// BuiltInNeeds are the built-in resources that get the finalizer sexton.dev/needed. An
	// account must never get it: the tokens of a terminating one stop working.
	BuiltInNeeds = defaultsOfKind(secretKind, configMapKind)
	// nameable are the built-in resources that a spec or needs can name.
	nameable = defaultsOfKind(secretKind, configMapKind, serviceAccountKind)
)

func defaultsOfKind(kinds ...schema.GroupKind) []*object.Resource {
	return slices.DeleteFunc(slices.Clone(watchedByDefault), func(r *object.Resource) bool {
		return !slices.Contains(kinds, r.GroupKind())
	})
}

var pathWithLists = regexp.MustCompile(`^(\.[A-Za-z_][A-Za-z0-9_-]*(\[\*\])?)+$`)

func parseNeeds(text string) ([]Need, error) {
	return listOf(parseNeed)(spacedEqual.ReplaceAllString(text, "="))
}

func parseNeed(text string) (Need, error) {
	if normalize(text) == noSearch.Resource {
		return noSearch, nil
	}
	resource, name, _ := strings.Cut(text, "=")
	resource = normalize(resource)
	name = strings.ReplaceAll(name, "[]", EachItem) // As jq writes it.
	if strings.HasPrefix(name, "spec.") || strings.HasPrefix(name, "status.") || strings.HasPrefix(name, "metadata.") {
		name = "." + name
	}
	if object.ValidName(resource) {
		if pathWithLists.MatchString(name) {
			return Need{Resource: resource, Path: name}, nil
		}
		if object.ValidName(strings.ReplaceAll(name, namePlaceholder, "a")) {
			return Need{Resource: resource, Name: name}, nil
		}
	}
	return Need{}, fmt.Errorf("%s is neither RESOURCE=.path.to.field, with %s after each list, "+
		"nor RESOURCE=NAME, with no wildcard but %s, nor %s", quote(text), EachItem, namePlaceholder, noSearch)
}

func (p *Policy) resolveNeeds(catalog Catalog) {
	for _, entry := range p.Needs {
		resource, found := catalog.Find(entry.Resource)
		var problem string
		switch {
		case entry == noSearch:
			continue
		case !found && !p.Deleted.IsZero():
			continue // An operator's CRDs are deleted together.
		case !found:
			problem = "the cluster has no resource " + quote(entry.Resource)
		case resource.Namespaced && !p.Resource.Namespaced:
			problem = "a cluster-scoped owner has no namespace in which to find it"
		case !hasKind(nameable, resource.GroupKind()) && !catalog.isCustom(resource):
			problem = "only Secrets, ConfigMaps, ServiceAccounts and custom resources can be held"
		case entry.Path != "" && !p.Texts.Allow(entry.Path):
			problem = "the CRD's schema has no field of type string there"
		default:
			p.needs = append(p.needs, resolvedNeed{entry, resource})
			continue
		}
		p.Errors = append(p.Errors, fmt.Errorf("%s: %s: %s", v1alpha1.NeedsKey, quote(entry.String()), problem))
	}
}

func (p *Policy) searchesSpecs() bool { return !slices.Contains(p.Needs, noSearch) }

// mentionsIn lists what an object's fields name: first those of needs, and then those that the search finds.
func (p *Policy) mentionsIn(whole *unstructured.Unstructured) []object.Mention {
	var s search
	for _, n := range p.needs {
		for _, name := range stringsAt(whole.Object, strings.Split(n.Path, ".")[1:]) {
			s.add(object.Mention{Kind: n.resource.Kind, Group: n.resource.Group, Name: name})
		}
	}
	if p.searchesSpecs() {
		s.walk("spec", whole.Object["spec"], 0)
	}
	return s.found
}

// stringsAt lists the strings at a path below a decoded JSON value.
func stringsAt(value any, path []string) []string {
	if len(path) == 0 {
		text, _ := value.(string)
		return []string{text}
	}
	fields, _ := value.(map[string]any)
	field, isList := strings.CutSuffix(path[0], EachItem)
	if !isList {
		return stringsAt(fields[field], path[1:])
	}
	var found []string
	items, _ := fields[field].([]any)
	for _, item := range items {
		found = append(found, stringsAt(item, path[1:])...)
	}
	return found
}

// NamedBy lists the objects that a custom resource names. They need not exist.
func (s *Set) NamedBy(m *object.Meta) []object.Key {
	p := s.Kind(m.Resource.GroupKind())
	if p == nil {
		return nil
	}
	var keys []object.Key
	add := func(resource *object.Resource, namespace, name string) {
		key := object.Key{Kind: resource.GroupKind(), Name: name}
		if resource.Namespaced {
			key.Namespace = cmp.Or(namespace, m.Namespace)
		}
		placed := key.Namespace != "" || !resource.Namespaced
		if placed && key != m.Key() && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	for _, mention := range m.Mentions {
		for _, resource := range s.resourcesMeantBy(mention, p) {
			add(resource, mention.Namespace, mention.Name)
		}
	}
	for _, n := range p.needs {
		if n.Name != "" {
			add(n.resource, "", strings.ReplaceAll(n.Name, namePlaceholder, m.Name))
		}
	}
	return keys
}

// Declares reports whether the kind's needs has an entry for a kind.
func (p *Policy) Declares(kind schema.GroupKind) bool {
	return slices.ContainsFunc(p.needs, func(n resolvedNeed) bool { return n.resource.GroupKind() == kind })
}

// NeededResources lists the resources whose objects get the finalizer sexton.dev/needed for the kind's owners.
// A custom resource gets it only if needs says so, because its own operator may act on its list of finalizers.
func (p *Policy) NeededResources() []*object.Resource {
	var resources []*object.Resource
	if p.searchesSpecs() {
		resources = slices.Clone(BuiltInNeeds)
	}
	for _, n := range p.needs {
		if kind := n.resource.GroupKind(); kind != serviceAccountKind && !hasKind(resources, kind) {
			resources = append(resources, n.resource)
		}
	}
	return resources
}

// Needing lists the opted-in kinds that have a kind among their NeededResources.
func (s *Set) Needing(kind schema.GroupKind) []*Policy { return s.needing[kind] }
