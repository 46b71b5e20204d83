// Package bypass says why the API server refused a write, and gets Sexton's
// writes past the webhook that an uninstalled operator has left behind.
package bypass

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/object"
)

// TransientBackoff is the longest wait after a failure that passes by itself: a conflict, or a dead
// webhook that can be bypassed. It is shorter than an exemption, which takes a moment to have effect.
const TransientBackoff = time.Second

// ErrTransient is the error of a write that should be decided on again after TransientBackoff.
var ErrTransient = errors.New("the write will probably go through in a moment")

// Writer wraps kube.Writer. It diagnoses each failure, and remembers the dead webhooks that it meets.
type Writer struct {
	*kube.Writer
	Exemptions *Exemptions

	diagnoser *Diagnoser
	events    *kube.EventRecorder
	clock     clock.PassiveClock

	mu   sync.Mutex
	dead DeadWebhooks
}

// NewWriter makes a Writer for the controller. It writes with the diagnoser's clients, as the diagnoser's user.
func NewWriter(diagnoser *Diagnoser, events *kube.EventRecorder) *Writer {
	return &Writer{
		Writer:     kube.NewWriter(diagnoser.clients),
		Exemptions: newExemptions(diagnoser.clients, diagnoser.self, diagnoser.clock),
		diagnoser:  diagnoser,
		events:     events,
		clock:      diagnoser.clock,
	}
}

// NewForcedWriter makes a Writer for a person's command, which does not wait for a Service's endpoints.
func NewForcedWriter(diagnoser *Diagnoser, events *kube.EventRecorder) *Writer {
	w := NewWriter(diagnoser, events)
	w.dead.Forced = true
	return w
}

// DeadWebhooks returns those that are known now.
func (w *Writer) DeadWebhooks() DeadWebhooks {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.dead
}

// Write makes a write that no record tells of, so it reports a permanent refusal in an Event.
// It first passes each dead webhook that p allows it to. With a nil p it passes none.
// It returns ErrTransient for a failure that passes by itself, and nil if the object has gone.
func (w *Writer) Write(ctx context.Context, m *object.Meta, p *config.Policy, write func() error) error {
	for _, dead := range w.DeadWebhooks().Bypassable(m.Resource, p, w.clock.Now()) {
		outcome := w.Exempt(ctx, m, dead)
		if outcome.Stale {
			return ErrTransient
		}
		if outcome.Failed() {
			return outcome.Err
		}
	}

	outcome := w.Outcome(ctx, "patch", m, write())
	switch {
	case outcome.LabelsUnchanged:
		return kube.ErrLabelsUnchanged
	case !outcome.Failed():
		return nil
	case w.DeadWebhooks().Transient(outcome, p, w.clock.Now()):
		return ErrTransient
	}
	if b := outcome.Blocker; b != nil {
		message := fmt.Sprintf("A write to %s is blocked by %s (%s): %s. To fix it:", m, b.Name, b.Reason, b.Message)
		w.events.Record(ctx, kube.NewEvent(m, kube.WriteRefused, message).WithFix(b.Fix))
	}
	return outcome.Err
}

// Exempt lets Sexton's writes past a dead webhook for a moment, and says so in an Event about an object.
func (w *Writer) Exempt(ctx context.Context, about *object.Meta, dead DeadWebhook) Outcome {
	err := w.Exemptions.add(ctx, dead)
	if err == nil {
		message := fmt.Sprintf(
			"Webhook %s of %s %s has no backend, so Sexton exempts its own writes from it for a moment.",
			dead.Name, dead.Configuration.Kind, dead.Object)
		w.events.Record(ctx, kube.NewEvent(about, kube.Bypassed, message))
	}
	return Outcome{Err: err, Stale: apierrors.IsConflict(err)}
}

// Outcome says what the error of a write to an object means.
func (w *Writer) Outcome(ctx context.Context, verb string, m *object.Meta, err error) Outcome {
	if err == nil {
		return Outcome{}
	}
	if errors.Is(err, kube.ErrLabelsUnchanged) {
		message := fmt.Sprintf(
			"Sexton may not change the labels of %s, which grants rights that it does not hold. "+
				"To change them yourself:", m)
		w.events.Record(ctx, kube.NewEvent(m, kube.WriteRefused, message).WithFix(m.Command("edit")))
		return Outcome{LabelsUnchanged: true}
	}

	diagnosis := w.diagnoser.Diagnose(ctx, err, verb, m)
	if undone, ok := errors.AsType[kube.UndoneError](err); ok {
		diagnosis.Blocker = WriteUndone(string(undone))
	}
	if earlier, ok := errors.AsType[kube.StoredVersionError](err); ok && diagnosis.Blocker != nil {
		diagnosis.Blocker.Message = earlier.Cause()
		diagnosis.Blocker.Fix = earlier.Fix()
	}
	outcome := Outcome{
		Err:      fmt.Errorf("%s %s: %w", verb, m, diagnosis.Err),
		Blocker:  diagnosis.Blocker,
		Webhooks: diagnosis.Webhooks,
		Stale:    diagnosis.Blocker == nil && apierrors.IsConflict(err),
		Absent:   kube.IsAbsent(err, m.Name) && !kube.IsEscalation(err),
	}
	neverArrived := apierrors.IsTooManyRequests(err) || errors.Is(err, kube.ErrUnsound)
	outcome.Refused = outcome.Blocker != nil || outcome.Stale || outcome.Absent || neverArrived
	if outcome.Blocker != nil {
		metrics.Refused.WithLabelValues(string(outcome.Blocker.Reason)).Inc()
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.dead = w.dead.After(m.Resource, outcome, w.clock.Now())
	return outcome
}
