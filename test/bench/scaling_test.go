package main

import (
	"fmt"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/protect"
	"sexton.dev/sexton/internal/record"
	"sexton.dev/sexton/test/fixture"
)

// BenchmarkScaling times the decisions whose input a tenant chooses, at sizes that grow tenfold.
// It needs no control plane: go test -run=NONE -bench=Scaling -benchmem ./test/bench.
func BenchmarkScaling(b *testing.B) {
	for _, c := range []struct {
		name    string
		sizes   []int
		prepare func(size int) (work func())
	}{
		{"PlanWithFinalizers", []int{6, 60, 600, 6000}, planWithFinalizers},
		{"AdmitFinalizers", []int{60, 600, 6000}, admitFinalizers},
		{"PlanWithDependents", []int{100, 1000, 10_000}, planWithDependents},
		{"AdmitReferences", []int{60, 600, 6000}, admitReferences},
		{"HoldForOwners", []int{100, 1000, 10_000}, holdForOwners},
		{"ChangeInChainOfNames", []int{100, 1000, 10_000}, changeInChainOfNames},
		{"ExpireRecords", []int{500, 5000, 50_000}, expireRecords},
	} {
		for _, size := range c.sizes {
			b.Run(fmt.Sprintf("%s/%d", c.name, size), func(b *testing.B) {
				work := c.prepare(size)
				for b.Loop() {
					work()
				}
			})
		}
	}
}

var (
	scalingPolicies = fixture.Policies("operator=depot/manager")
	scalingPolicy   = scalingPolicies.Kind(fixture.Memcached.GroupKind())
)

func numbered[T any](count int, item func(i int) T) []T {
	items := make([]T, count)
	for i := range items {
		items[i] = item(i)
	}
	return items
}

func ownerWith(finalizers, number int) *object.Meta {
	names := numbered(finalizers, func(i int) string { return fmt.Sprint("example.com/step-", i) })
	return fixture.Object(fixture.Memcached, fmt.Sprint("shop/cache-", number), fixture.Finalizers(names...))
}

// planAgain plans a deletion that has been planned before.
func planAgain(owner *object.Meta, dependents []deletion.Dependent) func() {
	s := &deletion.Snapshot{
		Owner:      link.Owner{Meta: fixture.With(owner, fixture.Deleted(fixture.Now))},
		Policy:     scalingPolicy,
		Mode:       config.Enforce,
		Seen:       v1alpha1.PropagationCascade,
		Dependents: dependents,
	}
	s.Previous = deletion.Decide(s, fixture.Now).Status
	return func() { deletion.Decide(s, fixture.Now.Add(time.Second)) }
}

func planWithFinalizers(size int) func() { return planAgain(ownerWith(size, 0), nil) }

func planWithDependents(size int) func() {
	owner := ownerWith(0, 0)
	return planAgain(owner, numbered(size, func(i int) deletion.Dependent {
		return deletion.Dependent{
			Meta:      fixture.Object(fixture.ConfigMap, fmt.Sprint("shop/", i), fixture.References(owner.AsOwner())),
			Ownership: link.Ownership{Evidence: v1alpha1.EvidenceReference, Referenced: true, Followed: true},
			Mode:      config.Enforce,
		}
	}))
}

// admitFinalizers has an account double an owner's finalizers.
func admitFinalizers(size int) func() {
	write := link.OwnerWrite{
		Owner:  ownerWith(size, 0),
		Old:    ownerWith(size/2, 0),
		Writer: link.Writer{Username: "system:serviceaccount:shop:app"},
		Policy: scalingPolicy,
		Mode:   config.Enforce,
	}
	return func() { write.Decide() }
}

// admitReferences updates an object, and leaves its references as they are.
func admitReferences(size int) func() {
	references := numbered(size, func(i int) metav1.OwnerReference { return fixture.Controller(ownerWith(0, i)) })
	old := fixture.Object(fixture.ConfigMap, "shop/settings", fixture.References(references...))
	m := fixture.With(old, fixture.References(slices.Clone(references)...), fixture.Label("version", "2"))
	return func() { link.Decide(link.Input{Object: m, Policies: scalingPolicies, Write: &link.Write{Old: old}}) }
}

// declaredOperators knows no operator but those that the settings declare.
type declaredOperators struct{}

func (declaredOperators) All() []*operator.Known                { return nil }
func (declaredOperators) WithPart(object.Key) []*operator.Known { return nil }
func (declaredOperators) HasSynced() bool                       { return true }

func (declaredOperators) AccountsOf(_ *object.Meta, p *config.Policy) []config.Account {
	return p.Operators
}

func clusterOf(owners []*object.Meta) protect.Cluster {
	return protect.Cluster{
		Policies:  scalingPolicies,
		Objects:   protect.NewListed(scalingPolicies, owners...),
		Operators: declaredOperators{},
		Now:       fixture.Now,
	}
}

// holdForOwners decides about the operator's deleted namespace, while owners elsewhere wait for that operator.
func holdForOwners(size int) func() {
	c := clusterOf(numbered(size, func(i int) *object.Meta {
		return fixture.With(ownerWith(1, i), fixture.Deleted(fixture.Now))
	}))
	namespace := c.Policies.Namespace("depot")
	namespace.Deleted = fixture.Now
	return func() { c.NextHold(namespace, protect.Remains{}) }
}

// changeInChainOfNames does what a watch event calls for, if each owner names the next and the middle one changes.
func changeInChainOfNames(size int) func() {
	owners := numbered(size, func(i int) *object.Meta {
		owner := ownerWith(1, i)
		owner.Mentions = []object.Mention{{Kind: fixture.Memcached.Kind, Name: fmt.Sprint("cache-", i+1)}}
		return owner
	})
	c := clusterOf(owners)
	return func() {
		c.Widens(owners[size/2], protect.Scope{})
		c.NamedObjects(owners[size/2])
	}
}

// expireRecords has a tenth too many, in a hundred namespaces.
func expireRecords(size int) func() {
	records := numbered(size, func(i int) *v1alpha1.Cleanup {
		cleanup := &v1alpha1.Cleanup{}
		cleanup.Spec.Owner.Namespace = fmt.Sprint("shop-", i%100)
		cleanup.Status.FinishedAt = &metav1.Time{Time: fixture.Now.Add(-time.Duration(i*7919%size) * time.Second)}
		return cleanup
	})
	return func() { record.Expired(records, 24*time.Hour, size*9/10, fixture.Now) }
}
