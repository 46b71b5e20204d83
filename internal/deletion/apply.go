package deletion

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/record"
	"sexton.dev/sexton/internal/redact"
	"sexton.dev/sexton/internal/store"
)

// writesAtOnce is how many writes of one batch are in flight.
const writesAtOnce = 4

// A run is the writes of one plan.
type run struct {
	*Runner
	// stored is the record that this run has stored. Without one, the run releases nothing.
	stored *v1alpha1.Cleanup
	// manifest is the owner as this run has read it, and manifestSecret is where the run has stored that.
	manifest       *unstructured.Unstructured
	manifestSecret *v1alpha1.SecretReference
	// timedSince is when the first batch with a timeout began.
	timedSince time.Time

	results []Result
}

// apply runs a plan, and returns how each write went.
func (r *Runner) apply(ctx context.Context, plan *Plan) []Result {
	current := &run{Runner: r}
	plan.Run(func(batch Batch) bool { return current.applyBatch(ctx, batch) })
	return current.results
}

func (r *run) applyBatch(ctx context.Context, batch Batch) bool {
	if len(batch.Writes) == 0 {
		return true
	}
	if batch.Timeout > 0 {
		r.timedSince = cmp.Or(r.timedSince, r.Clock.Now())
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(leastTimeout, batch.Timeout-r.Clock.Since(r.timedSince)))
		defer cancel()
	}

	results := make([]Result, len(batch.Writes))
	var group errgroup.Group
	group.SetLimit(writesAtOnce)
	for i, write := range batch.Writes {
		group.Go(func() error {
			results[i] = r.write(ctx, write)
			results[i].Write = write
			return nil
		})
	}
	_ = group.Wait() // Each error is in its result.
	r.results = append(r.results, results...)
	return !slices.ContainsFunc(results, Result.Failed)
}

// write makes one write.
func (r *run) write(ctx context.Context, write Write) Result {
	m := write.Target()
	patched := func(err error) Result { return Result{Outcome: r.Writer.Outcome(ctx, "patch", m, err)} }
	deleted := func(err error) Result { return Result{Outcome: r.Writer.Outcome(ctx, "delete", m, err)} }

	switch w := write.(type) {
	case StoreRecord:
		return r.storeRecord(ctx, w)
	case StoreManifest:
		return Result{Outcome: r.storeManifest(ctx, w)}
	case Exempt:
		return Result{Outcome: r.Writer.Exempt(ctx, m, w.DeadWebhook)}
	case SealWitness:
		return Result{Outcome: bypass.Outcome{Err: r.Writer.SealWitness(ctx, m, *w.Seal)}}
	case Delete:
		if err := r.confirmOptIn(ctx, w); err != nil {
			return Result{Outcome: bypass.Outcome{Err: err, Refused: true, Stale: errors.Is(err, store.ErrBehind)}}
		}
		return deleted(r.Writer.DeleteDependent(ctx, m))
	case Unlink:
		return patched(r.Writer.EditLinks(ctx, m, w.Edit))
	case Detach:
		return patched(r.Writer.Edit(ctx, m, w.Edit))
	case Release:
		return patched(r.release(ctx, w))
	case RemoveFinalizer:
		return patched(r.Writer.RemoveOwnFinalizer(ctx, m, v1alpha1.Finalizer))
	case DryRun:
		return patched(r.Writer.DryRun(ctx, m))
	case DeleteOwner:
		return deleted(r.Writer.DeleteInBackground(ctx, m))
	case DeleteWitness:
		return deleted(r.Writer.DeleteWitness(ctx, m))
	}
	return patched(fmt.Errorf("%w: %T is no write that is known", kube.ErrUnsound, write))
}

// confirmOptIn returns store.ErrBehind if the namespace of a dependent no longer enforces.
func (r *run) confirmOptIn(ctx context.Context, w Delete) error {
	if !w.ConfirmOptIn {
		return nil
	}
	policies, err := r.Reader.Live.PoliciesIn(ctx, w.Object.Namespace, kube.Live)
	if err == nil && policies.Namespace(w.Object.Namespace).Mode != config.Enforce {
		return store.ErrBehind
	}
	return err
}

