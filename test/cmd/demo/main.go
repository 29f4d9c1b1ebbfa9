// Demo sends the same requests to a half-upgraded control plane through plain
// round robin and through the gateway, and then kills a server. It fails if any
// request through the gateway does.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/policyhost/policyhost/host/test/e2e/harness"
	"github.com/policyhost/policyhost/internal/lab/keys"
)

const (
	newAPI   = "/apis/resource.k8s.io/v1/deviceclasses"
	requests = 300
	// decisionLog is there to try "plugin replay" on: turning it on takes a restart.
	decisionLog = "decisionLog: {file: decisions.jsonl, routeSampleEvery: 1}\n"
)

type options struct {
	binary          string
	keep, simulated bool
}

func main() {
	var o options
	flag.StringVar(&o.binary, "binary", "bin/policyhost", "the gateway's `program`")
	flag.BoolVar(&o.keep, "keep", false, "stay up until interrupted")
	flag.BoolVar(&o.simulated, "simulated", false, "use simulated servers even if real ones can be had")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

type demo struct {
	options
	out      io.Writer
	plane    *plane
	balancer *harness.RoundRobin
	gateway  *harness.Gateway
	client   *http.Client
}

func run(ctx context.Context, out io.Writer, o options) (err error) {
	d := demo{options: o, out: out}
	if d.binary, err = filepath.Abs(o.binary); err != nil {
		return err
	}
	if d.plane, err = startPlane(ctx, out, o.simulated); err != nil {
		return err
	}
	defer d.plane.close()
	var addresses []string
	for _, s := range d.plane.servers {
		fmt.Fprintf(out, "  %s  %s  %s\n", s.hostname, s.version, s.address)
		addresses = append(addresses, s.address)
	}
	d.balancer = harness.NewRoundRobin(d.plane.Set, addresses...)
	defer d.balancer.Close()
	if d.gateway, err = harness.NewGateway(harness.GatewayOptions{Config: d.plane.config + decisionLog, Binary: d.binary}); err != nil {
		return err
	}
	defer d.gateway.Close()
	d.client = d.plane.Client(keys.Admin())
	defer d.client.CloseIdleConnections()

	for _, step := range []func(context.Context) error{d.gateway.Start, d.awaitAll, d.showSkew, d.showKill, d.showStatus, d.stay} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (d demo) awaitAll(ctx context.Context) error {
	return d.gateway.AwaitBackends(ctx, len(d.plane.servers))
}

func (d demo) showSkew(ctx context.Context) error {
	fmt.Fprintf(d.out, "\nOnly 1.34 serves this. %d times GET %s\n", requests, newAPI)
	return d.compare(ctx)
}

func (d demo) showKill(ctx context.Context) error {
	victim := d.plane.servers[len(d.plane.servers)-1]
	load := harness.StartLoad(ctx, harness.LoadOptions{Client: d.client, URLs: []string{d.gateway.URL() + newAPI}, Limit: time.Minute})
	load.Await(requests / 3)
	victim.kill()
	load.Await(requests / 3)
	report := load.Stop()
	fmt.Fprintf(d.out, "\nKilled %s in the middle of %d more through policyhost: %d failed.\n", victim.hostname, report.Requests, report.Failed)
	fmt.Fprintf(d.out, "\nWith %s dead, %d times GET %s\n", victim.hostname, requests, newAPI)
	return errors.Join(report.Err(), d.compare(ctx), d.gateway.AwaitBackends(ctx, len(d.plane.servers)-1))
}

// compare prints what each of the two proxies makes of the same requests.
func (d demo) compare(ctx context.Context) error {
	for _, proxy := range []struct{ name, url string }{{"plain round robin", d.balancer.URL()}, {"policyhost", d.gateway.URL()}} {
		counts := map[int]int{}
		for range requests {
			reply, err := harness.Send(ctx, d.client, http.MethodGet, proxy.url+newAPI, "")
			if err != nil {
				return err
			}
			counts[reply.Code]++
		}
		var tally []string
		for _, code := range slices.Sorted(maps.Keys(counts)) {
			tally = append(tally, fmt.Sprintf("%d x %d %s", counts[code], code, http.StatusText(code)))
		}
		fmt.Fprintf(d.out, "  %-19s %s\n", proxy.name, strings.Join(tally, ", "))
		if proxy.url == d.gateway.URL() && counts[http.StatusOK] != requests {
			return errors.New("a request through the gateway failed")
		}
	}
	return nil
}

func (d demo) showStatus(ctx context.Context) error {
	fmt.Fprint(d.out, "\n$ policyhost status\n")
	status := exec.CommandContext(ctx, d.binary, "status", "--admin", d.gateway.Admin)
	status.Stdout, status.Stderr = d.out, d.out
	return status.Run()
}

func (d demo) stay(ctx context.Context) error {
	if !d.keep {
		fmt.Fprint(d.out, "\nDone. \"make demo KEEP=1\" leaves all this running for you to try.\n")
		return nil
	}
	victim := d.plane.servers[len(d.plane.servers)-1]
	fmt.Fprintf(d.out, "\nBringing %s back.\n", victim.hostname)
	kubeconfig := filepath.Join(d.gateway.Dir, "kubeconfig")
	err := os.WriteFile(kubeconfig, d.plane.Kubeconfig(d.gateway.Address, keys.Admin()), 0o600)
	if err := errors.Join(err, victim.restart(ctx), d.awaitAll(ctx)); err != nil {
		return err
	}
	path := filepath.Dir(d.binary)
	if d.plane.kubectl != "" {
		path += ":" + filepath.Dir(d.plane.kubectl)
	}
	fmt.Fprintf(d.out, `
In another terminal:

  export KUBECONFIG=%s
  export POLICYHOST_ADMIN_LISTEN=%s
  export PATH=%s:"$PATH"
  kubectl get deviceclasses
  policyhost status

Status page:    http://%[2]s/
Configuration:  %[4]s (an edit takes effect at once)
Decision log:   %s
Gateway's log:  %s

Ctrl-C stops everything and removes these files.
`, quoted(kubeconfig), d.gateway.Admin, quoted(path), d.gateway.ConfigFile, filepath.Join(d.gateway.Dir, "decisions.jsonl"), d.gateway.LogFile)
	<-ctx.Done()
	return nil
}

// quoted makes a path one word for the shell, whatever it holds.
func quoted(path string) string { return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'" }
