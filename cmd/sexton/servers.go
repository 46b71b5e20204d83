package main

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// listen binds an address at once, so that a clash stops the start, with TLS if there is a certificate.
// The address 0 gives a server that does nothing. The manager's own webhook and probe servers
// are not used: they end with the manager, and these must outlast the lease.
func listen(
	name, address string, handler http.Handler, certificate func(*tls.ClientHelloInfo) (*tls.Certificate, error), log logr.Logger,
) (manager.Runnable, error) {
	if address == "0" {
		return manager.RunnableFunc(func(context.Context) error { return nil }), nil
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", address)
	if err != nil {
		return nil, err
	}
	if certificate != nil {
		listener = tls.NewListener(listener, &tls.Config{GetCertificate: certificate, MinVersion: tls.VersionTLS12})
	}
	return &manager.Server{Name: name, Listener: listener, ShutdownTimeout: new(3 * time.Second), Server: &http.Server{
		Handler: handler, ReadHeaderTimeout: 10 * time.Second, ReadTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(logr.ToSlogHandler(log), slog.LevelInfo),
	}}, nil
}

// closingOnce ends each connection after its next answer once stopping is set.
// The API server keeps connections open whatever the Service's endpoints say,
// and would lose a request that it sent just as an idle one was closed.
func closingOnce(stopping *atomic.Bool, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if stopping.Load() {
			w.Header().Set("Connection", "close")
		}
		next.ServeHTTP(w, r)
	})
}

func probeHandler(ready func() error) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/healthz", healthz.CheckHandler{Checker: healthz.Ping})
	mux.Handle("/readyz", healthz.CheckHandler{Checker: func(*http.Request) error { return ready() }})
	return mux
}
