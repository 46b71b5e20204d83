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
}

// New makes a Run.
func New(session *gather.Session, r *explain.Restore) *Run {
	return &Run{r, session, act.New(session.Clients, session.User, session.Observer.Blockers, session.Clock)}
}

// HandBack creates the owner, unless an earlier run has, and deletes it. An interrupt does not stop it in between.
func (r *Run) HandBack(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
	defer cancel()
	if err := r.handBack(ctx); err != nil {
		return explain.Refuse(object.Kubectl("sexton", "restore", r.Name),
			"%s. %s may now be ALIVE, and its operator may provision it again. To finish:", r.Secrets.Text(err.Error()), r.Owner)
	}
	return nil
}

func (r *Run) handBack(ctx context.Context) (err error) {
	if r.Restored() == nil {
		if err := r.apply(ctx, plan.Sequence{plan.Recreate{On: plan.On{Object: r.Owner}, Manifest: r.Manifest}}); err != nil {
			return err
		}
		if r.Namesake, err = r.session.Observer.Reader.Get(ctx, r.Owner.Resource, r.Owner.Namespace, r.Owner.Name); err != nil {
			return err
		} else if r.Restored() == nil {
			return fmt.Errorf("it went at once, or lost the annotation %s", v1alpha1.RestoredFromKey)
		}
	}
	return r.apply(ctx, plan.HandBack(r.Cleanup, r.Restored(), r.Manifest, r.session.User, r.session.Clock.Now()))
}

func (r *Run) apply(ctx context.Context, steps plan.Sequence) error {
	for _, result := range r.actor.Apply(ctx, steps) {
		if result.Failed() {
			return result.Err
		}
	}
	return nil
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
