package harness

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"sync/atomic"

	"github.com/policyhost/policyhost/internal/lab/keys"
)

// RoundRobin is a plain balancer, for comparison. It hands each request to the
// next server, whatever that serves. Tokens pass through it; certificates do not.
type RoundRobin struct {
	Address  string
	server   *httptest.Server
	upstream *http.Client
}

// NewRoundRobin balances over host:port addresses. End it with Close.
func NewRoundRobin(set *keys.Set, addresses ...string) *RoundRobin {
	var turn atomic.Uint64
	quiet := log.New(io.Discard, "", 0)
	b := &RoundRobin{upstream: set.Client(keys.Caller{ServerName: keys.ServerName})}
	b.server = httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Transport: b.upstream.Transport, ErrorLog: quiet,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "https", addresses[(turn.Add(1)-1)%uint64(len(addresses))]
		},
	})
	b.server.EnableHTTP2, b.server.Config.ErrorLog = true, quiet
	b.server.TLS = &tls.Config{Certificates: []tls.Certificate{set.Serving.TLS}}
	b.server.StartTLS()
	b.Address = b.server.Listener.Addr().String()
	return b
}

// URL returns https:// and the address.
func (b *RoundRobin) URL() string { return b.server.URL }

// Close ends the balancer and its connections.
func (b *RoundRobin) Close() {
	b.server.CloseClientConnections()
	b.server.Close()
	b.upstream.CloseIdleConnections()
}
