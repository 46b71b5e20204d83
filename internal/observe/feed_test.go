package observe

import (
	"context"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

func listing(version string, names ...string) source {
	list := &metav1.PartialObjectMetadataList{ListMeta: metav1.ListMeta{ResourceVersion: version}}
	for _, name := range names {
		list.Items = append(list.Items, metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	return source{list: func(context.Context, metav1.ListOptions) (runtime.Object, error) { return list, nil }}
}

func TestPanicOverOneObjectCostsOnlyThatObject(t *testing.T) {
	names := newMirror(func(name string) string { return name }, func(string, bool) {})
	f := feed[string]{source: listing("7", "first", "poison", "last"), sink: names, trim: func(obj runtime.Object) (string, bool) {
		if metadataOf(obj).GetName() == "poison" {
			panic("unforeseen")
		}
		return metadataOf(obj).GetName(), true
	}}

	_, err := f.load(t.Context())

	if held := names.values(); len(held) != 2 || err == nil || !strings.Contains(err.Error(), "poison") {
		t.Errorf("got %q and the error %v, want the other two and an error that names it", held, err)
	}
}

func TestWatchDoesNotResumeFromTheFuture(t *testing.T) {
	f := feed[string]{source: listing("100")}
	for version, want := range map[string]bool{"99": true, "100": true, "101": false, "opaque": true} {
		if got := f.resumable(t.Context(), version); got != want {
			t.Errorf("with the cluster at 100, resumable(%s) = %t", version, got)
		}
	}
}
