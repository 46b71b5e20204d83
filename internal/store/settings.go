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
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/rights"
)

const (
	// afterGone is how long a kind is served after its CRD has gone, for the last sweeps.
	afterGone          = 30 * time.Second
	rememberNamespaces = 24 * time.Hour
)

// Settings gathers what a config.Set is made of. It remembers CRDs and namespaces that went,
// because deleting one is not opting out. Run keeps it current; a command that ends calls Load.
type Settings struct {
	clients *kube.Clients
	options config.Options
	cache   *Cache
	clock   clock.Clock

	definitions *keyedStore[*config.Definition]
	namespaces  *keyedStore[config.Namespace]
	policies    atomic.Pointer[config.Set]

	// settled is true once Run has published the first policies.
	settled atomic.Bool
	leader  atomic.Pointer[Leader]
	rights  atomic.Pointer[rights.Set]
	// changed wakes Run.
	changed signal

	mu             sync.Mutex
	discovered     config.Catalog
	goneKinds      map[string]*config.Definition
	goneAt         map[string]time.Time
	goneNamespaces map[string]config.Namespace
	// What changed since the last build.
	kindsChanged      bool
	namespacesChanged []string
}

// newSettings makes empty Settings, which tell the cache of each new set of policies.
func newSettings(clients *kube.Clients, options config.Options, cache *Cache, clock clock.Clock) *Settings {
	s := &Settings{
		clients:        clients,
		options:        options,
		cache:          cache,
		clock:          clock,
		changed:        newSignal(),
		goneKinds:      map[string]*config.Definition{},
		goneAt:         map[string]time.Time{},
		goneNamespaces: map[string]config.Namespace{},
	}
	s.definitions = newKeyedStore((*config.Definition).Name, nil, s.definitionChanged)
	s.definitions.stateChanged = s.changed
	s.namespaces = newKeyedStore(func(n config.Namespace) string { return n.Name }, nil, s.namespaceChanged)
	s.namespaces.stateChanged = s.changed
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

// nextSweepEnd is when swept next becomes true of some kind. It is zero if there is no such time.
func (s *Settings) nextSweepEnd() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	var next time.Time
	for name := range s.goneKinds {
		end := s.goneAt[name].Add(afterGone)
		if end.After(s.clock.Now()) && (next.IsZero() || end.Before(next)) {
			next = end
		}
	}
	return next
}

// publish tells the cache first, so that whoever sees the new policies also sees the relists that they call for.
func (s *Settings) publish(policies *config.Set, changedNamespaces ...string) {
	s.cache.use(policies, changedNamespaces...)
	s.policies.Store(policies)
}

func (s *Settings) definitionChanged(definition *config.Definition, gone bool) {
	defer s.changed.raise()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kindsChanged = true
	if !gone {
		delete(s.goneKinds, definition.Name())
		return
	}
	now := s.clock.Now()
	last := *definition
	last.Gone = true
	if last.Deleted.IsZero() {
		last.Deleted = now
	}
	s.goneKinds[last.Name()] = &last
	s.goneAt[last.Name()] = now
}

func (s *Settings) namespaceChanged(namespace config.Namespace, gone bool) {
	defer s.changed.raise()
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
	next := previous
	changed := s.namespacesChanged
	if !s.kindsChanged && len(changed) == 0 {
		return previous, nil
	}
	// A keyedStore changes just before it says so, and the set must not lose the item meanwhile.
	if s.kindsChanged {
		definitions := map[string]*config.Definition{}
		for _, p := range previous.All() {
			definitions[p.Name()] = p.Definition
		}
		maps.Copy(definitions, s.goneKinds)
		for _, definition := range s.definitions.all() {
			definitions[definition.Name()] = definition
		}
		builtin := slices.DeleteFunc(slices.Clone(s.discovered), func(entry config.CatalogEntry) bool {
			return definitions[entry.Resource.String()] != nil
		})
		next = config.NewSet(s.options, slices.Collect(maps.Values(definitions)), builtin)
	}
	maps.DeleteFunc(s.goneNamespaces, func(_ string, n config.Namespace) bool {
		return s.clock.Since(n.Deleted) > rememberNamespaces
	})
	namespaces := maps.Clone(s.goneNamespaces)
	for _, namespace := range s.namespaces.all() {
		namespaces[namespace.Name] = namespace
	}
	s.kindsChanged = false
	s.namespacesChanged = nil
	next = next.WithNamespaces(namespaces)
	// A namespace's opt-in may be in the keyedStore already, and be announced only after this build.
	announced := sets.New(changed...)
	for name := range namespaces {
		if !announced.Has(name) && previous.Namespace(name).Mode != next.Namespace(name).Mode {
			changed = append(changed, name)
		}
	}
	return next, changed
}

// Hidden has the refusals that a user with few rights meets in reading the settings.
type Hidden struct{ Definitions, Namespaces error }

// Load reads the CRDs, the namespaces and the API's resources once.
func (s *Settings) Load(ctx context.Context) error {
	hidden, err := s.LoadVisible(ctx)
	return cmp.Or(err, hidden.Definitions, hidden.Namespaces)
}

// LoadVisible is Load for any user: what the user may not list is left out.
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
				*refusal = err
				return nil
			}
			return err
		})
	}
	group.Go(s.discover)
	list("CRDs", &hidden.Definitions, s.definitionReflector().load)
	list("namespaces", &hidden.Namespaces, s.namespaceReflector().load)
	err := group.Wait()
	if err == nil {
		s.Add(nil, nil)
	}
	return hidden, err
}

// Add makes up for CRDs and namespaces that could not be listed.
func (s *Settings) Add(definitions []*config.Definition, namespaces []config.Namespace) {
	for _, definition := range definitions {
		s.definitions.put(definition)
	}
	for _, namespace := range namespaces {
		s.namespaces.put(namespace)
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
