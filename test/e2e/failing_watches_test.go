package e2e

import (
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/test/harness"
)

func TestEveryWatchThatCannotProceedSaysSo(t *testing.T) {
	s := openShop(harness.Private(t), childrenByName, labelLinksOnly)
	var throttling atomic.Bool
	throttling.Store(true)
	s.Sexton.Kube = harness.RefusingProxy(t, s.Sexton.Kube, func(r *http.Request) *apierrors.StatusError {
		resource := path.Base(r.URL.Path)
		neededToStart := resource == "secrets" || strings.HasSuffix(resource, "webhookconfigurations")
		switch {
		case resource == "services":
			return &apierrors.StatusError{ErrStatus: metav1.Status{
				Status:  metav1.StatusFailure,
				Code:    http.StatusInternalServerError,
				Reason:  metav1.StatusReasonStoreReadError,
				Message: "failed to read /services/shop/garbled",
			}}
		case throttling.Load() && r.URL.Query().Has("watch") && !neededToStart:
			return apierrors.NewTooManyRequests("too many requests", 0)
		}
		return nil
	})
	watched := []string{
		"customresourcedefinitions.apiextensions.k8s.io",
		"namespaces",
		"cleanups.sexton.dev",
		"witnesses",
		s.memcached.Name,
		"configmaps",
	}

	s.Sexton.Start()

	for _, resource := range append(watched, "services") {
		s.AwaitMetric(1, "sexton_watch_failing", "resource", resource)
		if !slices.ContainsFunc(strings.Split(s.Sexton.Log(), "\n"), func(line string) bool {
			return strings.Contains(line, "Cannot watch") && strings.Contains(line, strconv.Quote(resource))
		}) {
			t.Errorf("the log does not say that %s cannot be watched", resource)
		}
	}
	expectMention(t, "the log", s.Sexton.Log(), "/services/shop/garbled")

	throttling.Store(false)
	for _, resource := range watched {
		s.AwaitMetric(0, "sexton_watch_failing", "resource", resource)
	}
	// The object that the API server cannot read holds up no other resource.
	cache, child := s.owner("cache"), s.child("cache-settings")
	s.Delete(cache)
	s.AwaitGone(cache, child)
}

func TestListsOutliveTheirContinueTokens(t *testing.T) {
	s := openShop(harness.Private(t), childrenByName, labelLinksOnly)
	// Every token expires at once. Like the API server, the proxy offers another that goes on from the same place.
	const renewed = "renewed:"
	expiring := func(r *http.Request) *apierrors.StatusError {
		query := r.URL.Query()
		token, fresh := strings.CutPrefix(query.Get("continue"), renewed)
		if token != "" && !fresh {
			refusal := apierrors.NewResourceExpired("the provided continue parameter is too old")
			refusal.ErrStatus.Continue = renewed + token
			return refusal
		} else if fresh {
			query.Set("continue", token)
			r.URL.RawQuery = query.Encode()
		}
		return nil
	}
	admin := harness.RefusingProxy(t, s.Plane.Config, expiring)
	s.Sexton.Kube = harness.RefusingProxy(t, s.Sexton.Kube, expiring)
	for i := range 60 {
		s.Create(harness.ConfigMap(s.namespace, "a-"+strconv.Itoa(i)))
	}
	cache, onTheSecondPage := s.owner("cache"), s.Create(harness.ConfigMap(s.namespace, "settings"))
	onTheSecondPage = s.Update(onTheSecondPage, harness.NamesOwner(cache))

	preview := s.terminal(t).ask(target("preview", cache, "--kubeconfig", kubeconfigOf(t, admin))...)
	preview.expectListed(report.Collected, onTheSecondPage)

	s.startSexton()
	s.Await(onTheSecondPage, "is linked", linkedTo(cache))

	s.Sexton.Stop()
	runUninstall(t, s.Env, admin)
	expectFreeOfSexton(t, s.Get(cache), s.Get(onTheSecondPage))
}
