// Package release is kubectl sexton release, which finishes a stuck deletion. It runs the controller's own steps in
// the place of a patch to the finalizers, and only as far as the plan that it has shown.
package release

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/preview"
	"sexton.dev/sexton/internal/plugin/why"
)

type options struct {
	app         *cli.App
	consent     cli.Consent
	ignorePause bool
	// recordFile takes the records in the cluster's place, unless it is empty.
	recordFile string
}

// NewCommand makes the command.
func NewCommand(app *cli.App) *cobra.Command {
	command := &cobra.Command{
		Use:   "release TYPE/NAME",
		Short: "Finish a stuck deletion now, with a record",
		Long: `Remove the operator's finalizers from a terminating object, or from all in a
terminating Namespace or CRD, and collect custom resources' dependents. It skips the
wait and needs no opt-in, but keeps every other guard. It shows its plan and
asks, and stores a record and each owner's manifest before it acts.`,
		Example: `  # See what it would do
  kubectl sexton release -n shop memcached/cache --dry-run

  # Free a namespace in a cluster that does not have Sexton
  kubectl sexton release namespace/shop --record shop-cleanup.yaml`,
	}
	o := &options{app: app}
	flags := command.Flags()
	o.consent.AddTo(command)
	flags.BoolVar(&o.ignorePause, "ignore-pause", false,
		"Overrule pause marks, and the deletion protection of protect-if")
	flags.StringVar(&o.recordFile, "record", "", "Add the records and manifests to this file, not to the cluster. "+
		"Required where the Cleanup CRD is not installed")
	return app.OnTarget(command, o.run)
}

func (o *options) run(ctx context.Context, session *cli.Session, target cli.Target) error {
	session.IgnorePause = o.ignorePause
	in, err := read(ctx, session, target)
	if err != nil {
		return err
	}
	plan, agreed := newPlan(in)
	plan.Findings = append(plan.Findings, readIdentifiers(ctx, session, in, agreed)...)
	if o.consent.DryRun {
		return o.app.Print(plan)
	}
	if o.recordFile == "" && !in.HasRecordCRD {
		return errors.New(
			"the Cleanup CRD is not installed, and nothing is released without a record: pass --record FILE")
	}
	if o.recordFile == "" && len(agreed.releases) > 0 {
		if refusal := tryRecording(ctx, session); refusal != nil {
			return errors.Join(o.app.Print(cannotRecord(in, refusal, o.ignorePause)), cli.ErrUnfinished)
		}
	}
	if err := o.app.PrintPlan(plan); err != nil {
		return err
	}
	if agreed.empty() {
		return errors.New("there is nothing that release may do")
	}
	if err := o.app.Confirm(ctx, o.consent.Yes); err != nil {
		return err
	}
	return o.apply(ctx, session, in, agreed)
}

// apply carries out a plan that was confirmed, and prints the result.
func (o *options) apply(ctx context.Context, session *cli.Session, in *preview.Input, agreed *consent) (err error) {
	r := &releaser{session: session, in: in, consent: agreed}
	if o.recordFile != "" {
		file, openErr := openRecordFile(o.recordFile)
		if openErr != nil {
			return fmt.Errorf("--record: %w", openErr)
		}
		defer func() {
			if closeErr := file.Close(); closeErr != nil {
				err = fmt.Errorf("%s has the records, but also their earlier versions: %w", o.recordFile, closeErr)
			}
		}()
		r.file = file
	}
	line := o.app.NewProgress()
	outcomes, tidyErr := r.run(ctx, func(done, owners int) {
		line.Showf("Releasing: %d of %d owners done", done, owners)
	})
	line.Clear()
	o.app.PrintSeparator()

	result := newResult(in, outcomes, o.recordFile)
	stuck, readErr := readStillStuck(ctx, o.app, in.Subject)
	if stuck != nil {
		addStillStuck(result, in.Subject, why.Explain(stuck))
	}
	printErr := o.app.Print(result)
	switch {
	case tidyErr != nil || printErr != nil:
		return cmp.Or(tidyErr, printErr)
	case stuck != nil || slices.ContainsFunc(outcomes, func(o outcome) bool { return !o.done }):
		return cli.ErrUnfinished
	case readErr != nil:
		return fmt.Errorf("the release is done, but whether %s goes could not be seen: %w", in.Subject, readErr)
	}
	return nil
}
