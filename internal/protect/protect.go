// Package protect holds one rule: while a clean-up is pending, what it needs cannot be deleted.
//
// This file says when a clean-up is pending, and what it needs. The rule is then applied in three ways:
// to the emptying of a deleted namespace (stages.go, namespace.go), to any other delete (guard.go, crd.go),
// and by a finalizer on what may be deleted a moment too early (needed.go). Only read_*.go and write_*.go do I/O.
package protect

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
)

// Cluster is what is known without an API call. Every replica knows the same.
type Cluster struct {
	Policies  *config.Set
	Objects   Objects
	Operators Operators
	Now       time.Time
}

// Objects has the owners, and the custom resources that they name.
type Objects interface {
	At(object.Key) *object.Meta
	OfKind(kind schema.GroupKind, visit func(*object.Meta) bool)
	FinalizedIn(namespace string) []*object.Meta
	NotingAccountIn(namespace string) []*object.Meta
	Naming(object.Key) []*object.Meta
	NamingFromOutside(namespace string) []*object.Meta
	NotSynced([]*object.Resource) []string
	HasSynced(schema.GroupKind) bool
	Forbidden(schema.GroupKind) bool
	NamedKindsSynced() bool
}

// Operators has the operators that Sexton knows.
type Operators interface {
	AccountsOf(owner *object.Meta, p *config.Policy) []config.Account
	All() []*operator.Known
	WithPart(object.Key) []*operator.Known
	HasSynced() bool
}

// leastPatience is how long a clean-up counts as pending, unless release-after is longer.
const leastPatience = time.Hour

// A Cleanup is what an operator has to do for one owner, now or once the owner is deleted.
type Cleanup struct {
	Owner *object.Meta
	// Policy is the kind's own, which no namespace has changed.
	Policy *config.Policy
	// Enforced is false if Sexton only audits. A mistyped setting leaves it true.
	Enforced bool
	// Deleted is when the owner or its namespace was deleted. It is zero for a live owner.
	Deleted time.Time
}

// cleanupOf returns false unless an object is an owner that has an operator's finalizer.
func (c Cluster) cleanupOf(m *object.Meta) (Cleanup, bool) {
	p := c.Policies.Kind(m.Resource.GroupKind())
	if p == nil || p.Gone || !HasOperatorFinalizer(m) {
		return Cleanup{}, false
	}
	mode := c.Policies.Mode(p, m.Namespace)
	cleanup := Cleanup{Owner: m, Policy: p, Enforced: mode >= config.Misconfigured, Deleted: m.Deleted}
	if deleted := c.Policies.Namespace(m.Namespace).Deleted; deleted.After(cleanup.Deleted) {
		cleanup.Deleted = deleted
	}
	return cleanup, mode > config.Off
}

func (c Cluster) cleanupsOf(objects []*object.Meta) []Cleanup {
	var cleanups []Cleanup
	for _, m := range objects {
		if cleanup, found := c.cleanupOf(m); found {
			cleanups = append(cleanups, cleanup)
		}
	}
	return cleanups
}

func (c Cluster) objectsOf(p *config.Policy) []*object.Meta {
	var owners []*object.Meta
	c.Objects.OfKind(p.Resource.GroupKind(), func(owner *object.Meta) bool {
		owners = append(owners, owner)
		return true
	})
	return owners
}

func (c Cluster) cleanupsOfKind(p *config.Policy) []Cleanup { return c.cleanupsOf(c.objectsOf(p)) }

// HasOperatorFinalizer reports whether an object has a finalizer that is neither Kubernetes' nor Sexton's.
func HasOperatorFinalizer(m *object.Meta) bool {
	return slices.ContainsFunc(m.Finalizers, func(name string) bool {
		return config.OperatorFinalizer(name) && !config.KubernetesFinalizer(name)
	})
}

// Live reports whether neither the owner nor its namespace is being deleted.
func (c Cleanup) Live() bool { return c.Deleted.IsZero() }

// patience is how long the clean-up counts as pending.
func (c Cleanup) patience() time.Duration {
	if c.Policy.ReleaseAfter == config.Never {
		return leastPatience
	}
	return max(leastPatience, time.Duration(c.Policy.ReleaseAfter))
}

// until is when a clean-up that has begun stops counting.
func (c Cleanup) until() time.Time { return c.Deleted.Add(c.patience()) }

func (c Cleanup) pending(now time.Time) bool { return !c.Live() && now.Before(c.until()) }

func (c Cluster) operatorsOf(cleanup Cleanup) []config.Account {
	return c.Operators.AccountsOf(cleanup.Owner, cleanup.Policy)
}

// identified reports whether Sexton knows an account for each of the finalizers that a clean-up waits for.
func (c Cluster) identified(cleanup Cleanup) bool {
	return !slices.ContainsFunc(config.OperatorFinalizers(cleanup.Owner), func(finalizer string) bool {
		alone := *cleanup.Owner
		alone.Finalizers = []string{finalizer}
		return HasOperatorFinalizer(&alone) && len(c.Operators.AccountsOf(&alone, cleanup.Policy)) == 0
	})
}

// isOperator reports whether a user is the one who does a clean-up.
func (c Cluster) isOperator(username string, cleanup Cleanup) bool {
	account, isAccount := config.AccountOf(username)
	return isAccount && slices.Contains(c.operatorsOf(cleanup), account)
}

