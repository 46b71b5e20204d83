package e2e

import (
	"fmt"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"sexton.dev/sexton/test/harness"
)

// ensure creates the object as the operator, and returns nil if there is one of that name.
func (s memcachedShop) ensure(t *testing.T, object *harness.Object) *harness.Object {
	t.Helper()
	object = object.DeepCopy()
	if err := s.operator.API.Create(t.Context(), object); apierrors.IsAlreadyExists(err) {
		return nil
	} else if err != nil {
		t.Fatal(err)
	}
	return object
}

func TestChildrenThatTheOperatorCreatesAgainCauseNoLoopAndAreSwept(t *testing.T) {
	withBothLinks(t, harness.Shared, func(t *testing.T, s memcachedShop) {
		cache := s.owner("cache")
		// This one keeps Sexton collecting for as long as the test wants.
		slow := s.child("slow", harness.OwnedBy(cache), harness.Finalizer("backup.example.com/upload"))
		children := []*harness.Object{
			harness.ConfigMap(s.namespace, "cache-ruled"),
			harness.ConfigMap(s.namespace, "referenced", harness.OwnedBy(cache)),
		}
		var created []*harness.Object
		reconcile := func() int {
			for _, child := range children {
				if object := s.ensure(t, child); object != nil {
					created = append(created, object)
				}
			}
			return len(created)
		}
		reconcile()
		s.CatchUp() // Sexton waits only for the dependents that it has seen.

		s.Delete(cache)

		s.Eventually("the operator has created each child again", func() bool { return reconcile() >= 2*len(children) })
		s.Consistently(harness.Quiet, "Sexton leaves the new children to the sweep", func() bool {
			return reconcile() == 2*len(children)
		})
		s.RemoveFinalizer(slow, "backup.example.com/upload")
		s.AwaitGone(append(created, cache)...)
	}, harness.Set("collect-timeout", "1h"))
}

func TestOwnerGoesPromptlyWhileItsOperatorKeepsCreatingChildren(t *testing.T) {
	s := openShop(harness.Shared(t), harness.Set("collect-timeout", "1h"))
	cache := s.owner("cache")
	created := []*harness.Object{s.child("first", harness.OwnedBy(cache))}

	s.Delete(cache)

	for deadline := time.Now().Add(harness.Patience); s.Find(cache) != nil; {
		if time.Now().After(deadline) {
			t.Fatalf("the owner is still there after %d children", len(created))
		}
		for _, name := range []string{"first", "second", "third"} {
			if object := s.ensure(t, harness.ConfigMap(s.namespace, name, harness.OwnedBy(cache))); object != nil {
				created = append(created, object)
			}
		}
	}
	s.AwaitGone(created...)
}

func TestNoChildOfANewOwnerIsDeletedWithItsNamesake(t *testing.T) {
	t.Parallel()
	for _, held := range []string{"true", "false"} {
		t.Run("inject-finalizer "+held, func(t *testing.T) {
			withBothLinks(t, harness.Shared, deleteAndCreateAgainManyTimes, harness.Set("inject-finalizer", held))
		})
	}
}

func deleteAndCreateAgainManyTimes(t *testing.T, s memcachedShop) {
	elsewhere := s.Namespace("elsewhere")
	var cache *harness.Object
	var children []*harness.Object
	for round := range 12 {
		if cache != nil {
			s.Delete(cache)
		}
		s.Eventually("the name is free", func() bool {
			cache = s.ensure(t, s.memcached.New(s.namespace, "cache"))
			return cache != nil
		})
		children = nil
		for _, child := range []*harness.Object{
			harness.ConfigMap(s.namespace, fmt.Sprint("cache-round-", round)),
			harness.ConfigMap(s.namespace, "cache-always"),
			harness.ConfigMap(s.namespace, "referenced", harness.OwnedBy(cache)),
			harness.ConfigMap(elsewhere, "cache-abroad", harness.SDKOwner(cache)),
		} {
			if object := s.ensure(t, child); object != nil {
				children = append(children, object)
			}
		}
		// Lifetimes differ, so that the clean-up of the last owner meets this one at different steps.
		s.Throughout(time.Duration(round%4)*40*time.Millisecond, "the new owner's children are there", func() bool {
			for _, child := range children {
				if s.Find(child) == nil {
					return false
				}
			}
			return true
		})
	}
	s.Survive(children...)
	s.Delete(cache)
	s.AwaitGone(append(children, cache)...)
}
