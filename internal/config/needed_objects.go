package config

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// Need is an entry of needs: an object in the owner's namespace that the operator's clean-up reads.
type Need struct {
	// Resource is as it was written.
	Resource string
	// Path is the owner's field that holds the object's name.
	Path string
	// Name is the object's name if there is no Path, perhaps with {name} in it.
	Name string
}

func (n Need) String() string { return n.Resource + "=" + n.Path + n.Name }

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

// BuiltInNeeds are the resources other than custom ones that needs may name. A workload,
// an account or a binding must never be held: a reinstall would adopt it, and then lose it.
var BuiltInNeeds = slices.DeleteFunc(slices.Clone(watchedByDefault), func(r *object.Resource) bool {
	return r.Kind != "Secret" && r.Kind != "ConfigMap"
})

func parseNeeds(text string) ([]Need, error) {
	return listOf(parseNeed)(spacedEqual.ReplaceAllString(text, "="))
}

func parseNeed(text string) (Need, error) {
	resource, name, _ := strings.Cut(text, "=")
	resource = normalize(resource)
	if strings.HasPrefix(name, "spec.") || strings.HasPrefix(name, "status.") || strings.HasPrefix(name, "metadata.") {
		name = "." + name
	}
	if object.ValidName(resource) {
		if fieldPath.MatchString(name) {
			return Need{Resource: resource, Path: name}, nil
		}
		if object.ValidName(strings.ReplaceAll(name, namePlaceholder, "a")) {
			return Need{Resource: resource, Name: name}, nil
		}
	}
	return Need{}, fmt.Errorf("%s is neither RESOURCE=.path.to.field, without a list on the way, "+
		"nor RESOURCE=NAME, where NAME may have {name} in it but no wildcard", quote(text))
}

func (p *Policy) resolveNeeds(catalog Catalog) {
	for _, entry := range p.Needs {
		resource, found := catalog.Find(entry.Resource)
		var problem string
		switch {
		case !found && !p.Deleted.IsZero():
			continue // An operator's CRDs are deleted together.
		case !found:
			problem = "the cluster has no resource " + quote(entry.Resource)
		case !p.Resource.Namespaced:
			problem = "a cluster-scoped owner has no namespace in which to find it"
		case !hasKind(BuiltInNeeds, resource.GroupKind()) && (!resource.Namespaced || !catalog.isCustom(resource)):
			problem = "only Secrets, ConfigMaps and namespaced custom resources can be held"
		case entry.Path != "" && !p.Texts.Allow(entry.Path):
			problem = "the CRD's schema has no field of type string there"
		default:
			p.needs = append(p.needs, resolvedNeed{entry, resource})
			continue
		}
		p.Errors = append(p.Errors, fmt.Errorf("%s: %s: %s", v1alpha1.NeedsKey, quote(entry.String()), problem))
	}
}

// NeededResources lists the resources that the kind's needs name.
func (p *Policy) NeededResources() (resources []*object.Resource) {
	for _, n := range p.needs {
		if !hasKind(resources, n.resource.GroupKind()) {
			resources = append(resources, n.resource)
		}
	}
	return resources
}

// NeededBy names the objects that an owner's clean-up reads.
func (p *Policy) NeededBy(owner *object.Meta) (keys []object.Key) {
	for _, n := range p.needs {
		key := object.Key{Kind: n.resource.GroupKind(), Namespace: owner.Namespace, Name: owner.Fields[n.Path]}
		if n.Path == "" {
			key.Name = strings.ReplaceAll(n.Name, namePlaceholder, owner.Name)
		}
		if key.Name != "" && key != owner.Key() && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// Needing lists the opted-in kinds whose needs name a kind.
func (s *Set) Needing(kind schema.GroupKind) (kinds []*Policy) {
	isOfKind := func(n resolvedNeed) bool { return n.resource.GroupKind() == kind }
	for _, p := range s.active {
		if !p.Gone && slices.ContainsFunc(p.needs, isOfKind) {
			kinds = append(kinds, p)
		}
	}
	return kinds
}
