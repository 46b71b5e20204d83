package webhook_test

import (
	"bytes"
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"k8s.io/client-go/rest"

	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/store"
	"sexton.dev/sexton/test/fixture"
)

func TestRequestThatCannotBeUnderstoodIsAllowedUnchanged(t *testing.T) {
	s := newServer(t)
	for _, body := range [][]byte{
		nil,
		[]byte("<html>"),
		[]byte(`{"request": null}`),
		[]byte(`{"request": {"operation": 7}}`),
		bytes.Repeat([]byte(" "), 8<<20),
		review(fixture.Memcached, "shop", nil, []byte(`{}`)),
		review(fixture.Memcached, "shop", nil, []byte(`{"metadata": null}`)),
		review(fixture.Memcached, "shop", nil, []byte(`{"metadata": {"finalizers": 7}}`)),
		review(fixture.Memcached, "shop", []byte(`[]`), encode(t, owner)),
	} {
		for _, path := range []string{"/owners", "/dependents", "/settings", "/teardown", "/guard"} {
			if patch := s.post(t, path, body).Patch; patch != nil {
				t.Errorf("%s, %.60q: patch %s", path, body, patch)
			}
		}
	}
}

// verboseLog keeps every line, at every level.
func verboseLog(lines *strings.Builder) logr.Logger {
	return funcr.New(func(_, line string) { lines.WriteString(line + "\n") }, funcr.Options{Verbosity: 10})
}

func TestPanicAllowsTheRequestAndIsLogged(t *testing.T) {
	s := newServer(t)
	s.sources.Settings = nil
	var lines strings.Builder

	body := review(owner.Resource, "shop", nil, encode(t, owner))
	response := s.send(t.Context(), t, verboseLog(&lines), "/owners", body)

	if response.UID != "1" || !strings.Contains(lines.String(), "panic: ") {
		t.Errorf("the answer is %v, and the log:\n%s", response, &lines)
	}
}

func TestSecretsDataIsNeverLogged(t *testing.T) {
	const data = "aHVudGVyMg=="
	secrets := &object.Resource{Version: "v1", Kind: "Secret", Plural: "secrets", Namespaced: true}
	create := func(metadata string) []byte {
		return review(secrets, "shop", nil, []byte(`{"data": {"key": "`+data+`"}, "metadata": `+metadata+`}`))
	}
	valid := create(`{"name": "cache-key"}`)
	s := newServer(t)
	for name, body := range map[string][]byte{
		"valid":        valid,
		"cut short":    valid[:len(valid)-1],
		"bad review":   bytes.Replace(valid, []byte(`"CREATE"`), []byte("7"), 1),
		"bad metadata": create("7"),
	} {
		var lines strings.Builder
		s.send(t.Context(), t, verboseLog(&lines), "/dependents", body)
		if lines.Len() == 0 || strings.Contains(lines.String(), data) {
			t.Errorf("%s: the log is:\n%s", name, &lines)
		}
	}
}

func TestRequestInFlightIsJudgedWhileTheServerStops(t *testing.T) {
	stopped, stop := context.WithCancel(t.Context())
	stop()
	body := review(child.Resource, child.Namespace, nil, encode(t, child))
	if newServer(t).send(stopped, t, logr.Discard(), "/dependents", body).Patch == nil {
		t.Error("the dependent is not linked")
	}
}

// deadlineRecorder notes how long a look-up is allowed, and fails the look-up as if that time had passed.
type deadlineRecorder struct{ allowed time.Duration }

func (d *deadlineRecorder) RoundTrip(r *http.Request) (*http.Response, error) {
	if deadline, set := r.Context().Deadline(); set {
		d.allowed = time.Until(deadline)
	}
	return nil, context.DeadlineExceeded
}

func TestLookUpsEndWellBeforeTheAPIServerStopsWaiting(t *testing.T) {
	for query, want := range map[string]struct{ above, most time.Duration }{
		"?timeout=1s":   {0, 500 * time.Millisecond},
		"?timeout=30s":  {5 * time.Second, 15 * time.Second},
		"":              {0, 2500 * time.Millisecond},
		"?timeout=soon": {0, 2500 * time.Millisecond},
	} {
		s := newServer(t)
		recorder := &deadlineRecorder{}
		clients, err := kube.New(&rest.Config{Host: s.URL, Transport: recorder})
		if err != nil {
			t.Fatal(err)
		}
		s.sources.Reader = store.NewReader(clients, s.store.Settings.Policies, s.store.Cache, s.sources.Clock)

		s.post(t, "/dependents"+query, review(child.Resource, child.Namespace, nil, encode(t, child)))

		if recorder.allowed <= want.above || recorder.allowed > want.most {
			t.Errorf("%q: a look-up is allowed %s", query, recorder.allowed)
		}
	}
}
