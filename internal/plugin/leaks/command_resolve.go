package leaks

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/record"
)

type resolveOptions struct {
	app     *cli.App
	consent cli.Consent
	note    string
}

// NewResolveCommand makes the command resolve.
func NewResolveCommand(app *cli.App) *cobra.Command {
	const longestNote = 1024
	o := &resolveOptions{app: app}
	command := &cobra.Command{
		Use:   "resolve" + Usage,
		Short: "Mark releases as dealt with",
		Long: `Mark the record of a release as dealt with, in your name. It then leaves the
list of leaks, and expires like any other record. For more than one record, it
shows its plan and asks.`,
		Example: `  kubectl sexton resolve -n shop database/orders --note 'deleted by hand'

  # Every release in a namespace
  kubectl sexton resolve -n shop`,
		PreRunE: func(*cobra.Command, []string) error {
			if len(o.note) > longestNote {
				return fmt.Errorf("--note is longer than the limit of %d bytes", longestNote)
			}
			return nil
		},
	}
	command.Flags().StringVar(&o.note, "note", "", "What was done about it")
	o.consent.AddTo(command)
	return OnRecords(app, command, o.resolveOne, o.resolveAll)
}

func (o *resolveOptions) resolveOne(ctx context.Context, session *cli.Session, name string) error {
	if o.consent.DryRun {
		return o.resolveAll(ctx, session, []string{name})
	}
	cleanup, err := o.resolve(ctx, session, name)
	if err != nil {
		return err
	}
	return o.app.Print(Resolved(session.State(), cleanup))
}

func (o *resolveOptions) resolveAll(ctx context.Context, session *cli.Session, names []string) error {
	line := o.app.NewProgress()
	var planned []report.Finding
	for i, name := range names {
		line.Showf("Reading: %d of %d records", i, len(names))
		leak, err := Read(ctx, session, name)
		if err != nil {
			line.Clear()
			return err
		}
		planned = append(planned, leak.Finding(report.Leak, "", Identifiers(leak.Spec.Identifiers)...))
	}
	line.Clear()
	summary := "Marking " + report.Count(len(names), "release") + " as dealt with:"
	if agreed, err := o.app.Propose(ctx, &report.Report{Summary: summary, Findings: planned}, o.consent); !agreed {
		return err
	}

	var resolved, failures []report.Finding
	for i, f := range planned {
		line.Showf("Resolving: %d of %d done", i, len(planned))
		f.Details = nil
		f.Reason = report.Resolved
		if _, err := o.resolve(ctx, session, f.Record); err != nil {
			failures = append(failures, Failure(f, err))
		} else {
			resolved = append(resolved, f)
		}
	}
	line.Clear()
	result := &report.Report{Summary: "Resolved " + report.Count(len(resolved), "release") + ".", Findings: resolved}
	return o.app.PrintOutcome(result, failures, len(planned))
}

func (o *resolveOptions) resolve(
	ctx context.Context, session *cli.Session, name string,
) (cleanup *v1alpha1.Cleanup, err error) {
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		leak, err := Read(ctx, session, name)
		if err != nil {
			return err
		}
		if leak.Alive() {
			return Refusef(cli.RestoreCommand(name),
				"%s was restored from this record, and is still alive. To delete it:", leak.Namesake)
		}
		cleanup = leak.Cleanup
		if cleanup.Status.Resolution == nil || o.note != "" {
			resolution := v1alpha1.Resolution{By: session.User, At: metav1.NewTime(o.app.Clock.Now()), Note: o.note}
			cleanup, err = record.NewClient(session.Clients).Resolve(ctx, cleanup, resolution)
		}
		return err
	})
	if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
		return nil, fmt.Errorf("the record cannot be resolved; is Sexton's CRD up to date? %w", err)
	}
	return cleanup, err
}
