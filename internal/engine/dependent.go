package engine

import (
	"context"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/act"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/policy"
)

// Dependent gives a stored object the links that it should have.
func (e *Engine) Dependent(ctx context.Context, uid types.UID) (time.Duration, error) {
	m, found := e.observer.Object(uid)
	if !found {
		return 0, nil
	}
	recalled := e.observer.Recalls(m) // Asked first, so that it holds for the owners that are found next.
	in := link.Input{Object: m, Policies: e.observer.Policies()}
	in.Owners = e.observer.CachedOwners(link.Wanted(m, nil, in.Policies), in.Policies)
	verdict := link.Decide(in)

	unknownOwner := slices.ContainsFunc(verdict.Reports, func(r link.Report) bool { return r.Reason == v1alpha1.ReasonOwnerUnknown })
	if !verdict.Edit.Empty() || unknownOwner {
		var err error
		if in.Policies, err = e.observer.PoliciesFor(ctx, m.Namespace); err != nil {
			return 0, err
		}
		if in.Owners, err = e.observer.LiveOwners(ctx, m, link.Wanted(m, nil, in.Policies), in.Policies); err != nil {
			return 0, err
		}
		verdict = link.Decide(in)
	}
	if verdict.Linked && !recalled {
		return awaitEvent, nil
	}
	e.report(ctx, m, verdict.Reports)
	if verdict.Edit.Empty() {
		return 0, nil
	}

	var b *bypass
	if !verdict.Linked {
		b = takingBack(m, in.Policies)
	} else if wait := e.slowDown(string(uid)); wait > 0 {
		return wait, nil
	}
	if link.NeedsAdmission(m, verdict.Edit) {
		return e.prompt(ctx, m)
	}
	result := e.editLinks(ctx, m, verdict.Edit, b)
	if result.Err == nil && verdict.Linked {
		metrics.Links.WithLabelValues("controller").Inc()
		logr.FromContextOrDiscard(ctx).V(1).Info("Linked", "resource", m.Resource.String(), "namespace", m.Namespace, "name", m.Name)
	}
	return e.outcome(ctx, m, result)
}

// prompt has the webhook make an object's links. It comes back to the object,
// because a webhook that is not reached, or has yet to get its rules, fails open.
func (e *Engine) prompt(ctx context.Context, m *object.Meta) (time.Duration, error) {
	result := e.attempt(ctx, "patch", m, nil, func() error { return e.actor.Prompt(ctx, m) })
	if result.Err == nil {
		return awaitEvent, nil
	}
	return e.outcome(ctx, m, result)
}

func (e *Engine) report(ctx context.Context, m *object.Meta, reports []link.Report) {
	for _, report := range reports {
		about := report.Owner
		if about == nil {
			about = m
		}
		if report.Reason == "" {
			e.Say(ctx, about, act.WouldLink, report.Message)
		} else if e.Say(ctx, about, act.NotLinked, report.Message) {
			metrics.NotLinked.WithLabelValues(string(report.Reason)).Inc()
		}
	}
}

// takingBack is the bypass for taking Sexton's own marks off an object, under
// the policy of the kind that it is linked to, or else of its own.
func takingBack(m *object.Meta, policies *policy.Set) *bypass {
	p := policies.Kind(m.Resource.GroupKind())
	if links := link.Of(m); len(links) > 0 && !m.HasFinalizer(v1alpha1.Finalizer) {
		p = policies.Digested(links[0].Kind)
	}
	if p == nil {
		return nil
	}
	return &bypass{policy: p, about: m}
}
