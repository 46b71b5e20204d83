// Package why is kubectl sexton why, which shows what blocks a deletion.
package why

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"sexton.dev/sexton/internal/plugin/cli"
)

// NewCommand makes the command.
func NewCommand(app *cli.App) *cobra.Command {
	command := &cobra.Command{
		Use:   "why (TYPE/NAME | NAMESPACE)",
		Short: "Show what blocks a deletion, and what to do next",
		Long: `Show what blocks the deletion of an object, a Namespace or a CRD, what Sexton
will do about it and when, and the next command. It changes nothing.`,
		Example: `  # Why is this namespace stuck in Terminating?
  kubectl sexton why namespace/shop

  # The same for one custom resource, as JSON
  kubectl sexton why -n shop memcached cache -o json`,
	}
	app.OnTarget(command, func(ctx context.Context, session *cli.Session, target cli.Target) error {
		in, err := Read(ctx, session, target)
		if err != nil {
			return err
		}
		return app.Print(Explain(in))
	})
	onTarget := command.RunE
	command.RunE = func(command *cobra.Command, args []string) error {
		if len(args) != 1 || strings.Contains(args[0], "/") || command.Flags().Changed("selector") {
			return onTarget(command, args)
		}
		err := onTarget(command, []string{"namespace", args[0]})
		if errors.Is(err, cli.ErrNotFound) {
			return fmt.Errorf("%w; name any other object as TYPE/NAME", err)
		}
		return err
	}
	return command
}
