// Proxy measures what the gateway costs beside a direct connection, HAProxy and
// httputil.ReverseProxy, and how that grows with watches and clusters. Each
// proxy is a process of its own, measured from outside. The clients and the
// simulated API servers live in this one. It prints Markdown and draws a plot.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"
)

type options struct {
	binary, out, profile string
	parts, contenders    string
	rounds               int
	window, settle       time.Duration
	// watches and clusters are the smaller sizes. Growth is to ten times each.
	watches, clusters int
}

func main() {
	serveIfReverseProxy()
	var o options
	flag.StringVar(&o.binary, "binary", "bin/policyhost", "the gateway's `program`")
	flag.StringVar(&o.out, "out", "bin/bench", "the `folder` for proxy.md and proxy.svg")
	flag.StringVar(&o.parts, "parts", "small,large,watches,idle,clusters", "what to measure; small is 2 KiB and large 4 MiB")
	flag.StringVar(&o.contenders, "contenders", "policyhost,httputil,haproxy-h1,haproxy-h2", "whom to measure")
	flag.StringVar(&o.profile, "profile", "", "after the rounds, write a CPU profile of the gateway under each load to `prefix`-small.prof and so on")
	flag.IntVar(&o.rounds, "rounds", 5, "rounds of requests and starts; memory takes at most 3")
	flag.DurationVar(&o.window, "window", 1500*time.Millisecond, "how long one load lasts")
	flag.DurationVar(&o.settle, "settle", 2*time.Second, "how long a process rests before its memory is read")
	flag.IntVar(&o.watches, "watches", 1000, "open this many watches, and then ten times as many")
	flag.IntVar(&o.clusters, "clusters", 20, "serve this many clusters, and then ten times as many")
	flag.Parse()
	// The less the clients and servers collect, the less they disturb the proxies.
	debug.SetGCPercent(400)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout, os.Stderr, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

type bench struct {
	options
	origin   *origin
	kinds    []kind
	progress io.Writer
	// report takes the tables as they are made, and panels what the plot shows.
	report io.Writer
	panels []panel
}

func run(ctx context.Context, out, progress io.Writer, o options) (err error) {
	var report strings.Builder
	b := &bench{options: o, progress: progress, report: io.MultiWriter(out, &report)}
	parts := map[string]func(context.Context) error{
		"small":    func(ctx context.Context) error { return b.requests(ctx, small()) },
		"large":    func(ctx context.Context) error { return b.requests(ctx, large()) },
		"watches":  b.watchMemory,
		"idle":     b.idle,
		"clusters": b.clusterGrowth,
	}
	chosen := strings.Split(o.parts, ",")
	if i := slices.IndexFunc(chosen, func(name string) bool { return parts[name] == nil }); i >= 0 {
		return fmt.Errorf("-parts: there is no part %q; see -h", chosen[i])
	}
	if o.rounds < 1 || o.watches < 1 || o.clusters < 2 || o.window <= 0 {
		return errors.New("-rounds, -watches and -window must be positive, and -clusters at least 2")
	}
	if b.binary, err = filepath.Abs(o.binary); err != nil {
		return err
	}
	if err := os.MkdirAll(o.out, 0o755); err != nil {
		return err
	}
	fmt.Fprintf(b.report, "%s, %d cores, %s. Each figure is the median of its rounds, with the lowest and the highest.\n", processor(), runtime.NumCPU(), runtime.Version())
	if err := b.chooseKinds(); err != nil {
		return err
	}
	if b.origin, err = newOrigin(); err != nil {
		return err
	}
	defer b.origin.close()
	// A part that fails does not take the others' figures with it.
	for _, name := range chosen {
		if partErr := parts[name](ctx); partErr != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", name, partErr))
		}
		if ctx.Err() != nil {
			break
		}
	}
	tables, plot := filepath.Join(o.out, "proxy.md"), filepath.Join(o.out, "proxy.svg")
	fmt.Fprintf(progress, "\nWriting %s and %s\n", tables, plot)
	return errors.Join(err, os.WriteFile(tables, []byte(report.String()), 0o644), os.WriteFile(plot, draw(b.panels), 0o644))
}

// interleave measures each of n things once a round, starting each round with
// another, so that a drift in the machine's speed favours none.
func (b *bench) interleave(what string, rounds, n int, measure func(i int) error) error {
	for round := range rounds {
		fmt.Fprintf(b.progress, "%s: round %d of %d\n", what, round+1, rounds)
		for i := range n {
			if err := measure((i + round) % n); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *bench) memoryRounds() int { return min(b.rounds, 3) }

func (b *bench) rest(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(b.settle):
	}
}

func processor() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	for line := range strings.Lines(string(info)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "model name" {
			return strings.TrimSpace(value)
		}
	}
	return runtime.GOARCH
}
