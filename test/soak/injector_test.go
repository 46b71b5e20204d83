package soak

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A point is one call in the course of a deletion.
type point struct {
	// shape is the method and the path, without what differs between cases.
	shape string
	// nth counts a case's calls of that shape, from 1. It is 0 for a call that all cases share.
	nth int
}

func (p point) String() string {
	if p.shared() {
		return "the shared " + p.shape
	}
	return fmt.Sprintf("%s number %d", p.shape, p.nth)
}

func (p point) shared() bool { return p.nth == 0 }

func (p point) writes() bool {
	return !strings.HasPrefix(p.shape, http.MethodGet) && !strings.HasSuffix(p.shape, "reviews")
}

// unique matches the segments of a path that have a case's name or a UID.
var unique = regexp.MustCompile(`[^/]*(` + caseName.String() + `|[0-9a-f]{12})[^/]*`)

func (c call) shape() string { return c.Method + " " + unique.ReplaceAllString(c.URL.Path, "*") }

// caseName is empty for a call that all cases share.
func (c call) caseName() string { return caseName.FindString(c.URL.Path + string(c.body)) }

// A fault is what happens to a call.
type fault struct {
	// status, unless 0, is the answer. The API server never sees the call.
	status int
	// Otherwise it does, and the reply is lost. With halt, the case gets no answer to anything until resume.
	halt bool
}

var errCut = errors.New("the proxy cuts the connection")

// A faultInjector injects its fault into each case at one point, and notes the calls that it sees.
type faultInjector struct {
	fault   fault
	targets map[string]point
	resumed chan struct{}

	mu sync.Mutex
	// seen has each case's calls in order, and under "" the shared ones.
	seen     map[string][]point
	injected map[string]bool
}

func newFaultInjector(f fault, targets map[string]point) *faultInjector {
	return &faultInjector{
		fault:    f,
		targets:  targets,
		resumed:  make(chan struct{}),
		seen:     map[string][]point{},
		injected: map[string]bool{},
	}
}

func (f *faultInjector) intercept(c call, send forward) (*http.Response, error) {
	hit, after := f.note(c)
	switch {
	case hit && f.fault.status != 0:
		return refusal(c, f.fault.status)
	case hit:
		if response, err := send(); err == nil {
			response.Body.Close()
		}
	case !after || !f.halting():
		return send()
	}
	if f.halting() {
		select {
		case <-f.resumed:
		case <-c.Context().Done():
		}
	}
	return nil, errCut
}

func (f *faultInjector) halting() bool {
	select {
	case <-f.resumed:
		return false
	default:
		return f.fault.halt
	}
}

func (f *faultInjector) resume() { close(f.resumed) }

// note reports whether a call is the one to fail, or comes after that call in its case.
func (f *faultInjector) note(c call) (hit, after bool) {
	name := c.caseName()
	at := point{shape: c.shape()}
	f.mu.Lock()
	defer f.mu.Unlock()
	if name != "" {
		at.nth = 1
		for _, earlier := range f.seen[name] {
			if earlier.shape == at.shape {
				at.nth++
			}
		}
	}
	f.seen[name] = append(f.seen[name], at)
	for id, target := range f.targets {
		if target == at && (id == name || at.shared()) && !f.injected[id] {
			f.injected[id] = true
			return true, false
		}
	}
	return false, f.injected[name]
}

func (f *faultInjector) hasInjected(id string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.injected[id]
}

// callsOf lists a case's own calls, and then the shared ones.
func (f *faultInjector) callsOf(id string) []point {
	f.mu.Lock()
	defer f.mu.Unlock()
	return append(append([]point(nil), f.seen[id]...), f.seen[""]...)
}

// refusal has no Retry-After, with which the client library would hide the error from Sexton.
func refusal(c call, code int) (*http.Response, error) {
	const message = "refused by the proxy"
	status := apierrors.NewGenericServerResponse(code, c.Method, schema.GroupResource{}, "", message, 0, false).Status()
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	if code == http.StatusConflict {
		status.Reason = metav1.StatusReasonConflict
	}
	body, err := json.Marshal(status)
	return &http.Response{
		StatusCode: code,
		Header:     http.Header{"Content-Type": {"application/json"}},
		Body:       io.NopCloser(bytes.NewReader(body)),
	}, err
}