// A Need is one clean-up's need of an object.
type Need struct {
	Cleanup
	// Part is what the operator has from the object. It is nil if the owner names the object instead.
	Part *Part
}

// needsOf lists the clean-ups that need an object, pending or not. An operator knows best
// what it can do without, so the clean-ups of the user who asks are left out.
func (c Cluster) needsOf(target Target, username string) []Need {
	needs := slices.Concat(c.needsAsPart(target), c.needsByName(target.Key()))
	if len(needs) == 0 {
		return nil
	}
	// Objects that need each other go together.
	neededInTurn := sets.New(target.Key())
	var ownOperators []config.Account
	if cached := c.Objects.At(target.Key()); cached != nil && HasOperatorFinalizer(cached) {
		neededInTurn.Insert(c.namedBy(cached)...)
		if own, isOwner := c.cleanupOf(cached); isOwner {
			ownOperators = c.operatorsOf(own)
		}
	}
	return slices.DeleteFunc(needs, func(n Need) bool {
		// An owner looks like a part of its own operator if its pods run under the operator's account.
		isOperand := n.Part != nil && slices.Contains(ownOperators, n.Part.Account)
		return neededInTurn.Has(n.Owner.Key()) || isOperand || c.isOperator(username, n.Cleanup)
	})
}

// needsAsPart lists the clean-ups whose operator runs on an object.
func (c Cluster) needsAsPart(target Target) []Need {
	if !slices.ContainsFunc(target.Parts, c.mayBeOfOperator) {
		return nil
	}
	var needs []Need
	for _, p := range c.Policies.Active() {
		for _, cleanup := range c.cleanupsOfKind(p) {
			accounts := c.operatorsOf(cleanup)
			for i, part := range target.Parts {
				if c.serves(part, accounts, cleanup) {
					needs = append(needs, Need{Cleanup: cleanup, Part: &target.Parts[i]})
				}
			}
		}
	}
	return needs
}

// mayBeOfOperator spares the pods and the bindings of a deleted namespace a search through all owners.
func (c Cluster) mayBeOfOperator(part Part) bool {
	var accounts []config.Account
	for _, known := range c.Operators.All() {
		accounts = append(accounts, known.Account)
	}
	for _, p := range c.Policies.Active() {
		accounts = append(accounts, p.Operators...)
	}
	notesPart := func(owner *object.Meta) bool { return slices.ContainsFunc(link.NotedAccounts(owner), part.isOf) }
	return slices.ContainsFunc(accounts, part.isOf) ||
		slices.ContainsFunc(c.Objects.NotingAccountIn(part.Account.Namespace), notesPart)
}

// needsByName lists the clean-ups whose owner names an object, itself or through other custom resources.
func (c Cluster) needsByName(key object.Key) []Need {
	var needs []Need
	for _, cleanup := range c.cleanupsOf(c.withAllNaming(c.Objects.Naming(key))) {
		if cleanup.Owner.Key() != key && c.reaches(cleanup, key.Namespace) {
			needs = append(needs, Need{Cleanup: cleanup})
		}
	}
	return needs
}

// withAllNaming adds to some objects those that name them, and so on.
func (c Cluster) withAllNaming(objects []*object.Meta) []*object.Meta {
	all := slices.Clone(objects)
	seen := sets.New(objects...)
	for i := 0; i < len(all); i++ {
		for _, m := range c.Objects.Naming(all[i].Key()) {
			if !seen.Has(m) {
				seen.Insert(m)
				all = append(all, m)
			}
		}
	}
	return all
}

// maxNamed bounds what one object needs by name. Along a chain of owners that name one another, each would
// otherwise need all the others.
const maxNamed = 1000

// namedBy lists what an object names, and what those name in turn, the nearest first.
func (c Cluster) namedBy(m *object.Meta) []object.Key {
	all := c.Policies.NamedBy(m)
	seen := sets.New(all...)
	for i := 0; i < len(all) && len(all) < maxNamed; i++ {
		named := c.Objects.At(all[i])
		if named == nil {
			continue
		}
		for _, key := range c.Policies.NamedBy(named) {
			if !seen.Has(key) {
				seen.Insert(key)
				all = append(all, key)
			}
		}
	}
	return all[:min(len(all), maxNamed)]
}

// reaches reports whether an owner's names count in a namespace. Anybody can write any name into
// a spec, so a tenant's owner holds nothing in a namespace that has not opted in, except its operator's.
func (c Cluster) reaches(cleanup Cleanup, namespace string) bool {
	if cleanup.Owner.Namespace == "" || c.Policies.Namespace(namespace).Mode > config.Off {
		return true
	}
	return slices.ContainsFunc(c.operatorsOf(cleanup), func(a config.Account) bool { return a.Namespace == namespace })
}

// filter returns the items that match.
func filter[T any](items []T, match func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !match(item) })
}

func byOwner(a, b Need) int { return cmp.Compare(a.Owner.String(), b.Owner.String()) }

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func latest(a, b time.Time) time.Time { return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare) }

func earliest(a, b time.Time) time.Time { return slices.MinFunc([]time.Time{a, b}, time.Time.Compare) }
