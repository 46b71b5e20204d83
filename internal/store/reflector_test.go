package store

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/internal/kube"
)

// cannedResource answers every list with the same names, and hands each watch to the test.
type cannedResource struct {
	names   []string
	watches chan *watch.RaceFreeFakeWatcher

	mu        sync.Mutex
	version   string
	fullLists int
}

func newCannedResource(version string, names ...string) *cannedResource {
	return &cannedResource{names: names, version: version, watches: make(chan *watch.RaceFreeFakeWatcher, 1)}
}

func (c *cannedResource) List(_ context.Context, o metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if o.Limit > 1 {
		c.fullLists++
	}
	list := &metav1.PartialObjectMetadataList{ListMeta: metav1.ListMeta{ResourceVersion: c.version}}
	for _, name := range c.names {
		list.Items = append(list.Items, metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	return list, nil
}

func (c *cannedResource) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	watcher := watch.NewRaceFreeFake()
	c.watches <- watcher
	return watcher, nil
}

func (c *cannedResource) setVersion(version string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.version = version
}

// reflectNames keeps each object's name, and panics over the name "poison".
func reflectNames(resource *cannedResource) (*reflector[string], *keyedStore[string]) {
	names := newKeyedStore(func(name string) string { return name }, nil, func(string, bool) {})
	trim := func(obj runtime.Object) (string, bool) {
		if kube.MetadataOf(obj).GetName() == "poison" {
			panic("unforeseen")
		}
		return kube.MetadataOf(obj).GetName(), true
	}
	return &reflector[string]{source: kube.SourceOf(resource, metav1.ListOptions{}), sink: names, trim: trim}, names
}

func TestPanicOverOneObjectCostsOnlyThatObject(t *testing.T) {
	r, names := reflectNames(newCannedResource("7", "first", "poison", "last"))

	err := r.load(t.Context())

	if held := names.all(); len(held) != 2 || err == nil || !strings.Contains(err.Error(), "poison") {
		t.Errorf("got %q and the error %v, want the other two and an error that names the third", held, err)
	}
}

func TestWatchResumesUnlessAnEventMayHaveBeenMissed(t *testing.T) {
	expired := &apierrors.NewResourceExpired("too old").ErrStatus
	for name, c := range map[string]struct {
		// The first watch lasts this long, and then ends with an error if there is one.
		lasts time.Duration
		error *metav1.Status
		// version is the cluster's by then. The first list was at 100.
		version     string
		wantLists   int
		wantFailure bool
	}{
		"a watch that timed out":   {lasts: time.Minute, version: "100", wantLists: 1},
		"a cluster that moved on":  {lasts: time.Minute, version: "101", wantLists: 1},
		"versions that are opaque": {lasts: time.Minute, version: "opaque", wantLists: 1},
		"a restored etcd":          {lasts: time.Minute, version: "99", wantLists: 2},
		"an expired version":       {lasts: time.Minute, error: expired, version: "101", wantLists: 2},
		"a watch cut short":        {version: "100", wantLists: 1, wantFailure: true},
		"an error at once":         {error: expired, version: "100", wantLists: 2, wantFailure: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				resource := newCannedResource("100", "first")
				r, names := reflectNames(resource)
				go r.run(t.Context(), newCache(nil, clock.RealClock{}).newHealth(t.Context(), name))

				first := <-resource.watches
				time.Sleep(c.lasts)
				resource.setVersion(c.version)
				if c.error != nil {
					first.Error(c.error)
				} else {
					first.Stop()
				}
				<-resource.watches
				synctest.Wait()

				if _, err := names.state(); resource.fullLists != c.wantLists || (err != nil) != c.wantFailure {
					t.Errorf("listed %d times, and the failure is %v", resource.fullLists, err)
				}
				time.Sleep(2 * provenAfter)
				if synced, err := names.state(); !synced || err != nil {
					t.Errorf("with a watch that works: synced %t, failure %v", synced, err)
				}
			})
		})
	}
}
