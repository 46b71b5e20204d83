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

// These are the commands of the chart's hooks.

func newUninstall(o *options) *cobra.Command {
	var deployment string
	var purge bool
	command := &cobra.Command{
		Use:   "uninstall",
		Short: "Stop Sexton and take back its finalizers and links",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := o.completeNamespace(); err != nil {
				return err
			}
			_, clients, err := o.connect(0)
			if err != nil {
				return err
			}
			return uninstall.Run(command.Context(), clients, o.clock, uninstall.Installation{
				Namespace: o.namespace, Deployment: deployment, WebhookConfiguration: o.webhookConfiguration, CASecret: o.caSecret, Purge: purge,
			}, func(line string) { command.Println(line) })
		},
	}
	command.Flags().StringVar(&deployment, "deployment", "sexton", "name of Sexton's Deployment")
	command.Flags().BoolVar(&purge, "purge", false, "also remove the annotation "+v1alpha1.AddedByKey+", which may make operators restart pods")
	return command
}

func newCheck(o *options) *cobra.Command {
	return &cobra.Command{
		Use:   "check",
		Short: "Prove that the API server reaches the webhook, which failing open would hide",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			config, err := o.restConfig(0)
			if err != nil {
				return err
			}
			var heard reachedWarning
			config.WarningHandler = &heard
			clients, err := kube.New(config)
			if err != nil {
				return err
			}
			probe := &v1alpha1.Cleanup{
				ObjectMeta: metav1.ObjectMeta{GenerateName: "check-"},
				Spec:       v1alpha1.CleanupSpec{DeletedAt: metav1.NewTime(o.clock.Now())},
			}
			var refusal error
			if wait.PollUntilContextTimeout(command.Context(), time.Second, time.Minute, true, func(ctx context.Context) (bool, error) {
				_, refusal = clients.Records.Create(ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
				return heard.Load(), nil
			}) != nil {
				return errors.Join(fmt.Errorf("the API server does not reach the webhook: check MutatingWebhookConfiguration %s, "+
					"Sexton's pods, and any firewall or NetworkPolicy between the control plane and their port", o.webhookConfiguration), refusal)
			}
			command.Println("The API server reaches the webhook.")
			return nil
		},
	}
}

type reachedWarning struct{ atomic.Bool }

func (r *reachedWarning) HandleWarningHeader(_ int, _, text string) {
	if strings.HasSuffix(text, registration.Reached) {
		r.Store(true)
	}
}
