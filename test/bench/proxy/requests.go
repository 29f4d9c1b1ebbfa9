package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/policyhost/policyhost/host/test/e2e/harness"
	"github.com/policyhost/policyhost/internal/lab/keys"
)

const connections = 4

// shape is one size of reply, and how to load a proxy with it and report on it.
type shape struct {
	part, label    string
	bytes, workers int
	unit           time.Duration
	unitName       string
}

func small() shape { return shape{"small", "2 KiB", 2 << 10, 16, time.Microsecond, "µs"} }
func large() shape { return shape{"large", "4 MiB", 4 << 20, 4, time.Millisecond, "ms"} }

// target is where requests go, with what has been measured there.
type target struct {
	shape
	name    string
	proxy   *proxy // nil for the direct connection
	urls    []string
	clients []*http.Client

	cpu, rate, p50, p99 series
}

func (b *bench) requests(ctx context.Context, s shape) error {
	path := b.origin.put(s.part, s.bytes)
	var targets []*target
	add := func(name string, p *proxy, addresses ...string) {
		t := &target{shape: s, name: name, proxy: p}
		for _, address := range addresses {
			t.urls = append(t.urls, "https://"+address+path)
		}
		for range connections {
			t.clients = append(t.clients, b.origin.Client(keys.Admin()))
		}
		targets = append(targets, t)
	}
	defer func() {
		for _, t := range targets {
			t.close()
		}
	}()
	add("direct", nil, b.origin.addresses()...)
	for _, k := range b.kinds {
		p, err := k.start(ctx)
		if err != nil {
			return err
		}
		add(k.name, p, p.address)
	}
	for _, t := range targets {
		if _, err := t.saturate(ctx, b.window/3); err != nil {
			return err
		}
	}
	if err := b.interleave(s.label, b.rounds, len(targets), func(i int) error { return targets[i].measure(ctx, b.window) }); err != nil {
		return err
	}
	b.reportRequests(s, targets)
	for _, t := range targets[1:] {
		if t.proxy.gateway != nil {
			return errors.Join(t.checkRouteHook(ctx), b.takeProfile(ctx, t))
		}
	}
	return nil
}

func (t *target) close() {
	for _, client := range t.clients {
		client.CloseIdleConnections()
	}
	if t.proxy != nil {
		t.proxy.stop()
	}
}

// get reads one reply, and refuses to count any but the whole right one.
func (t *target) get(ctx context.Context, client, turn int) error {
	response, err := open(ctx, t.clients[client%connections], t.urls[turn%len(t.urls)])
	if err != nil {
		return fmt.Errorf("%s: %w", t.name, err)
	}
	defer response.Body.Close()
	if n, err := io.Copy(io.Discard, response.Body); err != nil || n != int64(t.bytes) {
		return errors.Join(fmt.Errorf("%s: got %d bytes of %d", t.name, n, t.bytes), err)
	}
	return nil
}

// open sends a GET with kubectl's headers, which the route hook reads.
func open(ctx context.Context, client *http.Client, url string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{
		"Accept":        {"application/json, */*"},
		"Authorization": {"Bearer " + keys.AdminToken},
		"User-Agent":    {"kubectl/v1.34.3 (linux/amd64) kubernetes/0000000"},
	}
	response, err := client.Transport.RoundTrip(request)
	if err == nil && (response.StatusCode != http.StatusOK || response.ProtoMajor != 2) {
		defer response.Body.Close()
		body, _ := io.ReadAll(io.LimitReader(response.Body, 300))
		return nil, fmt.Errorf("got %s over %s: %s", response.Status, response.Proto, body)
	}
	return response, err
}

// saturate keeps all workers busy for a while, and counts their requests.
func (t *target) saturate(ctx context.Context, window time.Duration) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, window+harness.Patience)
	defer cancel()
	var done atomic.Int64
	var workers errgroup.Group
	end := time.Now().Add(window)
	for worker := range t.workers {
		workers.Go(func() error {
			for turn := worker; turn == worker || time.Now().Before(end); turn++ {
				if err := t.get(ctx, worker, turn); err != nil {
					return err
				}
				done.Add(1)
			}
			return nil
		})
	}
	err := workers.Wait()
	return done.Load(), err
}

