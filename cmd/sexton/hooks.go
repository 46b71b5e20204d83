package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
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

// checkWebhooks creates a Cleanup as a dry run, until a warning has come back from each webhook configuration.
func checkWebhooks(ctx context.Context, o *options, timeout time.Duration) error {
	config, err := o.restConfig(noRateLimit)
	if err != nil {
		return err
	}
	unheard := unheardWarnings{
		registration.MutatingReached:   kube.MutatingWebhooks.Kind + " " + o.webhookConfiguration,
		registration.ValidatingReached: kube.ValidatingWebhooks.Kind + " " + o.webhookConfiguration,
	}
	config.WarningHandler = unheard
	clients, err := kube.New(config)
	if err != nil {
		return err
	}

	// Only a valid object gets as far as the validating webhooks.
	record := &v1alpha1.Cleanup{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "check-"},
		Spec:       v1alpha1.CleanupSpec{DeletedAt: metav1.NewTime(o.clock.Now())},
	}
	var createErr error
	// The timeout does not cut a request short, which would lose the warning of the webhook that did answer.
	dryRun := func(context.Context) (bool, error) {
		_, createErr = clients.Records.Create(ctx, record, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return len(unheard) == 0, nil
	}
	if wait.PollUntilContextTimeout(ctx, time.Second, timeout, true, dryRun) == nil {
		return nil
	}
	unreachable := fmt.Errorf("the API server does not reach the webhooks of %s: check the configuration, "+
		"Sexton's pods, and any firewall or NetworkPolicy between the control plane and their port",
		strings.Join(slices.Sorted(maps.Values(unheard)), " and "))
	return errors.Join(unreachable, createErr)
}

// unheardWarnings has each webhook configuration that has yet to answer, by the warning with which it would.
type unheardWarnings map[string]string

func (u unheardWarnings) HandleWarningHeader(_ int, _, text string) {
	maps.DeleteFunc(u, func(warning, _ string) bool { return strings.HasSuffix(text, warning) })
}
