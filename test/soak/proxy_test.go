package soak

import (
	"bytes"
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"sync"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"

	"sexton.dev/sexton/test/harness"
)

// A call is a request of Sexton's, other than a watch.
type call struct {
	*http.Request
	body []byte
}

// forward sends a call on to the API server.
type forward func() (*http.Response, error)

// An interceptor answers a call. An error cuts the connection.
type interceptor func(call, forward) (*http.Response, error)

// proxy stands between Sexton and the API server. Unlike a [harness.Proxy], it holds the API server's
// response before Sexton does, and cuts the connection while the API server is down.
type proxy struct {
	*ledger
	upstream    http.RoundTripper
	interceptor atomic.Pointer[interceptor]
	// lags has a channel for each resource whose watches are held back until it closes.
	lags sync.Map
}

// startProxy makes Sexton use a proxy from its next start.
func startProxy(t *testing.T, env *harness.Env) *proxy {
	t.Helper()
	target, err := url.Parse(env.Sexton.Kube.Host)
	if err != nil {
		t.Fatalf("reading the API server's address: %v", err)
	}
	p := &proxy{ledger: newLedger(t, env)}
	p.upstream, err = rest.TransportFor(env.Sexton.Kube)
	if err != nil {
		t.Fatalf("making the proxy's transport: %v", err)
	}
	server := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport:     p,
		FlushInterval: -1,
		ErrorHandler:  func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		ErrorLog:      log.New(io.Discard, "", 0),
	})
	t.Cleanup(func() {
		env.Sexton.Kill() // Close waits for its watches.
		server.Close()
	})
	env.Sexton.Kube = &rest.Config{Host: server.URL}
	return p
}

func (p *proxy) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Query().Get("watch") == "true" {
		response, err := p.upstream.RoundTrip(request)
		if err == nil {
			response.Body = laggingBody{response.Body, func() { p.awaitTurn(request) }}
		}
		return response, err
	}
	c := call{Request: request}
	if request.Body != nil {
		var err error
		c.body, err = io.ReadAll(request.Body)
		if err != nil {
			return nil, err
		}
	}
	send := func() (*http.Response, error) {
		return p.audit(c, func() (*http.Response, error) {
			// The ledger must learn the outcome, even if Sexton dies meanwhile.
			outgoing := request.Clone(context.WithoutCancel(request.Context()))
			if len(c.body) > 0 {
				outgoing.Body = io.NopCloser(bytes.NewReader(c.body))
			}
			return p.upstream.RoundTrip(outgoing)
		})
	}
	if intercept := p.interceptor.Load(); intercept != nil {
		return (*intercept)(c, send)
	}
	return send()
}

// intercept gives every call from now on to i.
func (p *proxy) intercept(i interceptor) { p.interceptor.Store(&i) }

// lag holds back what the watches of a resource report, until catchUp is called or t ends.
func (p *proxy) lag(t *testing.T, resource string) (catchUp func()) {
	over := make(chan struct{})
	p.lags.Store(resource, over)
	catchUp = sync.OnceFunc(func() { close(over) })
	t.Cleanup(catchUp)
	return catchUp
}

func (p *proxy) awaitTurn(watch *http.Request) {
	if over, lagging := p.lags.Load(path.Base(watch.URL.Path)); lagging {
		select {
		case <-over.(chan struct{}):
		case <-watch.Context().Done():
		}
	}
}

type laggingBody struct {
	io.ReadCloser
	wait func()
}

// Read waits afterwards, because it is usually blocked already when a lag begins.
func (b laggingBody) Read(buffer []byte) (int, error) {
	defer b.wait()
	return b.ReadCloser.Read(buffer)
}
