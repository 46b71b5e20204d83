package plugin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/internal/plugin/explain"
	"sexton.dev/sexton/internal/plugin/gather"
)

// These are the commands that change nothing.

func (a *app) newWhy() *cobra.Command {
	return a.onTarget(&cobra.Command{
		Use:   "why TYPE/NAME",
		Short: "Show what blocks a deletion, and what to do next",
		Long: `Show what blocks the deletion of an object, a Namespace or a CRD, what Sexton
will do about it and when, and the next command. It changes nothing.`,
		Example: `  # Why is this namespace stuck in Terminating?
  kubectl sexton why namespace/shop

  # The same for one custom resource, as JSON
  kubectl sexton why -n shop memcached cache -o json`,
	}, func(ctx context.Context, session *gather.Session, target gather.Target) error {
		stuck, err := session.Why(ctx, target)
		if err != nil {
			return err
		}
		return a.print(explain.Why(stuck))
	})
}

func (a *app) newPreview() *cobra.Command {
	policies := map[string]metav1.DeletionPropagation{
		"background": metav1.DeletePropagationBackground, "foreground": metav1.DeletePropagationForeground, "orphan": metav1.DeletePropagationOrphan,
	}
	cascade := choice{value: "background", allowed: slices.Sorted(maps.Keys(policies))}
	command := a.onTarget(&cobra.Command{
		Use:   "preview TYPE/NAME",
		Short: "Show what a deletion would collect, keep and wait for",
		Long: `Show what deleting an object, a Namespace or a CRD would collect, keep and wait
for, each with its reason, if Sexton enforces for it. It changes nothing.`,
		Example: `  # What goes with this Memcached?
  kubectl sexton preview -n shop memcached/cache

  # What would uninstalling its CRD do? Name every object
  kubectl sexton preview crd/memcacheds.cache.example.com -o wide`,
	}, func(ctx context.Context, session *gather.Session, target gather.Target) error {
		family, err := session.Preview(ctx, target, policies[cascade.value])
		if err != nil {
			return err
		}
		return a.print(explain.Preview(family))
	})
	cascade.addTo(command, "cascade", "", "background, foreground or orphan, as for kubectl delete")
	return command
}

// The exit statuses of scan --exit-code. An error is 1.
const (
	errFoundSomething exitStatus = 2
	errCouldNotSeeAll exitStatus = 3
)

func (a *app) newScan() *cobra.Command {
	var options gather.ScanOptions
	var exitCode bool
	command := &cobra.Command{
		Use:   "scan",
		Short: "Find stuck objects, leaks, dead webhooks and bad settings",
		Long: `Find stuck objects, malformed and illegal owner references, dependents whose
owner or kind is gone, webhooks with no backend, stray Sexton finalizers and bad
settings. It reads metadata only, and changes nothing.`,
		Example: `  # Scan the whole cluster
  kubectl sexton scan -A

  # Fail a CI job that leaves something behind in its namespace
  kubectl sexton scan -n e2e --stuck-after=30s --exit-code`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, _ []string) error {
			if options.StuckAfter < 0 {
				return errors.New("--stuck-after cannot be negative")
			}
			session, err := a.open(command.Context())
			if err != nil {
				return err
			}
			progress := a.newProgress()
			options.Progress = func(objects, listed, resources int) {
				progress.show("Scanning: %d objects, %d of %d resources", objects, listed, resources)
			}
			census, err := session.Scan(command.Context(), options)
			if progress.clear(); err != nil {
				return err
			}
			r := explain.Scan(census)
			switch err := a.print(r); {
			case err != nil || !exitCode:
				return err
			case len(r.Findings) > 0:
				return errFoundSomething
			case len(r.Unread) > 0:
				return errCouldNotSeeAll
			}
			return nil
		},
	}
	command.Flags().BoolVarP(&options.AllNamespaces, "all-namespaces", "A", false, "Scan every namespace, and cluster-scoped objects")
	command.Flags().DurationVar(&options.StuckAfter, "stuck-after", time.Minute, "How long a deletion may take before it counts as stuck")
	command.Flags().BoolVar(&exitCode, "exit-code", false,
		fmt.Sprintf("Exit with %d if anything is found, or else with %d if anything could not be read", int(errFoundSomething), int(errCouldNotSeeAll)))
	a.addOutputFlag(command)
	return command
}
