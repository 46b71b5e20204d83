// Package act makes every write to a user's object, as the steps of a plan. Each
// carries the UID and the resource version that it was decided on, so it happens
// to the object that was looked at, as it was then, or not at all.
package act

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/blocker"
	"sexton.dev/sexton/internal/cluster"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/metrics"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plan"
)

// Diagnoser explains why a write failed.
type Diagnoser interface {
	Diagnose(ctx context.Context, err error, verb string, m *object.Meta) blocker.Diagnosis
}

// Actor writes to one cluster.
type Actor struct {
	// Recorder stores the records. It may be replaced before the first Apply.
	Recorder Recorder
	*Exemptions

	clients   *cluster.Clients
	diagnoser Diagnoser
	// home is Sexton's namespace, where manifests are stored.
	home string
	// unwritable has the versions of RBAC objects whose labels Sexton may not change.
	unwritable *lru.Cache
}

// New makes an Actor. self is the user name that the clients speak for, and home is Sexton's namespace.
func New(clients *cluster.Clients, self, home string, diagnoser Diagnoser, clock clock.PassiveClock) *Actor {
	return &Actor{
		Recorder: clusterRecorder{clients}, Exemptions: newExemptions(clients, self, clock),
		clients: clients, diagnoser: diagnoser, home: home, unwritable: lru.New(4096),
	}
}

// Apply carries out steps up to the first that fails, and returns how each write went.
func (a *Actor) Apply(ctx context.Context, steps plan.Sequence) []plan.Result {
	r := &run{Actor: a}
	r.perform(ctx, steps)
	return r.results
}

// A run is one call of Apply.
type run struct {
	*Actor
	// stored is the record that this run has stored, without which it releases nothing.
	stored *v1alpha1.Cleanup
	// manifest is the owner as this run has read it, and manifestSecret is where it has stored that.
	manifest       *unstructured.Unstructured
	manifestSecret *v1alpha1.SecretReference

	mu      sync.Mutex
	results []plan.Result
}

// write makes one write. A new kind of write gets its case here.
//
//nolint:gocyclo // A table: one case for each kind of write.
func (r *run) write(ctx context.Context, write plan.Write) plan.Result {
	m, result, verb := write.Target(), plan.Result{Write: write}, "patch"
	switch w := write.(type) {
	case plan.Record:
		return r.record(ctx, w)
	case plan.StoreManifest:
		return r.storeManifest(ctx, w)
	case plan.Exempt:
		result.Err = r.exempt(ctx, w.DeadWebhook)
		result.Stale = apierrors.IsConflict(result.Err)
		return result
	case plan.SealWitness:
		result.Err = r.sealWitness(ctx, w)
		return result
	case plan.DropWitness:
		verb, result.Err = "delete", r.dropWitness(ctx, m)
	case plan.Hold:
		result.Err = r.edit(ctx, m, link.Take(m))
	case plan.LetGo:
		result.Err = r.insist(ctx, m, link.LetGo)
	case plan.MarkNeeded:
		result.Err = r.edit(ctx, m, link.With(m, v1alpha1.NeededFinalizer))
	case plan.UnmarkNeeded:
		result.Err = r.insist(ctx, m, func(m *object.Meta) object.Edit { return link.Without(m, v1alpha1.NeededFinalizer) })
	case plan.Link:
		result.Partial, result.Err = r.editLinks(ctx, m, w.Edit)
	case plan.Unlink:
		result.Partial, result.Err = r.editLinks(ctx, m, w.Edit)
	case plan.Prompt:
		result.Err = r.editAs(ctx, object.PromptManager, m, object.Edit{})
	case plan.Detach:
		result.Err = r.edit(ctx, m, w.Edit)
	case plan.Release:
		result.Err = r.releaseAsRead(ctx, w)
	case plan.Delete:
		verb, result.Err = "delete", r.delete(ctx, m)
	case plan.Poke:
		result.Err = r.edit(ctx, m, w.Edit)
	case plan.Probe:
		result.Err = r.probe(ctx, m)
	case plan.DeleteOwner:
		verb, result.Err = "delete", r.deleteOwner(ctx, m)
	case plan.Recreate:
		verb, result.Err = "create", r.recreate(ctx, w)
	case plan.RestoreStatus:
		result.Err = r.restoreStatus(ctx, w)
	case plan.NoteRestoration:
		result.Err = r.noteRestoration(ctx, w)
		return result
	case plan.DeleteRestored:
		verb, result.Err = "delete", r.deleteRestored(ctx, w)
	case plan.DiscardRestored:
		result.Err = r.discardRestored(ctx, w)
	case plan.StopWorkload:
		result.Err = r.stopWorkload(ctx, w)
	case plan.StartWorkload:
		result.Err = r.scale(ctx, m, w.Replicas, nil)
	default:
		result.Err = fmt.Errorf("%w: %T is no write that is known", errUnsound, write)
	}
	return r.judge(ctx, verb, result)
}

// perform runs a step, and reports whether the plan may go on.
func (r *run) perform(ctx context.Context, step plan.Step) bool {
	switch step := step.(type) {
	case plan.Sequence:
		for _, next := range step {
			if !r.perform(ctx, next) {
				return false
			}
		}
	case plan.Batch:
		return r.performAll(ctx, step) || step.Optional
	case plan.Write:
		result := r.write(ctx, step)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.results = append(r.results, result)
		return !result.Failed()
	}
	return true
}

func (r *run) performAll(ctx context.Context, batch plan.Batch) bool {
	if len(batch.Steps) == 0 {
		return true
	}
	if batch.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, batch.Timeout)
		defer cancel()
	}
	const atOnce = 4
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, step := range batch.Steps {
		group.Go(func() error {
			if !r.perform(ctx, step) {
				return errStepFailed
			}
			return nil
		})
	}
	return group.Wait() == nil
}

var (
	errStepFailed = errors.New("a step failed")
	// errUnsound is wrapped by the refusal of a write that no plan may ask for.
	errUnsound = errors.New("refusing an unsound plan")
)

// judge says what a write's error means.
func (a *Actor) judge(ctx context.Context, verb string, result plan.Result) plan.Result {
	m, err := result.Write.Target(), result.Err
	if err == nil {
		return result
	}
	diagnosis := a.diagnoser.Diagnose(ctx, err, verb, m)
	if undone, ok := errors.AsType[undoneError](err); ok {
		diagnosis.Blocker = plan.WriteUndone(string(undone))
	}
	result.Err, result.Blocker, result.Webhooks = fmt.Errorf("%s %s: %w", verb, m, diagnosis.Err), diagnosis.Blocker, diagnosis.Webhooks
	result.Stale = result.Blocker == nil && apierrors.IsConflict(err)
	result.Absent = cluster.IsAbsent(err, m.Name) && !cluster.IsEscalation(err)
	result.Refused = result.Blocker != nil || result.Stale || result.Absent || apierrors.IsTooManyRequests(err) || errors.Is(err, errUnsound)
	if result.Blocker != nil {
		metrics.Refused.WithLabelValues(string(result.Blocker.Reason)).Inc()
	}
	return result
}
