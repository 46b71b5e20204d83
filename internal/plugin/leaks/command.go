// Package leaks is kubectl sexton leaks, which lists what releases may have left behind, and kubectl sexton
// resolve, which takes a release off that list.
package leaks

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/record"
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
  kubectl sexton leaks -n shop -o json`,
	}
	flags := command.Flags()
	allNamespaces := flags.BoolP("all-namespaces", "A", false, "List every namespace, and cluster-scoped owners")
	exitCode := flags.Bool("exit-code", false,
		"Exit with 2 if a release is unresolved, or with 3 if the records could not be read")
	return app.OnCluster(command, func(ctx context.Context, session *cli.Session) error {
		list, err := readAll(ctx, session, *allNamespaces)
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

// NewResolveCommand makes the command resolve.
func NewResolveCommand(app *cli.App) *cobra.Command {
	const longestNote = 1024
	var note string
	command := &cobra.Command{
		Use:   "resolve RECORD",
		Short: "Mark a release as dealt with",
		Long: `Mark the record of a release as dealt with, in your name. It then leaves the
list of leaks, and expires like any other record.`,
		Example: `  kubectl sexton resolve database-orders-1f3a9c0b7d2e --note 'deleted by hand'`,
		PreRunE: func(*cobra.Command, []string) error {
			if len(note) > longestNote {
				return fmt.Errorf("--note is longer than the limit of %d bytes", longestNote)
			}
			return nil
		},
	}
	command.Flags().StringVar(&note, "note", "", "What was done about it")
	return OnRecord(app, command, func(ctx context.Context, session *cli.Session, name string) error {
		return retry.RetryOnConflict(retry.DefaultRetry, func() error { return resolve(ctx, app, session, name, note) })
	})
}

func resolve(ctx context.Context, app *cli.App, session *cli.Session, name, note string) error {
	leak, err := Read(ctx, session, name)
	if err != nil {
		return err
	}
	if leak.Alive() {
		return Refusef(cli.RestoreCommand(name),
			"%s was restored from this record, and is still alive. To delete it:", leak.Namesake)
	}
	cleanup := leak.Cleanup
	if cleanup.Status.Resolution == nil || note != "" {
		resolution := v1alpha1.Resolution{By: session.User, At: metav1.NewTime(app.Clock.Now()), Note: note}
		cleanup, err = record.NewClient(session.Clients).Resolve(ctx, cleanup, resolution)
	}
	if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
		return fmt.Errorf("the record cannot be resolved; is Sexton's CRD up to date? %w", err)
	}
	if err != nil {
		return err
	}
	return app.Print(Resolved(session.State(), cleanup))
}

// OnRecord completes a command that works on one record, and gives it --output. The record may be named as
// kubectl get -o name does.
func OnRecord(
	app *cli.App, command *cobra.Command, run func(ctx context.Context, session *cli.Session, name string) error,
) *cobra.Command {
	command.ValidArgsFunction = completeRecord(app)
	command.RunE = func(command *cobra.Command, args []string) error {
		if len(args) != 1 {
			return errors.New("name one record, as kubectl sexton leaks lists them")
		}
		session, err := app.Open(command.Context())
		if err != nil {
			return err
		}
		name := args[0]
		if kind, after, found := strings.Cut(name, "/"); found && strings.HasPrefix(strings.ToLower(kind), "cleanup") {
			name = after
		}
		err = run(command.Context(), session, name)
		if refusal, refused := errors.AsType[*RefusedError](err); refused {
			refusal.Fix = app.WithGlobalFlags(refusal.Fix)
		}
		return err
	}
	app.AddOutputFlag(command)
	return command
}

func completeRecord(app *cli.App) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		var names []string
		if session, err := app.Open(command.Context()); err == nil && len(args) == 0 {
			session.EachRecord(command.Context(), func(cleanup *v1alpha1.Cleanup) {
				if record.Unresolved(cleanup) {
					names = append(names, cleanup.Name)
				}
			})
		}
		return cli.Completions(names, typed)
	}
}
