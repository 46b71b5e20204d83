package kube

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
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

// Through returns a Source whose requests are made by way of call, which may make one more than once.
func (s Source) Through(call func(ctx context.Context, request func() error) error) Source {
	through := s
	through.list = func(ctx context.Context, options metav1.ListOptions) (list runtime.Object, err error) {
		err = call(ctx, func() error {
			list, err = s.list(ctx, options)
			return err
		})
		return list, err
	}
	through.watch = func(ctx context.Context, options metav1.ListOptions) (watcher watch.Interface, err error) {
		err = call(ctx, func() error {
			watcher, err = s.watch(ctx, options)
			return err
		})
		return watcher, err
	}
	return through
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
	expired := false
	restarts := 0
	for {
		page, err := s.page(ctx, options)
		switch {
		case errors.Is(err, errTooLarge):
			options.Limit = max(options.Limit/10, minPage)
			continue
		case apierrors.IsResourceExpired(err) && options.Continue != "" && restarts < maxRestarts:
			status, _ := StatusOf(err)
			options.Continue = status.Continue
			expired = true
			if status.Continue == "" {
				restarts++
			}
			continue
		case err != nil:
			return "", err
		}

		err = meta.EachListItem(page, visit)
		if errors.Is(err, ErrEnough) {
			return "", nil
		}
		if err != nil {
			return "", err
		}
		list, err := meta.ListAccessor(page)
		switch {
		case err != nil:
			return "", err
		case list.GetContinue() == "" && expired:
			return "", nil
		case list.GetContinue() == "":
			return list.GetResourceVersion(), nil
		}
		options.Continue = list.GetContinue()
		options.Limit = nextLimit(options.Limit, page)
	}
}

func (s Source) page(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if options.Limit > minPage {
		ctx = withSizeLimit(ctx, 2*pageBytes)
	}
	return s.list(ctx, options)
}

// nextLimit is the length for the page that follows one of some length.
func nextLimit(limit int64, page runtime.Object) int64 {
	sized, ok := page.(interface{ Size() int })
	if !ok {
		return limit
	}
	fitting := max(limit*pageBytes/int64(sized.Size()), minPage)
	return min(fitting, 4*limit, maxPage)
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
	options.ResourceVersion = version
	options.AllowWatchBookmarks = true
	options.TimeoutSeconds = new(int64(timeout.Seconds()))
	return s.watch(ctx, options)
}

// Named selects the objects with one name.
func Named(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
}

// errTooLarge says that an answer was given up at the size that withSizeLimit set.
var errTooLarge = errors.New("the answer is too large")

type sizeKey struct{}

// withSizeLimit bounds the answers to the calls that are made with the returned context. A list's
// limit counts objects, and the metadata of one can be a thousand times that of another.
func withSizeLimit(ctx context.Context, size int64) context.Context {
	return context.WithValue(ctx, sizeKey{}, size)
}

// sizeLimiter enforces withSizeLimit.
type sizeLimiter struct{ next http.RoundTripper }

func (l sizeLimiter) WrappedRoundTripper() http.RoundTripper { return l.next }

func (l sizeLimiter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := l.next.RoundTrip(request)
	size, set := request.Context().Value(sizeKey{}).(int64)
	if err != nil || !set {
		return response, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, size+1))
	if err != nil {
		return nil, err
	}
	if int64(len(body)) > size {
		return nil, errTooLarge
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}
