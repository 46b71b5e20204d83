package protect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/rights"
)

const (
	// sweepDelay is how long Kubernetes has to reach what the rule lets go.
	sweepDelay = 10 * time.Second
	// poll is the wait for what no watch of Sexton's brings: the end of a pod, or of any object's finalizer.
	poll = 500 * time.Millisecond
)

// Identify is a namespace as the object of an Event or a read.
func Identify(namespace config.Namespace) *object.Meta {
	return &object.Meta{Resource: kube.Namespaces, Name: namespace.Name, UID: namespace.UID}
}

// A Teardown is the leader's part in the deletion of one namespace. The webhook can only
// refuse, so the leader deletes what Kubernetes does not reach, and finds out when a stage is over.
type Teardown struct {
	UID    types.UID
	name   string
	reader Reader
	writer *kube.Writer

	// resources are those that are still worth listing in a stage. Nothing can be
	// created in a deleted namespace, so one that has been found empty stays empty.
	resources []*object.Resource
	// withheld are the custom resources to which Sexton has granted itself no right.
	withheld []*object.Resource
	stage    Stage
	// swept is the situation in which the last complete sweep was made, and nextSweep spaces the sweeps out.
	swept     *situation
	nextSweep time.Time
	// finalized is how many objects with an operator's finalizer the last sweep found.
	finalized int

	// awaited is how many clean-ups the last step waited for, and progress is when something last finished.
	awaited  int
	progress time.Time
}

// A situation sums up what decides which objects the rule lets go.
type situation struct {
	stage   Stage
	awaited int
	stalled bool
}

// NewTeardown makes the Teardown of a namespace that is being deleted.
func NewTeardown(reader Reader, namespace config.Namespace) *Teardown {
	return &Teardown{
		UID:      namespace.UID,
		name:     namespace.Name,
		reader:   reader,
		writer:   kube.NewWriter(reader.Live.Clients),
		progress: reader.Live.Clock.Now(),
	}
}

// Step does what is due, and returns the hold to mark with the wait until the next step. The wait is
// zero if only a change calls for one. A read that fails ends no stage before its deadline.
func (t *Teardown) Step(ctx context.Context) (NamespaceHold, time.Duration, error) {
	c := t.reader.Cluster()
	namespace := c.Policies.Namespace(t.name)
	hold := c.NextHold(namespace, Remains{Finalized: true, Pods: true})
	if hold.InDoubt || hold.Stage == "" {
		return hold, kube.Until(t.reader.Live.Clock, hold.Until), nil
	}

	if len(hold.Awaited) < t.awaited {
		t.progress = c.Now
	}
	t.awaited = len(hold.Awaited)
	stalls := t.progress.Add(hold.StallTime())
	now := situation{stage: hold.Stage, awaited: t.awaited, stalled: !c.Now.Before(stalls)}
	next := hold.Until
	if !now.stalled {
		next = earliest(next, stalls)
	}

	var sweepErr error
	remains := Remains{Pods: true}
	// The last clean-up has finished, but other objects may have yet to lose a finalizer while the operator lives.
	lingers := hold.Stage == HoldsAll && now.awaited == 0
	maySweep := hold.Stage != HoldsForPods && namespace.Mode >= config.Misconfigured
	if maySweep && (lingers || t.swept == nil || *t.swept != now) {
		due := t.nextSweep
		if !lingers {
			due = latest(due, namespace.Deleted.Add(sweepDelay))
		}
		if !c.Now.Before(due) {
			sweepErr = t.sweep(ctx, c, hold, now)
			due = t.nextSweep
		}
		outdated := t.swept == nil || *t.swept != now
		remains.Finalized = (outdated || t.finalized > 0) && !now.stalled
		if outdated || lingers {
			next = earliest(next, due)
		}
	}

	hold = c.NextHold(namespace, remains)
	if hold.Stage != HoldsForPods {
		return hold, kube.Until(t.reader.Live.Clock, next), sweepErr
	}
	pods, podsErr := t.reader.podsRemain(ctx, t.name)
	return c.NextHold(namespace, Remains{Pods: pods}), poll, errors.Join(sweepErr, podsErr)
}

// podsRemain reports whether a namespace has a pod. It is true in doubt.
func (r Reader) podsRemain(ctx context.Context, namespace string) (bool, error) {
	list, err := r.Live.Clients.Objects(kube.Pods, namespace).List(ctx, metav1.ListOptions{Limit: 1})
	return err != nil || len(list.Items) > 0, err
}

