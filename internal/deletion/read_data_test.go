package deletion_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"
	clocktesting "k8s.io/utils/clock/testing"

	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/deletion"
	"sexton.dev/sexton/internal/kube"
	"sexton.dev/sexton/internal/link"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/store"
	"sexton.dev/sexton/test/fixture"
)

func TestBacklogOfReleasesSharesTheSearchForData(t *testing.T) {
	api := fixture.NewAPI(t)
	api.Define(fixture.Definition(fixture.Backup))
	var owners []*object.Meta
	for i := range 20 {
		at := fmt.Sprint("shop/cache", i)
		owner := fixture.Object(fixture.Memcached, at, fixture.Deleted(fixture.Now), fixture.Finalizers("example.com/f"))
		child := fixture.Object(fixture.Backup, at, fixture.References(owner.AsOwner()))
		ofChild := fixture.References(child.AsOwner())
		api.Put(owner, child, fixture.Object(fixture.Claim, at, ofChild), fixture.Object(fixture.Secret, at, ofChild))
		owners = append(owners, owner)
	}
	var reads atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/namespaces/shop/") {
			reads.Add(1)
		}
		api.ServeHTTP(w, r)
	}))
	defer server.Close()
	clients, err := kube.New(&rest.Config{Host: server.URL, QPS: -1})
	if err != nil {
		t.Fatal(err)
	}
	now := clocktesting.NewFakeClock(fixture.Now)
	reader := newReader(store.New(clients, config.Options{}, now), now)
	if err := reader.Settings.Load(t.Context()); err != nil {
		t.Fatal(err)
	}

	for _, owner := range owners {
		s, err := reader.Snapshot(t.Context(), deletion.Query{Owner: link.Owner{Meta: owner}, Stakes: true}, kube.Cached)
		if err != nil || len(s.Stakes[owner.UID]) != 2 {
			t.Fatalf("want the claim and the Secret of %s, got %+v and %v", owner, s, err)
		}
	}

	if got := reads.Load(); got != 4 {
		t.Errorf("%d reads, want one list each of claims, Secrets, children and owners", got)
	}
}
