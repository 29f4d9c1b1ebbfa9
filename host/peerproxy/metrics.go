package peerproxy

import "github.com/prometheus/client_golang/prometheus"

// metrics' labels name only what a peer's discovery lists, so callers cannot
// add to them.
type metrics struct {
	rerouted   *prometheus.CounterVec
	errors     *prometheus.CounterVec
	syncErrors *prometheus.CounterVec
}

func newMetrics() metrics {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: "policyhost_peerproxy_" + name, Help: help}, labels)
	}
	return metrics{
		rerouted:   counter("rerouted_requests_total", "Requests that a peer answered.", "code", "group", "version", "resource"),
		errors:     counter("errors_total", "Requests for a peer that none answered, by cause: no_peer or transport.", "cause", "group", "version", "resource"),
		syncErrors: counter("discovery_sync_errors_total", "Failed attempts to read discovery, by server: local or peer.", "server"),
	}
}

func (m metrics) Describe(out chan<- *prometheus.Desc) {
	m.rerouted.Describe(out)
	m.errors.Describe(out)
	m.syncErrors.Describe(out)
}

func (m metrics) Collect(out chan<- prometheus.Metric) {
	m.rerouted.Collect(out)
	m.errors.Collect(out)
	m.syncErrors.Collect(out)
}
