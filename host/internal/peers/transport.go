package peers

import (
	"context"
	"fmt"
	"io"
	"net/http"
)

// RoundTrip sends one of the host's own requests to a backend that answers,
// member or not. While there is none it waits, so that informers resume the
// moment one is back instead of after a backoff.
func (s *Set) RoundTrip(req *http.Request) (*http.Response, error) {
	snapshot := s.Snapshot()
	for len(snapshot.ways) == 0 {
		select {
		case <-req.Context().Done():
			return nil, fmt.Errorf("no API server answers: %w", context.Cause(req.Context()))
		case <-snapshot.Replaced():
			snapshot = s.Snapshot()
		}
	}
	var err error
	for _, b := range snapshot.ways {
		var resp *http.Response
		if resp, err = sendOwn(b, req); err == nil {
			return resp, nil
		}
		if req.Method != http.MethodGet || req.Context().Err() != nil {
			break
		}
	}
	return nil, err
}

func sendOwn(b *Backend, req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(req.Context())
	abandon := b.Silenced()
	if req.URL.Query().Has("watch") {
		abandon = b.Departed()
	}
	stop := context.AfterFunc(abandon, cancel)
	release := func() {
		stop()
		cancel()
	}
	resp, err := b.Server.RoundTrip(req.WithContext(ctx))
	if err == nil && resp.StatusCode == http.StatusNotFound && !b.Ready() {
		resp.Body.Close()
		err = fmt.Errorf("%s is not ready", b.Server.Target().Address)
	}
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
