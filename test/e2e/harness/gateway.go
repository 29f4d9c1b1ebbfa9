package harness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/policyhost/policyhost/host/internal/status"
	"github.com/policyhost/policyhost/internal/lab/ports"
	"github.com/policyhost/policyhost/internal/lab/process"
)

// GatewayOptions configures a Gateway.
type GatewayOptions struct {
	// Config is the YAML. Here and in Args, ${LISTEN} and ${ADMIN} stand for the
	// gateway's two addresses.
	Config string
	// Args replace "serve --config FILE".
	Args []string
	// Env is added to the environment.
	Env []string
	// Binary replaces the checkout's policyhost.
	Binary string
}

// Gateway is a policyhost process. Its addresses and folder survive restarts.
type Gateway struct {
	// Process is the latest run: its PID, Signal, Kill, Wait and Log.
	*process.Process
	// Address and Admin are the host and port of the two listeners.
	Address, Admin string
	// Dir is the working directory, where relative paths in ConfigFile start.
	Dir, ConfigFile string

	options  GatewayOptions
	group    *process.Group
	reserved []*ports.Port
}

// NewGateway builds the program and writes its configuration, but does not
// start it. End it with Close.
func NewGateway(options GatewayOptions) (_ *Gateway, err error) {
	if options.Binary == "" {
		if options.Binary, err = Build(); err != nil {
			return nil, err
		}
	}
	g := &Gateway{options: options}
	if g.group, err = process.NewGroup("policyhost"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			g.Close()
		}
	}()
	g.Dir, g.ConfigFile = g.group.Dir, filepath.Join(g.group.Dir, "policyhost.yaml")
	for _, address := range []*string{&g.Address, &g.Admin} {
		port, err := ports.Reserve("127.0.0.1")
		if err != nil {
			return nil, err
		}
		g.reserved, *address = append(g.reserved, port), port.String()
	}
	return g, g.WriteConfig(options.Config)
}

// PrepareGateway is NewGateway for a test. If the test fails, the end of the
// gateway's log is shown.
func PrepareGateway(t testing.TB, options GatewayOptions) *Gateway {
	t.Helper()
	g, err := NewGateway(options)
	Must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("\n" + g.group.Logs(40))
		}
		g.Close()
	})
	return g
}

// Serve starts a gateway for a test, and waits until it is ready. Backends may
// still be joining then; see AwaitBackends.
func Serve(t testing.TB, config string) *Gateway {
	t.Helper()
	g := PrepareGateway(t, GatewayOptions{Config: config})
	Must(t, g.Start(t.Context()))
	return g
}

// URL returns https:// and the address.
func (g *Gateway) URL() string { return "https://" + g.Address }

func (g *Gateway) expand(text string) string {
	return strings.NewReplacer("${LISTEN}", g.Address, "${ADMIN}", g.Admin).Replace(text)
}

// WriteConfig replaces the configuration file in one step.
func (g *Gateway) WriteConfig(config string) error {
	next := g.ConfigFile + ".next"
	if err := os.WriteFile(next, []byte(g.expand(config)), 0o600); err != nil {
		return err
	}
	return os.Rename(next, g.ConfigFile)
}

// Launch kills the gateway if it runs, and starts it without waiting.
func (g *Gateway) Launch() error {
	if g.Process != nil {
		g.Kill()
	}
	cmd := exec.Command(g.options.Binary)
	for _, arg := range g.options.Args {
		cmd.Args = append(cmd.Args, g.expand(arg))
	}
	if g.options.Args == nil {
		cmd.Args = append(cmd.Args, "serve", "--config", g.ConfigFile)
	}
	cmd.Dir, cmd.Env = g.Dir, append(os.Environ(), g.options.Env...)
	started, err := g.group.Start("policyhost", cmd)
	if err == nil {
		g.Process = started
	}
	return err
}

// Start is Launch and then AwaitReady.
func (g *Gateway) Start(ctx context.Context) error {
	if err := g.Launch(); err != nil {
		return err
	}
	return g.AwaitReady(ctx)
}

// AwaitReady waits until /readyz passes.
func (g *Gateway) AwaitReady(ctx context.Context) error {
	return g.Await(ctx, func(ctx context.Context) error {
		_, err := g.AdminGet(ctx, "/readyz")
		return err
	})
}

// AwaitStatus waits, for up to Patience, until check passes on /status.
func (g *Gateway) AwaitStatus(ctx context.Context, check func(status.Host) error) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	var verdict error
	return g.Await(ctx, func(ctx context.Context) error {
		host, err := g.Status(ctx)
		if err != nil {
			return errors.Join(verdict, err)
		}
		verdict = check(host)
		return verdict
	})
}

// AwaitBackends waits until exactly n backends, over all clusters, are healthy members.
func (g *Gateway) AwaitBackends(ctx context.Context, n int) error {
	return g.AwaitStatus(ctx, func(host status.Host) error {
		usable, others := 0, ""
		for _, cluster := range host.Clusters {
			for _, b := range cluster.Backends {
				if b.Healthy && b.Member {
					usable++
				} else {
					others += fmt.Sprintf("; %s: %s", b.Address, b.Reason)
				}
			}
		}
		if usable != n {
			return fmt.Errorf("%d backends are healthy members, not %d%s", usable, n, others)
		}
		return nil
	})
}

// AdminGet returns the body of an admin route, or an error unless it gives 200.
func (g *Gateway) AdminGet(ctx context.Context, path string) ([]byte, error) {
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	return process.Fetch(ctx, client, "http://"+g.Admin+path)
}

// Status reads /status.
func (g *Gateway) Status(ctx context.Context) (status.Host, error) {
	var host status.Host
	body, err := g.AdminGet(ctx, "/status")
	if err != nil {
		return host, err
	}
	err = json.Unmarshal(body, &host)
	return host, err
}

// Stop sends SIGTERM and waits. It returns an error unless the exit code is 0.
func (g *Gateway) Stop(ctx context.Context) error {
	g.Signal(syscall.SIGTERM)
	return g.Wait(ctx)
}

// Close kills the gateway and removes its folder.
func (g *Gateway) Close() {
	g.group.Close()
	for _, port := range g.reserved {
		port.Release()
	}
}
