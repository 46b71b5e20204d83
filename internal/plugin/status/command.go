// Package status is kubectl sexton status, which shows whether Sexton is healthy, and what it does for each kind.
package status

import (
	"context"

	"github.com/spf13/cobra"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/operator"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/record"
)

// NewCommand makes the command.
func NewCommand(app *cli.App) *cobra.Command {
	command := &cobra.Command{
		Use:   "status",
		Short: "Show whether Sexton is healthy, and what it does for each kind",
		Long: `Show whether Sexton is healthy, each kind with its mode, operator and settings,
what waits, and what audit mode would have done. It changes nothing.`,
		Example: `  # Fail if Sexton is down, lacks a right or has bad settings
  kubectl sexton status --exit-code`,
	}
	exitCode := command.Flags().Bool("exit-code", false,
		"Exit with 2 if Sexton is not healthy, or else with 3 if anything could not be read")
	return app.OnCluster(command, func(ctx context.Context, session *cli.Session) error {
		o, err := read(ctx, session)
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
	})
}

// read finds how Sexton and its kinds stand, in the whole cluster.
func read(ctx context.Context, s *cli.Session) (*overview, error) {
	o := &overview{}
	var listings []cli.Listing
	for _, p := range s.Policies.All() {
		if isShown(p) {
			o.kinds = append(o.kinds, &kindOverview{Policy: p})
			listings = append(listings, s.Everywhere(p.Resource))
		}
	}
	s.Load(ctx, cli.AnyObject, listings...)
	for _, k := range o.kinds {
		k.owners = s.Cached(func(m *object.Meta) bool { return cli.Is(m, k.Resource) })
		k.operator = readOperator(ctx, s, k)
	}

	var required []*object.Resource
	for _, p := range s.Policies.Active() {
		required = append(required, cli.RequiredResources(p)...)
	}
	s.CheckRights(ctx, required...)

	o.alive = s.Cached(restoredAndAlive)
	s.EachRecord(ctx, func(cleanup *v1alpha1.Cleanup) {
		o.records = append(o.records, record.WithoutManifest(*cleanup))
	})
	for _, cleanup := range o.records {
		// A release by hand needs no opt-in, so the owner's kind may not have been listed.
		if p := s.Policies.Named(cleanup.Spec.CRD); p == nil || isShown(p) || !record.Unresolved(cleanup) {
			continue
		}
		m, _ := s.Namesake(ctx, cleanup.Spec.Owner)
		if m != nil && m.RestoredFrom() == cleanup.Name && restoredAndAlive(m) {
			o.alive = append(o.alive, m)
		}
	}
	o.ClusterState = s.State()
	return o, ctx.Err()
}

// readOperator judges a kind's operator as it would be for one of the kind's owners.
func readOperator(ctx context.Context, s *cli.Session, k *kindOverview) *operator.Health {
	owner, finalizer := k.typicalOwner()
	if finalizer == "" && len(k.Operators) == 0 {
		return nil
	}
	facts := s.Reader.Operators.Find(ctx, owner, k.Policy, finalizer, kube.Cached)
	return new(s.QualifyOperator(facts, k.Resource).Judge(s.Clock.Now()))
}
