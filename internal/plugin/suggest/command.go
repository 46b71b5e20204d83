// Package suggest is kubectl sexton suggest, which proposes the settings that fit a kind's existing objects.
package suggest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/render"
)

// valuesFormat is the --output that only this command has.
const valuesFormat = "values"

type options struct {
	app    *cli.App
	all    bool
	output cli.Choice
}

// NewCommand makes the command.
func NewCommand(app *cli.App) *cobra.Command {
	o := &options{app: app, output: cli.Choice{Allowed: append(cli.Formats(), valuesFormat)}}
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
	o.output.AddTo(command, "output", "o", "json, yaml, wide to name every object, or values for the chart")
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
	kinds, group, err := findKinds(session, name)
	if err != nil {
		return err
	}
	samples, err := readSamples(ctx, session, kinds)
	if err != nil {
		return err
	}
	state := session.State()
	switch format := render.Format(o.output.Value); {
	case format == valuesFormat && len(samples) < len(kinds):
		return o.printValues(state, samples, "") // A wildcard would cover the kinds that were not read.
	case format == valuesFormat:
		return o.printValues(state, samples, group)
	case o.all || group != "":
		return o.app.PrintAs(explainEach(state, samples), format)
	default:
		return o.app.PrintAs(samples[0].explain(), format)
	}
}

// subject is the name of a kind or a group, or empty for all.
func (o *options) subject(session *cli.Session, args []string) (string, error) {
	if target, err := cli.ParseTarget(args); err == nil {
		resource, err := session.Resource(target.Type)
		if err == nil && resource.GroupKind() == kube.CRDs.GroupKind() {
			args = []string{target.Name}
		}
	}
	switch {
	case o.all && len(args) == 0:
		return "", nil
	case o.all || len(args) != 1 || args[0] == "" || strings.Contains(args[0], "/"):
		return "", errors.New("name one CRD, such as memcacheds.cache.example.com, or one API group, or give --all")
	}
	return args[0], nil
}

// findKinds finds the kind that has a name, or else those in and under the API group of that name, which it then
// returns too. The empty name stands for all.
func findKinds(session *cli.Session, name string) (kinds []*config.Policy, group string, err error) {
	resource, err := session.Resource(name)
	if name != "" && err == nil {
		if p := session.Policies.Kind(resource.GroupKind()); p != nil {
			return []*config.Policy{p}, "", nil
		}
	}
	group = strings.TrimPrefix(strings.ToLower(name), "*.")
	for _, p := range session.Policies.All() {
		if (name == "" || strings.HasSuffix(p.Name(), "."+group)) && config.Collectable(p.Resource.GroupKind()) {
			kinds = append(kinds, p)
		}
	}
	switch {
	case name == "" || len(kinds) > 0 && strings.Contains(group, "."):
		return kinds, group, nil
	case err == nil:
		return nil, "", fmt.Errorf("%s is built in, and only a CRD has settings", resource)
	}
	return nil, "", fmt.Errorf("%w, and no CRD in such an API group", err)
}

// printValues keeps the warnings out of stdout, which may be going into a file.
func (o *options) printValues(state cli.ClusterState, samples []*sample, group string) error {
	values, warnings := toChartValues(samples, group)
	text, err := yaml.Marshal(values)
	if err != nil {
		return err
	}
	for _, unread := range state.Unread {
		warnings = append(warnings, "could not read "+unread)
	}
	for _, warning := range slices.Compact(warnings) {
		if _, err := fmt.Fprintf(o.app.ErrOut, "Warning: %q\n", warning); err != nil {
			return err
		}
	}
	_, err = o.app.Out.Write(text)
	return err
}
