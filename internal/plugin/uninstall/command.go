// Package uninstall is kubectl sexton uninstall, which does from outside what the chart's hook does.
package uninstall

import (
	"context"
	"fmt"
	"sync"

	"github.com/spf13/cobra"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/render"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/uninstall"
)

type options struct {
	cli.Consent
	app   *cli.App
	purge bool
}

// NewCommand makes the command.
func NewCommand(app *cli.App) *cobra.Command {
	o := &options{app: app}
	command := &cobra.Command{
		Use:   "uninstall",
		Short: "Stop Sexton, and take back its finalizers and links",
		Long: `Stop Sexton, and take back its finalizers and links. No controller has to be
running. The records stay, and so do the Helm release and, without --purge, the
notes of who added each finalizer.`,
		Example: `  # Before helm uninstall, where the chart's hook cannot run
  kubectl sexton uninstall`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(command *cobra.Command, _ []string) error { return o.run(command.Context()) },
	}
	o.AddTo(command)
	command.Flags().BoolVar(&o.purge, "purge", false,
		"Also remove the annotation "+v1alpha1.AddedByKey+", which may make operators restart pods")
	return command
}

func (o *options) run(ctx context.Context) error {
	clients, err := o.app.Connect()
	if err != nil {
		return err
	}
	// Settings that cannot be read are no reason to keep Sexton,
	// but a controller that was not found would undo the work.
	controller, err := cli.FindController(ctx, clients, o.app.NamespaceFlag())
	if err != nil && !controller.Installed {
		return cli.ShortenUnreachable(err)
	}
	installation := uninstall.Installation{
		Namespace:            controller.Namespace,
		Deployment:           config.InstallationName,
		WebhookConfiguration: config.InstallationName,
		CASecret:             config.InstallationName + "-ca",
		Purge:                o.purge,
	}

	plan := newPlan(installation)
	if controller.Outside {
		plan.AddNote("Sexton runs outside the cluster. Stop it first, or it puts everything back.")
	}
	if warning := uninstall.Unresolved(ctx, clients, installation.Namespace); warning != "" {
		plan.AddNote(warning)
	}
	if agreed, err := o.app.Propose(ctx, plan, o.Consent); !agreed {
		return err
	}

	var mu sync.Mutex
	printLine := func(line string) {
		mu.Lock()
		defer mu.Unlock()
		fmt.Fprintln(o.app.Out, render.Line(line))
	}
	return uninstall.Run(ctx, clients, o.app.Clock, installation, printLine)
}

func newPlan(in uninstall.Installation) *report.Report {
	marks := "finalizer, links, witnesses and webhook exemptions"
	if in.Purge {
		marks = "notes, " + marks
	}
	return &report.Report{
		Summary: "Uninstalling Sexton:",
		Findings: []report.Finding{
			{Message: "deletes ValidatingWebhookConfiguration and MutatingWebhookConfiguration " +
				in.WebhookConfiguration},
			{Message: fmt.Sprintf("scales Deployment %s/%s to zero", in.Namespace, in.Deployment)},
			{Message: "takes Sexton's " + marks + " off every object in the cluster"},
			{Message: fmt.Sprintf("deletes Lease %s and Secret %s in %s",
				uninstall.LeaderLease, in.CASecret, in.Namespace)},
		},
	}
}
