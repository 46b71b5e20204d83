// Package restore carries out kubectl sexton restore. What is left to do follows
// from the owner and its record alone, so a run may take over from any other.
package restore

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/util/retry"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/explain"
	"sexton.dev/sexton/internal/plugin/gather"
	"sexton.dev/sexton/internal/record"
)

// Run is one run of the command.
type Run struct {
	*explain.Restore
	session *gather.Session
	writer  *bypass.Writer
	records *record.Client
	// written is true once the run has begun to write to the owner.
	written bool
}

// New makes a Run.
func New(session *gather.Session, r *explain.Restore) *Run {
	events := kube.NewEventRecorder(session.Clients, session.Reader.Policies, session.Home(), session.Clock)
	return &Run{
		Restore: r,
		session: session,
		writer:  bypass.NewForcedWriter(session.Reader.Diagnoser, events),
		records: record.NewClient(session.Clients),
	}
}

// HandBack stops the operator, creates the owner unless an earlier run has, deletes it, and starts the operator
// again. timeout is how long the operator may take to stop, and only until then does an interrupt end the run.
func (r *Run) HandBack(ctx context.Context, timeout time.Duration) error {
	if err := r.stopOperator(ctx, timeout); err != nil {
		if errors.Is(err, context.Canceled) {
			err = errors.New("interrupted")
		}
		return r.giveUp(ctx, err)
	}

	writing, cancel := uninterrupted(ctx)
	defer cancel()
	err := r.handBack(writing)
	tidying, cancel := uninterrupted(ctx)
	defer cancel()
	if left := r.writer.Exemptions.End(tidying); left != nil {
		err = errors.Join(err, fmt.Errorf("a match condition named %s* is left in a webhook; please remove it: %w", v1alpha1.BypassPrefix, left))
	}
	if err != nil {
		return r.giveUp(ctx, err)
	}
	return r.StartOperator(ctx)
}

// giveUp starts the operator after a failure, unless it would then find the owner alive.
func (r *Run) giveUp(ctx context.Context, failure error) error {
	if r.written {
		reading, cancel := uninterrupted(ctx)
		defer cancel()
		if err := r.reread(reading); err != nil || r.Alive() {
			return explain.Refuse(r.Again(), "%v. %s may now be ALIVE, so its operator, which would provision it again, stays STOPPED. To finish:", failure, r.Owner)
		}
	}
	if err := r.StartOperator(ctx); err != nil {
		return fmt.Errorf("%w, and %w", failure, err)
	}
	return explain.Refuse(r.Again(), "%v. The restore is not finished, and the operator is scaled as it was. To try again:", failure)
}

func (r *Run) handBack(ctx context.Context) error {
	r.written = true
	creates := r.Restored() == nil
	if creates {
		if err := r.create(ctx); err != nil {
			return r.discard(ctx, err)
		}
	}
	owner := r.Restored()
	if err := r.restoreStatus(ctx, owner); err != nil {
		if creates {
			return r.discard(ctx, err)
		}
		return err
	}
	if !owner.Terminating() {
		err := r.write(ctx, "delete", func() error { return r.records.DeleteRestored(ctx, owner, r.Status.Propagation) })
		if err != nil {
			return err
		}
	}
	// The operator is stopped meanwhile, so the owner cannot go before its record knows of it.
	restoration := v1alpha1.Restoration{UID: owner.UID, By: r.session.User, At: metav1.NewTime(r.session.Clock.Now())}
	return r.records.NoteRestoration(ctx, r.Name, restoration)
}

func (r *Run) create(ctx context.Context) error {
	err := r.write(ctx, "create", func() error { return r.records.Recreate(ctx, r.Owner, r.Manifest) })
	// The refusal may repeat what only the manifest has yet.
	if status, answered := kube.StatusOf(err); answered {
		return fmt.Errorf("creating %s: %s", r.Owner, r.Quote(status.Message))
	}
	if err != nil {
		return err
	}
	if err := r.reread(ctx); err != nil {
		return err
	}
	if r.Restored() == nil {
		return fmt.Errorf("it went at once, or lost the annotation %s", v1alpha1.RestoredFromKey)
	}
	return nil
}

