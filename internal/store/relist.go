package store

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// A relist finds the objects that a table has skipped, and that have come to matter since. It runs
// beside the watch. A table of owners skips nothing, so no relist ever breaks the watch of an owner.

// A scope is what one list covers. An empty field stands for all.
type scope struct{ namespace, name string }

// A relistRequest asks for a scope to be listed again.
type relistRequest struct {
	scope
	// ownerKind is the kind whose owners may lack a dependent until then. It is empty if any may.
	ownerKind schema.GroupKind
}

// concerns reports whether an owner, or any object with a chain of owners, must wait for the request.
func (r relistRequest) concerns(kind schema.GroupKind, namespace string) bool {
	sameKind := r.ownerKind.Empty() || r.ownerKind == kind
	return sameKind && (r.namespace == "" || namespace == "" || r.namespace == namespace)
}

// A listing is a list that has begun, with the requests that it answers.
type listing struct {
	requests sets.Set[relistRequest]
	// watched has the objects of which the watch has told since a relist began. The
	// relist leaves those alone, since it may have read one that has gone. It is nil for a full list.
	watched sets.Set[object.Digest]
}

// scopes says what to list. Many small lists are replaced by fewer large ones.
func (l *listing) scopes() []scope {
	const most = 20
	exact, namespaces := sets.New[scope](), sets.New[scope]()
	for request := range l.requests {
		exact.Insert(request.scope)
		namespaces.Insert(scope{namespace: request.namespace})
	}
	switch {
	case namespaces.Has(scope{}) || len(namespaces) > most:
		return []scope{{}}
	case len(exact) > most:
		return namespaces.UnsortedList()
	}
	return exact.UnsortedList()
}

// requestRelist needs the lock.
func (t *table) requestRelist(request relistRequest) {
	t.requests.Insert(request)
	t.tables.relisting.Insert(t)
	t.relistDue.raise()
}

// relistIfAwaited requests a relist if a skipped object may have awaited a cause. It needs the lock.
func (t *table) relistIfAwaited(cause string, request relistRequest) {
	if t.selective && t.tables.awaited.mayHave(t.kind, cause) {
		t.requestRelist(request)
	}
}

// relistForOwner looks for the dependents that came before their owner was known. It needs the lock.
func (s *Tables) relistForOwner(owner *object.Meta) {
	request := relistRequest{scope{namespace: owner.Namespace}, owner.Resource.GroupKind()}
	byName := ownerName(owner.Namespace, owner.Name)
	for _, t := range s.tables {
		t.relistIfAwaited(ownerUID(owner.UID), request)
		t.relistIfAwaited(byName, request)
	}
}

// relistForNeeds looks for what an object names now, and did not before. It needs the lock.
func (s *Tables) relistForNeeds(before, m *object.Meta) {
	var known []object.Key
	if before != nil {
		known = s.policies.NamedBy(before)
	}
	for _, key := range s.policies.NamedBy(m) {
		t := s.tables[key.Kind]
		if t != nil && t.objects[key.Digest()] == nil && !slices.Contains(known, key) {
			t.relistIfAwaited(neededKey(key), relistRequest{scope{key.Namespace, key.Name}, m.Resource.GroupKind()})
		}
	}
}

// relistForOptIn needs the lock.
func (s *Tables) relistForOptIn(namespace string) {
	for _, t := range s.tables {
		t.relistIfAwaited(optIn(namespace), relistRequest{scope: scope{namespace: namespace}})
	}
}

// relistForSettings lists each resource again in which a kind now looks for other objects. It needs the lock.
func (s *Tables) relistForSettings(previous *config.Set) {
	for _, t := range s.tables {
		if !t.selective {
			continue
		}
		if len(previous.Needing(t.kind)) == 0 && len(s.policies.Needing(t.kind)) > 0 {
			t.requestRelist(relistRequest{}) // Until now, no skipped object was noted as awaiting a need.
		}
		for _, p := range s.policies.Active() {
			rule := ruleFor(t.kind, p)
			if rule != "" && rule != ruleFor(t.kind, previous.Named(p.Name())) {
				t.requestRelist(relistRequest{ownerKind: p.Resource.GroupKind()})
			}
		}
	}
}

// ruleFor sums up the rule by which a policy picks unmarked objects of a kind. It is empty if there is none.
func ruleFor(kind schema.GroupKind, p *config.Policy) string {
	if p == nil || p.Mode == config.Off || !p.RuleCovers(kind) {
		return ""
	}
	return fmt.Sprintln(p.OwnerLabel, p.DependentNames)
}

// awaitsRelist reports whether a request that matches has yet to be answered. It needs the lock.
func (t *table) awaitsRelist(match func(relistRequest) bool) bool {
	if !t.tables.relisting.Has(t) {
		return false
	}
	return slices.ContainsFunc(t.requests.UnsortedList(), match) ||
		t.listing != nil && slices.ContainsFunc(t.listing.requests.UnsortedList(), match)
}

// takeRequests begins a listing, in the place of any that is under way. It needs the lock.
func (t *table) takeRequests() *listing {
	if t.listing != nil {
		t.requests = t.requests.Union(t.listing.requests)
	}
	t.listing = &listing{requests: t.requests}
	t.requests = sets.New[relistRequest]()
	return t.listing
}

// beginRelist returns nil if there is nothing to list, or if another list must end first.
func (t *table) beginRelist() *listing {
	t.tables.mu.Lock()
	defer t.tables.mu.Unlock()
	if t.listing != nil || !t.synced || len(t.requests) == 0 {
		return nil
	}
	l := t.takeRequests()
	l.watched = sets.New[object.Digest]()
	return l
}

// offer takes in an object that a relist has read. It returns false if a full list has taken over.
func (t *table) offer(l *listing, m *object.Meta) (goOn bool) {
	t.update(func() []change {
		goOn = t.listing == l
		key := m.Key().Digest()
		if !goOn || t.objects[key] != nil || l.watched.Has(key) {
			return nil
		}
		return t.insert(m, false)
	})
	return goOn
}

// endListing is called once the listener has heard of all that a list has brought.
func (t *table) endListing(l *listing) {
	s := t.tables
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.listing != l {
		return
	}
	t.listing = nil
	if len(t.requests) > 0 {
		t.relistDue.raise()
		return
	}
	s.relisting.Delete(t)
	s.showVersions()
}

// Relisting reports whether the cache may still lack some owners of a namespace's built-in objects.
func (s *Tables) Relisting(namespace string) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	concerns := func(r relistRequest) bool { return r.concerns(schema.GroupKind{}, namespace) }
	for t := range s.relisting {
		if t.awaitsRelist(concerns) && !t.keepsFailing() {
			return true
		}
	}
	return false
}
