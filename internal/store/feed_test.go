package store

import (
	"context"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/metadata"

	"sexton.dev/sexton/internal/kube"
)

// cannedList answers every list alike.
type cannedList struct {
	metadata.ResourceInterface
	list *metav1.PartialObjectMetadataList
}

func (c cannedList) List(context.Context, metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	return c.list, nil
}

func listing(version string, names ...string) kube.Source {
	list := &metav1.PartialObjectMetadataList{ListMeta: metav1.ListMeta{ResourceVersion: version}}
	for _, name := range names {
		list.Items = append(list.Items, metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	return kube.SourceOf(cannedList{list: list}, metav1.ListOptions{})
}

func TestPanicOverOneObjectCostsOnlyThatObject(t *testing.T) {
	names := NewMirror(func(name string) string { return name }, func(string, bool) {})
	f := Feed[string]{Source: listing("7", "first", "poison", "last"), Sink: names, Trim: func(obj runtime.Object) (string, bool) {
		if kube.MetadataOf(obj).GetName() == "poison" {
			panic("unforeseen")
		}
		return kube.MetadataOf(obj).GetName(), true
	}}

	err := f.Load(t.Context())

	if held := names.Values(); len(held) != 2 || err == nil || !strings.Contains(err.Error(), "poison") {
		t.Errorf("got %q and the error %v, want the other two and an error that names it", held, err)
	}
}

func TestWatchDoesNotResumeFromTheFuture(t *testing.T) {
	f := Feed[string]{Source: listing("100")}
	for version, want := range map[string]bool{"99": true, "100": true, "101": false, "opaque": true} {
		if got := f.resumable(t.Context(), version); got != want {
			t.Errorf("with the cluster at 100, resumable(%s) = %t", version, got)
		}
	}
}
