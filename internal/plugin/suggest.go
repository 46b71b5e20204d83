package plugin

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/plugin/explain"
	"sexton.dev/sexton/internal/plugin/gather"
	"sexton.dev/sexton/internal/plugin/render"
)

const valuesFormat = "values"

func (a *app) newSuggest() *cobra.Command {
	var all bool
	output := choice{allowed: []string{string(render.JSON), string(render.YAML), string(render.Wide), valuesFormat}}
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
		ValidArgsFunction: a.completeNames(kube.CRDs),
		RunE: func(command *cobra.Command, args []string) error {
			session, err := a.open(command.Context())
			if err != nil {
				return err
			}
			name, err := suggestionSubject(session, args, all)
			if err != nil {
				return err
			}
			kinds, group, err := session.Kinds(name)
			if err != nil {
				return err
			}
			samples, err := session.Suggest(command.Context(), kinds)
			switch format := render.Format(output.value); {
			case err != nil:
				return err
			case format == valuesFormat && len(samples) < len(kinds):
				return a.printValues(session.Background(), samples, "") // A wildcard would cover the kinds that were not read.
			case format == valuesFormat:
				return a.printValues(session.Background(), samples, group)
			case all || group != "":
				return a.write(a.Out, explain.SuggestEach(session.Background(), samples), format)
			default:
				return a.write(a.Out, explain.Suggest(samples[0]), format)
			}
		},
	}
	command.Flags().BoolVar(&all, "all", false, "Every CRD in the cluster")
	output.addTo(command, "output", "o", "json, yaml, wide to name every object, or values for the chart")
	return command
}

// suggestionSubject is the name of a kind or a group, or empty for all.
func suggestionSubject(session *gather.Session, args []string, all bool) (string, error) {
	if target, err := parseTarget(args); err == nil {
		if resource, err := session.Resource(target.Type); err == nil && resource.GroupKind() == kube.CRDs.GroupKind() {
			args = []string{target.Name}
		}
	}
	switch {
	case all && len(args) == 0:
		return "", nil
	case all || len(args) != 1 || args[0] == "" || strings.Contains(args[0], "/"):
		return "", errors.New("name one CRD, such as memcacheds.cache.example.com, or one API group, or give --all")
	}
	return args[0], nil
}

// printValues keeps the warnings out of what may be going into a file.
func (a *app) printValues(background explain.Background, samples []*explain.Sample, group string) error {
	values, warnings := explain.Values(samples, group)
	text, err := yaml.Marshal(values)
	if err != nil {
		return err
	}
	for _, unread := range background.Unread {
		warnings = append(warnings, "could not read "+unread)
	}
	for _, warning := range slices.Compact(warnings) {
		if _, err := fmt.Fprintf(a.ErrOut, "Warning: %q\n", warning); err != nil {
			return err
		}
	}
	_, err = a.Out.Write(text)
	return err
}
