package controllers

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/builtin"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/store"
)

// route connects the controllers to the store, and queues their first requests.
func (c *Controllers) route(ctx context.Context) {
	c.writer.Exemptions.OnAdd(func() { c.bypasses.Add(singleton{}) })
	c.bypasses.Add(singleton{})
	c.strays.AddAfter(strayRequest{nextTurn: true}, strayTurn)
	c.memory.OnChange(func() {
		c.learning.Add(operator.Request{})
		c.configurations.Add(singleton{})
	})
	c.store.Cache.Listen(store.Listener{
		Object: func(before, after *object.Meta) {
			c.operators.Note(before, after)
			c.objectChanged(before, after)
			if after == nil {
				c.neededObject.audit(ctx, before)
			} else {
				c.learner.NoteOwner(after)
				c.configuration.widenFor(after)
			}
		},
		Watched:    c.learner.NoteWatched,
		Owner:      c.recordOrWitnessChanged,
		Unreadable: func(resource *object.Resource, err error) { c.kind.reportUnreadable(ctx, resource, err) },
	})
	c.store.Settings.Lead(c.kind.offer)
}

// objectChanged queues whatever a change to one object bears on. It runs for
// every event of every watch, so it reads nothing but the caches.
func (s *shared) objectChanged(before, after *object.Meta) {
	m := cmp.Or(after, before)
	policies := s.store.Policies()
	if owners := s.owners.get(m.Resource.GroupKind()); owners != nil {
		owners.Add(m.UID)
		if before == nil || after != nil && changesLinks(before, after, policies) {
			s.queueDependentsOf(m)
		}
		owners.makeWayForOperator(s.store.Cache)
	}
	if builtin.MayBeReleased(m, policies) {
		s.builtIns.Add(builtin.KeyOf(m))
	}
	if before != nil {
		s.queueRelatives(before, policies)
	}
	if after == nil {
		return
	}
	hasOwners := s.queueRelatives(after, policies)
	if _, unknownKey := config.UnknownKeyOn(after); hasOwners || link.Marked(after) || unknownKey {
		s.dependents.Add(after.Key())
	}
}

// queueRelatives queues the owners of one version of an object, and what it needs. It reports whether there are owners.
func (s *shared) queueRelatives(m *object.Meta, policies *config.Set) bool {
	s.queueNeeds(m)
	wanted := link.LookupsFor(m, nil, policies)
	owners := s.store.Cache.CachedOwners(wanted, policies)
	// A living owner cares only about whether it needs a witness.
	byLabel := slices.ContainsFunc(wanted.Links, func(l link.Link) bool { return l.Form == link.ByLabel })
	for _, owner := range owners {
		if owner.Terminating() || byLabel {
			s.owners.add(owner.Meta)
		}
	}
	return len(owners) > 0
}

// queueNeeds queues one version of an object if it is or was needed, and whatever it needs itself.
func (s *shared) queueNeeds(m *object.Meta) {
	if m.HasFinalizer(v1alpha1.NeededFinalizer) || len(s.store.Cache.Naming(m.Key())) > 0 {
		s.needed.Add(m.Key())
	}
	cluster := s.protection.Cluster()
	for _, named := range cluster.NamedObjects(m) {
		s.needed.Add(named.Key())
	}
	for _, name := range cluster.NamespacesNeededBy(m) {
		s.namespaces.Add(name)
	}
}

func (s *shared) queueDependentsOf(owner *object.Meta) {
	for _, m := range s.store.Cache.Candidates(owner) {
		s.dependents.Add(m.Key())
	}
}

// changesLinks reports whether a change to an owner bears on its dependents' links. The rule links
// a stored object only once the operator's field manager is known, and a pause rules out references.
func changesLinks(before, after *object.Meta, policies *config.Set) bool {
	p := policies.Kind(after.Resource.GroupKind())
	_, wasPaused := p.PauseMark(before)
	_, paused := p.PauseMark(after)
	return paused != wasPaused || !slices.Equal(link.OperatorManagers(before), link.OperatorManagers(after))
}

// recordOrWitnessChanged queues what a change to an owner's record or witness bears on.
func (s *shared) recordOrWitnessChanged(uid types.UID) {
	// A mass deletion changes many records and witnesses, and one look at them all is enough.
	const gather = time.Second
	if owner, found := s.store.Cache.Owner(uid); found {
		s.owners.add(owner.Meta)
	}
	s.strays.AddAfter(strayRequest{witnesses: true}, gather)
	s.records.AddAfter(singleton{}, gather)
	if cleanup, found := s.store.Cache.RecordSummary(uid); found {
		if key, open := builtin.KeyIn(cleanup, s.store.Policies()); open {
			s.builtIns.Add(key)
		}
	}
}
