// Package suggest is kubectl sexton suggest, which proposes the settings that fit a kind's existing objects.
package suggest

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/plugin/cli"
)

type options struct {
	app *cli.App
	all bool
}

// NewCommand makes the command.
func NewCommand(app *cli.App) *cobra.Command {
	o := &options{app: app}
	command := &cobra.Command{
		Use:   "suggest (CRD | GROUP | --all)",
		Short: "Propose the operator and the rule for CRDs",
		Long: `Propose the settings of a CRD, of all in an API group, or of all in the cluster,
from RBAC and the existing objects, with what the rule would link and what looks
shared. It changes nothing.`,
		Example: `  # By the CRD's name, or by any name of its kind
  kubectl sexton suggest postgresqls.acid.zalan.do

  # A whole API group, as values for the chart
  kubectl sexton suggest acid.zalan.do -o values > kinds.yaml`,
		ValidArgsFunction: app.CompleteNames(kube.CRDs),
		RunE:              func(command *cobra.Command, args []string) error { return o.run(command.Context(), args) },
	}
	command.Flags().BoolVar(&o.all, "all", false, "Every CRD in the cluster")
	app.AddOutputFlagWithValues(command)
	return command
}

func (o *options) run(ctx context.Context, args []string) error {
	session, err := o.app.Open(ctx)
	if err != nil {
		return err
	}
	name, err := o.subject(session, args)
	if err != nil {
		return err
	}
	kinds, group, err := session.FindKinds(name)
	if err != nil {
		return err
	}
	samples, err := readSamples(ctx, session, kinds)
	if err != nil {
		return err
	}
	state := session.State()
	switch {
	case o.app.WantsValues():
		if len(samples) < len(kinds) {
			group = "" // A wildcard would cover the kinds that were not read.
		}
		values, warnings := toChartValues(samples, group)
		return o.app.PrintValues(values, nil, append(warnings, state.UnreadWarnings()...))
	case o.all || group != "":
		return o.app.Print(explainEach(state, samples))
	default:
		return o.app.Print(samples[0].explain())
	}
}

// subject is the name of a kind or a group, or empty for all.
func (o *options) subject(session *cli.Session, args []string) (string, error) {
	if target, err := cli.ParseTarget(args); err == nil && session.Names(target.Type, kube.CRDs) {
		args = []string{target.Name}
	}
	switch {
	case o.all && len(args) == 0:
		return "", nil
	case o.all || len(args) != 1 || args[0] == "" || strings.Contains(args[0], "/"):
		return "", errors.New("name one CRD, such as memcacheds.cache.example.com, or one API group, or give --all")
	}
	return args[0], nil
}
