package main

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/policyhost/policyhost/host/test/e2e/harness"
	"github.com/policyhost/policyhost/internal/lab/keys"
)

const (
	configMaps = "/api/v1/namespaces/default/configmaps"
	watchers   = 60
)

// traffic is the clients of one period. Writes and watches may break with their
// server, so they are counted and not judged.
type traffic struct {
	reads          *harness.Load
	reader         *http.Client
	cancel         context.CancelFunc
	others         sync.WaitGroup
	writes, events atomic.Int64
}

func (s *soak) startTraffic(ctx context.Context, limit time.Duration) *traffic {
	url := s.gateway.URL()
	t := &traffic{reader: s.cluster.Client(keys.Admin())}
	t.reads = harness.StartLoad(ctx, harness.LoadOptions{
		Client: t.reader, Workers: 8, Pause: 2 * time.Millisecond, Limit: limit,
		URLs: []string{url + configMaps, url + "/apis/resource.k8s.io/v1/deviceclasses", url + "/apis", url + "/openapi/v3", url + "/version"},
	})
	ctx, t.cancel = context.WithTimeout(ctx, limit)
	callers := []keys.Caller{keys.Admin(), {Cert: s.cluster.Admin}, {Token: keys.AdminToken, HTTP1: true}}
	// repeat gives each turn a deadline and a connection of its own, since
	// clients that come and go are what leaks are made of.
	repeat := func(caller keys.Caller, deadline time.Duration, turn func(context.Context, *http.Client)) {
		t.others.Go(func() {
			for ctx.Err() == nil {
				client := s.cluster.Client(caller)
				limited, cancel := context.WithTimeout(ctx, deadline)
				turn(limited, client)
				cancel()
				time.Sleep(50 * time.Millisecond) // also lets the connection become idle
				client.CloseIdleConnections()
			}
		})
	}
	for i, caller := range callers {
		path := fmt.Sprint(configMaps, "/written-", i)
		s.cluster.Put(path, `{}`)
		repeat(caller, 5*time.Second, func(ctx context.Context, client *http.Client) { t.write(ctx, client, url+path) })
	}
	for i := range watchers {
		repeat(callers[i%len(callers)], time.Duration(1+i%7)*time.Second, func(ctx context.Context, client *http.Client) {
			t.watch(ctx, client, url+configMaps+"?watch=true")
		})
	}
	for _, stranger := range []keys.Caller{{}, {Token: "wrong"}} {
		repeat(stranger, 5*time.Second, func(ctx context.Context, client *http.Client) { t.watch(ctx, client, url+configMaps+"?watch=true") })
	}
	return t
}

func (t *traffic) write(ctx context.Context, client *http.Client, url string) {
	body := fmt.Sprintf(`{"data":{"n":"%d"}}`, t.writes.Load())
	if reply, err := harness.Send(ctx, client, http.MethodPut, url, body); err == nil && reply.Code == http.StatusOK {
		t.writes.Add(1)
	}
}

func (t *traffic) watch(ctx context.Context, client *http.Client, url string) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return
	}
	response, err := client.Do(request)
	if err != nil {
		return
	}
	defer response.Body.Close()
	for lines := bufio.NewScanner(response.Body); response.StatusCode == http.StatusOK && lines.Scan(); {
		t.events.Add(1)
	}
}

func (t *traffic) stop() harness.LoadReport {
	t.cancel()
	t.others.Wait()
	defer t.reader.CloseIdleConnections()
	return t.reads.Stop()
}
