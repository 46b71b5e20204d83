package kube

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
)

// ErrTooLarge says that an answer was given up at the size that AtMost set.
var ErrTooLarge = errors.New("the answer is too large")

type sizeKey struct{}

// AtMost bounds the answers to the calls that are made with the returned context. A list's
// limit counts objects, and the metadata of one can be a thousand times that of another.
func AtMost(ctx context.Context, size int64) context.Context {
	return context.WithValue(ctx, sizeKey{}, size)
}

// bounded enforces AtMost.
type bounded struct{ next http.RoundTripper }

func (b bounded) WrappedRoundTripper() http.RoundTripper { return b.next }

func (b bounded) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := b.next.RoundTrip(request)
	size, set := request.Context().Value(sizeKey{}).(int64)
	if err != nil || !set {
		return response, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, size+1))
	if err != nil {
		return nil, err
	} else if int64(len(body)) > size {
		return nil, ErrTooLarge
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}
