package release

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/client-go/util/workqueue"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/preview"
	"sexton.dev/sexton/internal/record"
)

const (
	// A person has seen the whole plan, so the limit only has to be no obstacle.
	releasesPerMinute = 60_000
	// patience is how long a release goes on while nothing changes.
	patience = 4 * time.Second
	// collectorPatience lets the garbage collector end a foreground deletion, or a step find out why it cannot.
	collectorPatience = 20 * time.Second
	// idleSteps are allowed however long they take, since a round over many owners may outlast the patience.
	idleSteps    = 6
	stepTimeout  = 2 * time.Minute
	tidyTimeout  = 30 * time.Second
	betweenSteps = 250 * time.Millisecond
)

// A releaser carries out a plan.
type releaser struct {
	session *cli.Session
	in      *preview.Input
	consent *consent
	// file, if set, takes the records in the cluster's place.
	file record.Storage

	writer *bypass.Writer
	runner *deletion.Runner
}

// run takes steps for each owner until all are done, nothing moves any more, or ctx ends. It calls afterRound with
// how many owners are done. The error says what could not be tidied up afterwards.
func (r *releaser) run(ctx context.Context, afterRound func(done, owners int)) ([]outcome, error) {
	s := r.session
	events := kube.NewEventRecorder(s.Clients, s.Reader.Policies, s.SextonNamespace(), s.Clock)
	var sender sync.WaitGroup
	sending, stopSending := context.WithCancel(ctx)
	sender.Go(func() { events.Send(sending) })
	defer sender.Wait()
	defer stopSending()

	r.writer = bypass.NewForcedWriter(s.Reader.Diagnoser, events)
	r.runner = deletion.NewRunner(deletion.Options{
		Reader:            s.Reader,
		Writer:            r.writer,
		Events:            events,
		Clock:             s.Clock,
		Home:              s.SextonNamespace(),
		Storage:           r.file,
		ReleasesPerMinute: releasesPerMinute,
		Forced:            true,
		AskedBy:           s.User,
		IgnorePause:       s.IgnorePause,
		Approve:           r.consent.covers,
	})
	var all []*progress
	for _, owner := range r.in.Members {
		all = append(all, &progress{outcome: outcome{owner: owner}, giveUpAt: s.Clock.Now().Add(patience)})
	}
	r.runRounds(ctx, all, afterRound)

	var outcomes []outcome
	for _, p := range all {
		outcomes = append(outcomes, p.outcome)
	}
	return outcomes, r.tidyUp(ctx, outcomes)
}

func (r *releaser) runRounds(ctx context.Context, all []*progress, afterRound func(done, owners int)) {
	s := r.session
	mayAdvance := func(p *progress) bool { return p.idle < idleSteps || s.Clock.Now().Before(p.giveUpAt) }
	active := slices.Clone(all)
	for len(active) > 0 && ctx.Err() == nil {
		s.Reload(ctx)
		workqueue.ParallelizeUntil(ctx, cli.Workers, len(active), func(i int) {
			// A write that an interrupt cut off could still go through, after its record had denied it.
			stepping, cancel := context.WithTimeout(context.WithoutCancel(ctx), stepTimeout)
			defer cancel()
			r.step(stepping, active[i])
		})
		active = slices.DeleteFunc(active, func(p *progress) bool { return p.settled })
		afterRound(len(all)-len(active), len(all))
		// One owner may wait for another, so all go on while any does.
		if !slices.ContainsFunc(active, mayAdvance) {
			return
		}
		_ = r.writer.Exemptions.Expire(ctx) // tidyUp tries again.
		select {
		case <-ctx.Done():
		case <-s.Clock.After(betweenSteps):
		}
	}
}

// progress is how far one owner has come.
type progress struct {
	outcome
	// settled is true once there is no further step, not even the removal of a witness.
	settled bool
	// giveUpAt moves whenever something changes, and idle counts the steps since anything did.
	giveUpAt time.Time
	idle     int
	// phases are those that the deletion has been in.
	phases []v1alpha1.Phase
}

