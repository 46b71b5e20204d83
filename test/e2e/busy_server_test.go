package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"sexton.dev/sexton/test/harness"
)

func TestCrossNamespaceReferenceIsDisarmedWhileTheAPIServerIsBusy(t *testing.T) {
	s := openShop(harness.Private(t))
	// While the server is busy, open watches go on, but no read of an owner or a Secret is answered.
	var busy, stalled atomic.Bool
	calm := make(chan struct{})
	s.Sexton.Kube = refusing(t, s.Sexton.Kube, func(r *http.Request) *apierrors.StatusError {
		slow := strings.Contains(r.URL.Path, "/memcacheds") || strings.Contains(r.URL.Path, "/secrets")
		if slow && busy.Load() && r.Method == http.MethodGet && !r.URL.Query().Has("watch") {
			stalled.Store(true)
			select {
			case <-calm:
			case <-r.Context().Done():
			}
		}
		return nil
	})
	elsewhere := s.Namespace("elsewhere")
	s.Sexton.WebhookTimeout = 0 // As shipped.
	s.startSexton()
	s.AwaitCollector(s.memcached)
	s.AwaitWebhook(s.memcached, elsewhere)

	busy.Store(true)
	cache := s.owner("cache")
	child := s.operator.Create(harness.Secret(elsewhere, "credentials", harness.OwnedBy(cache)))
	copied := s.Create(harness.Secret(elsewhere, "perhaps-a-copy", harness.OwnedBy(cache)))
	close(calm)

	if !stalled.Load() {
		t.Fatal("no look-up was held up")
	}
	expectLabelLink(t, child, cache)
	s.Survive(child, copied)
	s.Delete(cache)
	s.AwaitGone(cache, child)
	s.Survive(copied)
}
