package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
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
	return &cobra.Command{
		Use:   "check",
		Short: "Prove that the API server reaches the webhook, which failing open would hide",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := checkWebhook(command.Context(), o); err != nil {
				return err
			}
			command.Println("The API server reaches the webhook.")
			return nil
		},
	}
}

// checkWebhook creates a Cleanup as a dry run, until the webhook's warning comes back.
func checkWebhook(ctx context.Context, o *options) error {
	config, err := o.restConfig(noRateLimit)
	if err != nil {
		return err
	}
	var warnings warningListener
	config.WarningHandler = &warnings
	clients, err := kube.New(config)
	if err != nil {
		return err
	}

	record := &v1alpha1.Cleanup{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "check-"},
		Spec:       v1alpha1.CleanupSpec{DeletedAt: metav1.NewTime(o.clock.Now())},
	}
	var createErr error
	dryRun := func(ctx context.Context) (bool, error) {
		_, createErr = clients.Records.Create(ctx, record, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return warnings.reached.Load(), nil
	}
	if wait.PollUntilContextTimeout(ctx, time.Second, time.Minute, true, dryRun) == nil {
		return nil
	}
	unreachable := fmt.Errorf("the API server does not reach the webhook: check MutatingWebhookConfiguration %s, "+
		"Sexton's pods, and any firewall or NetworkPolicy between the control plane and their port",
		o.webhookConfiguration)
	return errors.Join(unreachable, createErr)
}

// warningListener notes the warning with which the webhook says that it was reached.
type warningListener struct{ reached atomic.Bool }

func (l *warningListener) HandleWarningHeader(_ int, _, text string) {
	if strings.HasSuffix(text, registration.Reached) {
		l.reached.Store(true)
	}
}
