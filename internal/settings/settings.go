// Package settings knows which policy is in force where. It follows the CRDs and the
// namespaces, and has the cache watch what their policies call for.
package settings

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/utils/clock"

	"sexton.dev/sexton/internal/cache"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

const (
	// afterGone is how long a kind is served after its CRD has gone, for the last sweeps.
	afterGone          = 30 * time.Second
	rememberNamespaces = 24 * time.Hour
)

// Settings gathers what a policy.Set is made of. It remembers CRDs and
// namespaces that went, because deleting one is not opting out.
type Settings struct {
	clients *cluster.Clients
	options policy.Options
	cache   *cache.Cache
	clock   clock.Clock

	definitions *cache.Mirror[string, *policy.Definition]
	namespaces  *cache.Mirror[string, policy.Namespace]
	policies    atomic.Pointer[policy.Set]

	// settled is true once Run has published the first policies.
	settled atomic.Bool
	leader  atomic.Pointer[Leader]
	// changed wakes Run.
	changed chan struct{}

	mu             sync.Mutex
	discovered     policy.Catalog
	goneKinds      map[string]*policy.Definition
	goneAt         map[string]time.Time
	goneNamespaces map[string]policy.Namespace
	// What changed since the last build.
	kindsChanged      bool
	namespacesChanged []string
}

// New makes empty Settings, which tell objects of each new set of policies. Run keeps them current; a command that ends calls Load.
func New(clients *cluster.Clients, options policy.Options, objects *cache.Cache, clock clock.Clock) *Settings {
	s := &Settings{
		clients: clients, options: options, cache: objects, clock: clock, changed: make(chan struct{}, 1),
		goneKinds: map[string]*policy.Definition{}, goneAt: map[string]time.Time{}, goneNamespaces: map[string]policy.Namespace{},
	}
	s.definitions = cache.NewMirror((*policy.Definition).Name, s.definitionChanged)
	s.namespaces = cache.NewMirror(func(n policy.Namespace) string { return n.Name }, s.namespaceChanged)
	s.publish(policy.NewSet(options, nil, nil))
	return s
}

// Policies returns the settings as last seen.
func (s *Settings) Policies() *policy.Set { return s.policies.Load() }

// Reach lists the resources that may hold a kind's dependents now.
func (s *Settings) Reach(p *policy.Policy) []*object.Resource {
	return s.Policies().Reach(p, s.swept(p))
}

// swept reports whether the time for a deleted kind's last sweeps is over.
func (s *Settings) swept(p *policy.Policy) bool {
	if !p.Gone {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.clock.Since(s.goneAt[p.Name()]) >= afterGone
}

func (s *Settings) publish(policies *policy.Set) {
	s.cache.Use(policies)
	s.policies.Store(policies)
}

func (s *Settings) definitionChanged(definition *policy.Definition, gone bool) {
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

func (s *Settings) namespaceChanged(namespace policy.Namespace, gone bool) {
	defer s.wake()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.goneNamespaces, namespace.Name)
	if gone && namespace.Mode > policy.Off {
		namespace.Gone = true
		s.goneNamespaces[namespace.Name] = namespace
	}
	s.namespacesChanged = append(s.namespacesChanged, namespace.Name)
}

// build returns the set that follows previous, and the namespaces that changed.
func (s *Settings) build(previous *policy.Set) (*policy.Set, []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next, changed := previous, s.namespacesChanged
	if !s.kindsChanged && len(changed) == 0 {
		return previous, nil
	}
	// A mirror changes just before it says so, and the set must not lose the item meanwhile.
	if s.kindsChanged {
		definitions := map[string]*policy.Definition{}
		for _, p := range previous.All() {
			definitions[p.Name()] = p.Definition
		}
		maps.Copy(definitions, s.goneKinds)
		for _, definition := range s.definitions.Values() {
			definitions[definition.Name()] = definition
		}
		builtin := slices.DeleteFunc(slices.Clone(s.discovered), func(l policy.Listed) bool { return definitions[l.Resource.String()] != nil })
		next = policy.NewSet(s.options, slices.Collect(maps.Values(definitions)), builtin)
	}
	maps.DeleteFunc(s.goneNamespaces, func(_ string, n policy.Namespace) bool { return s.clock.Since(n.Deleted) > rememberNamespaces })
	namespaces := maps.Clone(s.goneNamespaces)
	for _, namespace := range s.namespaces.Values() {
		namespaces[namespace.Name] = namespace
	}
	s.kindsChanged, s.namespacesChanged = false, nil
	return next.WithNamespaces(namespaces), changed
}