// advances reports whether a status is news. The controller writes the record too, and knows of no
// refusal that only the command has met. So a phase may come and go for ever, and Waiting says nothing.
func (p *progress) advances(status v1alpha1.CleanupStatus) bool {
	newPhase := status.Phase != v1alpha1.PhaseWaiting && !slices.Contains(p.phases, status.Phase)
	if newPhase {
		p.phases = append(p.phases, status.Phase)
	}
	return newPhase || status.Totals != p.status.Totals
}

// step takes one step for an owner, and notes how far that has brought it.
func (r *releaser) step(ctx context.Context, p *progress) {
	policy := r.in.Forecasts[p.owner.UID].Snapshot.Policy
	next, err := r.runStep(ctx, p.owner, policy)
	summary := r.runner.Summary(p.owner.UID)
	status := summary.Status
	now := r.session.Clock.Now()

	p.idle++
	if p.advances(status) {
		p.idle = 0
		p.err = nil
		p.giveUpAt = now.Add(patience)
		if status.Phase == v1alpha1.PhaseCollecting {
			p.giveUpAt = now.Add(collectorPatience)
		}
	}
	collectedBy := deletion.RemoveFinalizerBy(status, policy).Add(patience)
	if summary.Collecting && err == nil && collectedBy.After(p.giveUpAt) {
		p.giveUpAt = collectedBy
	}
	p.err = cmp.Or(err, summary.Err, p.err)
	p.status = status
	p.done = err == nil && status.Phase == v1alpha1.PhaseFinished
	p.settled = p.done && (next == 0 || next > time.Minute)
}

// runStep returns how long it is until the next step, or zero if none is due.
func (r *releaser) runStep(ctx context.Context, m *object.Meta, policy *config.Policy) (time.Duration, error) {
	if policy.BuiltIn {
		return r.runner.StepBuiltIn(ctx, m, time.Time{})
	}
	owner, found := r.runner.Owner(m.UID)
	if !found {
		r.runner.Forget(m.UID)
		return 0, nil
	}
	return r.runner.Step(ctx, owner, time.Time{})
}

// tidyUp also runs after an interrupt, which must not leave a hole in somebody's webhook.
func (r *releaser) tidyUp(ctx context.Context, outcomes []outcome) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyTimeout)
	defer cancel()
	exemptionErr := cli.EndExemptions(ctx, r.writer)
	for _, o := range outcomes {
		if o.done {
			continue
		}
		if err := r.withdraw(ctx, o.owner); err != nil {
			return errors.Join(exemptionErr,
				fmt.Errorf("the record of %s may announce a release that did not happen: %w", o.owner, err))
		}
	}
	return exemptionErr
}

// withdraw corrects the record of an owner that is not done. A record announces each release before it happens,
// and a release that stayed announced would pass for a leak.
func (r *releaser) withdraw(ctx context.Context, owner *object.Meta) error {
	last := r.runner.Summary(owner.UID)
	// The command's write of the record may have gone through although its reply was lost.
	announced := last.Status
	if last.Stored != nil {
		announced = last.Stored.Status
	}
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		cleanup, err := r.currentRecord(ctx, owner, last)
		if cleanup == nil || !record.Forced(cleanup.Status) {
			return err
		}
		live, err := r.session.Reader.Live.Get(ctx, owner.Resource, owner.Namespace, owner.Name)
		if err != nil {
			return err
		}
		var holding []string
		if live != nil && live.UID == owner.UID {
			holding = live.Finalizers
		}
		corrected := cleanup.DeepCopy()
		corrected.Status = deletion.Withdraw(cleanup.Status, announced, last.Status, holding, r.session.User)
		if equality.Semantic.DeepEqual(corrected.Status, cleanup.Status) {
			return nil
		}
		corrected.Spec = v1alpha1.CleanupSpec{} // Nothing of the owner has been read, so the stored spec stays.
		_, err = r.runner.Storage.Store(ctx, corrected, cleanup)
		return err
	})
}

// currentRecord returns an owner's record, or nil if there is none.
func (r *releaser) currentRecord(
	ctx context.Context, owner *object.Meta, last deletion.Summary,
) (*v1alpha1.Cleanup, error) {
	if r.file != nil {
		return last.Stored, nil // Nobody else writes the file.
	}
	cleanup, err := r.session.Clients.Records.Get(ctx, record.Name(owner), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return cleanup, err
}
