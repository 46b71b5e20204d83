package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/flowcontrol"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/version"
)

// noRateLimit leaves the rate of requests to the API server.
const noRateLimit = 0

// restConfig never falls back to ~/.kube/config: something that deletes must be told where.
func (o *options) restConfig(qps float32) (*rest.Config, error) {
	rules := &clientcmd.ClientConfigLoadingRules{
		ExplicitPath: o.kubeconfig,
		Precedence:   filepath.SplitList(os.Getenv(clientcmd.RecommendedConfigPathEnvVar)),
	}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{}).
		ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("--kubeconfig is required outside a pod")
	}
	if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	config.UserAgent = v1alpha1.FieldManager + "/" + version.String()
	config.WarningHandler = rest.NoWarnings{} // Listing every resource draws a warning for each that is deprecated.
	config.QPS = -1
	if qps > 0 {
		config.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(qps, max(1, int(2*qps)))
	}
	return config, nil
}

func (o *options) connect(qps float32) (*rest.Config, *kube.Clients, error) {
	config, err := o.restConfig(qps)
	if err != nil {
		return nil, nil, err
	}
	clients, err := kube.New(config)
	return config, clients, err
}

// identify returns Sexton's user name, and checks that its namespace exists.
func identify(ctx context.Context, clients *kube.Clients, namespace string) (string, error) {
	username, err := awaitUsername(ctx, clients)
	if err != nil {
		return "", err
	}
	_, err = clients.Objects(kube.Namespaces, "").Get(ctx, namespace, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return "", fmt.Errorf("--namespace: %s does not exist. To create it: %s",
			namespace, object.Kubectl("create", "namespace", namespace))
	}
	return username, nil
}

// awaitUsername gives an API server that is starting a moment.
func awaitUsername(ctx context.Context, clients *kube.Clients) (string, error) {
	var username string
	var cause error
	ask := func(ctx context.Context) (bool, error) {
		var err error
		username, err = clients.Username(ctx)
		// An attempt that the timeout cuts short says less than the one before it.
		if cause == nil || ctx.Err() == nil {
			cause = err
		}
		return err == nil, nil
	}
	if wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, 10*time.Second, true, ask) != nil {
		return "", cause
	}
	return username, nil
}
