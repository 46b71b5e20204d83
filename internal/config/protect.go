package config

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
)

// Need is an entry of needs: an object beside the owner that its clean-up reads.
type Need struct {
	// Resource is as it was written.
	Resource string
	// Path is the owner's field that holds the object's name. Without one, Name is the name, perhaps with {name} in it.
	Path, Name string
}

func (n Need) String() string { return n.Resource + "=" + n.Path + n.Name }

// Valid reports whether the entry can be written in needs.
func (n Need) Valid() bool {
	parsed, err := parseNeed(n.String())
	return err == nil && parsed == n
}

// A need is a Need with its resource looked up.
type need struct {
	Need
	resource *object.Resource
}

// BuiltinNeeds are the resources other than custom ones that needs may name. A workload,
// an account or a binding must never be held: a reinstall would adopt it, and then lose it.
var BuiltinNeeds = slices.DeleteFunc(slices.Clone(watchedByDefault), func(r *object.Resource) bool {
	return r.Kind != "Secret" && r.Kind != "ConfigMap"
})

func parseNeeds(text string) ([]Need, error) {
	return listOf(parseNeed)(spacedEqual.ReplaceAllString(text, "="))
}

func parseNeed(text string) (Need, error) {
	resource, name, _ := strings.Cut(text, "=")
	if strings.HasPrefix(name, "spec.") || strings.HasPrefix(name, "status.") || strings.HasPrefix(name, "metadata.") {
		name = "." + name
	}
	switch resource = fold(resource); {
	case !object.ValidName(resource):
	case fieldPath.MatchString(name):
		return Need{Resource: resource, Path: name}, nil
	case object.ValidName(strings.ReplaceAll(name, namePlaceholder, "a")):
		return Need{Resource: resource, Name: name}, nil
	}
	return Need{}, fmt.Errorf("%s is neither RESOURCE=.path.to.field, without a list on the way, nor RESOURCE=NAME, where NAME may have {name} in it but no wildcard", quote(text))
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
		case !holds(BuiltinNeeds, resource.GroupKind()) && (!resource.Namespaced || !catalog.isCustom(resource)):
			problem = "only Secrets, ConfigMaps and namespaced custom resources can be held"
		case entry.Path != "" && !p.Texts.Allow(entry.Path):
			problem = "the CRD's schema has no field of type string there"
		default:
			p.needs = append(p.needs, need{entry, resource})
			continue
		}
		p.Errors = append(p.Errors, fmt.Errorf("%s: %s: %s", v1alpha1.NeedsKey, quote(entry.String()), problem))
	}
}

// NeededResources lists those that the kind's needs name.
func (p *Policy) NeededResources() (resources []*object.Resource) {
	for _, n := range p.needs {
		if !holds(resources, n.resource.GroupKind()) {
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
	for _, p := range s.active {
		if !p.Gone && slices.ContainsFunc(p.needs, func(n need) bool { return n.resource.GroupKind() == kind }) {
			kinds = append(kinds, p)
		}
	}
	return kinds
}

// TextFields is where a CRD's schema allows a string. It has only digests of the paths,
// since a schema can take megabytes. Its zero value allows every path.
type TextFields struct{ exact, below []object.Digest }

// Add allows a string at a path.
func (t *TextFields) Add(path string) { t.exact = append(t.exact, object.DigestOf(path)) }

// AddBelow allows a string anywhere below a path.
func (t *TextFields) AddBelow(path string) { t.below = append(t.below, object.DigestOf(path)) }

// Allow reports whether an object can have a string at a path.
func (t *TextFields) Allow(path string) bool {
	for i := range len(path) {
		if path[i] == '.' && slices.Contains(t.below, object.DigestOf(path[:i])) {
			return true
		}
	}
	return len(t.exact)+len(t.below) == 0 || slices.Contains(t.exact, object.DigestOf(path))
}

// Guard is the answer to deleting an operator while owners still hold its finalizer.
type Guard string

// The values of guard-operator.
const (
	GuardOff    Guard = "off"
	GuardWarn   Guard = "warn"
	GuardRefuse Guard = "refuse"
)

func parseGuard(text string) (Guard, error) {
	switch guard := Guard(fold(text)); guard {
	case GuardOff, GuardWarn, GuardRefuse:
		return guard, nil
	case "false": // What YAML 1.1, and so Helm, makes of an unquoted off.
		return GuardOff, nil
	}
	return "", fmt.Errorf("%s is not one of warn, refuse and off", quote(text))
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

// DeleteAllowed reports whether an object is marked to be deleted in spite of the guard.
func DeleteAllowed(m *object.Meta) bool {
	allowed, err := parseBool(m.Annotations[v1alpha1.AllowDeleteKey])
	return allowed && err == nil
}

// OrdersTeardown reports whether a deleted namespace should wait for the kind's owners.
func (p *Policy) OrdersTeardown() bool { return p.OrderTeardown && p.Resource.Namespaced && !p.Gone }

// Teardowns lists the namespaces that are being deleted, and are opted in or still show a hold.
func (s *Set) Teardowns() []string {
	var names []string
	for name, namespace := range s.namespaces {
		if !namespace.Gone && !namespace.Deleted.IsZero() && (namespace.Mode > Off || namespace.Teardown != "") {
			names = append(names, name)
		}
	}
	return names
}
