package settings

import (
	"cmp"
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/internal/policy"
)

// Hidden has the refusals that a user with few rights meets in reading the settings.
type Hidden struct{ Definitions, Namespaces error }

// Load reads the CRDs, the namespaces and the API's resources once.
func (s *Settings) Load(ctx context.Context) error {
	hidden, err := s.LoadVisible(ctx)
	return cmp.Or(err, hidden.Definitions, hidden.Namespaces)
}

// LoadVisible is Load for any user: what they may not list is left out.
func (s *Settings) LoadVisible(ctx context.Context) (Hidden, error) {
	var hidden Hidden
	var group errgroup.Group
	list := func(what string, refusal *error, load func(context.Context) error) {
		group.Go(func() error {
			err := load(ctx)
			if err != nil {
				err = fmt.Errorf("listing %s: %w", what, err)
			}
			if apierrors.IsForbidden(err) {
				*refusal, err = err, nil
			}
			return err
		})
	}
	group.Go(s.discover)
	list("CRDs", &hidden.Definitions, s.definitionFeed().Load)
	list("namespaces", &hidden.Namespaces, s.namespaceFeed().Load)
	err := group.Wait()
	if err == nil {
		s.Add(nil, nil)
	}
	return hidden, err
}

// Add makes up for CRDs and namespaces that could not be listed.
func (s *Settings) Add(definitions []*policy.Definition, namespaces []policy.Namespace) {
	for _, definition := range definitions {
		s.definitions.Put(definition)
	}
	for _, namespace := range namespaces {
		s.namespaces.Put(namespace)
	}
	policies, _ := s.build(s.Policies())
	s.publish(policies)
}

// Assume treats kinds as opted in until the CRDs are read again, so that the
// caches also find the dependents that name their owner.
func (s *Settings) Assume(kinds ...schema.GroupKind) {
	policies := s.Policies()
	for _, kind := range kinds {
		policies = policies.Assuming(kind, "")
	}
	s.publish(policies)
}
