package registration

import (
	"context"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
)

// Probe creates a Cleanup as a dry run, to which each webhook configuration answers with a warning.
// It returns the resources of those that did not, also if the create failed.
func Probe(ctx context.Context, config *rest.Config, now time.Time) (unreached []*object.Resource, err error) {
	var heard warnings
	config = rest.CopyConfig(config)
	config.WarningHandlerWithContext = &heard
	clients, err := kube.New(config)
	if err == nil {
		// Only a valid object gets as far as the validating webhooks.
		record := &v1alpha1.Cleanup{
			ObjectMeta: metav1.ObjectMeta{GenerateName: "check-"},
			Spec:       v1alpha1.CleanupSpec{DeletedAt: metav1.NewTime(now)},
		}
		_, err = clients.Records.Create(ctx, record, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	}
	if !heard.has(MutatingReached) {
		unreached = append(unreached, kube.MutatingWebhooks)
	}
	if !heard.has(ValidatingReached) {
		unreached = append(unreached, kube.ValidatingWebhooks)
	}
	return unreached, err
}

// UnreachedAdvice says where to look if a probe gets no answer.
const UnreachedAdvice = "check the configuration, Sexton's pods, " +
	"and any firewall or NetworkPolicy between the control plane and their port"

type warnings []string

func (w *warnings) HandleWarningHeaderWithContext(_ context.Context, _ int, _, text string) {
	*w = append(*w, text)
}

func (w *warnings) has(ending string) bool {
	return slices.ContainsFunc(*w, func(text string) bool { return strings.HasSuffix(text, ending) })
}
