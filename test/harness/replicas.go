package harness

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

// Replicas are two Sextons with leader election, behind one address on loopback.
// Like a Service, that sends each admission request to a replica that is ready and answers.
type Replicas struct {
	// First is the Env's own Sexton.
	First, Second *Sexton

	server *httptest.Server

	mu sync.Mutex
	// ready is in the order of the replicas' next turns.
	ready    []*Sexton
	answered map[*Sexton]int
}

// Replicas gives the Env's Sexton, which must not be running, a peer with the same flags and the same
// way to the API server. Each runs from [Replicas.Start].
func (e *Env) Replicas() *Replicas {
	e.t.Helper()
	r := &Replicas{First: e.Sexton, Second: newSexton(e, e.Sexton.Kube), answered: map[*Sexton]int{}}
	r.server = httptest.NewTLSServer(http.HandlerFunc(r.forward))
	e.t.Cleanup(r.server.Close)
	dir, err := os.MkdirTemp(e.dir, "replica-")
	must(e.t, err, "making a directory")
	r.shareCertificate(e.t, dir)
	r.First.Flags = append(r.First.Flags, "--leader-elect", "--webhook-url="+r.server.URL, "--tls-cert-dir="+dir)
	r.Second.Flags = slices.Clone(r.First.Flags)
	r.Second.usualEnv = r.First.usualEnv
	r.Second.dir = dir
	return r
}

// shareCertificate has the replicas serve the address's own certificate, and so put it into the caBundle.
func (r *Replicas) shareCertificate(t T, dir string) {
	t.Helper()
	key, err := x509.MarshalPKCS8PrivateKey(r.server.TLS.Certificates[0].PrivateKey)
	must(t, err, "encoding a key")
	certificate := &pem.Block{Type: "CERTIFICATE", Bytes: r.server.Certificate().Raw}
	files := map[string]*pem.Block{
		"ca.crt":  certificate,
		"tls.crt": certificate,
		"tls.key": {Type: "PRIVATE KEY", Bytes: key},
	}
	for name, block := range files {
		must(t, os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(block), 0o600), "writing "+name)
	}
}

// Start runs a replica, which gets requests once it is ready.
func (r *Replicas) Start(replica *Sexton) {
	replica.t.Helper()
	r.mu.Lock()
	r.ready = slices.DeleteFunc(r.ready, func(other *Sexton) bool { return other == replica })
	r.mu.Unlock()
	replica.Start()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ready = append(r.ready, replica)
}

// Answered counts the admission requests that a replica has answered.
func (r *Replicas) Answered(replica *Sexton) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.answered[replica]
}

func (r *Replicas) forward(w http.ResponseWriter, request *http.Request) {
	review, err := io.ReadAll(request.Body)
	if err != nil {
		return // The API server has given up.
	}
	for _, replica := range r.takeTurn() {
		if answer, header, err := r.ask(replica, request, review); err == nil {
			maps.Copy(w.Header(), header)
			_, _ = w.Write(answer) // The API server reports a broken answer.
			return
		}
	}
	http.Error(w, "no replica answers", http.StatusServiceUnavailable)
}

// takeTurn returns the ready replicas, with another one first each time.
func (r *Replicas) takeTurn() []*Sexton {
	r.mu.Lock()
	defer r.mu.Unlock()
	slices.Reverse(r.ready)
	return slices.Clone(r.ready)
}

func (r *Replicas) ask(replica *Sexton, request *http.Request, review []byte) ([]byte, http.Header, error) {
	url := "https://" + replica.WebhookAddress + request.URL.RequestURI()
	outgoing, err := http.NewRequestWithContext(request.Context(), request.Method, url, bytes.NewReader(review))
	if err != nil {
		return nil, nil, err
	}
	outgoing.Header = request.Header
	response, err := r.server.Client().Do(outgoing)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.answered[replica]++
	}
	return answer, response.Header, err
}
