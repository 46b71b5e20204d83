// Package leaks is kubectl sexton leaks, which lists what releases may have left behind, and kubectl sexton
// resolve, which takes a release off that list.
package leaks

import (
	"context"

	"github.com/spf13/cobra"

	"sexton.dev/sexton/internal/plugin/cli"
)

// NewCommand makes the command leaks.
func NewCommand(app *cli.App) *cobra.Command {
	command := &cobra.Command{
		Use:   "leaks",
		Short: "List what releases may have left behind",
		Long: `List each released owner that nobody has dealt with: its identifiers, when, why
and by whom it was released, and what is left in the cluster. It changes nothing.`,
		Example: `  # In the whole cluster
  kubectl sexton leaks -A

  # In a namespace, which need not exist any more
  kubectl sexton leaks -n shop -o json

  # Also those that kubectl sexton release --record wrote to a file
  kubectl sexton leaks --record shop-cleanup.yaml`,
	}
	flags := command.Flags()
	allNamespaces := flags.BoolP("all-namespaces", "A", false, "List every namespace, and cluster-scoped owners")
	exitCode := flags.Bool("exit-code", false,
		"Exit with 2 if a release is unresolved, or with 3 if the records could not be read")
	files := flags.StringArray("record", nil,
		"Also list the releases in this file, in whichever namespace. May be given several times")
	return app.OnCluster(command, func(ctx context.Context, session *cli.Session) error {
		list, err := readAll(ctx, session, *allNamespaces, *files)
		if err != nil {
			return err
		}
		switch err := app.Print(list.explain()); {
		case err != nil || !*exitCode:
			return err
		case len(list.leaks) > 0:
			return cli.ErrFoundSomething
		case list.recordsUnread:
			return cli.ErrCouldNotSeeAll
		}
		return nil
	})
}
