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

// restConfig never falls back to ~/.kube/config: something that deletes must be told where.
func (o *options) restConfig(qps float32) (*rest.Config, error) {
	rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: o.kubeconfig, Precedence: filepath.SplitList(os.Getenv(clientcmd.RecommendedConfigPathEnvVar))}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("--kubeconfig is required outside a pod")
	} else if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	config.UserAgent, config.QPS = v1alpha1.FieldManager+"/"+version.String(), -1
	config.WarningHandler = rest.NoWarnings{} // Listing every resource draws one for each that is deprecated.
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

// identify returns Sexton's user name. It gives an API server that is starting a moment, and checks the namespace.
func identify(ctx context.Context, clients *kube.Clients, namespace string) (self string, err error) {
	_ = wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, 10*time.Second, true, func(attempt context.Context) (bool, error) {
		name, failure := clients.Username(attempt)
		if self = name; attempt.Err() == nil || err == nil {
			err = failure
		}
		return failure == nil, nil
	})
	if err != nil {
		return "", err
	}
	if _, err := clients.Objects(kube.Namespaces, "").Get(ctx, namespace, metav1.GetOptions{}); apierrors.IsNotFound(err) {
		return "", fmt.Errorf("--namespace: %s does not exist. To create it: %s", namespace, object.Kubectl("create", "namespace", namespace))
	}
	return self, nil
}
