package peerproxy

import (
	"net/http"
	"time"
)

// WaitLonger lengthens the limits that run on the real clock. Under a clock
// that stands still, a fetch that a slow machine failed would never be retried.
func (p *Proxy) WaitLonger() {
	p.fetchTimeout = time.Minute
	for _, t := range []*http.Transport{p.transports.plain, p.transports.upgrade} {
		t.DialContext, t.TLSHandshakeTimeout, t.HTTP2 = nil, time.Minute, nil
	}
}
