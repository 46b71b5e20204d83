package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"sexton.dev/sexton/internal/plugin/explain"
	"sexton.dev/sexton/internal/plugin/gather"
	"sexton.dev/sexton/internal/plugin/release"
	"sexton.dev/sexton/internal/plugin/render"
)

type releaseFlags struct {
	yes, dryRun, ignorePause bool
	record                   string
}

func (a *app) newRelease() *cobra.Command {
	var flags releaseFlags
	command := a.onTarget(&cobra.Command{
		Use:   "release TYPE/NAME",
		Short: "Finish a stuck deletion now, with a record",
		Long: `Remove the operator's finalizers from a terminating object, or from all in a
terminating Namespace or CRD, and collect custom resources' dependents. It skips the
wait and needs no opt-in, but keeps every other guard. It shows its plan and
asks, and stores a Cleanup record and each owner's manifest before it acts.`,
		Example: `  # See what it would do
  kubectl sexton release -n shop memcached/cache --dry-run

  # Free a namespace in a cluster that does not have Sexton
  kubectl sexton release namespace/shop --record shop-cleanup.yaml`,
	}, func(ctx context.Context, session *gather.Session, target gather.Target) error {
		return a.release(ctx, session, target, flags)
	})
	command.Flags().BoolVarP(&flags.yes, "yes", "y", false, "Go ahead without asking")
	command.Flags().BoolVar(&flags.dryRun, "dry-run", false, "Only show the plan")
	command.Flags().BoolVar(&flags.ignorePause, "ignore-pause", false, "Act as if no pause mark were set, for one that cannot be taken off")
	command.Flags().StringVar(&flags.record, "record", "", "Add the records and manifests to this file, not to the cluster. Required where the Cleanup CRD is not installed")
	return command
}

func (a *app) release(ctx context.Context, session *gather.Session, target gather.Target, flags releaseFlags) error {
	session.IgnorePause = flags.ignorePause
	family, err := session.Release(ctx, target)
	if err != nil {
		return err
	}
	plan, consent := explain.ReleasePlan(family)
	if flags.dryRun {
		return a.print(plan)
	}
	if !family.Records && flags.record == "" {
		return errors.New("the Cleanup CRD is not installed, and nothing is released without a record: pass --record FILE")
	}
	if flags.record == "" && consent.Releases() {
		if refusal := session.TryRecording(ctx); refusal != nil {
			return errors.Join(a.print(explain.CannotRecord(family, refusal, flags.ignorePause)), exitStatus(1))
		}
	}
	// A program reads one document from stdout, which is the result.
	if a.format().ForPeople() {
		err = a.print(plan)
	} else {
		err = a.write(a.ErrOut, plan, render.Text)
	}
	if err != nil {
		return err
	}
	if consent.Empty() {
		return errors.New("there is nothing that release may do")
	}
	if err := a.confirm(ctx, flags.yes, "Go ahead?"); err != nil {
		return err
	}
	return a.carryOut(ctx, session, family, consent, flags.record)
}

func (a *app) carryOut(ctx context.Context, session *gather.Session, family *explain.Family, consent *explain.Consent, record string) (err error) {
	progress := a.newProgress()
	options := release.Options{Consent: consent, Progress: func(done, owners int) { progress.show("Releasing: %d of %d owners done", done, owners) }}
	if record != "" {
		file, openErr := release.OpenFile(record)
		if openErr != nil {
			return fmt.Errorf("--record: %w", openErr)
		}
		defer func() {
			if closeErr := file.Close(); closeErr != nil {
				err = fmt.Errorf("%s has the records, but also their earlier versions: %w", record, closeErr)
			}
		}()
		options.Recorder = file
	}
	outcomes, untidy := release.Run(ctx, session, family, options)
	if progress.clear(); a.format().ForPeople() {
		fmt.Fprintln(a.Out)
	}
	result := explain.ReleaseResult(family, outcomes, record)
	stuck, unseen := a.remainder(ctx, family)
	if stuck != nil {
		explain.AddRemainder(result, stuck)
	}
	err = a.print(result)
	switch {
	case untidy != nil:
		return untidy
	case err == nil && (stuck != nil || slices.ContainsFunc(outcomes, func(o explain.Outcome) bool { return !o.Done })):
		return exitStatus(1)
	case err == nil && unseen != nil:
		return fmt.Errorf("the release is done, but whether %s goes could not be seen: %w", family.Subject, unseen)
	}
	return err
}
