// Package scan is kubectl sexton scan, which finds stuck objects, leaks, dead webhooks and bad settings.
package scan

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/internal/plugin/cli"
)

type options struct {
	app           *cli.App
	allNamespaces bool
	stuckAfter    time.Duration
	exitCode      bool
}

// NewCommand makes the command.
func NewCommand(app *cli.App) *cobra.Command {
	o := &options{app: app}
	command := &cobra.Command{
		Use:   "scan",
		Short: "Find stuck objects, leaks, dead webhooks and bad settings",
		Long: `Find stuck objects, malformed and illegal owner references, dependents whose
owner or kind is gone, webhooks with no backend, stray Sexton finalizers and bad
settings. It reads metadata only, and changes nothing.`,
		Example: `  # Scan the whole cluster
  kubectl sexton scan -A

  # Fail a CI job that leaves something behind in its namespace
  kubectl sexton scan -n e2e --stuck-after=30s --exit-code`,
		PreRunE: func(*cobra.Command, []string) error {
			if o.stuckAfter < 0 {
				return errors.New("--stuck-after cannot be negative")
			}
			return nil
		},
	}
	flags := command.Flags()
	flags.BoolVarP(&o.allNamespaces, "all-namespaces", "A", false, "Scan every namespace, and cluster-scoped objects")
	flags.DurationVar(&o.stuckAfter, "stuck-after", time.Minute,
		"How long a deletion may take before it counts as stuck")
	flags.BoolVar(&o.exitCode, "exit-code", false,
		"Exit with 2 if anything is found, or else with 3 if anything could not be read")
	return app.OnCluster(command, o.run)
}

func (o *options) run(ctx context.Context, session *cli.Session) error {
	namespace := session.Namespace
	if o.allNamespaces {
		namespace = metav1.NamespaceAll
	}
	line := o.app.NewProgress()
	result, err := read(ctx, session, namespace, o.stuckAfter, line)
	line.Clear()
	if err != nil {
		return err
	}
	r := result.explain()
	switch err := o.app.Print(r); {
	case err != nil || !o.exitCode:
		return err
	case len(r.Findings) > 0:
		return cli.ErrFoundSomething
	case len(r.Unread) > 0:
		return cli.ErrCouldNotSeeAll
	}
	return nil
}
