package main

import (
	"context"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/controlplane"
	"sexton.dev/sexton/test/harness"
)

// dependentsPerOwner holds wherever owners have dependents.
const dependentsPerOwner = 3

var configMaps = corev1.SchemeGroupVersion.WithResource("configmaps")

// A cluster is a control plane with one opted-in kind, which has a rule and a running operator.
type cluster struct {
	*bench
	*harness.Env
	operator *harness.Operator
	kind     *harness.Kind
	metadata metadata.Interface
}

// newCluster starts neither Sexton nor the controller manager.
func (b *bench) newCluster(options ...harness.KindOption) *cluster {
	c := &cluster{bench: b, Env: harness.New(b, controlplane.Options{})}
	ops := c.PlainNamespace("ops")
	c.operator = c.Operator(ops, "memcached-operator")
	c.Plane.StopControllerManager()
	options = append(options, harness.Declare(c.operator), harness.Set("dependent-names", "{name}-*"))
	c.kind = c.Kind("Memcached", options...)
	var err error
	c.metadata, err = metadata.NewForConfig(c.Config)
	b.must(err, "making a client")
	return c
}

// startSexton returns once Sexton has read everything.
func (c *cluster) startSexton(flags ...string) {
	c.Sexton.Start(flags...)
	c.awaitFirstLists()
}

// awaitFirstLists has Sexton finish a deletion. That waits for every list, though only up to collect-timeout.
func (c *cluster) awaitFirstLists() {
	c.AwaitKind(c.kind)
	namespace := c.Namespace(fmt.Sprint("started-", c.Sexton.PID()))
	c.collect(c.kind, c.populate(c.kind, namespace, 1, held))
}

// startCollector returns once a new controller manager has read everything.
func (c *cluster) startCollector(flags ...string) {
	c.must(c.Plane.RestartControllerManager(flags...), "starting the controller manager")
	// Outside of a scope, the harness would start it again without the flags.
	c.Scope(c).AwaitCollector(c.kind)
}

// held is what the webhook does to an owner, for those that are made while Sexton is stopped.
var held = harness.Finalizer(v1alpha1.Finalizer)

// typical gives an object the labels and annotations that a chart would.
func typical(object *harness.Object) {
	object.SetLabels(map[string]string{
		"app.kubernetes.io/name":       "memcached",
		"app.kubernetes.io/instance":   object.GetName(),
		"app.kubernetes.io/version":    "1.6.39",
		"app.kubernetes.io/managed-by": "Helm",
	})
	object.SetAnnotations(map[string]string{
		"meta.helm.sh/release-name":      object.GetName(),
		"meta.helm.sh/release-namespace": object.GetNamespace(),
	})
}

func newOwner(kind *harness.Kind, namespace, name string, edits ...harness.Edit) *harness.Object {
	spec := harness.Field("spec", map[string]any{"replicas": int64(3), "image": "memcached:1.6.39", "memory": "256Mi"})
	return kind.New(namespace, name, append([]harness.Edit{typical, spec}, edits...)...)
}

func newConfigMap(namespace, name string, edits ...harness.Edit) *harness.Object {
	data := harness.Field("data.options", "--memory-limit=256 --conn-limit=1024 --threads=4")
	return harness.ConfigMap(namespace, name, append([]harness.Edit{typical, data}, edits...)...)
}

// populate makes n owners, each with ConfigMaps that reference it.
func (c *cluster) populate(kind *harness.Kind, namespace string, n int, edits ...harness.Edit) []*harness.Object {
	owners := make([]*harness.Object, n)
	c.each(n, func(i int) {
		owner := c.Create(newOwner(kind, namespace, fmt.Sprint("cache", i), edits...))
		for j := range dependentsPerOwner {
			c.Create(newConfigMap(namespace, fmt.Sprint(owner.GetName(), "-", j), harness.OwnedBy(owner)))
		}
		owners[i] = kind.New(namespace, owner.GetName())
	})
	return owners
}

func (c *cluster) deleteAll(owners []*harness.Object) {
	c.each(len(owners), func(i int) { c.Delete(owners[i]) })
}

// collect deletes owners that populate made. It returns the time from the
// first request until the last of them and of their dependents has gone.
func (c *cluster) collect(kind *harness.Kind, owners []*harness.Object) time.Duration {
	namespace := owners[0].GetNamespace()
	ownersGone := c.expectDeletions(kind.GroupVersion().WithResource(kind.Plural), namespace, len(owners))
	dependentsGone := c.expectDeletions(configMaps, namespace, len(owners)*dependentsPerOwner)
	return timed(func() {
		c.deleteAll(owners)
		c.must(<-ownersGone, "awaiting the owners' deletion")
		c.must(<-dependentsGone, "awaiting the dependents' deletion")
	})
}

// expectDeletions watches from now on, and sends nil after n deletions. Polling
// would blur the time, and load the API server more the more objects there are.
func (c *cluster) expectDeletions(resource schema.GroupVersionResource, namespace string, n int) <-chan error {
	objects := c.metadata.Resource(resource).Namespace(namespace)
	list, err := objects.List(c.Context(), metav1.ListOptions{Limit: 1})
	c.must(err, "listing "+resource.Resource)

	done := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithCancel(c.Context())
		defer cancel()
		stalled := time.AfterFunc(harness.Patience, cancel)
		defer stalled.Stop()
		watcher := &cache.ListWatch{WatchFuncWithContext: objects.Watch}
		_, err := watchtools.Until(ctx, list.ResourceVersion, watcher, func(event watch.Event) (bool, error) {
			if event.Type == watch.Deleted {
				stalled.Reset(harness.Patience)
				n--
			}
			return n == 0, nil
		})
		if err != nil {
			err = fmt.Errorf("%d %s stay: %w", n, resource.Resource, err)
		}
		done <- err
	}()
	return done
}

// cost is what Sexton spends.
type cost struct {
	calls, writes float64
	cpu           time.Duration
}

// costOf measures what Sexton spends while do runs.
func (c *cluster) costOf(do func()) cost {
	const requests = "rest_client_requests_total"
	before := c.Metrics()
	cpu := c.usage(c.Sexton).cpu
	do()
	cpu = c.usage(c.Sexton).cpu - cpu
	after := c.Metrics()
	if !after.Has(requests) {
		c.Fatalf("Sexton does not export %s", requests)
	}
	calls := after.Sum(requests) - before.Sum(requests)
	reads := after.Sum(requests, "method", http.MethodGet) - before.Sum(requests, "method", http.MethodGet)
	return cost{calls: calls, writes: calls - reads, cpu: cpu}
}

// A teardown is the deletion of many owners by Sexton.
type teardown struct {
	took time.Duration
	// serving is the CPU time of the API server and etcd meanwhile.
	serving time.Duration
	cost
}

// tearDown is collect with its cost, which includes the sweep after the last owner has gone.
func (c *cluster) tearDown(owners []*harness.Object) (t teardown) {
	c.settled(c.Sexton)
	t.cost = c.costOf(func() {
		before := c.serving()
		t.took = c.collect(c.kind, owners)
		t.serving = c.serving() - before
		c.settled(c.Sexton)
	})
	return t
}

func (c *cluster) serving() (cpu time.Duration) {
	for _, server := range c.Plane.Servers() {
		cpu += c.usage(server).cpu
	}
	return cpu
}
