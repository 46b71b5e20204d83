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
	"sexton.dev/sexton/internal/act"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
	"sexton.dev/sexton/internal/plugin/explain"
	"sexton.dev/sexton/internal/plugin/gather"
	"sexton.dev/sexton/internal/policy"
)

// Run is one run of the command.
type Run struct {
	*explain.Restore
	session *gather.Session
	actor   *act.Actor
	// written is true once the run has begun to write to the owner.
	written bool
}

// New makes a Run.
func New(session *gather.Session, r *explain.Restore) *Run {
	actor := act.New(session.Clients, session.User, session.Home(), session.Observer.Blockers, session.Clock)
	return &Run{Restore: r, session: session, actor: actor}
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
	if left := r.actor.EndExemptions(tidying); left != nil {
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
		if err := r.apply(ctx, plan.Recreate{On: plan.On{Object: r.Owner}, Manifest: r.Manifest}); err != nil {
			return r.discard(ctx, err)
		}
		if err := r.reread(ctx); err != nil {
			return r.discard(ctx, err)
		}
		if r.Restored() == nil {
			return fmt.Errorf("it went at once, or lost the annotation %s", v1alpha1.RestoredFromKey)
		}
	}
	for _, write := range plan.HandBack(r.Cleanup, r.Restored(), r.Manifest, r.session.User, r.session.Clock.Now()) {
		err := r.apply(ctx, write)
		if _, lacksStatus := write.(plan.RestoreStatus); err != nil && lacksStatus && creates {
			return r.discard(ctx, err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// discard removes an owner that this run has created and could not complete. It returns the failure.
func (r *Run) discard(ctx context.Context, failure error) error {
	if r.reread(ctx) != nil || !r.Alive() {
		return failure
	}
	for _, write := range plan.Discard(r.Restored()) {
		if err := r.apply(ctx, write); err != nil {
			return fmt.Errorf("%w, and taking it away again failed too: %w", failure, err)
		}
	}
	return failure
}

func (r *Run) reread(ctx context.Context) (err error) {
	r.Namesake, err = r.session.Observer.Reader.Get(ctx, r.Owner.Resource, r.Owner.Namespace, r.Owner.Name)
	return err
}

// apply makes one write, past those of the operator's webhooks that do not answer.
func (r *Run) apply(ctx context.Context, write plan.Write) error {
	// The API server takes a moment to see an exemption.
	const tries = 40
	for try := 1; ; try++ {
		result := r.actor.Apply(ctx, plan.Sequence{write})[0]
		if !result.Failed() {
			return nil
		}
		dead := r.Passable(result.Webhooks)
		if len(dead) == 0 || try == tries {
			return r.worded(result)
		}
		for _, webhook := range dead {
			until := r.session.Clock.Now().Add(time.Minute)
			exempt := plan.Exempt{On: plan.On{Object: r.Owner}, DeadWebhook: plan.DeadWebhook{Webhook: webhook, Resource: r.Owner.Resource, Until: until}}
			if exempted := r.actor.Apply(ctx, plan.Sequence{exempt})[0]; exempted.Failed() && !exempted.Stale {
				return exempted.Err
			}
		}
		r.session.Clock.Sleep(pause)
	}
}

// worded is a write's error. The refusal of the owner's content may repeat what only the manifest has yet.
func (r *Run) worded(result plan.Result) error {
	status, answered := cluster.StatusOf(result.Err)
	if !answered {
		return result.Err
	}
	switch result.Write.(type) {
	case plan.Recreate:
		return fmt.Errorf("creating %s: %s", r.Owner, r.Quote(status.Message))
	case plan.RestoreStatus:
		hint := ""
		if apierrors.IsInvalid(result.Err) {
			hint = " (--set .status.FIELD=VALUE changes what does not fit the CRD)"
		}
		return fmt.Errorf("giving %s its status: %s%s", r.Owner, r.Quote(status.Message), hint)
	}
	return result.Err
}

// Await follows the restored owner until it has gone or ctx ends. It returns the owner as it was last seen.
func (r *Run) Await(ctx context.Context) (last *object.Meta, gone bool, err error) {
	last = r.Restored()
	source := cluster.SourceOf(r.session.Clients.Objects(last.Resource, last.Namespace), cluster.Named(last.Name))
	see := func(obj runtime.Object) bool {
		m := policy.Trim(last.Resource, cluster.MetadataOf(obj))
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
			record, err = r.actor.EndRestoration(ctx, record, last, r.session.Clock.Now())
		}
		return err
	})
	return record, err
}
