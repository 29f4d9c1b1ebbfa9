package kube

import (
	"context"
	"io"
	"net/http"
)

// SendUntil sends req through rt, and gives it up, along with the body of its
// response, when abandon ends.
func SendUntil(abandon context.Context, rt http.RoundTripper, req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(req.Context())
	stop := context.AfterFunc(abandon, cancel)
	release := func() {
		stop()
		cancel()
	}
	resp, err := rt.RoundTrip(req.WithContext(ctx))
	if err != nil {
		release()
		return nil, err
	}
	resp.Body = releasingBody{resp.Body, release}
	return resp, nil
}

type releasingBody struct {
	io.ReadCloser
	release func()
}

func (b releasingBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}