func (t *target) cpuTime() (time.Duration, error) {
	if t.proxy == nil {
		return 0, nil
	}
	usage, err := harness.UsageOf(t.proxy.PID())
	return usage.CPU, err
}

// measure takes CPU under load, but latency one request at a time: at
// saturation, latency is that of the queue.
func (t *target) measure(ctx context.Context, window time.Duration) error {
	before, beforeErr := t.cpuTime()
	start := time.Now()
	n, loadErr := t.saturate(ctx, window)
	elapsed := time.Since(start)
	after, afterErr := t.cpuTime()
	if err := errors.Join(beforeErr, loadErr, afterErr); err != nil {
		return err
	}
	t.cpu = append(t.cpu, float64(after-before)/float64(t.unit)/float64(n))
	t.rate = append(t.rate, float64(n)/elapsed.Seconds())

	ctx, cancel := context.WithTimeout(ctx, window+harness.Patience)
	defer cancel()
	var latencies series
	for end := time.Now().Add(window * 2 / 3); len(latencies) == 0 || time.Now().Before(end); {
		start := time.Now()
		if err := t.get(ctx, 0, len(latencies)); err != nil {
			return err
		}
		latencies = append(latencies, float64(time.Since(start))/float64(t.unit))
	}
	t.p50, t.p99 = append(t.p50, latencies.quantile(0.5)), append(t.p99, latencies.quantile(0.99))
	return nil
}

// checkRouteHook makes sure that the figures include a plugin call for each request.
func (t *target) checkRouteHook(ctx context.Context) error {
	before, beforeErr := t.proxy.gateway.Status(ctx)
	n, loadErr := t.saturate(ctx, 0)
	after, afterErr := t.proxy.gateway.Status(ctx)
	if err := errors.Join(beforeErr, loadErr, afterErr); err != nil {
		return err
	}
	if route := after.Policies["route"]; route.Calls-before.Policies["route"].Calls < uint64(n) || route.Errors > route.Calls/100 {
		return fmt.Errorf("the route plugin did not decide the requests: %+v", route)
	}
	return nil
}

func (b *bench) takeProfile(ctx context.Context, t *target) error {
	const seconds = 10
	if b.profile == "" {
		return nil
	}
	var load errgroup.Group
	load.Go(func() error {
		_, err := t.saturate(ctx, seconds*time.Second)
		return err
	})
	profile, err := t.proxy.gateway.AdminGet(ctx, fmt.Sprint("/debug/pprof/profile?seconds=", seconds))
	if err := errors.Join(err, load.Wait()); err != nil {
		return err
	}
	return os.WriteFile(b.profile+"-"+t.part+".prof", profile, 0o644)
}

func (b *bench) reportRequests(s shape, targets []*target) {
	direct, proxies := targets[0], targets[1:]
	in := " (" + s.unitName + ")"
	b.table(s.label+" replies",
		fmt.Sprintf("CPU is the proxy's own, with %d requests in flight on %d HTTP/2 connections. Latency is with one in flight, less the direct connection's in the same round, which had p50 %s and p99 %s %s.",
			s.workers, connections, direct.p50, direct.p99, s.unitName),
		"Proxy", "CPU per request"+in, "policyhost's CPU as a multiple", "Added p50"+in, "Added p99"+in, "Requests per second")
	b.row(direct.name, "", "", "", "", direct.rate)
	ours := slices.IndexFunc(proxies, func(t *target) bool { return t.name == gatewayName })
	cpu := panel{title: "CPU per " + s.label + " request", unit: s.unitName}
	for i, t := range proxies {
		var ratio series
		if ours >= 0 && ours != i {
			ratio = proxies[ours].cpu.over(t.cpu)
		}
		b.row(t.name, t.cpu, ratio, t.p50.minus(direct.p50), t.p99.minus(direct.p99), t.rate)
		cpu.bars = append(cpu.bars, bar{t.name, t.cpu})
	}
	b.panels = append(b.panels, cpu)
}
