// Package enable is kubectl sexton enable, which opts an operator's kinds and some namespaces in, and kubectl sexton
// disable, which takes the opt-ins away again.
package enable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/plugin/suggest"
)

type options struct {
	app        *cli.App
	consent    cli.Consent
	mode       cli.Choice
	namespaces []string
	selector   string
}

// NewCommand makes the command enable.
func NewCommand(app *cli.App) *cobra.Command {
	command := &cobra.Command{
		Use:   "enable (GROUP | CRD)... --namespaces NAMES",
		Short: "Opt in an operator's kinds, in some namespaces",
		Long: `Opt in the CRDs of an API group, or single ones, with the operator that is found
for them, and opt in namespaces. It shows its plan and asks.`,
		Example: `  # Audit, which changes nothing of yours
  kubectl sexton enable cache.example.com --namespaces 'shop,ci-*'

  # Enforce, in the namespaces that are opted in
  kubectl sexton enable cache.example.com --mode enforce

  # Print the chart's values, for Git
  kubectl sexton enable cache.example.com -l team=shop -o values`,
		ValidArgsFunction: app.CompleteNames(kube.CRDs),
	}
	o := &options{app: app}
	o.mode.Allowed = []string{string(v1alpha1.ModeAudit), string(v1alpha1.ModeEnforce)}
	o.mode.AddTo(command, "mode", "",
		"audit or enforce (default: audit, but what enforces goes on enforcing)")
	o.consent.AddTo(command)
	command.Flags().StringSliceVar(&o.namespaces, "namespaces", nil,
		"Names, with * as a wildcard (default: those that are opted in)")
	command.Flags().StringVarP(&o.selector, "selector", "l", "", "Only namespaces that have these labels")
	app.AddOutputFlagWithValues(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		if command.Flags().Changed("namespaces") && len(o.namespaces) == 0 {
			return errors.New("--namespaces is empty")
		}
		if command.Flags().Changed("selector") {
			if parsed, err := labels.Parse(o.selector); err != nil || parsed.Empty() {
				return fmt.Errorf("--selector: %q is not a label selector", o.selector)
			}
		}
		return o.run(command.Context(), args)
	}
	return command
}

func (o *options) run(ctx context.Context, args []string) error {
	if len(args) == 0 {
		return errors.New("name an API group, such as cache.example.com, or a CRD")
	}
	session, err := open(ctx, o.app)
	if err != nil {
		return err
	}
	r := request{mode: v1alpha1.Mode(o.mode.Value)}
	r.kinds, err = session.KindsNamed(args)
	if err != nil {
		return err
	}
	r.namespaces, err = o.readNamespaces(ctx, session)
	if err != nil {
		return err
	}
	r.operators = suggest.FindOperators(ctx, session, r.kinds)
	r.ClusterState = session.State()
	if err := errors.Join(ctx.Err(), r.check()); err != nil {
		return err
	}
	if o.app.WantsValues() {
		return o.app.PrintValues(r.values(), r.valuesComment(), r.valuesWarnings())
	}
	marks, plan, err := r.plan()
	if err != nil {
		return err
	}
	return apply(ctx, o.app, session, o.consent, marks, plan, r.result(args))
}

// open refuses a user who cannot see today's opt-ins.
func open(ctx context.Context, app *cli.App) (*cli.Session, error) {
	session, err := app.Open(ctx)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(session.Hidden.Definitions, session.Hidden.Namespaces, session.SettingsErr); err != nil {
		return nil, fmt.Errorf("the opt-ins cannot be read: %w", err)
	}
	return session, nil
}

func (o *options) readNamespaces(ctx context.Context, s *cli.Session) ([]config.Namespace, error) {
	patterns := o.namespaces
	if name, given := o.app.GivenNamespace(); given {
		patterns = append(slices.Clone(patterns), name)
	}
	if o.selector == "" {
		return chooseNamespaces(s.Policies, patterns, nil)
	}
	selected := sets.New[string]()
	matching := metav1.ListOptions{LabelSelector: o.selector}
	err := s.Reader.Live.Each(ctx, kube.Namespaces, "", matching, func(m *object.Meta) error {
		selected.Insert(m.Name)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return chooseNamespaces(s.Policies, patterns, selected)
}

// apply shows a plan, asks, and writes its marks.
func apply(
	ctx context.Context, app *cli.App, s *cli.Session, consent cli.Consent,
	marks []cli.Mark, plan, result *report.Report,
) error {
	if len(marks) == 0 {
		plan.Summary = "There is nothing to change."
		return app.Print(plan)
	}
	if agreed, err := app.Propose(ctx, plan, consent); !agreed {
		return err
	}
	return app.PrintOutcome(result, app.WriteMarks(ctx, marks, s.WriteMark), len(marks))
}

// NewDisableCommand makes the command disable.
func NewDisableCommand(app *cli.App) *cobra.Command {
	command := &cobra.Command{
		Use:   "disable ((GROUP | CRD)... | --all)",
		Short: "Take an operator's opt-ins away",
		Long: `Take the opt-in off the CRDs of an API group, or off single ones. The namespaces
lose theirs with the last kind. Sexton then takes back its finalizers and links.
It shows its plan and asks.`,
		Example:           `  kubectl sexton disable cache.example.com`,
		ValidArgsFunction: app.CompleteNames(kube.CRDs),
	}
	var consent cli.Consent
	consent.AddTo(command)
	all := command.Flags().Bool("all", false, "Every kind and every namespace")
	app.AddOutputFlag(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		if *all == (len(args) > 0) {
			return errors.New("name an API group or a CRD, or give --all")
		}
		if name, given := app.GivenNamespace(); given {
			return fmt.Errorf("a kind is opted out in every namespace. To opt out only %s: %s", name,
				object.Kubectl("label", "--overwrite", "namespace", name, v1alpha1.ModeKey+"=off"))
		}
		session, err := open(command.Context(), app)
		if err != nil {
			return err
		}
		kinds := session.Policies.All()
		if !*all {
			kinds, err = session.KindsNamed(args)
			if err != nil {
				return err
			}
		}
		marks, plan, err := planDisable(session.State(), kinds)
		if err != nil {
			return err
		}
		return apply(command.Context(), app, session, consent, marks, plan, disabled(session.State()))
	}
	return command
}
