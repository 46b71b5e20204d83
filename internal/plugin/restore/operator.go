package restore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"sexton.dev/sexton/internal/plugin/explain"
	"sexton.dev/sexton/internal/record"
)

// pause is the time between two looks at the operator, or two tries at a write.
const pause = 250 * time.Millisecond

// stopOperator scales the operator to zero, and waits until its last pod has ended.
func (r *Run) stopOperator(ctx context.Context, timeout time.Duration) error {
	for i := range r.Workloads {
		w := &r.Workloads[i]
		if w.Replicas == 0 {
			continue
		}
		// It counts as stopped before the write, whose reply may be lost.
		w.Stopped = &record.Stop{Record: r.Name, Replicas: w.Wanted()}
		writing, cancel := uninterrupted(ctx)
		err := r.records.StopWorkload(writing, w.Meta, *w.Stopped)
		cancel()
		if err != nil {
			return fmt.Errorf("scaling %s to zero: %w", w, err)
		}
	}

	var running string
	err := wait.PollUntilContextTimeout(ctx, pause, timeout, true, func(ctx context.Context) (stopped bool, err error) {
		found, err := r.stillRunning(ctx)
		if err == nil {
			running = found
		}
		return running == "", err
	})
	if wait.Interrupted(err) && ctx.Err() == nil {
		return fmt.Errorf("the operator has not stopped within %s (--timeout): %s", timeout, running)
	}
	return err
}

// stillRunning names a pod of the operator that has not ended, or is empty.
func (r *Run) stillRunning(ctx context.Context) (string, error) {
	for _, account := range r.Accounts {
		workloads, _, err := r.session.WorkloadsOf(ctx, account)
		if err != nil {
			return "", err
		}
		for _, w := range workloads {
			if w.Replicas > 0 {
				return "", fmt.Errorf("something has scaled %s up again, such as an autoscaler or a GitOps tool: suspend that first", w)
			}
		}
		pods, err := r.session.PodsOf(ctx, account)
		if err != nil {
			return "", err
		}
		if len(pods) > 0 {
			return "pod " + pods[0].Namespace + "/" + pods[0].Name + " is still there", nil
		}
	}
	return "", nil
}

// StartOperator scales back whatever this run, or an earlier one for the same record, has stopped.
func (r *Run) StartOperator(ctx context.Context) error {
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	var failures []error
	for i := range r.Workloads {
		w := &r.Workloads[i]
		if w.Stopped == nil || w.Stopped.Record != r.Name {
			continue
		}
		// An operator that stays down is worth a few tries.
		const tries = 4
		replicas := w.Stopped.Replicas
		err := r.records.StartWorkload(ctx, w.Meta, replicas)
		for try := 1; err != nil && try < tries; try++ {
			r.session.Clock.Sleep(pause << try)
			err = r.records.StartWorkload(ctx, w.Meta, replicas)
		}
		if err != nil {
			failures = append(failures, err)
			continue
		}
		w.Replicas, w.Stopped = replicas, nil
	}
	if err := errors.Join(failures...); err != nil {
		return explain.Refuse(r.Again(), "the operator is still STOPPED (%v). To start it:", err)
	}
	return nil
}

// uninterrupted is for writes that an interrupt must not cut off, or leave undone.
func uninterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
}