// storeRecord stores a record, with what this run has read and stored of its owner.
func (r *run) storeRecord(ctx context.Context, w StoreRecord) Result {
	cleanup := *w.Cleanup
	// Only a release cannot do without the owner, and before a release StoreManifest has read it.
	if w.Identify && r.readOwner(ctx, w.Object) == nil {
		cleanup.Spec.OwnerRead = true
		cleanup.Spec.Identifiers = redact.Manifest{Content: r.manifest.Object, Hidden: w.Redact}.Identifiers()
		cleanup.Spec.ManifestSecret = r.manifestSecret
	}
	stored, err := r.Storage.Store(ctx, &cleanup, cmp.Or(r.stored, w.Over))
	if err != nil {
		r.stored = nil
		return Result{Outcome: bypass.Outcome{
			Err:   fmt.Errorf("storing Cleanup %s: %w", cleanup.Name, err),
			Stale: apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err),
		}}
	}
	r.stored = record.WithoutManifest(*stored)
	return Result{Stored: r.stored}
}

// readOwner reads the owner's manifest once in a run, so that the record and the Secret tell of the same version.
func (r *run) readOwner(ctx context.Context, owner *object.Meta) error {
	if r.manifest != nil {
		return nil
	}
	manifest, err := r.records.ReadManifest(ctx, owner)
	r.manifest = manifest
	return err
}

func (r *run) storeManifest(ctx context.Context, w StoreManifest) bypass.Outcome {
	if err := r.readOwner(ctx, w.Object); err != nil {
		return bypass.Outcome{
			Err:   fmt.Errorf("reading the manifest of %s: %w", w.Object, err),
			Stale: errors.Is(err, record.ErrOwnerGone), // The next plan is for an owner that has gone.
		}
	}
	cleanup := cmp.Or(w.Record, r.stored)
	err := r.storeSecret(ctx, cleanup)
	if err == nil {
		r.manifestSecret = &v1alpha1.SecretReference{Namespace: r.Home, Name: cleanup.Name}
		return bypass.Outcome{}
	}

	secret := &object.Meta{Resource: kube.Secrets, Namespace: r.Home, Name: cleanup.Name}
	diagnosis := r.Reader.Diagnoser.Diagnose(ctx, err, "create", secret)
	outcome := bypass.Outcome{Err: fmt.Errorf("storing the manifest of %s in %s: %w", w.Object, secret, diagnosis.Err)}
	if diagnosis.Blocker != nil || errors.Is(err, record.ErrManifestTooLarge) {
		outcome.Blocker = record.ManifestRefused(w.Object, secret.String(), diagnosis.Err.Error())
	}
	return outcome
}

func (r *run) storeSecret(ctx context.Context, cleanup *v1alpha1.Cleanup) error {
	secret, err := record.ManifestSecret(cleanup, r.Home, r.manifest)
	if err != nil {
		return err
	}
	return r.Storage.StoreManifest(ctx, secret)
}

// release releases an owner only in a version whose manifest this run has read. An operator that
// rewrites its status without pause would win every race. So if the plan allows it,
// a conflict is tried again at once, and the newer status is stored afterwards.
func (r *run) release(ctx context.Context, w Release) error {
	const tries = 6
	err := r.Writer.Release(ctx, w.Object, w.Finalizer, r.stored)
	if !w.RetryOnConflict || r.manifest == nil || config.HoldsContent(w.Object.Resource) {
		return err
	}
	for try := 1; try < tries && apierrors.IsConflict(err); try++ {
		newer, _ := r.records.ReadManifest(ctx, w.Object) // Without a newer version, the conflict stands.
		if newer == nil || !equality.Semantic.DeepEqual(newer.Object["spec"], r.manifest.Object["spec"]) {
			return err
		}
		live := config.Trim(w.Object.Resource, newer)
		if p := r.Reader.Policies().Kind(w.Object.Resource.GroupKind()); p != nil {
			live = p.TrimWhole(newer)
		}
		newlyProtected := live.Protected && !w.Object.Protected
		if newlyProtected || !live.SameMetadata(w.Object) {
			return err
		}
		err = r.Writer.Release(ctx, live, w.Finalizer, r.stored)
		if err == nil {
			r.storeNewerManifest(ctx, newer)
		}
	}
	return err
}

func (r *run) storeNewerManifest(ctx context.Context, newer *unstructured.Unstructured) {
	r.manifest = newer
	if err := r.storeSecret(ctx, r.stored); err != nil {
		log := logr.FromContextOrDiscard(ctx)
		log.Info("The stored manifest lacks the owner's last status", "record", r.stored.Name)
	}
}
