// Package restore is kubectl sexton restore, which hands a released owner back to its operator. What is left to do
// follows from the owner and its record alone, so a run may take over from any other.
package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/leaks"
	"sexton.dev/sexton/internal/redact"
)

type options struct {
	app     *cli.App
	consent cli.Consent
	wait    bool
	timeout time.Duration
	set     []string
	setJSON []string
}

// NewCommand makes the command.
func NewCommand(app *cli.App) *cobra.Command {
	command := &cobra.Command{
		Use:   "restore" + leaks.Usage,
		Short: "Hand released owners back to their operator",
		Long: `Stop the operator, create a released owner again with its status and finalizers,
delete it, and start the operator, which then runs the clean-up that the release
skipped. It shows its plan and asks. If it is interrupted, run it again.`,
		Example: `  # See what it would do
  kubectl sexton restore -n shop database/orders --dry-run

  # Every release in a namespace. The operator is stopped only once
  kubectl sexton restore -n shop

  # Fill a field that an earlier version redacted
  kubectl sexton restore database-orders-1f3a9c0b7d2e --set .spec.token="$TOKEN"`,
	}
	o := &options{app: app}
	flags := command.Flags()
	o.consent.AddTo(command)
	flags.StringArrayVar(&o.set, "set", nil, "PATH=TEXT: set a field of the owner, such as a redacted one")
	flags.StringArrayVar(&o.setJSON, "set-json", nil, "PATH=JSON: the same for a value that is no text")
	flags.BoolVar(&o.wait, "wait", true, "Wait for the operator to finish, and resolve the record")
	flags.DurationVar(&o.timeout, "timeout", 5*time.Minute,
		"How long to wait for the operator to stop, and then to finish")
	command.PreRunE = func(*cobra.Command, []string) error {
		if o.timeout <= 0 {
			return errors.New("--timeout must be positive; --wait=false does not wait at all")
		}
		return nil
	}
	return leaks.OnRecords(app, command, o.restoreOne, o.restoreAll)
}

// assignments parses --set and --set-json. No error quotes a value, which is probably a secret.
func (o *options) assignments() (all []assignment, err error) {
	for i, text := range slices.Concat(o.set, o.setJSON) {
		field, value, found := strings.Cut(text, "=")
		if !found {
			return nil, errors.New("--set and --set-json take PATH=VALUE")
		}
		at, err := redact.ParsePath(field)
		if err != nil {
			return nil, fmt.Errorf("--set: %w", err)
		}
		a := assignment{path: at, value: value}
		isJSON := i >= len(o.set)
		if isJSON && utiljson.Unmarshal([]byte(value), &a.value) != nil {
			return nil, fmt.Errorf("--set-json: the value of %s is not JSON", at)
		}
		all = append(all, a)
	}
	return all, nil
}

func (o *options) restoreOne(ctx context.Context, session *cli.Session, name string) error {
	assignments, err := o.assignments()
	if err != nil {
		return err
	}
	leak, err := leaks.Read(ctx, session, name)
	if err != nil {
		return err
	}
	if leak.Status.Resolution != nil && !leak.Alive() {
		return o.app.Print(leaks.Resolved(session.State(), leak.Cleanup))
	}
	r := newRestorer(session, leak)
	if err := r.read(ctx, assignments); err != nil {
		return err
	}
	if o.consent.DryRun {
		return o.printPlan(ctx, r)
	}

	if !r.handedBack() {
		if err := o.confirmAndHandBack(ctx, r); err != nil {
			return err
		}
	}
	// An earlier run may have been killed just before it started the operator.
	switch err := r.startOperator(ctx); {
	case err != nil:
		return err
	case r.goneAgain():
		return o.conclude(ctx, r, nil)
	case !o.wait:
		return o.app.Print(r.explainWaiting())
	}
	return o.awaitOperator(ctx, r)
}

// printPlan answers --dry-run.
func (o *options) printPlan(ctx context.Context, r *restorer) error {
	switch {
	case r.goneAgain():
		return leaks.Refusef(r.restoreCommand(), "%s was restored, and has gone again. To close the record:", r.owner)
	case r.handedBack():
		return o.app.Print(r.explainWaiting())
	}
	existing, err := r.check(ctx)
	if err != nil {
		return err
	}
	return o.app.Print(r.explainPlan(existing))
}

func (o *options) confirmAndHandBack(ctx context.Context, r *restorer) error {
	existing, err := r.check(ctx)
	if err != nil {
		return err
	}
	if _, err := o.app.Propose(ctx, r.explainPlan(existing), o.consent); err != nil {
		return err
	}
	return r.handBack(ctx, o.timeout)
}

func (o *options) awaitOperator(ctx context.Context, r *restorer) error {
	waiting, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	line := o.app.NewProgress()
	line.Showf("Deleted. Waiting up to %s for its operator; Ctrl-C does no harm", o.timeout)
	last, err := r.awaitGone(waiting)
	line.Clear()
	if errors.Is(waiting.Err(), context.DeadlineExceeded) {
		return cmp.Or[error](o.app.Print(r.explainWaiting()), cli.ErrUnfinished)
	}
	if err != nil {
		return errors.Join(err, o.app.Print(r.explainWaiting()))
	}
	return o.conclude(ctx, r, last)
}

// conclude closes the record of an owner that has gone again. last is the owner as it was last seen, or nil.
func (o *options) conclude(ctx context.Context, r *restorer, last *object.Meta) error {
	cleanup, err := r.endRestoration(ctx, last)
	if err != nil {
		return fmt.Errorf("%s has gone, but its record could not be resolved: %w", r.owner, err)
	}
	if cleanup.Status.Resolution == nil {
		return leaks.Refusef(r.restoreCommand(),
			"%s has gone, but by force again, so its record stays unresolved. To try again:", r.owner)
	}
	return o.app.Print(leaks.Resolved(r.session.State(), cleanup))
}