// sweep deletes by name what the rule lets go, and counts the objects that still have an operator's finalizer.
func (t *Teardown) sweep(ctx context.Context, c Cluster, hold NamespaceHold, now situation) error {
	complete, err := t.chooseResources(ctx, c, hold.Stage)
	errs := []error{err}
	finalized := 0
	unblocks := now.stalled && c.mayUnblock(hold)
	t.resources = slices.DeleteFunc(t.resources, func(resource *object.Resource) bool {
		worthListing := false
		err := t.each(ctx, resource, func(m *object.Meta) error {
			if hold.Stage == HoldsAll && !HasOperatorFinalizer(m) && !hold.mayBlockCleanup(m) {
				return nil
			}
			worthListing = true
			if goesFirst(m) {
				finalized++
			}
			errs = append(errs, t.deleteIfLetGo(ctx, c, hold, m, unblocks))
			return nil
		})
		if isUnlistable(err) {
			return true
		}
		errs = append(errs, err)
		return err == nil && !worthListing
	})

	// The longer a sweep takes, and the longer the namespace has waited, the less often one is made.
	clock := t.reader.Live.Clock
	t.nextSweep = clock.Now().Add(max(poll, 2*clock.Since(c.Now), clock.Since(t.progress)/10))
	if err := errors.Join(errs...); err != nil || !complete {
		t.swept = nil
		return err
	}
	if finalized < t.finalized {
		t.progress = c.Now
	}
	t.finalized = finalized
	t.swept = &now
	return nil
}

// chooseResources says what to list, and reports whether that is all that may hold a clean-up. Sexton borrows
// a withheld resource only once the namespace's conditions show that its objects are waiting for something.
func (t *Teardown) chooseResources(ctx context.Context, c Cluster, stage Stage) (complete bool, err error) {
	if t.stage != stage {
		t.stage = stage
		namespaced := filter(c.Policies.Sweepable(), func(r *object.Resource) bool { return r.Namespaced })
		t.withheld = filter(namespaced, func(r *object.Resource) bool { return t.reader.Live.Role().Withholds(ctx, r) })
		t.resources = filter(namespaced, func(r *object.Resource) bool { return !slices.Contains(t.withheld, r) })
	}
	if len(t.withheld) == 0 {
		return true, nil
	}
	remaining, err := t.reader.Live.Clients.Remaining(ctx, t.name)
	remains := func(r *object.Resource) bool { return slices.Contains(remaining.Resources, r.String()) }
	t.resources = append(t.resources, filter(t.withheld, remains)...)
	t.withheld = slices.DeleteFunc(t.withheld, remains)
	return remaining.Known, err
}

func (t *Teardown) each(ctx context.Context, resource *object.Resource, visit func(*object.Meta) error) error {
	return t.reader.Live.Role().With(ctx, rights.Write, resource, func() error {
		return t.reader.Live.Each(ctx, resource, t.name, metav1.ListOptions{}, visit)
	})
}

// isUnlistable reports whether a list would fail again. Kubernetes empties such a resource later, if it can.
func isUnlistable(err error) bool {
	return apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || apierrors.IsMethodNotSupported(err)
}

func (t *Teardown) deleteIfLetGo(
	ctx context.Context, c Cluster, hold NamespaceHold, m *object.Meta, unblocks bool,
) error {
	// The manifest can only show one more reason to stay, so it is read last.
	if m.Terminating() || !c.LetsGo(hold, Target{Meta: m}, unblocks) {
		return nil
	}
	target, err := t.reader.readTarget(ctx, c, m)
	if err != nil || !c.LetsGo(hold, target, unblocks) {
		return client.IgnoreNotFound(err)
	}
	// A refusal is the same one that Kubernetes will meet, and report in the namespace's conditions.
	err = client.IgnoreNotFound(t.writer.DeleteInBackground(ctx, m))
	if err != nil && !apierrors.IsForbidden(err) {
		return fmt.Errorf("deleting %s: %w", m, err)
	}
	return nil
}

// readTarget is TargetOf for an object that came with no request.
func (r Reader) readTarget(ctx context.Context, c Cluster, m *object.Meta) (Target, error) {
	if !needsManifest(m) {
		return c.TargetOf(m, nil)
	}
	whole, err := r.Live.Clients.Whole(ctx, m)
	if err != nil {
		return Target{}, err
	}
	manifest, err := whole.MarshalJSON()
	if err != nil {
		return Target{}, err
	}
	return c.TargetOf(m, manifest)
}

// Holds reports whether the webhook would refuse the namespace controller an object.
func (r Reader) Holds(ctx context.Context, c Cluster, hold NamespaceHold, m *object.Meta) (bool, error) {
	if !c.LetsGo(hold, Target{Meta: m}, false) {
		return true, nil
	}
	target, err := r.readTarget(ctx, c, m)
	return err == nil && !c.LetsGo(hold, target, false), err
}