func (r *Run) restoreStatus(ctx context.Context, owner *object.Meta) error {
	err := r.write(ctx, "patch", func() error { return r.records.RestoreStatus(ctx, owner, r.Manifest) })
	status, answered := kube.StatusOf(err)
	if !answered {
		return err
	}
	hint := ""
	if apierrors.IsInvalid(err) {
		hint = " (--set .status.FIELD=VALUE changes what does not fit the CRD)"
	}
	return fmt.Errorf("giving %s its status: %s%s", r.Owner, r.Quote(status.Message), hint)
}

// discard removes an owner that this run has created and could not complete. It returns the failure.
func (r *Run) discard(ctx context.Context, failure error) error {
	if r.reread(ctx) != nil || !r.Alive() {
		return failure
	}
	if err := r.write(ctx, "delete", func() error { return r.records.DiscardRestored(ctx, r.Restored()) }); err != nil {
		return fmt.Errorf("%w, and taking it away again failed too: %w", failure, err)
	}
	return failure
}

func (r *Run) reread(ctx context.Context) (err error) {
	r.Namesake, err = r.session.Reader.Live.Get(ctx, r.Owner.Resource, r.Owner.Namespace, r.Owner.Name)
	return err
}

// write makes one write to the owner, past those of the operator's webhooks that do not answer.
func (r *Run) write(ctx context.Context, verb string, write func() error) error {
	// The API server takes a moment to see an exemption.
	const tries = 40
	for try := 1; ; try++ {
		outcome := r.writer.Outcome(ctx, verb, r.Owner, write())
		if !outcome.Failed() {
			return nil
		}
		passable := r.Passable(outcome.Webhooks)
		if len(passable) == 0 || try == tries {
			return outcome.Err
		}
		for _, webhook := range passable {
			until := r.session.Clock.Now().Add(time.Minute)
			dead := bypass.DeadWebhook{Webhook: webhook, Resource: r.Owner.Resource, Until: until}
			if exempted := r.writer.Exempt(ctx, r.Owner, dead); exempted.Failed() && !exempted.Stale {
				return exempted.Err
			}
		}
		r.session.Clock.Sleep(pause)
	}
}

// Await follows the restored owner until it has gone or ctx ends. It returns the owner as it was last seen.
func (r *Run) Await(ctx context.Context) (last *object.Meta, gone bool, err error) {
	last = r.Restored()
	source := kube.SourceOf(r.session.Clients.Objects(last.Resource, last.Namespace), kube.Named(last.Name))
	see := func(obj runtime.Object) bool {
		m := config.Trim(last.Resource, kube.MetadataOf(obj))
		if m.UID == last.UID {
			last = m
		}
		return m.UID == last.UID
	}
	for err == nil && !gone {
		var version string
		var changes watch.Interface
		gone = true
		if version, err = source.Each(ctx, func(obj runtime.Object) error { gone = !see(obj); return nil }); err != nil || gone {
			break
		}
		if changes, err = source.Watch(ctx, version, time.Minute); err != nil {
			break
		}
		for change := range changes.ResultChan() {
			if change.Type == watch.Error || change.Type != watch.Bookmark && see(change.Object) && change.Type == watch.Deleted {
				break // The next list tells.
			}
		}
		changes.Stop()
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return last, false, nil
	}
	return last, gone && err == nil, err
}

// Conclude resolves the record of an owner that has gone again, unless the controller has. last may be nil.
// The record that it returns is unresolved if the operator did not finish.
func (r *Run) Conclude(ctx context.Context, last *object.Meta) (record *v1alpha1.Cleanup, err error) {
	err = retry.OnError(retry.DefaultRetry, apierrors.IsConflict, func() error {
		record, err = r.session.Clients.Records.Get(ctx, r.Name, metav1.GetOptions{})
		if err == nil && record.Status.Restoration != nil && record.Status.Resolution == nil {
			record, err = r.records.EndRestoration(ctx, record, last, r.session.Clock.Now())
		}
		return err
	})
	return record, err
}
