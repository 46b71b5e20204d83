package gather

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"k8s.io/client-go/rest"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// Target is an object as the user named it.
type Target struct{ Type, Name string }

// ErrNotFound is wrapped by the error for an object that does not exist.
var ErrNotFound = errors.New("does not exist")

// Resource resolves a type as kubectl does.
func (s *Session) Resource(name string) (*object.Resource, error) {
	resource, found := s.policies.Catalog().Find(strings.ToLower(name))
	if !found {
		return nil, fmt.Errorf("the cluster has no resource type %q that can be deleted", name)
	}
	return resource, nil
}

// Catalog lists the cluster's resources.
func (s *Session) Catalog() config.Catalog { return s.policies.Catalog() }

// find reads a target. Unless its type is unknown, it returns at least its name, whatever the error.
func (s *Session) find(ctx context.Context, target Target) (*object.Meta, error) {
	resource, err := s.Resource(target.Type)
	if err != nil {
		return nil, err
	}
	named := &object.Meta{Resource: resource, Name: target.Name}
	if resource.Namespaced {
		named.Namespace = s.namespace
	}
	found, err := s.get(ctx, resource, named.Namespace, named.Name)
	switch {
	case err != nil:
		return named, err
	case found == nil:
		return named, fmt.Errorf("%s %w", named, ErrNotFound)
	}
	return found, nil
}

// get reads an object whose name comes from a user or a reference, and so may be anything.
func (s *Session) get(ctx context.Context, resource *object.Resource, namespace, name string) (*object.Meta, error) {
	if len(rest.IsValidPathSegmentName(name)) > 0 {
		return nil, nil // No object has such a name.
	}
	return s.Reader.Live.Get(ctx, resource, namespace, name)
}
