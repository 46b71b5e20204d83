package protect

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
)

// A Scope is what the rule may concern, so that no other delete has to reach Sexton. It covers
// live owners too, because a tool may delete an owner and what it needs within a millisecond.
type Scope struct {
	// Accounts are the operators. A match condition can tell their workloads and bindings by their content.
	Accounts sets.Set[config.Account]
	// Objects are the other parts of operators, and what owners name and sexton.dev/needed does not keep.
	Objects sets.Set[object.Key]
	// Marked are the kinds of the objects that get sexton.dev/needed.
	Marked sets.Set[schema.GroupKind]
}

func newScope() Scope {
	return Scope{
		Accounts: sets.New[config.Account](),
		Objects:  sets.New[object.Key](),
		Marked:   sets.New[schema.GroupKind](),
	}
}

// Scope is that of the whole cluster.
func (c Cluster) Scope() Scope {
	s := newScope()
	for _, known := range c.Operators.All() {
		s.Accounts.Insert(known.Account)
		s.Objects.Insert(filter(known.Parts, func(key object.Key) bool { return key.Kind.Group != "apps" })...)
	}
	for _, p := range c.Policies.Active() {
		if p.Gone {
			continue
		}
		s.Accounts.Insert(p.Operators...)
		for _, cleanup := range c.cleanupsOfKind(p) {
			c.addToScope(s, cleanup)
		}
	}
	return s
}

// Widens reports whether a new version of an object may call for more than a scope has. It is asked at
// every change, so it does not look into an object that many clean-ups name.
func (c Cluster) Widens(m *object.Meta, s Scope) bool {
	const many = 32
	cleanups := c.cleanupsOf(c.withAllNaming([]*object.Meta{m}))
	switch {
	case len(cleanups) == 0:
		return false
	case len(cleanups) > many:
		return true
	}
	wanted := newScope()
	for _, cleanup := range cleanups {
		c.addToScope(wanted, cleanup)
	}
	covered := s.Accounts.IsSuperset(wanted.Accounts) &&
		s.Objects.IsSuperset(wanted.Objects) &&
		s.Marked.IsSuperset(wanted.Marked)
	return !covered
}

func (c Cluster) addToScope(s Scope, cleanup Cleanup) {
	s.Accounts.Insert(c.operatorsOf(cleanup)...)
	if !cleanup.Enforced {
		return
	}
	// What gets the finalizer only once the clean-up is pending would otherwise leave the scope before it has it.
	live := Cleanup{Owner: cleanup.Owner, Policy: cleanup.Policy}
	for _, key := range c.namedBy(cleanup.Owner) {
		m := c.Objects.At(key)
		switch {
		case !c.reaches(cleanup, key.Namespace):
		case m == nil && key.Kind != accountKind:
			// It does not exist. Its name may also be a password that was taken for a Secret's name.
		case m != nil && c.marksFor(m, live, config.Misconfigured):
			s.Marked.Insert(key.Kind)
		default:
			s.Objects.Insert(key)
		}
	}
}

// Namespaces lists those that hold something of the scope.
func (s Scope) Namespaces() sets.Set[string] {
	names := sets.New[string]()
	for account := range s.Accounts {
		names.Insert(account.Namespace)
	}
	for key := range s.Objects {
		names.Insert(key.Namespace)
	}
	return names.Delete("")
}
