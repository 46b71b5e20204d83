package restore

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/leaks"
	"sexton.dev/sexton/internal/record"
)

// interval is the time between two looks at the operator.
const interval = 250 * time.Millisecond

// A restorer reads a restoration, and carries it out.
type restorer struct {
	restoration
	session *cli.Session
	writer  *bypass.Writer
	records *record.Client
}

func newRestorer(s *cli.Session, leak *leaks.Leak) *restorer {
	return &restorer{
		restoration: restoration{ClusterState: s.State(), Leak: leak},
		session:     s,
		writer:      s.NewForcedWriter(),
		records:     record.NewClient(s.Clients),
	}
}

// uninterrupted is for writes that an interrupt must not cut off, or leave undone.
func uninterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
}

// handBack stops the operator, creates the owner unless an earlier run has, and deletes the owner. If that works, the
// operator is left for the caller to start. timeout is how long the operator may take to stop, and only until it has
// does an interrupt end the run.
func (r *restorer) handBack(ctx context.Context, timeout time.Duration) error {
	if err := r.stopOperator(ctx, timeout); err != nil {
		if errors.Is(err, context.Canceled) {
			err = errors.New("interrupted")
		}
		if r.Alive() {
			return r.leaveStopped(err)
		}
		return r.giveUp(ctx, err)
	}

	writing, cancel := uninterrupted(ctx)
	defer cancel()
	writeErr := r.createAndDelete(writing)
	tidying, cancel := uninterrupted(ctx)
	defer cancel()
	failure := errors.Join(writeErr, cli.EndExemptions(tidying, r.writer))
	if failure == nil {
		return nil
	}

	reading, cancel := uninterrupted(ctx)
	defer cancel()
	if err := r.readNamesake(reading); err != nil || r.Alive() {
		return r.leaveStopped(failure)
	}
	return r.giveUp(ctx, failure)
}

// leaveStopped ends a run after a failure, when the owner may be alive.
func (r *restorer) leaveStopped(failure error) error {
	return leaks.Refusef(r.restoreCommand(),
		"%v. %s may now be ALIVE, so its operator, which would provision it again, stays STOPPED. To finish:",
		failure, r.owner)
}

// giveUp starts the operator after a failure, when no owner is alive.
func (r *restorer) giveUp(ctx context.Context, failure error) error {
	if err := r.startOperator(ctx); err != nil {
		return fmt.Errorf("%w, and %w", failure, err)
	}
	return leaks.Refusef(r.restoreCommand(),
		"%v. The restore is not finished, and the operator is scaled as it was. To try again:", failure)
}

// stopOperator scales the operator to zero, and waits until its last pod has ended.
func (r *restorer) stopOperator(ctx context.Context, timeout time.Duration) error {
	for i := range r.workloads {
		w := &r.workloads[i]
		// A workload that is stopped for another record passes to this one, whose owner may be left alive.
		if w.Wanted() == 0 || w.Stopped != nil && w.Stopped.Record == r.Name {
			continue
		}
		// The workload counts as stopped before the write, whose reply may be lost.
		w.Stopped = &record.Stop{Record: r.Name, Replicas: w.Wanted()}
		writing, cancel := uninterrupted(ctx)
		err := r.records.StopWorkload(writing, w.Meta, *w.Stopped)
		cancel()
		if err != nil {
			return fmt.Errorf("scaling %s to zero: %w", w, err)
		}
	}

	var running string
	err := wait.PollUntilContextTimeout(ctx, interval, timeout, true, func(context.Context) (done bool, err error) {
		// The timeout cuts no look short, so that the error can name what still runs.
		running, err = r.stillRunning(ctx)
		return running == "", err
	})
	if wait.Interrupted(err) && ctx.Err() == nil {
		return fmt.Errorf("the operator has not stopped within %s (--timeout): %s", timeout, running)
	}
	return err
}

