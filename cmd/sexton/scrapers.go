package main

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/go-logr/logr"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"sexton.dev/sexton/internal/kube"
)

// onlyScrapers admits a request whose token may get its path. controller-runtime's
// filter does the same, but links in CEL, gRPC and OpenTelemetry, which stay resident.
func onlyScrapers(config *rest.Config, httpClient *http.Client) (metricsserver.Filter, error) {
	// The reviews have a rate limit of their own, so that strangers cannot flood the API server through this port.
	config = rest.CopyConfig(config)
	config.RateLimiter, config.QPS, config.Burst = nil, 5, 10
	kube, err := kubernetes.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	return func(log logr.Logger, next http.Handler) (http.Handler, error) {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			status, err := review(kube, r)
			if err != nil {
				log.Error(err, "Cannot review a request for the metrics")
			}
			if status != http.StatusOK {
				http.Error(w, http.StatusText(status), status)
				return
			}
			next.ServeHTTP(w, r)
		}), nil
	}, nil
}

// review asks the API server who sent a request and whether they may, and returns the status that is due.
func review(clientset kubernetes.Interface, r *http.Request) (int, error) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") || token == "" {
		return http.StatusUnauthorized, nil
	}
	ctx, cancel := context.WithTimeout(r.Context(), 10*time.Second)
	defer cancel()
	identity, err := clientset.AuthenticationV1().TokenReviews().Create(ctx,
		&authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}, metav1.CreateOptions{})
	if err != nil {
		return http.StatusInternalServerError, err
	} else if !identity.Status.Authenticated {
		return http.StatusUnauthorized, nil
	}

	allowed, err := kube.Allowed(ctx, clientset, identity.Status.User, authorizationv1.SubjectAccessReviewSpec{
		NonResourceAttributes: &authorizationv1.NonResourceAttributes{Verb: strings.ToLower(r.Method), Path: r.URL.Path},
	})
	if err != nil {
		return http.StatusInternalServerError, err
	} else if !allowed {
		return http.StatusForbidden, nil
	}
	return http.StatusOK, nil
}
