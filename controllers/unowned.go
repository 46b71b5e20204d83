package controllers

import (
	"context"
	"slices"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

// An unowned is a terminating object of a built-in kind, with a finalizer that operator-finalizers names.
type unowned struct {
	resource        object.Resource
	namespace, name string
	uid             types.UID
}

const (
	unownedWorkers = 4
	searchInterval = 2 * time.Second
	// A namespace that has hung for searchEagerly is read only once in searchesSkipped searches.
	searchEagerly   = 5 * time.Minute
	searchesSkipped = 15
)

// followUnowned looks for such objects until ctx ends. Once queued, each comes back by itself until it has gone.
func (c *Controllers) followUnowned(ctx, working context.Context) {
	since := c.clock.Now()
	workers := startPool(working, c.clock, "unowned", unownedWorkers, func(ctx context.Context, u unowned) (time.Duration, error) {
		c.kinds.steps.Add(1)
		defer c.kinds.steps.Add(-1)
		if c.draining.Load() {
			return 0, nil
		}
		return c.engine.Unowned(ctx, &object.Meta{Resource: &u.resource, Namespace: u.namespace, Name: u.name, UID: u.uid}, since)
	})
	defer workers.stop()

	var queued sets.Set[unowned]
	searches := 0
	c.every(ctx, searchInterval, func(ctx context.Context) {
		// Planning without the records would start their clocks again.
		if c.settings.Ready() != nil || !c.cache.TracesListed() {
			return
		}
		afresh := searches%searchesSkipped == 0
		if afresh {
			queued = nil
		}
		found := c.recordedUnowned().Union(c.claimedUnowned(ctx, afresh))
		for u := range found.Difference(queued) {
			workers.Add(u)
		}
		queued = found
		searches++
	})
}

// claimedUnowned searches the watched resources, and the terminating namespaces: all of them, or the recent ones.
func (c *Controllers) claimedUnowned(ctx context.Context, all bool) sets.Set[unowned] {
	policies, found := c.settings.Policies(), sets.New[unowned]()
	if !policies.HasClaimants() {
		return found
	}
	terminating := c.cache.Objects((*object.Meta).Terminating)
	for _, name := range policies.Terminating() {
		if all || c.clock.Since(policies.Namespace(name).Deleted) < searchEagerly {
			remains, err := c.reader.Remains(ctx, name)
			if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) && ctx.Err() == nil {
				logr.FromContextOrDiscard(ctx).Error(err, "Cannot search a terminating namespace", "namespace", name)
			}
			terminating = append(terminating, remains...)
		}
	}
	for _, m := range terminating {
		if policies.IsUnowned(m) && m.Namespace != "" && policies.Namespace(m.Namespace).Mode > policy.Off && slices.ContainsFunc(m.Finalizers, policies.Claimed) {
			found.Insert(unowned{*m.Resource, m.Namespace, m.Name, m.UID})
		}
	}
	return found
}

// recordedUnowned lists those whose record is open, which may have gone since.
func (c *Controllers) recordedUnowned() sets.Set[unowned] {
	policies, found := c.settings.Policies(), sets.New[unowned]()
	for _, record := range c.cache.Headings() {
		if record.Spec.CRD != "" || record.Status.Phase == v1alpha1.PhaseFinished {
			continue
		}
		owner := record.Spec.Owner
		kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()
		for _, listed := range policies.Catalog() {
			if listed.Resource.GroupKind() == kind && policies.Kind(kind) == nil {
				found.Insert(unowned{*listed.Resource, owner.Namespace, owner.Name, owner.UID})
			}
		}
	}
	return found
}
