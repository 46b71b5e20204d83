package webhook_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/store"
)

// deadlineProbe notes how long a look-up is allowed, and fails it as if that time had passed.
type deadlineProbe struct{ allowed time.Duration }

func (p *deadlineProbe) RoundTrip(r *http.Request) (*http.Response, error) {
	if deadline, set := r.Context().Deadline(); set {
		p.allowed = time.Until(deadline)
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
		s, probe := newServer(t), &deadlineProbe{}
		clients, err := kube.New(&rest.Config{Host: s.URL, Transport: probe})
		if err != nil {
			t.Fatal(err)
		}
		s.sources.Reader = store.NewReader(clients, s.observer.Settings.Policies, s.observer.Cache, s.sources.Clock)

		s.post(t, "/dependents"+query, review(child.Resource, child.Namespace, nil, encode(t, child)))

		if probe.allowed <= want.above || probe.allowed > want.most {
			t.Errorf("%q: a look-up is allowed %s", query, probe.allowed)
		}
	}
}
