package controllers

import (
	"context"
	"fmt"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/policy"
)

// settingsChanged reports on the settings, and queues the work that a change calls for. previous is nil at the start.
func (c *Controllers) settingsChanged(ctx context.Context, previous, current *policy.Set, namespaces []string) {
	if previous == nil {
		c.queueStrayLinks(current.Sweepable())
		namespaces = current.BadNamespaces()
	}
	if previous != current {
		metrics.BadNamespaces.WithLabelValues().Set(float64(len(current.BadNamespaces())))
	}
	for _, name := range namespaces {
		if namespace := current.Namespace(name); namespace.Problem != "" {
			c.engine.Say(ctx, plan.Tell(&object.Meta{Resource: cluster.Namespaces, Name: name, UID: namespace.UID}, plan.BadSettings, namespace.Problem))
		}
	}
	if previous != nil && slices.Equal(previous.All(), current.All()) {
		return
	}
	c.registration.Add(struct{}{})
	if previous == nil || previous.Fingerprint() != current.Fingerprint() {
		c.revisitNeeds(current)
	}
	for _, p := range current.All() {
		var before *policy.Policy
		if previous != nil {
			before = previous.Named(p.Name())
		}
		if before != nil && before.Fingerprint() == p.Fingerprint() && slices.Equal(before.Problems(), p.Problems()) && slices.Equal(before.Warnings, p.Warnings) {
			continue
		}
		c.reportSettings(ctx, p)
		c.queueStray(stray{finalizersOf: p.Name()})
		if before != nil && before.Mode >= policy.Misconfigured && !p.Gone {
			c.queueStrayLinks(abandoned(before, p, current))
		}
	}
}

// abandoned lists the resources in which a kind may have links that it no longer answers for.
func abandoned(before, after *policy.Policy, policies *policy.Set) []*object.Resource {
	resources := before.Dependents()
	if before.Mode == policy.Misconfigured {
		resources = policies.Sweepable() // Its bad settings may have hidden some.
	}
	return slices.DeleteFunc(resources, func(r *object.Resource) bool {
		return after.Mode >= policy.Misconfigured && after.FollowsReferences(r.GroupKind())
	})
}

func (c *Controllers) reportSettings(ctx context.Context, p *policy.Policy) {
	name := prometheus.Labels{"kind": p.Name()}
	metrics.KindInfo.DeletePartialMatch(name)
	metrics.SettingsErrors.Delete(name)
	if p.Gone {
		return
	}
	if p.Mode > policy.Off {
		metrics.KindInfo.WithLabelValues(p.Name(), string(p.Mode.Shown())).Set(1)
		// A rate misses the increment that creates a series.
		for _, state := range []v1alpha1.OperatorState{v1alpha1.OperatorRunning, v1alpha1.OperatorUnknown, v1alpha1.OperatorDown, v1alpha1.OperatorGone} {
			metrics.Released.WithLabelValues(p.Name(), string(state))
		}
		metrics.Deleted.With(name)
		metrics.WebhookMissed.With(name)
	}
	if p.Mode > policy.Off || len(p.Errors) > 0 {
		metrics.SettingsErrors.With(name).Set(float64(len(p.Errors)))
	}
	for _, problem := range p.Problems() {
		c.engine.Say(ctx, plan.Tell(definitionOf(p), plan.BadSettings, problem))
	}
	if p.Mode > policy.Off || len(p.OwnedBy) > 0 {
		for _, warning := range operator.Warnings(ctx, c.clients, p) {
			c.engine.Say(ctx, plan.Tell(definitionOf(p), plan.SettingsWarning, warning))
		}
	}
}

// unreadable reports a resource that cannot be watched, on the CRD of each kind that needs it.
func (c *Controllers) unreadable(ctx context.Context) func(*object.Resource, error) {
	return func(resource *object.Resource, err error) {
		blocker := c.blockers.Diagnose(ctx, err, "list", &object.Meta{Resource: resource}).Blocker
		if blocker == nil {
			return
		}
		message := fmt.Sprintf("Sexton cannot watch %s (%s): %s. To fix it: %s", resource, blocker.Reason, blocker.Message, blocker.Fix)
		for _, p := range c.settings.Policies().Active() {
			if p.Name() == resource.String() || p.Covers(resource.GroupKind()) || slices.Contains(c.settings.Policies().Needing(resource.GroupKind()), p) {
				c.engine.Say(ctx, plan.Tell(definitionOf(p), plan.CannotWatch, message))
			}
		}
	}
}

func definitionOf(p *policy.Policy) *object.Meta {
	return &object.Meta{Resource: cluster.Definitions, Name: p.Name(), UID: p.UID}
}