// startOperator scales back whatever this run, or an earlier one for the same record, has stopped.
func (r *restorer) startOperator(ctx context.Context) error {
	const tries = 4 // An operator that stays down is worth a few.
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	var failures []error
	for i := range r.workloads {
		w := &r.workloads[i]
		if w.Stopped == nil || !r.mayStart(*w.Stopped) {
			continue
		}
		err := r.records.StartWorkload(ctx, w.Meta, w.Stopped.Replicas)
		for try := 1; err != nil && try < tries; try++ {
			r.session.Clock.Sleep(interval << try)
			err = r.records.StartWorkload(ctx, w.Meta, w.Stopped.Replicas)
		}
		if err != nil {
			failures = append(failures, err)
			continue
		}
		w.Replicas = w.Stopped.Replicas
		w.Stopped = nil
	}
	if err := errors.Join(failures...); err != nil {
		return leaks.Refusef(r.restoreCommand(), "the operator is still STOPPED (%v). To start it:", err)
	}
	return nil
}

func (r *restorer) createAndDelete(ctx context.Context) error {
	if r.Restored() == nil {
		if err := r.create(ctx); err != nil {
			return r.discard(ctx, err)
		}
	} else if err := r.restoreStatus(ctx); err != nil {
		return err
	}
	owner := r.Restored()
	if !owner.Terminating() {
		deleteOwner := func() error { return r.records.DeleteRestored(ctx, owner, r.Status.Propagation) }
		if err := r.write(ctx, "delete", deleteOwner); err != nil {
			return err
		}
	}
	// The operator is stopped meanwhile, so the owner cannot go before its record knows of it.
	noted := v1alpha1.Restoration{UID: owner.UID, By: r.session.User, At: metav1.NewTime(r.session.Clock.Now())}
	return r.records.NoteRestoration(ctx, r.Name, noted)
}

// create makes the owner, with its status.
func (r *restorer) create(ctx context.Context) error {
	err := r.write(ctx, "create", func() error { return r.records.Recreate(ctx, r.owner, r.manifest) })
	// The refusal may repeat what only the manifest has yet.
	if answer, answered := kube.StatusOf(err); answered {
		return fmt.Errorf("creating %s: %s", r.owner, r.quote(answer.Message))
	}
	if err != nil {
		return err
	}
	if err := r.readNamesake(ctx); err != nil {
		return err
	}
	if r.Restored() == nil {
		return fmt.Errorf("it went at once, or lost the annotation %s", v1alpha1.RestoredFromKey)
	}
	return r.restoreStatus(ctx)
}

func (r *restorer) restoreStatus(ctx context.Context) error {
	err := r.write(ctx, "patch", func() error { return r.records.RestoreStatus(ctx, r.Restored(), r.manifest) })
	answer, answered := kube.StatusOf(err)
	if !answered {
		return err
	}
	hint := ""
	if apierrors.IsInvalid(err) {
		hint = " (--set .status.FIELD=VALUE changes what does not fit the CRD)"
	}
	return fmt.Errorf("giving %s its status: %s%s", r.owner, r.quote(answer.Message), hint)
}

// discard removes an owner that this run has created and could not complete. It returns the failure.
func (r *restorer) discard(ctx context.Context, failure error) error {
	if r.readNamesake(ctx) != nil || !r.Alive() {
		return failure
	}
	if err := r.write(ctx, "delete", func() error { return r.records.DiscardRestored(ctx, r.Restored()) }); err != nil {
		return fmt.Errorf("%w, and taking it away again failed too: %w", failure, err)
	}
	return failure
}

// write makes one write to the owner, past those of the operator's webhooks that do not answer.
func (r *restorer) write(ctx context.Context, verb string, write func() error) error {
	if outcome := r.session.WritePast(ctx, r.writer, verb, r.owner, r.bypassable, write); outcome.Failed() {
		return outcome.Err
	}
	return nil
}

// endRestoration resolves the record of an owner that has gone again, unless the controller has. last may be nil.
// The record that it returns is unresolved if the operator did not finish.
func (r *restorer) endRestoration(ctx context.Context, last *object.Meta) (cleanup *v1alpha1.Cleanup, err error) {
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		cleanup, err = r.session.Clients.Records.Get(ctx, r.Name, metav1.GetOptions{})
		if err == nil && cleanup.Status.Restoration != nil && cleanup.Status.Resolution == nil {
			cleanup, err = r.records.EndRestoration(ctx, cleanup, last, r.session.Clock.Now())
		}
		return err
	})
	return cleanup, err
}
