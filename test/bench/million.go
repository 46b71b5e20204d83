package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/rest"

	"sexton.dev/sexton/test/harness"
)

// measureMillion starts Sexton on more objects than etcd could take in the time, so a proxy makes them up.
// The links are real.
func measureMillion(b *bench) {
	links, objects := b.scaled(10_000), b.scaled(1_000_000)
	c := b.newCluster(harness.Set("extra-dependents", "secrets")) // So that the rule applies to Secrets.
	c.startSexton()
	namespace := c.Namespace("shop")
	b.progress("making " + count(links) + " links")
	b.each(links/10, func(i int) {
		owner := c.Create(newOwner(c.kind, namespace, fmt.Sprint("cache", i)))
		for j := range 10 {
			dependent := c.operator.Create(newConfigMap(namespace, fmt.Sprint(owner.GetName(), "-", j)))
			if !harness.Linked(dependent, owner) {
				b.Fatalf("a dependent of %s was not linked", owner.GetName())
			}
		}
	})
	c.Sexton.Stop()

	secrets := c.inventSecrets()
	with := func(n int, annotation size) usage {
		b.progress("starting on " + count(n) + " objects")
		secrets.total.Store(int64(n))
		secrets.annotation.Store(int64(annotation))
		secrets.reached.Store(0)
		c.Sexton.Start()
		defer c.Sexton.Stop()
		// On a slow machine the list outlasts collect-timeout, so each page is awaited here.
		for reached := int64(0); reached < int64(n); reached = secrets.reached.Load() {
			c.Eventually("Sexton reads another page", func() bool { return secrets.reached.Load() > reached })
		}
		c.awaitFirstLists()
		return b.settled(c.Sexton)
	}
	const large, budget = 8 * kib, 128 * mib
	none := with(0, 0)
	all := with(objects, 0)
	annotated := with(objects/5, large)

	b.section("%s objects without evidence, and %s links", count(objects), count(links))
	b.add(row{measure: "Resident memory", baseline: none.resident.String(), result: all.resident.String()})
	b.add(within(budget, "Peak memory", none.peak.String(), all.peak))
	measure := fmt.Sprintf("The same for %s, with %v of annotations", count(objects/5), large)
	b.add(within(budget, measure, none.peak.String(), annotated.peak))
}

// invented answers Sexton's lists of Secrets with pages that it makes up.
type invented struct {
	total, annotation atomic.Int64
	// reached is how many objects come before the furthest page's end.
	reached atomic.Int64
	// version is one from which the real API server can go on with a watch.
	version string
}

// inventSecrets puts a proxy before the API server, from Sexton's next start.
// Half of what the proxy invents is in a namespace that enforces.
func (c *cluster) inventSecrets() *invented {
	c.Namespace("apps-0")
	stored := c.Create(harness.Secret(c.PlainNamespace("apps-1"), "real"))
	secrets := &invented{version: stored.GetResourceVersion()}
	target, err := url.Parse(c.Sexton.Kube.Host)
	c.must(err, "reading the API server's address")
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(c.Sexton.Kube)
	c.must(err, "making the proxy's transport")
	proxy.FlushInterval = -1
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		if r.URL.Path == "/api/v1/secrets" && !query.Has("watch") && !query.Has("labelSelector") {
			secrets.serve(w, query)
		} else {
			proxy.ServeHTTP(w, r)
		}
	}))
	c.Cleanup(func() {
		c.Sexton.Kill() // Close waits for its watches.
		server.Close()
	})
	c.Sexton.Kube = &rest.Config{Host: server.URL}
	return secrets
}

func (s *invented) serve(w http.ResponseWriter, query url.Values) {
	from, _ := strconv.ParseInt(query.Get("continue"), 10, 64) // The first page has none.
	limit, _ := strconv.ParseInt(query.Get("limit"), 10, 64)
	to := min(from+limit, s.total.Load())
	now := metav1.Now()
	page := &metav1.PartialObjectMetadataList{ListMeta: metav1.ListMeta{ResourceVersion: s.version}}
	page.SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind("PartialObjectMetadataList"))
	if to < s.total.Load() {
		page.Continue = fmt.Sprint(to)
	}
	applied := lastApplied(size(s.annotation.Load()))
	fields := metav1.NewFieldsV1(`{"f:data": {}}`)
	for i := from; i < to; i++ {
		// The name matches the kind's rule, for an owner that does not exist.
		like := harness.Secret(fmt.Sprint("apps-", i%2), fmt.Sprint("app", i, "-settings"), typical, applied)
		page.Items = append(page.Items, metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
			Namespace:         like.GetNamespace(),
			Name:              like.GetName(),
			Labels:            like.GetLabels(),
			Annotations:       like.GetAnnotations(),
			UID:               uuid.NewUUID(),
			ResourceVersion:   fmt.Sprint(10_000_000 + i),
			CreationTimestamp: now,
			ManagedFields:     []metav1.ManagedFieldsEntry{{Manager: "helm", Time: &now, FieldsV1: fields}},
		}})
	}
	s.reached.Store(max(s.reached.Load(), to))
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
	_ = protobuf.NewSerializer(nil, nil).Encode(page, w) // Sexton hangs up on a page that is too large.
}

func measureLargeObjects(b *bench) {
	c := b.newCluster()
	fill := func(namespace string, n int, edits ...harness.Edit) usage {
		c.Namespace(namespace)
		b.each(n, func(i int) { c.Create(newConfigMap(namespace, fmt.Sprint("app", i, "-settings"), edits...)) })
		c.startSexton()
		defer c.Sexton.Stop()
		return b.settled(c.Sexton)
	}

	// Lists go by namespace, so the huge objects come just when small ones have suggested long pages.
	const huge = 200 * kib
	few := b.scaled(500)
	small := fill("dashboards-1", b.scaled(200))
	syncOptions := harness.Annotation("argocd.argoproj.io/sync-options", filler(huge/2))
	mixed := fill("dashboards-2", few, lastApplied(huge/2), syncOptions)

	b.section("Large objects")
	measure := fmt.Sprintf("Peak memory while starting, with %s objects with %v of annotations", count(few), huge)
	b.add(within(memoryBudget, measure, small.peak.String(), mixed.peak))
}

func filler(length size) string { return strings.Repeat("x", int(length)) }

func lastApplied(length size) harness.Edit {
	return harness.Annotation("kubectl.kubernetes.io/last-applied-configuration", filler(length))
}
