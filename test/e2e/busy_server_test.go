package e2e

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"sexton.dev/sexton/test/harness"
)

// A busyServer stands between Sexton and the API server. While it is busy, no
// read of a Memcached or a Secret is answered, but open watches go on.
type busyServer struct {
	busy    atomic.Bool
	stalled atomic.Int64
}

func interposeBusyServer(t *testing.T, env *harness.Env) *busyServer {
	t.Helper()
	target, err := url.Parse(env.Sexton.Kube.Host)
	if err != nil {
		t.Fatal(err)
	}
	upstream, err := rest.TransportFor(env.Sexton.Kube)
	if err != nil {
		t.Fatal(err)
	}
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }, Transport: upstream, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
	}
	b := &busyServer{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		slow := strings.Contains(r.URL.Path, "/memcacheds") || strings.Contains(r.URL.Path, "/secrets")
		if slow && b.busy.Load() && r.Method == http.MethodGet && !r.URL.Query().Has("watch") {
			b.stalled.Add(1)
			if !b.awaitCalm(r.Context()) {
				return
			}
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(func() {
		env.Sexton.Kill() // Close waits for its watches.
		server.Close()
	})
	env.Sexton.Kube = &rest.Config{Host: server.URL}
	return b
}

func (b *busyServer) awaitCalm(ctx context.Context) bool {
	return wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(context.Context) (bool, error) { return !b.busy.Load(), nil }) == nil
}

func TestCrossNamespaceReferenceIsDisarmedWhileTheAPIServerIsBusy(t *testing.T) {
	s := openShop(harness.Private(t))
	server := interposeBusyServer(t, s.Env)
	elsewhere := s.Namespace("elsewhere")
	s.startSexton()
	s.AwaitCollector(s.memcached)
	s.AwaitWebhook(s.memcached, elsewhere)

	server.busy.Store(true)
	cache := s.owner("cache")
	child := s.operator.Create(harness.Secret(elsewhere, "credentials", harness.OwnedBy(cache)))
	copied := s.Create(harness.Secret(elsewhere, "perhaps-a-copy", harness.OwnedBy(cache)))
	s.Survive(child, copied)
	server.busy.Store(false)

	if server.stalled.Load() == 0 {
		t.Fatal("no look-up was held up")
	}
	expectLabelLink(t, child, cache)
	s.Delete(cache)
	s.AwaitGone(cache, child)
	s.Survive(copied)
}
