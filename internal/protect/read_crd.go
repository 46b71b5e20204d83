package protect

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/rights"
)

// This file reads what the deletion of a CRD is judged by. A wrong "yes" destroys data,
// so a read that fails counts against the deletion.

func (r Reader) judgeCRD(ctx context.Context, crd *object.Meta) (Verdict, error) {
	c := r.Cluster()
	p := c.Policies.Named(crd.Name)
	if p == nil || p.Gone || crd.Terminating() {
		return Verdict{}, nil
	}
	kept, keptErr := r.keptOperator(ctx, c, p)
	if kept == nil && p.Mode == config.Off {
		return Verdict{}, keptErr
	}

	var objects []*object.Meta
	// The operator's app may have CRDs in other API groups too.
	err := r.Live.Role().With(ctx, rights.Read, p.Resource, func() error {
		return r.Live.Each(ctx, p.Resource, "", metav1.ListOptions{}, func(m *object.Meta) error {
			objects = append(objects, m)
			return nil
		})
	})
	if err != nil {
		objects = c.objectsOf(p)
	}
	verdict := c.GuardCRD(crd, objects, kept)
	if err != nil && kept != nil && !verdict.Refuses() {
		verdict = unreadCRD(crd, *kept)
	}
	return verdict, errors.Join(keptErr, err)
}

// keptOperator returns a clean-up for which Sexton keeps, or may be keeping, an operator alive that has the API group
// or the app of a CRD. It returns nil if there is none.
func (r Reader) keptOperator(ctx context.Context, c Cluster, crd *config.Policy) (*Cleanup, error) {
	// Half of the time is left for reading the CRD's objects.
	if deadline, limited := ctx.Deadline(); limited {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, deadline.Sub(r.Live.Clock.Now())/2)
		defer cancel()
	}
	isRelated := func(need Need) bool {
		return need.Policy.Resource.Group == crd.Resource.Group || crd.App.Is(need.Policy.App)
	}
	keepable := c.keepable()
	c, related, refreshErr := r.refresh(ctx, c, filter(keepable, isRelated))
	kept, err := r.keptAmong(ctx, c, related)
	if len(kept) > 0 {
		return &kept[0].Cleanup, errors.Join(refreshErr, err)
	}
	if crd.App == nil {
		return nil, errors.Join(refreshErr, err)
	}
	cleanup, othersErr := r.keptOperatorOfApp(ctx, c, slices.DeleteFunc(keepable, isRelated), crd.App)
	return cleanup, errors.Join(refreshErr, err, othersErr)
}

// keptOperatorOfApp is keptOperator for the kinds of other API groups, of which only the operator's workload can tell.
func (r Reader) keptOperatorOfApp(ctx context.Context, c Cluster, needs []Need, app *object.App) (*Cleanup, error) {
	kept, err := r.keptAmong(ctx, c, needs)
	parts := partsReader{Reader: r}
	mayBeOfApp := func(account config.Account) bool {
		workloads, listErr := parts.workloadsIn(ctx, account.Namespace)
		err = errors.Join(err, listErr)
		return isTransient(ctx, listErr) || slices.ContainsFunc(workloads, func(w workload) bool {
			return w.account == account && w.App.Is(app)
		})
	}
	for _, need := range kept {
		if slices.ContainsFunc(c.operatorsOf(need.Cleanup), mayBeOfApp) {
			return &need.Cleanup, err
		}
	}
	return nil, err
}

// keptAmong returns those of some needs for which Sexton keeps the operator alive, or may.
func (r Reader) keptAmong(ctx context.Context, c Cluster, needs []Need) ([]Need, error) {
	removing, err := r.beingRemoved(ctx, c.appsOfLive(needs))
	unread := isTransient(ctx, err)
	return filter(needs, func(need Need) bool {
		mayBeRemoved := unread && need.Live() && len(c.appsOf(need.Cleanup)) > 0
		return mayBeRemoved || c.keepsOperator(need.Cleanup, removing)
	}), err
}

// isTransient reports whether a read has failed that can succeed another time.
// What Sexton has no right to read has not made it keep an operator either.
func isTransient(ctx context.Context, err error) bool {
	return err != nil && (ctx.Err() != nil || !apierrors.IsForbidden(err))
}
