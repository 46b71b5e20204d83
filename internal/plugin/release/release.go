// Package release carries out the plan of kubectl sexton release, with the
// controller's own engine in the place of a patch to the finalizers.
package release

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/bypass"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/plugin/explain"
	"sexton.dev/sexton/internal/plugin/gather"
	"sexton.dev/sexton/internal/record"
)

const (
	// A person has seen the whole plan, so the limit only has to be no obstacle.
	releasesPerMinute = 60_000
	// patience is how long a release goes on while nothing changes.
	patience = 4 * time.Second
	// collectorPatience lets the garbage collector end a foreground deletion, or the engine find out why it cannot.
	collectorPatience = 20 * time.Second
	longestStep       = 2 * time.Minute
	pause             = 250 * time.Millisecond
)

// Options shape a release.
type Options struct {
	Consent *explain.Consent
	// Recorder, if set, takes the records in the cluster's place.
	Recorder record.Storage
	// Progress is told after each round how many owners are done.
	Progress func(done, owners int)
}

// Run takes steps for each member of a family until all are done, nothing moves
// any more, or ctx ends. The error says what could not be tidied up afterwards.
func Run(ctx context.Context, session *gather.Session, family *explain.Family, options Options) ([]explain.Outcome, error) {
	events := kube.NewEventRecorder(session.Clients, session.Reader.Policies, family.SextonNamespace, session.Clock)
	writer := bypass.NewForcedWriter(session.Reader.Diagnoser, events)
	var sender sync.WaitGroup
	sending, stopSending := context.WithCancel(ctx)
	sender.Go(func() { events.Send(sending) })
	defer sender.Wait()
	defer stopSending()

	e := deletion.NewRunner(deletion.Options{
		Reader:            session.Reader,
		Writer:            writer,
		Events:            events,
		Clock:             session.Clock,
		Home:              session.Home(),
		Storage:           options.Recorder,
		ReleasesPerMinute: releasesPerMinute,
		Forced:            true,
		AskedBy:           session.User,
		IgnorePause:       session.IgnorePause,
		Approve:           options.Consent.Covers,
	})
	var all []*progress
	for _, owner := range family.Members {
		all = append(all, &progress{Outcome: explain.Outcome{Owner: owner}, forecast: family.Forecasts[owner.UID], clock: session.Clock, until: session.Clock.Now().Add(patience)})
	}
	for active := slices.Clone(all); len(active) > 0 && ctx.Err() == nil; {
		session.Reload(ctx)
		round(ctx, e, active)
		// One owner may wait for another, so all go on while any does.
		active = slices.DeleteFunc(active, func(p *progress) bool { return p.settled })
		options.Progress(len(all)-len(active), len(all))
		if !slices.ContainsFunc(active, (*progress).hopeful) {
			break
		}
		_ = writer.Exemptions.Expire(ctx) // EndExemptions tries again.
		select {
		case <-ctx.Done():
		case <-session.Clock.After(pause):
		}
	}

	outcomes := make([]explain.Outcome, len(all))
	for i, p := range all {
		outcomes[i] = p.Outcome
	}
	// An interrupt must not leave a hole in somebody's webhook.
	cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	var failures []error
	if err := writer.Exemptions.End(cleanup); err != nil {
		failures = append(failures, fmt.Errorf("a match condition named %s* is left in a webhook; please remove it: %w", v1alpha1.BypassPrefix, err))
	}
	withdrawal := withdrawal{session: session, storage: e.Storage, inFile: options.Recorder != nil}
	for _, p := range all {
		if p.Done {
			continue
		}
		if err := withdrawal.correct(cleanup, p.Owner, e.Summary(p.Owner.UID)); err != nil {
			failures = append(failures, fmt.Errorf("the record of %s may announce a release that did not happen: %w", p.Owner, err))
			break
		}
	}
	return outcomes, errors.Join(failures...)
}

func round(ctx context.Context, e *deletion.Runner, active []*progress) {
	var group errgroup.Group
	group.SetLimit(8)
	for _, p := range active {
		group.Go(func() error {
			if ctx.Err() == nil {
				// A write that an interrupt cut off could still go through, after its record had denied it.
				stepping, cancel := context.WithTimeout(context.WithoutCancel(ctx), longestStep)
				defer cancel()
				p.step(stepping, e)
			}
			return nil
		})
	}
	_ = group.Wait() // Each error is in its outcome.
}

// progress is how far one owner has come.
type progress struct {
	explain.Outcome
	forecast *deletion.Forecast
	clock    clock.PassiveClock
	// settled is true once the engine has no further step, not even the removal of a witness.
	settled bool
	// until is when to give up, unless something changes. idle counts the steps since anything did.
	until time.Time
	idle  int
	// passed are the phases that it has been in.
	passed []v1alpha1.Phase
}

// advances reports whether a status is news. The controller writes the record too, and knows of no
// refusal that only the command has met. So a phase may come and go for ever, and Waiting says nothing.
func (p *progress) advances(status v1alpha1.CleanupStatus) bool {
	fresh := status.Phase != v1alpha1.PhaseWaiting && !slices.Contains(p.passed, status.Phase)
	if fresh {
		p.passed = append(p.passed, status.Phase)
	}
	return fresh || status.Totals != p.Status.Totals
}

// hopeful allows a few steps however long they take, since a round over many owners may outlast the patience.
func (p *progress) hopeful() bool { return p.idle < 6 || p.clock.Now().Before(p.until) }

func (p *progress) take(ctx context.Context, e *deletion.Runner) (time.Duration, error) {
	if p.forecast.Snapshot.Policy.BuiltIn {
		return e.StepBuiltIn(ctx, p.Owner, time.Time{})
	}
	owner, found := e.Owner(p.Owner.UID)
	if !found {
		e.Forget(p.Owner.UID)
		return 0, nil
	}
	return e.Step(ctx, owner, time.Time{})
}

func (p *progress) step(ctx context.Context, e *deletion.Runner) {
	wait, err := p.take(ctx, e)
	summary := e.Summary(p.Owner.UID)
	status := summary.Status
	if p.idle++; p.advances(status) {
		p.idle, p.until, p.Err = 0, p.clock.Now().Add(patience), nil
		if status.Phase == v1alpha1.PhaseCollecting {
			p.until = p.clock.Now().Add(collectorPatience)
		}
	}
	if letGoBy := deletion.RemoveFinalizerBy(status, p.forecast.Snapshot.Policy).Add(patience); summary.Collecting && err == nil && letGoBy.After(p.until) {
		p.until = letGoBy
	}
	if failure := cmp.Or(err, summary.Err); failure != nil {
		p.Err = failure
	}
	p.Status = status
	p.Done = err == nil && status.Phase == v1alpha1.PhaseFinished
	p.settled = p.Done && (wait == 0 || wait > time.Minute)
}
