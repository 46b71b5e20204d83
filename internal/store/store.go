// Package store holds what Sexton has seen of a cluster: the settings in force, the trimmed metadata
// of owners and of objects with evidence, the records and the witnesses. Reader asks the same live.
package store

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/rights"
)

// Store is all that Sexton reads a cluster through.
type Store struct {
	Settings *Settings
	Cache    *Cache
	// Live asks the API server where the cache must not be trusted.
	Live *Reader
}

// New makes a Store that knows nothing yet. The controller runs its Settings, and a command loads them once.
func New(clients *kube.Clients, options config.Options, clock clock.Clock) *Store {
	cache := newCache(clients, clock)
	settings := newSettings(clients, options, cache, clock)
	return &Store{Settings: settings, Cache: cache, Live: NewReader(clients, settings.Policies, cache, clock)}
}

// NewGranting is New for Sexton's own account, which grants itself the custom resources that it watches or gets.
func NewGranting(clients *kube.Clients, options config.Options, clock clock.Clock) *Store {
	s := New(clients, options, clock)
	s.Cache.role = rights.NewRole(clients, s.Policies, clock)
	return s
}

// Role is nil unless NewGranting made the Store.
func (s *Store) Role() *rights.Role { return s.Live.Role() }

// Policies returns the settings that are in force.
func (s *Store) Policies() *config.Set { return s.Settings.Policies() }

// LivingOwner reads what link needs to know of an owner that is not being deleted.
func (s *Store) LivingOwner(ctx context.Context, owner *object.Meta, fresh kube.Freshness) (link.LivingOwner, error) {
	policies := s.Policies()
	if fresh == kube.Live {
		current, err := s.Live.PoliciesFor(ctx, owner.Namespace)
		if err != nil {
			return link.LivingOwner{}, err
		}
		policies = current
	}
	p := policies.KindIn(owner.Resource.GroupKind(), owner.Namespace)
	living := link.LivingOwner{
		Owner:        owner,
		Policy:       p,
		Namespace:    policies.Namespace(owner.Namespace),
		Mode:         policies.Mode(p, owner.Namespace),
		FinalizerUse: s.Cache.FinalizerUse(owner.Resource.GroupKind()),
	}
	living.NotSynced = living.Mode == config.Enforce && len(s.Cache.NotSyncedFor(owner, s.Settings.Reach(p))) > 0
	living.LabelLinked = slices.ContainsFunc(s.Cache.Candidates(owner), func(m *object.Meta) bool {
		return link.LabelledFor(m, owner.UID)
	})
	if s.Cache.Witness(owner) == nil && !living.LabelLinked {
		return living, nil
	}

	witness, err := s.Witness(ctx, owner, fresh)
	living.Witness = witness
	if err != nil || fresh == kube.Cached || witness.Meta == nil {
		return living, err
	}
	// A witness that looks broken may be the only trace of a deletion that the cache has yet to show.
	live, err := s.Live.Get(ctx, owner.Resource, owner.Namespace, owner.Name)
	if err == nil && (live == nil || live.UID != owner.UID || live.Terminating()) {
		return living, ErrBehind
	}
	return living, err
}

// Witness reads an owner's witness.
func (s *Store) Witness(ctx context.Context, owner *object.Meta, fresh kube.Freshness) (link.Witness, error) {
	at := link.WitnessAt(owner, s.Policies())
	if fresh == kube.Cached || at.Namespace == "" {
		return link.Witness{Meta: s.Cache.Witness(owner), At: at}, nil
	}
	m, err := s.Live.Get(ctx, kube.Leases, at.Namespace, at.Name)
	return link.Witness{Meta: m, At: at}, err
}

// WatchNamed calls changed whenever one cluster-scoped object changes or goes, until ctx ends.
func (s *Store) WatchNamed(ctx context.Context, resource *object.Resource, name string, changed func()) {
	versions := &reflector[string]{
		source: kube.SourceOf(s.Live.Clients.Objects(resource, ""), kube.Named(name)),
		trim:   func(obj runtime.Object) (string, bool) { return kube.MetadataOf(obj).GetResourceVersion(), true },
		sink:   newKeyedStore(func(string) string { return name }, nil, func(string, bool) { changed() }),
	}
	versions.run(ctx, s.Cache.newHealth(ctx, resource.String()+"/"+name))
}
