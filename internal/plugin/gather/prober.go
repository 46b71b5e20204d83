package gather

import (
	"context"
	"fmt"
	"slices"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/explain"
)

// A prober finds by dry runs what would refuse the next write to an object.
// One object answers for all that are like it, since a dead webhook may take seconds for each.
type prober struct {
	session *Session
	known   map[string][]*explain.Refusal
	// untried is true if the user lacked the right to a dry run.
	untried bool
}

func (s *Session) newProber() *prober {
	return &prober{session: s, known: map[string][]*explain.Refusal{}}
}

func (p *prober) refusals(ctx context.Context, m *object.Meta) []*explain.Refusal {
	likeness := fmt.Sprint(m.Resource, m.Namespace, m.Terminating(), m.Finalizers)
	refusals, known := p.known[likeness]
	if known {
		return refusals
	}
	s := p.session
	var errs []error
	switch {
	case m.Namespace != "" && s.hidden.Namespaces == nil && s.policies.Namespace(m.Namespace).Gone:
		return []*explain.Refusal{{Blocker: *bypass.NamespaceGone(m.Namespace)}}
	case !m.Terminating():
		errs = append(errs, s.tryDelete(ctx, m))
	case len(m.Finalizers) > 0 && config.Collectable(m.Resource.GroupKind()):
		errs = append(errs, s.tryRelease(ctx, m, append(config.OperatorFinalizers(m), m.Finalizers...)[0]))
	}
	if custom := s.policies.Kind(m.Resource.GroupKind()); custom != nil {
		errs = append(errs, s.tryVersions(ctx, m, custom))
	}
	for _, err := range errs {
		r := s.refusal(ctx, err, m)
		if r == nil && err != nil && !kube.IsAbsent(err, m.Name) {
			p.untried = true
			s.miss("what a dry run would show of webhooks", err)
		} else if r != nil && !slices.ContainsFunc(refusals, func(other *explain.Refusal) bool { return other.Reason == r.Reason }) {
			refusals = append(refusals, r)
		}
	}
	p.known[likeness] = refusals
	return refusals
}

// refusal returns what stands behind an error, unless that is the user's own lack of rights.
func (s *Session) refusal(ctx context.Context, err error, m *object.Meta) *explain.Refusal {
	diagnosis := s.Reader.Diagnoser.Diagnose(ctx, err, "patch", m)
	if diagnosis.Blocker == nil || diagnosis.Blocker.Reason == v1alpha1.BlockedForbidden {
		return nil
	}
	return &explain.Refusal{Blocker: *diagnosis.Blocker, Webhooks: diagnosis.Webhooks}
}
