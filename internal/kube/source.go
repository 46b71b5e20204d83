package kube

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// A Source lists and watches a selection of one resource, through a client of any type.
type Source struct {
	list  func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch func(context.Context, metav1.ListOptions) (watch.Interface, error)
	// selection has the label and field selectors.
	selection metav1.ListOptions
}

type lister[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// SourceOf selects from a typed, dynamic or metadata client.
func SourceOf[L runtime.Object](client lister[L], selection metav1.ListOptions) Source {
	return Source{
		list: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return client.List(ctx, options)
		},
		watch:     client.Watch,
		selection: selection,
	}
}

// Pages grow or shrink to about pageBytes. One that turns out far larger is asked for again, shorter.
const (
	minPage   = 5
	firstPage = 50
	maxPage   = 1000
	pageBytes = 2 << 20
)

// maxRestarts bounds a list whose continue tokens expire, from a server that offers no new ones.
const maxRestarts = 3

// ErrEnough ends a list early.
var ErrEnough = errors.New("enough")

// Each visits every object, a page at a time, and returns the list's resource version.
// If the list outlives its snapshot it goes on in a later one, and returns no version,
// since there is none from which a watch would miss nothing. An object may then come twice.
//
// client-go's pager will not do. Its pages have a fixed length, so 500 objects with 200 KiB of annotations
// take 100 MiB at once, and when a continue token expires it fails, or lists everything in one page.
func (s Source) Each(ctx context.Context, visit func(runtime.Object) error) (string, error) {
	options := s.selection
	options.Limit = firstPage
	expired, restarts := false, 0
	for {
		pageCtx, cancel := context.WithTimeout(ctx, time.Minute)
		if options.Limit > minPage {
			pageCtx = AtMost(pageCtx, 2*pageBytes)
		}
		page, err := s.list(pageCtx, options)
		cancel()
		switch {
		case errors.Is(err, ErrTooLarge):
			options.Limit = max(options.Limit/10, minPage)
			continue
		case apierrors.IsResourceExpired(err) && options.Continue != "" && restarts < maxRestarts:
			status, _ := StatusOf(err)
			if options.Continue, expired = status.Continue, true; status.Continue == "" {
				restarts++
			}
			continue
		case err != nil:
			return "", err
		}
		if err := meta.EachListItem(page, visit); errors.Is(err, ErrEnough) {
			return "", nil
		} else if err != nil {
			return "", err
		}
		list, err := meta.ListAccessor(page)
		if err != nil {
			return "", err
		}
		if options.Continue = list.GetContinue(); options.Continue == "" && expired {
			return "", nil
		} else if options.Continue == "" {
			return list.GetResourceVersion(), nil
		}
		if sized, ok := page.(interface{ Size() int }); ok {
			options.Limit = min(max(options.Limit*pageBytes/int64(sized.Size()), minPage), 4*options.Limit, maxPage)
		}
	}
}

// Version returns the resource version that a list would have now.
func (s Source) Version(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	page, err := s.list(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return "", err
	}
	return meta.NewAccessor().ResourceVersion(page)
}

// MetadataOf returns the metadata of something that a typed, dynamic or metadata client has decoded.
func MetadataOf(obj runtime.Object) metav1.Object {
	metadata, _ := obj.(metav1.Object)
	return metadata
}

// Watch follows the selection from a version, with bookmarks, for a while.
func (s Source) Watch(ctx context.Context, version string, timeout time.Duration) (watch.Interface, error) {
	options := s.selection
	options.ResourceVersion, options.AllowWatchBookmarks, options.TimeoutSeconds = version, true, new(int64(timeout.Seconds()))
	return s.watch(ctx, options)
}

// Named selects the objects with one name.
func Named(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
}
