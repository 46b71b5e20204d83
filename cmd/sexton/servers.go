package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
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
	ctrlwebhook "sigs.k8s.io/controller-runtime/pkg/webhook"

	"sexton.dev/sexton/internal/certs"
	"sexton.dev/sexton/internal/kube"
)

// noAddress turns a server off.
const noAddress = "0"

var noMetrics = metricsserver.Options{BindAddress: noAddress}

// checkAddresses stops the start at a port that is taken. A manager binds its webhook and
// metrics servers only while it starts the controllers, and its errors name no flag.
func checkAddresses(ctx context.Context, o *options) error {
	for _, flag := range []struct{ name, address string }{
		{"--webhook-bind-address", o.webhookAddress},
		{"--health-probe-bind-address", o.probeAddress},
		{"--metrics-bind-address", o.metricsAddress},
	} {
		if flag.address == noAddress {
			continue
		}
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", flag.address)
		if err != nil {
			return fmt.Errorf("%s: %w", flag.name, err)
		}
		defer listener.Close() // Held until all are checked, so that two flags cannot name one port.
	}
	return nil
}

func newWebhookServer(ctx context.Context, address string, keeper *certs.Keeper) (ctrlwebhook.Server, error) {
	host, port, err := splitAddress(ctx, address)
	if err != nil {
		return nil, fmt.Errorf("--webhook-bind-address: %w", err)
	}
	if port == 0 {
		port = -1 // This turns the server off, whereas 0 would stand for 9443.
	}
	configureTLS := func(config *tls.Config) {
		config.GetCertificate = keeper.GetCertificate
		// Over HTTP/2 the API server would send every request to one replica, on one connection.
		config.NextProtos = []string{"http/1.1"}
	}
	return ctrlwebhook.NewServer(ctrlwebhook.Options{
		Host:    host,
		Port:    port,
		TLSOpts: []func(*tls.Config){configureTLS},
	}), nil
}

func splitAddress(ctx context.Context, address string) (host string, port int, err error) {
	if address == noAddress {
		return "", 0, nil
	}
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return "", 0, err
	}
	port, err = net.DefaultResolver.LookupPort(ctx, "tcp", service)
	return host, port, err
}

// closeConnectionsAfter ends each connection after its next answer, once ctx has ended.
// The API server keeps connections open whatever the Service's endpoints say,
// and would lose a request that it sent just as an idle connection was closed.
func closeConnectionsAfter(ctx context.Context, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if ctx.Err() != nil {
			w.Header().Set("Connection", "close")
		}
		next.ServeHTTP(w, r)
	})
}

func metricsOptions(o *options, keeper *certs.Keeper) metricsserver.Options {
	if !o.metricsSecure {
		return metricsserver.Options{BindAddress: o.metricsAddress}
	}
	configureTLS := func(config *tls.Config) { config.GetCertificate = keeper.GetCertificate }
	return metricsserver.Options{
		BindAddress:    o.metricsAddress,
		SecureServing:  true,
		TLSOpts:        []func(*tls.Config){configureTLS},
		FilterProvider: newMetricsFilter,
	}
}

// newMetricsFilter admits a request whose token may get its path. filters.WithAuthenticationAndAuthorization
// does the same, but links in 14 more modules, among them gRPC, Konnectivity and OpenTelemetry's exporters.
func newMetricsFilter(config *rest.Config, httpClient *http.Client) (metricsserver.Filter, error) {
	// The reviews have a rate limit of their own, so that strangers cannot flood the API server through this port.
	config = rest.CopyConfig(config)
	config.RateLimiter = nil
	config.QPS = 5
	config.Burst = 10
	clientset, err := kubernetes.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	return func(log logr.Logger, next http.Handler) (http.Handler, error) {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			status, err := authorize(clientset, r)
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

// authorize asks the API server who sent a request and whether they may, and returns the status that is due.
func authorize(clientset kubernetes.Interface, r *http.Request) (int, error) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") || token == "" {
		return http.StatusUnauthorized, nil
	}
	ctx, cancel := context.WithTimeout(r.Context(), 10*time.Second)
	defer cancel()

	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
	review, err := clientset.AuthenticationV1().TokenReviews().Create(ctx, review, metav1.CreateOptions{})
	if err != nil {
		return http.StatusInternalServerError, err
	}
	if !review.Status.Authenticated {
		return http.StatusUnauthorized, nil
	}

	access := &authorizationv1.NonResourceAttributes{Verb: strings.ToLower(r.Method), Path: r.URL.Path}
	spec := authorizationv1.SubjectAccessReviewSpec{NonResourceAttributes: access}
	allowed, err := kube.Allowed(ctx, clientset, review.Status.User, spec)
	if err != nil {
		return http.StatusInternalServerError, err
	}
	if !allowed {
		return http.StatusForbidden, nil
	}
	return http.StatusOK, nil
}
