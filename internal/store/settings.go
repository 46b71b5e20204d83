package store

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

const (
	// afterGone is how long a kind is served after its CRD has gone, for the last sweeps.
	afterGone          = 30 * time.Second
	rememberNamespaces = 24 * time.Hour
)

// Settings gathers what a policy.Set is made of. It remembers CRDs and
// namespaces that went, because deleting one is not opting out.
type Settings struct {
	clients *kube.Clients
	options config.Options
	cache   *Cache
	clock   clock.Clock

	definitions *Mirror[string, *config.Definition]
	namespaces  *Mirror[string, config.Namespace]
	policies    atomic.Pointer[config.Set]

	// settled is true once Run has published the first policies.
	settled atomic.Bool
	leader  atomic.Pointer[Leader]
	// changed wakes Run.
	changed chan struct{}

	mu             sync.Mutex
	discovered     config.Catalog
	goneKinds      map[string]*config.Definition
	goneAt         map[string]time.Time
	goneNamespaces map[string]config.Namespace
	// What changed since the last build.
	kindsChanged      bool
	namespacesChanged []string
}

// NewSettings makes empty Settings, which tell objects of each new set of policies. Run keeps them current; a command that ends calls Load.
func NewSettings(clients *kube.Clients, options config.Options, objects *Cache, clock clock.Clock) *Settings {
	s := &Settings{
		clients: clients, options: options, cache: objects, clock: clock, changed: make(chan struct{}, 1),
		goneKinds: map[string]*config.Definition{}, goneAt: map[string]time.Time{}, goneNamespaces: map[string]config.Namespace{},
	}
	s.definitions = NewMirror((*config.Definition).Name, s.definitionChanged)
	s.namespaces = NewMirror(func(n config.Namespace) string { return n.Name }, s.namespaceChanged)
	s.publish(config.NewSet(options, nil, nil))
	return s
}

// Policies returns the settings as last seen.
func (s *Settings) Policies() *config.Set { return s.policies.Load() }

// Reach lists the resources that may hold a kind's dependents now.
func (s *Settings) Reach(p *config.Policy) []*object.Resource {
	return s.Policies().Reach(p, s.swept(p))
}

// swept reports whether the time for a deleted kind's last sweeps is over.
func (s *Settings) swept(p *config.Policy) bool {
	if !p.Gone {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.clock.Since(s.goneAt[p.Name()]) >= afterGone
}

func (s *Settings) publish(policies *config.Set) {
	s.cache.Use(policies)
	s.policies.Store(policies)
}

func (s *Settings) definitionChanged(definition *config.Definition, gone bool) {
	defer s.wake()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kindsChanged = true
	if !gone {
		delete(s.goneKinds, definition.Name())
		return
	}
	last, now := *definition, s.clock.Now()
	if last.Gone = true; last.Deleted.IsZero() {
		last.Deleted = now
	}
	s.goneKinds[last.Name()], s.goneAt[last.Name()] = &last, now
}

func (s *Settings) namespaceChanged(namespace config.Namespace, gone bool) {
	defer s.wake()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.goneNamespaces, namespace.Name)
	if gone && namespace.Mode > config.Off {
		namespace.Gone = true
		s.goneNamespaces[namespace.Name] = namespace
	}
	s.namespacesChanged = append(s.namespacesChanged, namespace.Name)
}

// build returns the set that follows previous, and the namespaces that changed.
func (s *Settings) build(previous *config.Set) (*config.Set, []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next, changed := previous, s.namespacesChanged
	if !s.kindsChanged && len(changed) == 0 {
		return previous, nil
	}
	// A mirror changes just before it says so, and the set must not lose the item meanwhile.
	if s.kindsChanged {
		definitions := map[string]*config.Definition{}
		for _, p := range previous.All() {
			definitions[p.Name()] = p.Definition
		}
		maps.Copy(definitions, s.goneKinds)
		for _, definition := range s.definitions.Values() {
			definitions[definition.Name()] = definition
		}
		builtin := slices.DeleteFunc(slices.Clone(s.discovered), func(l config.CatalogEntry) bool { return definitions[l.Resource.String()] != nil })
		next = config.NewSet(s.options, slices.Collect(maps.Values(definitions)), builtin)
	}
	maps.DeleteFunc(s.goneNamespaces, func(_ string, n config.Namespace) bool { return s.clock.Since(n.Deleted) > rememberNamespaces })
	namespaces := maps.Clone(s.goneNamespaces)
	for _, namespace := range s.namespaces.Values() {
		namespaces[namespace.Name] = namespace
	}
	s.kindsChanged, s.namespacesChanged = false, nil
	return next.WithNamespaces(namespaces), changed
}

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
func (s *Settings) Add(definitions []*config.Definition, namespaces []config.Namespace) {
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
