package protect

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
)

// Listed is the Objects of a program that lists them once, and watches nothing.
type Listed struct {
	policies *config.Set
	all      []*object.Meta
	byKey    map[object.Key]*object.Meta
	naming   map[object.Key][]*object.Meta
}

// NewListed indexes some objects.
func NewListed(policies *config.Set, objects ...*object.Meta) *Listed {
	l := &Listed{policies: policies, byKey: map[object.Key]*object.Meta{}, naming: map[object.Key][]*object.Meta{}}
	for _, m := range objects {
		l.Add(m)
	}
	return l
}

// Add takes in an object, and returns what that names.
func (l *Listed) Add(m *object.Meta) []object.Key {
	l.all = append(l.all, m)
	l.byKey[m.Key()] = m
	named := l.policies.NamedBy(m)
	for _, key := range named {
		l.naming[key] = append(l.naming[key], m)
	}
	return named
}

// At returns nil for an object that was not listed.
func (l *Listed) At(key object.Key) *object.Meta { return l.byKey[key] }

// OfKind visits a kind's objects, until visit returns false.
func (l *Listed) OfKind(kind schema.GroupKind, visit func(*object.Meta) bool) {
	for _, m := range l.all {
		if m.Resource.GroupKind() == kind && !visit(m) {
			return
		}
	}
}

// FinalizedIn returns a namespace's objects that have an operator's finalizer.
func (l *Listed) FinalizedIn(namespace string) []*object.Meta {
	return filter(l.all, func(m *object.Meta) bool { return m.Namespace == namespace && HasOperatorFinalizer(m) })
}

// NotingAccountIn returns the owners to which an account of a namespace has added a finalizer.
func (l *Listed) NotingAccountIn(namespace string) []*object.Meta {
	isHere := func(account config.Account) bool { return account.Namespace == namespace }
	return filter(l.all, func(m *object.Meta) bool { return slices.ContainsFunc(link.NotedAccounts(m), isHere) })
}

// Naming returns the objects that name an object.
func (l *Listed) Naming(key object.Key) []*object.Meta { return l.naming[key] }

// NamingFromOutside returns the objects that name something in a namespace, and are not in it.
func (l *Listed) NamingFromOutside(namespace string) []*object.Meta {
	var found []*object.Meta
	for key, naming := range l.naming {
		if key.Namespace == namespace {
			found = append(found, filter(naming, func(m *object.Meta) bool { return m.Namespace != namespace })...)
		}
	}
	return found
}

// NotSynced lists nothing.
func (l *Listed) NotSynced([]*object.Resource) []string { return nil }

// HasSynced is always true.
func (l *Listed) HasSynced(schema.GroupKind) bool { return true }

// Forbidden is always false.
func (l *Listed) Forbidden(schema.GroupKind) bool { return false }

// NamedKindsSynced is always true.
func (l *Listed) NamedKindsSynced() bool { return true }
