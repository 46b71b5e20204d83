package cli

import (
	"fmt"
	"slices"
	"strings"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

// FindKinds finds the kind that has a name, or else those in and under the API group of that name, which it then
// returns too. The empty name stands for all.
func (s *Session) FindKinds(name string) (kinds []*config.Policy, group string, err error) {
	resource, err := s.Resource(name)
	if name != "" && err == nil {
		if p := s.Policies.Kind(resource.GroupKind()); p != nil {
			return []*config.Policy{p}, "", nil
		}
	}
	group = strings.TrimPrefix(strings.ToLower(name), "*.")
	for _, p := range s.Policies.All() {
		if (name == "" || strings.HasSuffix(p.Name(), "."+group)) && config.Collectable(p.Resource.GroupKind()) {
			kinds = append(kinds, p)
		}
	}
	switch {
	case name == "" || len(kinds) > 0 && strings.Contains(group, "."):
		return kinds, group, nil
	case err == nil:
		return nil, "", fmt.Errorf("%s is built in, and only a CRD has settings", resource)
	}
	return nil, "", fmt.Errorf("%w, and no CRD in such an API group", err)
}

// KindsNamed finds the kinds that some arguments stand for. Each is an API group or a CRD, perhaps as crd/NAME.
// The groups under a group may be other operators'. They count only for *.GROUP, or if the group itself has no CRD.
func (s *Session) KindsNamed(args []string) (kinds []*config.Policy, err error) {
	for _, name := range args {
		if typed, crd, found := strings.Cut(name, "/"); found && s.Names(typed, kube.CRDs) {
			name = crd
		}
		if name == "" || strings.Contains(name, "/") {
			return nil, fmt.Errorf("%.100q is neither an API group nor a CRD", name)
		}
		found, _, err := s.FindKinds(name)
		if err != nil {
			return nil, err
		}
		inGroup := func(p *config.Policy) bool { return strings.EqualFold(p.Resource.Group, name) }
		if slices.ContainsFunc(found, inGroup) {
			found = slices.DeleteFunc(found, func(p *config.Policy) bool { return !inGroup(p) })
		}
		for _, p := range found {
			if !config.Collectable(p.Resource.GroupKind()) {
				return nil, fmt.Errorf("%s are never owners", p.Name())
			}
			if !slices.Contains(kinds, p) {
				kinds = append(kinds, p)
			}
		}
	}
	return kinds, nil
}

// BuiltInResource returns the resource that a type stands for, if that is no custom resource.
func (s *Session) BuiltInResource(typed string) (*object.Resource, bool) {
	resource, err := s.Resource(typed)
	return resource, err == nil && s.Policies.Kind(resource.GroupKind()) == nil
}

// Names reports whether a type, as the user typed it, stands for a resource.
func (s *Session) Names(typed string, resource *object.Resource) bool {
	found, err := s.Resource(typed)
	return err == nil && found.GroupKind() == resource.GroupKind()
}

// RecordsOf returns a test for the records of the owners that have had a target's name. The CRD may have gone.
func (s *Session) RecordsOf(target Target) func(*v1alpha1.Cleanup) bool {
	typed := strings.ToLower(target.Type)
	if resource, err := s.Resource(typed); err == nil {
		typed = strings.ToLower(resource.GroupKind().String())
	}
	return func(cleanup *v1alpha1.Cleanup) bool {
		owner := cleanup.Spec.Owner
		plural, group, _ := strings.Cut(cleanup.Spec.CRD, ".")
		kind := strings.ToLower(owner.Kind)
		sameType := slices.Contains([]string{plural, kind, cleanup.Spec.CRD, kind + "." + group}, typed)
		return sameType && owner.Name == target.Name && (owner.Namespace == "" || owner.Namespace == s.Namespace)
	}
}
