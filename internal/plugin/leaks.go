package plugin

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
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/explain"
	"sexton.dev/sexton/internal/plugin/gather"
	"sexton.dev/sexton/internal/record"
)

func (a *app) newLeaks() *cobra.Command {
	var all, exitCode bool
	command := a.onCluster(&cobra.Command{
		Use:   "leaks",
		Short: "List what releases may have left behind",
		Long: `List each released owner that nobody has dealt with: its identifiers, when, why
and by whom it was released, and what is left in the cluster. It changes nothing.`,
		Example: `  # In the whole cluster
  kubectl sexton leaks -A

  # In a namespace, which need not exist any more
  kubectl sexton leaks -n shop -o json`,
	}, func(ctx context.Context, session *gather.Session) error {
		leaks, err := session.Leaks(ctx, all)
		if err != nil {
			return err
		}
		switch err := a.print(explain.ListLeaks(leaks)); {
		case err != nil || !exitCode:
			return err
		case len(leaks.Leaks) > 0:
			return errFoundSomething
		case leaks.Unlisted:
			return errCouldNotSeeAll
		}
		return nil
	})
	command.Flags().BoolVarP(&all, "all-namespaces", "A", false, "List every namespace, and cluster-scoped owners")
	command.Flags().BoolVar(&exitCode, "exit-code", false, "Exit with 2 if a release is unresolved, or with 3 if the records could not be read")
	return command
}

func (a *app) newStatus() *cobra.Command {
	var exitCode bool
	command := a.onCluster(&cobra.Command{
		Use:   "status",
		Short: "Show whether Sexton is healthy, and what it does for each kind",
		Long: `Show whether Sexton is healthy, each kind with its mode, operator and settings,
what waits, and what audit mode would have done. It changes nothing.`,
		Example: `  # Fail if Sexton is down or has bad settings
  kubectl sexton status --exit-code`,
	}, func(ctx context.Context, session *gather.Session) error {
		overview, err := session.Status(ctx)
		if err != nil {
			return err
		}
		r, healthy := explain.Status(overview)
		switch err := a.print(r); {
		case err != nil || !exitCode:
			return err
		case !healthy && overview.Sexton != explain.PresenceUnknown:
			return errFoundSomething
		case !healthy || len(r.Unread) > 0:
			return errCouldNotSeeAll
		}
		return nil
	})
	command.Flags().BoolVar(&exitCode, "exit-code", false, "Exit with 2 if Sexton is not healthy, or else with 3 if anything could not be read")
	return command
}

func (a *app) newResolve() *cobra.Command {
	const longestNote = 1024
	var note string
	command := a.onRecord(&cobra.Command{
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
	}, func(ctx context.Context, session *gather.Session, name string) error {
		return retry.RetryOnConflict(retry.DefaultRetry, func() error { return a.resolve(ctx, session, name, note) })
	})
	command.Flags().StringVar(&note, "note", "", "What was done about it")
	return command
}

func (a *app) resolve(ctx context.Context, session *gather.Session, name, note string) error {
	leak, err := session.Leak(ctx, name)
	if err != nil {
		return err
	}
	if leak.Alive() {
		return explain.Refuse(object.Kubectl("sexton", "restore", name), "%s was restored from this record, and is still alive. To delete it:", leak.Namesake)
	}
	cleanup := leak.Cleanup
	if cleanup.Status.Resolution == nil || note != "" {
		cleanup, err = record.NewClient(session.Clients).Resolve(ctx, cleanup, v1alpha1.Resolution{By: session.User, At: metav1.NewTime(a.clock.Now()), Note: note})
	}
	if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
		return fmt.Errorf("the record cannot be resolved; is Sexton's CRD up to date? %w", err)
	} else if err != nil {
		return err
	}
	return a.print(explain.Resolved(new(session.Background()), cleanup))
}

// onCluster makes a command of a function that takes no argument.
func (a *app) onCluster(command *cobra.Command, run func(context.Context, *gather.Session) error) *cobra.Command {
	command.Args, command.ValidArgsFunction = cobra.NoArgs, cobra.NoFileCompletions
	command.RunE = func(command *cobra.Command, _ []string) error {
		session, err := a.open(command.Context())
		if err != nil {
			return err
		}
		return run(command.Context(), session)
	}
	a.addOutputFlag(command)
	return command
}

// onRecord makes a command of a function that works on one record, which may be named as kubectl get -o name does.
func (a *app) onRecord(command *cobra.Command, run func(context.Context, *gather.Session, string) error) *cobra.Command {
	command.ValidArgsFunction = a.completeRecord
	command.RunE = func(command *cobra.Command, args []string) error {
		if len(args) != 1 {
			return errors.New("name one record, as kubectl sexton leaks lists them")
		}
		session, err := a.open(command.Context())
		if err != nil {
			return err
		}
		name := args[0]
		if kind, rest, found := strings.Cut(name, "/"); found && strings.HasPrefix(strings.ToLower(kind), "cleanup") {
			name = rest
		}
		err = run(command.Context(), session, name)
		if refusal, refused := errors.AsType[*explain.RefusedError](err); refused {
			refusal.Fix = a.aim(refusal.Fix)
		}
		return err
	}
	a.addOutputFlag(command)
	return command
}

func (a *app) completeRecord(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	var names []string
	if session, err := a.open(command.Context()); err == nil && len(args) == 0 {
		session.EachRecord(command.Context(), func(cleanup *v1alpha1.Cleanup) {
			if record.Unresolved(cleanup) {
				names = append(names, cleanup.Name)
			}
		})
	}
	return offer(names, typed)
}
