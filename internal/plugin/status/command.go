// Package status is kubectl sexton status, which shows whether Sexton is healthy, and how each operator stands.
package status

import (
	"github.com/spf13/cobra"

	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/plugin/cli"
)

// NewCommand makes the command.
func NewCommand(app *cli.App) *cobra.Command {
	command := &cobra.Command{
		Use:   "status [GROUP | CRD]...",
		Short: "Show whether Sexton is healthy, and how each operator stands",
		Long: `Show whether Sexton is healthy, and a row for each operator that is opted in.
Below the table is what is stuck and why, and in audit mode what enforcing
would do. -o wide adds each kind's settings. It changes nothing.`,
		Example: `  # One operator, with its settings
  kubectl sexton status cache.example.com -o wide

  # Fail if Sexton is down, lacks a right or has bad settings
  kubectl sexton status --exit-code`,
		ValidArgsFunction: app.CompleteNames(kube.CRDs),
	}
	exitCode := command.Flags().Bool("exit-code", false,
		"Exit with 2 if Sexton is not healthy, or else with 3 if anything could not be read")
	app.AddOutputFlag(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		session, err := app.Open(command.Context())
		if err != nil {
			return err
		}
		o, err := read(command.Context(), session, args)
		if err != nil {
			return err
		}
		switch err := app.Print(o.explain()); {
		case err != nil || !*exitCode:
			return err
		case o.Sexton == cli.PresenceUnknown:
			return cli.ErrCouldNotSeeAll
		case o.Sexton != cli.Present || o.problems() > 0:
			return cli.ErrFoundSomething
		case len(o.Unread) > 0:
			return cli.ErrCouldNotSeeAll
		}
		return nil
	}
	return command
}
