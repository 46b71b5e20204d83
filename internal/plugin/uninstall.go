package plugin

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/spf13/cobra"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/plugin/gather"
	"sexton.dev/sexton/internal/plugin/render"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/uninstall"
)

func (a *app) newUninstall() *cobra.Command {
	var yes, purge bool
	command := &cobra.Command{
		Use:   "uninstall",
		Short: "Stop Sexton, and take back its finalizers and links",
		Long: `Stop Sexton, and take back its finalizers and links. No controller has to be
running. The records stay, and so do the Helm release and, without --purge, the
notes of who added each finalizer.`,
		Example: `  # Before helm uninstall, where the chart's hook cannot run
  kubectl sexton uninstall`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(command *cobra.Command, _ []string) error { return a.uninstall(command.Context(), yes, purge) },
	}
	command.Flags().BoolVarP(&yes, "yes", "y", false, "Go ahead without asking")
	command.Flags().BoolVar(&purge, "purge", false, "Also remove the annotation "+v1alpha1.AddedByKey+", which may make operators restart pods")
	return command
}

func (a *app) uninstall(ctx context.Context, yes, purge bool) error {
	clients, err := a.connect()
	if err != nil {
		return err
	}
	// Settings that cannot be read are no reason to keep Sexton, but a controller that was not found would undo the work.
	controller, err := gather.FindController(ctx, clients, cmp.Or(a.sextonNamespace, *a.kube.Namespace))
	if err != nil && !controller.Installed {
		return unreachable(err)
	}
	in := uninstall.Installation{
		Namespace: controller.Namespace, Deployment: gather.InstallationName,
		WebhookConfiguration: gather.InstallationName, CASecret: gather.InstallationName + "-ca", Purge: purge,
	}
	marks := "finalizer, links, witnesses and webhook exemptions"
	if purge {
		marks = "notes, " + marks
	}
	plan := &report.Report{Summary: "Uninstalling Sexton:"}
	for _, step := range []string{
		"deletes ValidatingWebhookConfiguration and MutatingWebhookConfiguration " + in.WebhookConfiguration,
		fmt.Sprintf("scales Deployment %s/%s to zero", in.Namespace, in.Deployment),
		"takes Sexton's " + marks + " off every object in the cluster",
		fmt.Sprintf("deletes Lease %s and Secret %s in %s", uninstall.LeaderLease, in.CASecret, in.Namespace),
	} {
		plan.Findings = append(plan.Findings, report.Finding{Message: step})
	}
	if controller.Outside {
		plan.Notes = []string{"Sexton runs outside the cluster. Stop it first, or it puts everything back."}
	}
	if warning := uninstall.Unresolved(ctx, clients, in.Namespace); warning != "" {
		plan.Notes = append(plan.Notes, warning)
	}
	if err := a.print(plan); err != nil {
		return err
	}
	if err := a.confirm(ctx, yes, "Go ahead?"); err != nil {
		return err
	}
	var mu sync.Mutex
	say := func(line string) {
		mu.Lock()
		defer mu.Unlock()
		fmt.Fprintln(a.Out, render.Line(line))
	}
	say("")
	return uninstall.Run(ctx, clients, a.clock, in, say)
}
