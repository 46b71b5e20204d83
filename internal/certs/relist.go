package certs

import (
	"net/http"
	"sync"
)

// relisting makes informers list again where they would resume a watch. After
// etcd is restored a resumed watch is silent, and here a list is one object.
// The authority's informer is the library's own, so only the transport reaches it.
type relisting struct {
	next http.RoundTripper
	// watched has the paths that have been watched since they were listed.
	watched sync.Map
}

func (r *relisting) WrappedRoundTripper() http.RoundTripper { return r.next }

func (r *relisting) RoundTrip(request *http.Request) (*http.Response, error) {
	query := request.URL.Query()
	if !query.Has("watch") {
		r.watched.Delete(request.URL.Path)
	} else if _, again := r.watched.Swap(request.URL.Path, true); again && !query.Has("sendInitialEvents") {
		return &http.Response{StatusCode: http.StatusGone, Header: http.Header{}, Body: http.NoBody, Request: request}, nil
	}
	return r.next.RoundTrip(request)
}
