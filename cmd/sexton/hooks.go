package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/wait"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/registration"
	"sexton.dev/sexton/internal/uninstall"
)

// The chart's hooks run the commands in this file.

func newUninstallCommand(o *options) *cobra.Command {
	var installation uninstall.Installation
	command := &cobra.Command{
		Use:   "uninstall",
		Short: "Stop Sexton and take back its finalizers and links",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := o.completeNamespace(); err != nil {
				return err
			}
			_, clients, err := o.connect(noRateLimit)
			if err != nil {
				return err
			}
			installation.Namespace = o.namespace
			installation.WebhookConfiguration = o.webhookConfiguration
			installation.CASecret = o.caSecret
			report := func(line string) { command.Println(line) }
			return uninstall.Run(command.Context(), clients, o.clock, installation, report)
		},
	}
	command.Flags().StringVar(&installation.Deployment, "deployment", "sexton", "name of Sexton's Deployment")
	command.Flags().BoolVar(&installation.Purge, "purge", false,
		"also remove the annotation "+v1alpha1.AddedByKey+", which may make operators restart pods")
	return command
}

func newCheckCommand(o *options) *cobra.Command {
	var timeout time.Duration
	command := &cobra.Command{
		Use:   "check",
		Short: "Prove that the API server reaches the webhooks, which failing open would hide",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := checkWebhooks(command.Context(), o, timeout); err != nil {
				return err
			}
			command.Println("The API server reaches the mutating and the validating webhooks.")
			return nil
		},
	}
	command.Flags().DurationVar(&timeout, "timeout", time.Minute, "how long to keep trying")
	return command
}

// checkWebhooks probes until each webhook configuration has answered.
func checkWebhooks(ctx context.Context, o *options, timeout time.Duration) error {
	config, err := o.restConfig(noRateLimit)
	if err != nil {
		return err
	}
	var unreached []*object.Resource
	var probeErr error
	// The timeout does not cut a request short, which would lose the answer of the webhook that works.
	probe := func(context.Context) (bool, error) {
		unreached, probeErr = registration.Probe(ctx, config, o.clock.Now())
		return len(unreached) == 0, nil
	}
	if wait.PollUntilContextTimeout(ctx, time.Second, timeout, true, probe) == nil {
		return nil
	}
	var names []string
	for _, resource := range unreached {
		names = append(names, resource.Kind+" "+o.webhookConfiguration)
	}
	unreachable := fmt.Errorf("the API server does not reach the webhooks of %s: %s",
		strings.Join(names, " and "), registration.UnreachedAdvice)
	return errors.Join(unreachable, probeErr)
}
