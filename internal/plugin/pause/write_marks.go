package pause

import (
	"context"
	"fmt"
	"slices"
	"time"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
)

// A writer gets a mark past the dead webhook that Sexton itself would get past to release.
type writer struct {
	*cli.Session
	bypass *bypass.Writer
}

func newWriter(s *cli.Session) *writer { return &writer{Session: s, bypass: s.NewForcedWriter()} }

func (w *writer) write(ctx context.Context, mark cli.Mark) error {
	m := mark.On
	p := w.Policies.KindIn(m.Resource.GroupKind(), m.Namespace)
	bypassable := func(dead []bypass.Webhook) []bypass.Webhook {
		return slices.DeleteFunc(slices.Clone(dead), func(webhook bypass.Webhook) bool {
			return p == nil || !webhook.Bypassable(p, true, w.Clock.Now())
		})
	}
	outcome := w.WritePast(ctx, w.bypass, "patch", m, bypassable, func() error { return w.WriteMark(ctx, mark) })
	if !outcome.Failed() {
		return nil
	}
	dead := outcome.Blocker != nil && outcome.Blocker.Reason == v1alpha1.BlockedDeadWebhook
	if !dead || p == nil || mark.Value == "" {
		return outcome.Err
	}
	if m.Terminating() && w.markWitness(ctx, m, mark.Value) == nil {
		return nil
	}
	wider := object.Kubectl("sexton", "pause", p.Name())
	return fmt.Errorf("webhook %s is dead, and refuses the mark. Whoever may annotate CRDs can pause the kind: %s",
		outcome.Blocker.Name, wider)
}

// markWitness pauses a terminating owner that cannot be written. It needs only the right to Leases beside the owner.
func (w *writer) markWitness(ctx context.Context, owner *object.Meta, value string) error {
	witness, err := w.Reader.Witness(ctx, owner, kube.Live)
	if err == nil && witness.Meta == nil {
		witness.Meta, err = w.bypass.CreateWitness(ctx, owner, witness.At)
	}
	if err != nil {
		return err
	}
	return w.WriteMark(ctx, cli.Mark{On: witness.Meta, Label: true, Key: v1alpha1.PausedKey, Value: value})
}

// tidyUp also runs after an interrupt, which must not leave a hole in somebody's webhook.
func (w *writer) tidyUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	return cli.EndExemptions(ctx, w.bypass)
}
