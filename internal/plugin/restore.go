package plugin

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/json"

	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/explain"
	"sexton.dev/sexton/internal/plugin/gather"
	"sexton.dev/sexton/internal/plugin/render"
	"sexton.dev/sexton/internal/plugin/restore"
	"sexton.dev/sexton/internal/redact"
)

type restoreFlags struct {
	yes, dryRun, wait bool
	timeout           time.Duration
	set, setJSON      []string
}

func (a *app) newRestore() *cobra.Command {
	var flags restoreFlags
	command := a.onRecord(&cobra.Command{
		Use:   "restore RECORD",
		Short: "Hand a released owner back to its operator",
		Long: `Stop the operator, create a released owner again with its status and finalizers,
delete it, and start the operator, which then runs the clean-up that the release
skipped. It shows its plan and asks. If it is interrupted, run it again.`,
		Example: `  # See what it would do
  kubectl sexton restore database-orders-1f3a9c0b7d2e --dry-run

  # Fill a field that an earlier version redacted
  kubectl sexton restore database-orders-1f3a9c0b7d2e --set .spec.token="$TOKEN"`,
	}, func(ctx context.Context, session *gather.Session, name string) error {
		return a.restore(ctx, session, name, flags)
	})
	command.Flags().BoolVarP(&flags.yes, "yes", "y", false, "Go ahead without asking")
	command.Flags().BoolVar(&flags.dryRun, "dry-run", false, "Only show the plan")
	command.Flags().StringArrayVar(&flags.set, "set", nil, "PATH=TEXT: set a field of the owner, such as a redacted one")
	command.Flags().StringArrayVar(&flags.setJSON, "set-json", nil, "PATH=JSON: the same for a value that is no text")
	command.Flags().BoolVar(&flags.wait, "wait", true, "Wait for the operator to finish, and resolve the record")
	command.Flags().DurationVar(&flags.timeout, "timeout", 5*time.Minute, "How long to wait for the operator to stop, and then to finish")
	return command
}

// assignments never quotes a value, which is probably a secret.
func (f restoreFlags) assignments() (all []explain.Assignment, err error) {
	for i, text := range append(f.set, f.setJSON...) {
		field, value, found := strings.Cut(text, "=")
		if !found {
			return nil, errors.New("--set and --set-json take PATH=VALUE")
		}
		assignment := explain.Assignment{Value: value}
		if assignment.Path, err = redact.ParsePath(field); err != nil {
			return nil, fmt.Errorf("--set: %w", err)
		}
		if i >= len(f.set) && json.Unmarshal([]byte(value), &assignment.Value) != nil {
			return nil, fmt.Errorf("--set-json: the value of %s is not JSON", assignment.Path)
		}
		all = append(all, assignment)
	}
	return all, nil
}

func (a *app) restore(ctx context.Context, session *gather.Session, name string, flags restoreFlags) error {
	assignments, err := flags.assignments()
	if err != nil {
		return err
	}
	if flags.timeout <= 0 {
		return errors.New("--timeout must be positive; --wait=false does not wait at all")
	}
	leak, err := session.Leak(ctx, name)
	if err != nil {
		return err
	}
	if leak.Status.Resolution != nil && !leak.Alive() {
		return a.print(explain.Resolved(new(session.Background()), leak.Cleanup))
	}
	r, err := session.Restore(ctx, leak, assignments)
	if err != nil {
		return err
	}

	run := restore.New(session, r)
	noted, owner := r.Status.Restoration, r.Restored()
	handedBack := noted != nil && (owner == nil || noted.UID == owner.UID && owner.Terminating())
	if handedBack && !flags.dryRun {
		// An earlier run may have been killed just before it started the operator.
		if err := run.StartOperator(ctx); err != nil {
			return err
		}
	}
	switch {
	case noted != nil && owner == nil && flags.dryRun:
		return explain.Refuse(object.Kubectl("sexton", "restore", name), "%s was restored, and has gone again. To close the record:", r.Owner)
	case noted != nil && owner == nil:
		return a.concludeRestore(ctx, run, nil)
	case !handedBack:
		if err := a.handBack(ctx, session, run, flags); err != nil || flags.dryRun {
			return err
		}
	}
	if !flags.wait || flags.dryRun {
		return a.print(explain.Restoring(r))
	}
	return a.awaitOperator(ctx, run, flags.timeout)
}

func (a *app) handBack(ctx context.Context, session *gather.Session, run *restore.Run, flags restoreFlags) error {
	current, err := session.TryRestore(ctx, run.Restore)
	if err != nil {
		return err
	}
	plan := explain.RestorePlan(run.Restore, current)
	// A program reads one document from stdout, which is the result.
	if flags.dryRun || a.format().ForPeople() {
		err = a.print(plan)
	} else {
		err = a.write(a.ErrOut, plan, render.Text)
	}
	if err != nil || flags.dryRun {
		return err
	}
	if err := a.confirm(ctx, flags.yes, "Go ahead?"); err != nil {
		return err
	}
	if a.format().ForPeople() {
		fmt.Fprintln(a.Out)
	}
	return run.HandBack(ctx, flags.timeout)
}

func (a *app) awaitOperator(ctx context.Context, run *restore.Run, timeout time.Duration) error {
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	progress := a.newProgress()
	progress.show("Deleted. Waiting up to %s for its operator; Ctrl-C does no harm", timeout)
	last, gone, err := run.Await(waiting)
	if progress.clear(); gone {
		return a.concludeRestore(ctx, run, last)
	}
	if err := errors.Join(err, a.print(explain.Restoring(run.Restore))); err != nil {
		return err
	}
	return exitStatus(1)
}

func (a *app) concludeRestore(ctx context.Context, run *restore.Run, last *object.Meta) error {
	record, err := run.Conclude(ctx, last)
	if err != nil {
		return fmt.Errorf("%s has gone, but its record could not be resolved: %w", run.Owner, err)
	}
	if record.Status.Resolution == nil {
		return explain.Refuse(object.Kubectl("sexton", "restore", run.Name), "%s has gone, but by force again, so its record stays unresolved. To try again:", run.Owner)
	}
	run.Now = a.clock.Now()
	return a.print(explain.Resolved(&run.Background, record))
}
