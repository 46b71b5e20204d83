// Package pause is kubectl sexton pause, which stops releases and collection, and kubectl sexton resume.
package pause

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/plugin/cli"
)

const scopes = " (TYPE/NAME | -n NAMESPACE | GROUP | CRD | --all)"

// NewCommand makes the command pause.
func NewCommand(app *cli.App) *cobra.Command {
	return complete(app, true, &cobra.Command{
		Use:   "pause" + scopes,
		Short: "Stop releases and collection",
		Long: `Stop Sexton from releasing finalizers and collecting dependents, for an owner, a
namespace, an operator's kinds or everything. It works while the operator's
webhook is down. It shows its plan and asks.`,
		Example: `  # One owner
  kubectl sexton pause -n shop memcached/cache

  # Every owner in a namespace, of an operator, or in the cluster
  kubectl sexton pause -n shop
  kubectl sexton pause cache.example.com
  kubectl sexton pause --all`,
	})
}

// NewResumeCommand makes the command resume.
func NewResumeCommand(app *cli.App) *cobra.Command {
	return complete(app, false, &cobra.Command{
		Use:   "resume" + scopes,
		Short: "End a pause",
		Long: `End the pause that the same arguments began. Any other pause stays. Each deadline
starts again from its beginning. It shows its plan and asks.`,
		Example: `  kubectl sexton resume cache.example.com`,
	})
}

type options struct {
	app     *cli.App
	consent cli.Consent
	all     bool
	pausing bool
}

func complete(app *cli.App, pausing bool, command *cobra.Command) *cobra.Command {
	o := &options{app: app, pausing: pausing}
	o.consent.AddTo(command)
	command.Flags().BoolVar(&o.all, "all", false, "Every owner in the cluster, or with -n in that namespace")
	app.AddOutputFlag(command)
	command.ValidArgsFunction = app.CompleteNames(kube.CRDs)
	command.RunE = func(command *cobra.Command, args []string) error { return o.run(command.Context(), args) }
	return command
}

func (o *options) run(ctx context.Context, args []string) error {
	_, inNamespace := o.app.GivenNamespace()
	if o.all && len(args) > 0 || !o.all && !inNamespace && len(args) == 0 {
		return errors.New("name an owner as TYPE/NAME, an API group or a CRD, or give -n NAMESPACE or --all")
	}
	session, err := o.app.Open(ctx)
	if err != nil {
		return err
	}
	r := &reader{Session: session, change: change{pausing: o.pausing}}
	switch {
	case len(args) > 0:
		err = r.readTargets(ctx, args, inNamespace)
	case inNamespace:
		err = r.readNamespace(ctx, session.Namespace)
	default:
		err = r.readAll()
	}
	if err != nil {
		return err
	}
	r.ClusterState = session.State()
	if len(r.marks) == 0 {
		return o.app.Print(r.explainNoChange())
	}
	if agreed, err := o.app.Propose(ctx, r.explainPlan(), o.consent); !agreed {
		return err
	}

	w := newWriter(session)
	failures := o.app.WriteMarks(ctx, r.marks, w.write)
	tidyErr := w.tidyUp(ctx)
	return errors.Join(tidyErr, o.app.PrintOutcome(r.explainResult(), failures, len(r.marks)))
}
