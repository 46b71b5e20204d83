package leaks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/record"
)

// This file finds the records that the arguments of resolve and restore stand for.

// Usage is the arguments of a command that OnRecords completes.
const Usage = " ((RECORD | TYPE/NAME)... | -n NAMESPACE | --all)"

// OnRecords completes a command that works on the records of releases, and gives it --all and --output.
// It calls one if a single argument names a single record, and else several.
func OnRecords(
	app *cli.App,
	command *cobra.Command,
	one func(ctx context.Context, session *cli.Session, name string) error,
	several func(ctx context.Context, session *cli.Session, names []string) error,
) *cobra.Command {
	all := command.Flags().Bool("all", false, "Every unresolved release in the cluster, or with -n in that namespace")
	app.AddOutputFlag(command)
	command.ValidArgsFunction = completeRecord(app)
	command.RunE = func(command *cobra.Command, args []string) error {
		ctx := command.Context()
		namespace, inNamespace := app.GivenNamespace()
		if *all && len(args) > 0 || !*all && !inNamespace && len(args) == 0 {
			return errors.New("name a record, as kubectl sexton leaks lists them, or an owner as TYPE/NAME, " +
				"or give -n NAMESPACE or --all")
		}
		session, err := app.Open(ctx)
		if err != nil {
			return err
		}
		names, err := recordsNamed(ctx, session, args, namespace)
		switch {
		case err != nil:
		case len(names) == 0:
			err = app.Print((&leakList{ClusterState: session.State(), namespace: namespace}).explain())
		case len(args) == 1 && len(names) == 1:
			err = one(ctx, session, names[0])
		default:
			err = several(ctx, session, names)
		}
		if refusal, refused := errors.AsType[*RefusedError](err); refused {
			refusal.Fix = app.WithGlobalFlags(refusal.Fix)
		}
		return err
	}
	return command
}

// recordsNamed takes no argument for every unresolved release in a namespace, or in all if that is empty.
// A record may be named as kubectl get -o name does.
func recordsNamed(ctx context.Context, s *cli.Session, args []string, namespace string) (names []string, err error) {
	if len(args) == 0 {
		return unresolved(ctx, s, func(cleanup *v1alpha1.Cleanup) bool {
			return namespace == "" || cleanup.Spec.Owner.Namespace == namespace
		})
	}
	for _, arg := range args {
		found := []string{arg}
		switch typed, name, hasType := strings.Cut(arg, "/"); {
		case hasType && strings.HasPrefix(strings.ToLower(typed), "cleanup"):
			found = []string{name}
		case hasType:
			found, err = unresolved(ctx, s, s.RecordsOf(cli.Target{Type: typed, Name: name}))
			if err == nil && len(found) == 0 {
				err = Refusef(cli.ListLeaksCommand(),
					"%.100q has no unresolved release in namespace %s. To list them:", arg, s.Namespace)
			}
		}
		if err != nil {
			return nil, err
		}
		names = append(names, found...)
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), nil
}

func unresolved(ctx context.Context, s *cli.Session, wanted func(*v1alpha1.Cleanup) bool) (names []string, err error) {
	listed := s.EachRecord(ctx, func(cleanup *v1alpha1.Cleanup) {
		if record.Unresolved(cleanup) && wanted(cleanup) {
			names = append(names, cleanup.Name)
		}
	})
	if !listed {
		return nil, fmt.Errorf("could not read %s", strings.Join(s.State().Unread, "; "))
	}
	return names, nil
}

func completeRecord(app *cli.App) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		var names []string
		if session, err := app.Open(command.Context()); err == nil {
			notNamed := func(cleanup *v1alpha1.Cleanup) bool { return !slices.Contains(args, cleanup.Name) }
			names, _ = unresolved(command.Context(), session, notNamed)
		}
		return cli.Completions(names, typed)
	}
}
