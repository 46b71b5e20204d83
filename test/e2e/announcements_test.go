package e2e

import (
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

func TestRecordOfAReleaseThatMayHaveHappenedDoesNotExpire(t *testing.T) {
	s := openShop(harness.Private(t))
	longAgo := new(metav1.NewTime(time.Now().Add(-365 * 24 * time.Hour)))
	closedAs := func(state v1alpha1.FinalizerState) func(*v1alpha1.Cleanup) {
		return func(r *v1alpha1.Cleanup) {
			r.Status.Finalizers[0].State, r.Status.Totals.Released, r.Status.FinishedAt = state, 0, longAgo
		}
	}
	s.earlierRecord(t, "announced", closedAs(v1alpha1.FinalizerReleasing))
	s.earlierRecord(t, "waiting", closedAs(v1alpha1.FinalizerWaiting))

	s.startSexton()

	s.Eventually("a record has expired", func() bool { return len(s.Records(s.memcached)) < 2 })
	s.Consistently(harness.Quiet, "the one that announces a release stays", func() bool {
		records := s.Records(s.memcached)
		return len(records) == 1 && records[0].Spec.Owner.Name == "announced"
	})
	s.AwaitMetric(1, "sexton_releases_unresolved", "kind", s.memcached.Name)
}

func TestRefusedOrInterruptedReleaseLeavesNoAnnouncement(t *testing.T) {
	// No controller runs, which would go on with the record.
	s := openShop(harness.Private(t), harness.NotOptedIn())
	term := s.terminal(t)
	refused, interrupted := s.finalizedOwner("refused"), s.finalizedOwner("interrupted")
	backend, _ := s.DenyingBackend("not today")
	s.Validating(harness.Webhook(s.memcached, backend))
	s.AwaitRefusal(refused)
	s.deleteEach([]*harness.Object{refused, interrupted})

	term.decode(term.run(target("release", refused, "--yes", "-o", "json")...), 1)

	arrived, signalled := make(chan struct{}), make(chan struct{})
	proxy := s.proxy(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPatch && strings.HasSuffix(r.URL.Path, "/interrupted") && !r.URL.Query().Has("dryRun") {
			select {
			case arrived <- struct{}{}:
				<-signalled
			case <-signalled:
			}
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	release := term.start(target("release", interrupted, "--yes", "--server", server.URL)...)
	select {
	case <-arrived:
	case <-time.After(harness.Patience):
		t.Error("the release never came")
	}
	release.signal(os.Interrupt)
	close(signalled)
	release.wait()

	for _, owner := range []*harness.Object{refused, interrupted} {
		if state := harness.FinalizerIn(s.Record(owner), memcachedFinalizer).State; state != v1alpha1.FinalizerWaiting {
			t.Errorf("the record of %s says %s", owner.GetName(), state)
		}
	}
	term.ask("leaks", "-A", "--exit-code")
}
