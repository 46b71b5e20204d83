// Package preview is kubectl sexton preview, which shows what a deletion would collect, keep and wait for.
package preview

import (
	"context"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/internal/plugin/cli"
)

var propagations = map[string]metav1.DeletionPropagation{
	"background": metav1.DeletePropagationBackground,
	"foreground": metav1.DeletePropagationForeground,
	"orphan":     metav1.DeletePropagationOrphan,
}

// NewCommand makes the command.
func NewCommand(app *cli.App) *cobra.Command {
	command := &cobra.Command{
		Use:   "preview TYPE/NAME",
		Short: "Show what a deletion would collect, keep and wait for",
		Long: `Show what deleting an object, a Namespace or a CRD would collect, keep and wait
for, each with its reason, if Sexton enforces for it. It changes nothing.`,
		Example: `  # What goes with this Memcached?
  kubectl sexton preview -n shop memcached/cache

  # What would uninstalling its CRD do? Name every object
  kubectl sexton preview crd/memcacheds.cache.example.com -o wide`,
	}
	cascade := cli.Choice{Value: "background", Allowed: slices.Sorted(maps.Keys(propagations))}
	cascade.AddTo(command, "cascade", "", "background, foreground or orphan, as for kubectl delete")
	return app.OnTarget(command, func(ctx context.Context, session *cli.Session, target cli.Target) error {
		in, err := read(ctx, session, target, propagations[cascade.Value])
		if err != nil {
			return err
		}
		return app.Print(Explain(in))
	})
}
