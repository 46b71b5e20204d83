package observe

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"sexton.dev/sexton/internal/cluster"
)

type source struct {
	list  func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch func(context.Context, metav1.ListOptions) (watch.Interface, error)
	// selection has the label and field selectors.
	selection metav1.ListOptions
}

type lister[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func sourceOf[L runtime.Object](client lister[L], selection metav1.ListOptions) source {
	return source{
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

// errEnough ends a list early.
var errEnough = errors.New("enough")

// each visits every object, a page at a time, and returns the list's resource version.
// If the list outlives its snapshot it goes on in a later one, and returns no version,
// since there is none from which a watch would miss nothing. An object may then come twice.
func (s source) each(ctx context.Context, visit func(runtime.Object) error) (string, error) {
	options := s.selection
	options.Limit = firstPage
	expired, restarts := false, 0
	for {
		pageCtx, cancel := context.WithTimeout(ctx, time.Minute)
		if options.Limit > minPage {
			pageCtx = cluster.AtMost(pageCtx, 2*pageBytes)
		}
		page, err := s.list(pageCtx, options)
		cancel()
		if errors.Is(err, cluster.ErrTooLarge) {
			options.Limit = max(options.Limit/10, minPage)
			continue
		} else if apierrors.IsResourceExpired(err) && options.Continue != "" && restarts < maxRestarts {
			status, _ := statusOf(err)
			if options.Continue, expired = status.Continue, true; status.Continue == "" {
				restarts++
			}
			continue
		} else if err != nil {
			return "", err
		}
		if err := meta.EachListItem(page, visit); errors.Is(err, errEnough) {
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

// version returns the resource version that a list would have now.
func (s source) version(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	page, err := s.list(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return "", err
	}
	return meta.NewAccessor().ResourceVersion(page)
}

// metadataOf returns the metadata of something that a typed, dynamic or metadata client has decoded.
func metadataOf(obj runtime.Object) metav1.Object {
	metadata, _ := obj.(metav1.Object)
	return metadata
}
