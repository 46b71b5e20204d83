package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/leaks"
	"sexton.dev/sexton/internal/plugin/report"
)

// A batch restores several owners. It stops each operator once for all of them.
type batch struct {
	*options
	session *cli.Session
	line    *cli.Progress
	// restorers are in the order of their turns. Those of one operator follow each other.
	restorers []*restorer
	// refused are the records that cannot be restored.
	refused []report.Finding
}

func (o *options) restoreAll(ctx context.Context, session *cli.Session, names []string) error {
	if len(o.set)+len(o.setJSON) > 0 {
		return errors.New("--set and --set-json take one record")
	}
	b := &batch{options: o, session: session, line: o.app.NewProgress()}
	plan, err := b.read(ctx, names)
	b.line.Clear()
	if err != nil {
		return err
	}
	if len(b.restorers) == 0 {
		plan.Summary = "There is nothing that can be restored."
		return cmp.Or[error](o.app.Print(plan), cli.ErrUnfinished)
	}
	if agreed, err := o.app.Propose(ctx, plan, o.consent); !agreed {
		return err
	}
	err = b.handBack(ctx)
	b.line.Clear()
	if err != nil {
		return err
	}
	return b.conclude(ctx)
}

// read checks each record as a restore of it alone would, and returns the plan.
func (b *batch) read(ctx context.Context, names []string) (*report.Report, error) {
	var all []*restorer
	for i, name := range names {
		b.line.Showf("Reading: %d of %d records", i, len(names))
		leak, err := leaks.Read(ctx, b.session, name)
		if err != nil {
			return nil, err
		}
		if leak.Status.Resolution != nil && !leak.Alive() {
			continue
		}
		r := newRestorer(b.session, leak)
		if err := r.read(ctx, nil); err != nil {
			b.refuse(r, err)
			continue
		}
		all = append(all, r)
	}
	// The record under which an earlier run left an operator stopped may have a living owner. So it goes first.
	slices.SortStableFunc(all, func(x, y *restorer) int {
		return cmp.Or(cmp.Compare(x.operatorKey(), y.operatorKey()), cmp.Compare(y.stops(), x.stops()))
	})

	var plans []*report.Report
	for i, r := range all {
		b.line.Showf("Checking: %d of %d records", i, len(all))
		if n := len(b.restorers); n > 0 && b.restorers[n-1].operatorKey() == r.operatorKey() {
			r.after = slices.Concat(b.restorers[n-1].after, []string{b.restorers[n-1].Name})
		}
		if !r.handedBack() {
			existing, err := r.check(ctx)
			if err != nil {
				b.refuse(r, err)
				continue
			}
			plans = append(plans, r.explainPlan(existing))
		}
		b.restorers = append(b.restorers, r)
	}
	return explainPlans(plans, len(b.restorers), b.refused), ctx.Err()
}

func (b *batch) refuse(r *restorer, err error) {
	b.refused = append(b.refused, leaks.Failure(r.Finding(report.Failure, ""), err))
}

// handBack gives each owner its turn. It ends at the first failure, which leaves the operator as a single restore does.
func (b *batch) handBack(ctx context.Context) error {
	for i, r := range b.restorers {
		b.line.Showf("Restoring: %d of %d done", i, len(b.restorers))
		if len(r.after) > 0 {
			r.workloads = slices.Clone(b.restorers[i-1].workloads)
		}
		if !r.handedBack() {
			if err := r.handBack(ctx, b.timeout); err != nil {
				return fmt.Errorf("after %d of %d, at %s: %w", i, len(b.restorers), r.owner, err)
			}
		}
		if last := i == len(b.restorers)-1 || len(b.restorers[i+1].after) == 0; last {
			if err := r.startOperator(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// conclude waits for the operators, and closes the record of each owner that has gone again.
func (b *batch) conclude(ctx context.Context) error {
	waiting, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	var findings []report.Finding
	resolved := 0
	for i, r := range b.restorers {
		b.line.Showf("Waiting for the operator: %d of %d done; Ctrl-C does no harm", i, len(b.restorers))
		f := b.outcome(waiting, r)
		if f.Reason == report.Resolved {
			resolved++
		}
		findings = append(findings, f)
	}
	b.line.Clear()
	summary := fmt.Sprintf("Restored %s, and resolved %d.", report.Count(len(b.restorers), "owner"), resolved)
	err := b.app.Print(&report.Report{Summary: summary, Findings: append(findings, b.refused...)})
	if err == nil && (len(b.refused) > 0 || b.wait && resolved < len(b.restorers)) {
		return cli.ErrUnfinished
	}
	return err
}

func (b *batch) outcome(waiting context.Context, r *restorer) report.Finding {
	waits := r.Finding(report.Restoring, "waits for its operator").WithCommand(cli.Command(r.owner, "sexton why"))
	last := r.Restored()
	if last != nil {
		if !b.wait {
			return waits
		}
		var err error
		last, err = r.awaitGone(waiting)
		if err != nil {
			return waits
		}
	}
	closing, cancel := uninterrupted(waiting)
	defer cancel()
	cleanup, err := r.endRestoration(closing, last)
	switch {
	case err != nil:
		return leaks.Failure(waits, err)
	case cleanup.Status.Resolution == nil:
		const message = "has gone, but by force again, so its record stays unresolved. To try again:"
		return r.Finding(report.Failure, message).WithCommand(r.restoreCommand())
	}
	return r.Finding(report.Resolved, "its operator has cleaned up")
}
