package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/registration"
)

// A DryRunner finds what would refuse the next write to an object. It changes nothing. One object answers for all
// that are like it, since a dead webhook may take seconds for each.
type DryRunner struct {
	// Inconclusive is true once a dry run has failed for a reason of the user's own, such as a missing right.
	Inconclusive bool

	session *Session
	writer  *kube.Writer
	known   map[string][]*Refusal
	// subject is the one object that the user deletes. Kubernetes deletes the others, past Sexton's guard.
	subject *object.Meta
}

// NewDryRunner makes a DryRunner.
func (s *Session) NewDryRunner(subject *object.Meta) *DryRunner {
	return &DryRunner{session: s, writer: kube.NewWriter(s.Clients), known: map[string][]*Refusal{}, subject: subject}
}

// Refusals are those of an object's deletion if that has not begun, and else of a finalizer's removal.
func (d *DryRunner) Refusals(ctx context.Context, m *object.Meta) []*Refusal {
	likeness := fmt.Sprint(m.Resource, m.Namespace, m.Terminating(), m.Finalizers)
	refusals, known := d.known[likeness]
	if known {
		return refusals
	}
	s := d.session
	if m.Namespace != "" && s.Hidden.Namespaces == nil && s.Policies.Namespace(m.Namespace).Gone {
		return []*Refusal{{Blocker: *bypass.NamespaceGone(m.Namespace)}}
	}
	for _, err := range []error{d.tryNextWrite(ctx, m), d.tryOtherVersions(ctx, m)} {
		refusal := s.RefusalOf(ctx, err, m)
		if refusal != nil && refusal.Name == registration.Guard.Name() {
			if m != d.subject {
				continue
			}
			refusal.Fix = Command(m, "annotate", v1alpha1.AllowDeleteKey+"=true")
		}
		sameReason := func(other *Refusal) bool { return other.Reason == refusal.Reason }
		if refusal != nil && !slices.ContainsFunc(refusals, sameReason) {
			refusals = append(refusals, refusal)
		}
		if refusal == nil && err != nil && !kube.IsAbsent(err, m.Name) {
			d.Inconclusive = true
			s.NoteUnread("what a dry run would show of webhooks", err)
		}
	}
	d.known[likeness] = refusals
	return refusals
}

func (d *DryRunner) tryNextWrite(ctx context.Context, m *object.Meta) error {
	if !m.Terminating() {
		return d.writer.DryRun(ctx, m)
	}
	if len(m.Finalizers) == 0 {
		return nil
	}
	// Writer.DryRun would send an empty patch, which passes a webhook or a rule that refuses only the removal of a
	// finalizer. The controller learns of those from its real write.
	first := slices.Concat(config.OperatorFinalizers(m), m.Finalizers)[0]
	patch, err := json.Marshal(map[string]object.Edit{"metadata": {Finalizers: new(m.FinalizersWithout(first))}})
	if err != nil {
		return err
	}
	options := metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}, FieldManager: v1alpha1.FieldManager}
	_, err = d.session.Clients.Objects(m.Resource, m.Namespace).Patch(ctx, m.Name, types.MergePatchType, patch, options)
	return err
}

// tryOtherVersions returns the error with which a custom resource cannot be converted to another version.
// Kubernetes' own controllers need not use the stored one.
func (d *DryRunner) tryOtherVersions(ctx context.Context, m *object.Meta) error {
	p := d.session.Policies.Kind(m.Resource.GroupKind())
	if p == nil {
		return nil
	}
	for _, served := range p.Served {
		if served == m.Resource.Version {
			continue
		}
		other := *m.Resource
		other.Version = served
		_, err := d.session.Clients.Objects(&other, m.Namespace).Get(ctx, m.Name, metav1.GetOptions{})
		if kube.IsConversionFailure(err) {
			return err
		}
	}
	return nil
}

// RefusalOf returns what stands behind an error, unless that is the user's own lack of rights.
func (s *Session) RefusalOf(ctx context.Context, err error, m *object.Meta) *Refusal {
	diagnosis := s.Reader.Diagnoser.Diagnose(ctx, err, "patch", m)
	if diagnosis.Blocker == nil || diagnosis.Blocker.Reason == v1alpha1.BlockedForbidden {
		return nil
	}
	return &Refusal{Blocker: *diagnosis.Blocker, Webhooks: diagnosis.Webhooks}
}

// NewForcedWriter makes a writer for the session's user, who does not wait for a dead webhook to come back.
func (s *Session) NewForcedWriter() *bypass.Writer {
	events := kube.NewEventRecorder(s.Clients, s.Reader.Policies, s.SextonNamespace(), s.Clock)
	return bypass.NewForcedWriter(s.Reader.Diagnoser, events)
}

// WritePast makes one write to an object, past those of the webhooks that do not answer which allowed picks.
// If the user may not make an exemption, the outcome is the write's own.
func (s *Session) WritePast(
	ctx context.Context,
	writer *bypass.Writer,
	verb string,
	m *object.Meta,
	allowed func(dead []bypass.Webhook) []bypass.Webhook,
	write func() error,
) bypass.Outcome {
	// The API server takes a moment to see an exemption.
	const tries, interval = 40, 250 * time.Millisecond
	for try := 1; ; try++ {
		outcome := writer.Outcome(ctx, verb, m, write())
		passable := allowed(outcome.Webhooks)
		if !outcome.Failed() || len(passable) == 0 || try == tries {
			return outcome
		}
		for _, webhook := range passable {
			dead := bypass.DeadWebhook{Webhook: webhook, Resource: m.Resource, Until: s.Clock.Now().Add(time.Minute)}
			switch exempted := writer.Exempt(ctx, m, dead); {
			case apierrors.IsForbidden(exempted.Err):
				return outcome
			case exempted.Failed() && !exempted.Stale:
				return exempted
			}
		}
		s.Clock.Sleep(interval)
	}
}

// EndExemptions takes a command's exemptions out of the dead webhooks that it has passed.
func EndExemptions(ctx context.Context, writer *bypass.Writer) error {
	if err := writer.Exemptions.End(ctx); err != nil {
		return fmt.Errorf("a match condition named %s* is left in a webhook; please remove it: %w",
			v1alpha1.BypassPrefix, err)
	}
	return nil
}
